/*
 * in_step.h
 *		Whether the async replicas that a read would use show whole transactions.
 */
#ifndef DDB_IN_STEP_H
#define DDB_IN_STEP_H

#include "executor/execdesc.h"
#include "planner/plan_nodes.h"

/* If not, it must ask the primaries.  The answer holds for the snapshot as it is now. */
extern bool replicas_are_in_step(QueryDesc *query, const CopyChoice *choice, int eflags);

/* Does the read share it with other statements, such as those that its functions might run? */
extern bool shares_snapshot(const CopyChoice *choice);

/* It does not wait for one that has just failed to answer. */
extern bool sites_can_be_asked(SiteSet sites);

#endif
