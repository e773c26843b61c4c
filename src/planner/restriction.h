/*
 * restriction.h
 *		Working out which homes a scan can need.
 */
#ifndef DDB_RESTRICTION_H
#define DDB_RESTRICTION_H

#include "nodes/pathnodes.h"
#include "planner/plan_nodes.h"

extern RowUse use_of_lock(Oid relid, LockClauseStrength strength);
extern RowUse relation_use(PlannerInfo *root, Index rti);

/*
 * Adds to "values" what the result refers to.  Only a scan, and not a whole
 * statement, can wait for "executor_params".
 */
extern Restriction *restrict_scan(PlannerInfo *root, RelOptInfo *rel, List **values,
								  bool executor_params);

/*
 * The same for clauses over one relation, and predicates that are not a layout's.
 * "is_guarded" says that the statement might never evaluate the clauses.
 */
extern Restriction *restrict_members(Oid relid, PredicateSet *predicates, List *clauses, List **values,
									 bool is_guarded);
extern List *clauses_of(const RelOptInfo *rel);

/* For the rows that an INSERT or MERGE adds; NULL if no site could add them by itself. */
extern Restriction *restrict_insert(Query *query, GlobalTable *table, List **values);

/* For an UPDATE that is to find its row only in the home that its assignments give it. */
extern void restrict_to_new_home(Restriction *restriction, List *targets, List **values);

/* Could looking here for the row that a key names leave fewer than these homes? */
extern bool key_may_narrow(const Restriction *restriction, const GlobalTable *table, const Bitmapset *homes);

/* Is there nothing more to learn at run time? */
extern bool restriction_is_final(const Restriction *restriction);

/* The sites that could do the scan's work alone, if it needs "homes". */
extern SiteSet sites_for_use(const GlobalTable *table, const Bitmapset *homes, RowUse use);
extern SiteSet sites_for_restriction(const Restriction *restriction, const Bitmapset *homes);

/* May its rows come from a replica that lags? */
static inline bool
reads_replicas(const Restriction *restriction)
{
	return restriction->may_lag && restriction->use == USE_READ;
}

static inline Bitmapset *
homes_usable_here(const Restriction *restriction, const GlobalTable *table)
{
	return homes_shown_here(table, reads_replicas(restriction));
}

/*
 * Does the statement act on one row, named by a unique key, and do nothing at all
 * without it?  And may this site act on any such row that it has?
 */
extern bool is_lookup_by_key(const Query *query, List *restrictions);

/* Does an unplanned WHERE clause give one value to each column of a unique key? */
extern bool fixes_unique_key(Node *clause, Index rti, GlobalTable *table);

extern bool is_one_row_insert(const Query *query);

/* The place of its SELECT in the range table of an INSERT ... SELECT; or 0. */
extern int	source_of_insert(const Query *query);

#endif
