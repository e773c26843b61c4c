/*
 * relay.h
 *		Plan nodes that pass on another's rows.
 */
#ifndef DDB_RELAY_H
#define DDB_RELAY_H

#include "nodes/execnodes.h"

extern void relay_init(void);

/* If the node is one of them and is going to read its input, that input. */
extern PlanState *relayed_input(PlanState *node);

/* If the node is a gate, compute its values now, even if they take a subquery. */
extern void decide_gate(PlanState *node);

#endif
