/*
 * site_plan.h
 *		Plans for the SQL that a site is asked to run on its own rows.
 */
#ifndef DDB_SITE_PLAN_H
#define DDB_SITE_PLAN_H

#include "executor/cover.h"
#include "planner/strategy.h"

typedef struct SiteQuery
{
	const char *sql;
	Values		params;
	bool		is_generic;		/* one plan is to serve all values of them */
	bool		may_lag;		/* it sees the site's lagging replicas too */
	bool		is_serial;		/* the origin allows no parallel workers */
	bool		starts_fast;	/* only its first rows may be read */

	/*
	 * A write to a view's member, which is subject to rights as a view's
	 * table is.
	 */
	bool		is_for_member;
	Oid			check_as;

	QueryEnvironment *inputs;	/* may be NULL */

	/* It is to read the rows of all sites, by this strategy. */
	bool		is_global;
	JoinStrategy strategy;
} SiteQuery;

static inline SiteQuery
member_query(const char *sql, Values params, Oid check_as)
{
	SiteQuery	query = {.sql = sql,.params = params,.is_generic = true,.is_for_member = true,.check_as = check_as};

	return query;
}

extern void site_plan_init(void);

/* Locks its tables.  The plan lasts as long as CurrentMemoryContext. */
extern PlannedStmt *site_plan_get(const SiteQuery *query, ParamListInfo params);

#endif
