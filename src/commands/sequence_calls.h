/*
 * sequence_calls.h
 *		ddb's stand-ins for setval and currval.
 */
#ifndef DDB_SEQUENCE_CALLS_H
#define DDB_SEQUENCE_CALLS_H

#include "nodes/nodes.h"

/* The planner sees to queries.  This returns the utility statement, or a changed copy. */
extern Node *with_sequence_stand_ins(Node *statement);

extern void currval_set(Oid sequence, int64 value);
extern void currval_forget_all(void);

#endif
