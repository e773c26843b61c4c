/*
 * describe.h
 *		What EXPLAIN says about sites and fragments.
 */
#ifndef DDB_DESCRIBE_H
#define DDB_DESCRIBE_H

#include "executor/stream.h"

extern void describe_sites(SiteSet sites, ExplainState *es);

/* The names of the fragments that are not among both "fragments" and "homes". */
extern List *skipped_fragments(const GlobalTable *table, const Bitmapset *fragments,
							   const Bitmapset *homes);
extern void describe_skipped(List *names, ExplainState *es);
extern void describe_sql(const char *sql, ExplainState *es);

/* "usage" is indexed by site. */
extern void describe_usage(SiteSet sites, const SiteUsage *usage, ExplainState *es);

/* "usage" may be NULL. */
extern void describe_link_query(const LinkQuery *query, const SiteUsage *usage, ExplainState *es);

#endif
