/*
 * demand.h
 *		How many rows a plan node is sure to be asked for.
 */
#ifndef DDB_DEMAND_H
#define DDB_DEMAND_H

#include "nodes/execnodes.h"

#define ALL_ROWS PG_UINT64_MAX

/* For a node that is being asked for a row, while "top" has yet to give "asked" rows. */
extern uint64 demand_on(const PlanState *node, PlanState *top, uint64 asked);

#endif
