/*
 * link_path.h
 *		Paths that have a link do some of a query's work.
 */
#ifndef DDB_LINK_PATH_H
#define DDB_LINK_PATH_H

#include "foreign/fdwapi.h"
#include "planner/far_sql.h"

/* A table, or a join of tables, at one link.  It is the fdw_private of its RelOptInfo. */
typedef struct FarRel
{
	RelOptInfo *rel;
	Dialect		dialect;
	List	   *conditions;		/* that the link applies to its rows */
	bool		has_conditions; /* also counting those of its inputs */
	bool		is_whole;		/* no condition is left to check here */
	bool		is_guess;		/* there are no statistics */
	Cost		work;			/* of finding its rows there */

	/* For a table. */
	const Member *table;
	List	   *pushed;			/* the conditions, as RestrictInfos */
	Bitmapset  *used;			/* columns, as pull_varattnos numbers them */
	bool		is_member;		/* its CHECKs may have been relied on */
	struct Gate *gate;			/* NULL unless parameters may rule it out */

	/* For a join. */
	struct FarRel *outer;
	struct FarRel *inner;
	JoinType	join_type;
	List	   *join_conditions;
} FarRel;

/* What a path asks of a FarRel. */
typedef struct FarSelect
{
	FarRel	   *from;
	List	   *outputs;		/* NIL for the columns of a table */
	bool		is_aggregated;
	List	   *group_keys;
	List	   *having;
	List	   *local_having;
	List	   *sort_keys;		/* an expression for each of the path's
								 * pathkeys */
	bool		is_probe;		/* for the partners of one row of a join */
	bool		is_limited;		/* to what the query's LIMIT and OFFSET can
								 * use */
} FarSelect;

extern void set_link_planner_callbacks(FdwRoutine *routine);

/* NULL unless the relation is at a link. */
extern FarRel *far_rel_of(const RelOptInfo *rel);
extern bool link_can_compute(const FarRel *far, Node *expr);
extern Path *make_link_path(RelOptInfo *rel, PathTarget *target, FarSelect *select, double rows);

/* link_probe.c */
extern void add_probe_paths(PlannerInfo *root, FarRel *far);

/* The join clauses that a probe sends, with the outer row's columns as parameters. */
extern List *probe_conditions(PlannerInfo *root, const FarRel *far, const Path *path);

/* link_select.c */
extern Plan *create_link_scan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
							  List *clauses, List *children);

/* member_write.c */
extern void set_link_write_callbacks(FdwRoutine *routine);

/* member_gate.c */
extern Path *path_behind_gate(const struct Gate *gate, Path *path);

/* A path whose rows are those of "input", column by column, but go by the names in "columns". */
extern Path *make_relay_path(RelOptInfo *rel, Path *input, List *columns, List *quals);

#endif
