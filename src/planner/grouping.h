/*
 * grouping.h
 *		What a query computes from its groups, and the members of a union.
 */
#ifndef DDB_GROUPING_H
#define DDB_GROUPING_H

#include "nodes/pathnodes.h"

/* All that is computed from a query's groups is computed from these. */
typedef struct Grouping
{
	List	   *keys;
	List	   *clauses;		/* a SortGroupClause for each */
	List	   *aggregates;
	List	   *markers;		/* calls of GROUPING */
	Index		last_reference; /* that a clause may have */
} Grouping;

/* False if nothing can be done with it elsewhere. */
extern bool grouping_of_query(Grouping *grouping, PlannerInfo *root, const RelOptInfo *grouped,
							  const GroupPathExtraData *extra);

/* False if its type has no equality.  The lists are not changed in place. */
extern bool grouping_add_key(Grouping *grouping, Node *key);

/* The keys as the clauses refer to them; and then the "rest". */
extern List *grouping_targets(const Grouping *grouping);
extern PathTarget *keyed_target(PlannerInfo *root, const Grouping *grouping, List *rest);

extern double count_groups(PlannerInfo *root, List *keys, double rows);

/* Is the result the same in whatever order the rows come? */
extern bool grouping_is_repeatable(const Grouping *grouping);

/* The relation for part of the work on "input"; it tells EXPLAIN which tables a path reads. */
extern RelOptInfo *partial_rel_over(PlannerInfo *root, const RelOptInfo *input);

/* union_members.c.  A partitioned table counts as a union. */
typedef Path *(*MemberPath) (PlannerInfo *root, RelOptInfo *member, void *context);

extern bool is_union_with_far_rows(PlannerInfo *root, const RelOptInfo *rel);
extern Node *translate_for_member(PlannerInfo *root, Node *expr, const RelOptInfo *member);
extern Path *append_members(PlannerInfo *root, RelOptInfo *rel, PathTarget *target,
							MemberPath make_path, void *context);

/* partial_aggregate.c */
extern void add_aggregate_paths(PlannerInfo *root, RelOptInfo *input, RelOptInfo *grouped,
								GroupPathExtraData *extra);

/* link_aggregate.c; NULL unless the relation is at a link that can do it. */
extern Path *group_at_link(PlannerInfo *root, RelOptInfo *rel, const Grouping *grouping,
						   PathTarget *target, List *having);

#endif
