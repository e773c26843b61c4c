/*
 * planning.h
 *		The state of one run of PostgreSQL's planner, shared by its hooks.
 */
#ifndef DDB_PLANNING_H
#define DDB_PLANNING_H

#include "catalog/partitioned_view.h"
#include "nodes/pathnodes.h"
#include "planner/plan_nodes.h"

typedef enum PlanningMode
{
	PLAN_AND_OBSERVE,			/* as if local, noting what each scan needs */
	PLAN_GLOBALLY
} PlanningMode;

typedef struct Planning
{
	PlanningMode mode;
	int			options;		/* CURSOR_OPT flags */
	Query	   *statement;
	ParamListInfo params;		/* NULL for a generic plan */
	bool		is_generic;
	bool		is_updatable_cursor;
	bool		is_in_federation;
	bool		uses_global_tables;
	bool		rights_are_checked; /* by the statement that it is a part of */

	/* Found by survey_query. */
	List	   *writes;			/* Queries that change global tables */
	bool		has_modifying_cte;
	bool		shares_snapshot;
	bool		calls_stable_code;
	bool		needs_other_snapshots;	/* for a volatile function, or one's
										 * cursor */
	bool		calls_far_reader;	/* which no parallel worker can run */
	bool		uses_members;	/* linked tables or partitioned views */
	bool		uses_local_tables;
	bool		has_union;
	bool		has_sublinks;
	bool		has_functions;	/* in FROM, which may be inlined */
	int			modes;			/* of its global tables */
	List	   *member_writes;	/* Queries that change the former */

	/* Gathered by PLAN_AND_OBSERVE. */
	List	   *restrictions;
	List	   *values;
	Node	   *proviso;		/* see kept_keys.c */

	/* Gathered by PLAN_GLOBALLY. */
	bool		calls_volatile_code;
	List	   *general_targets;	/* relids that ddb, not PostgreSQL, writes */
	List	   *member_upserts;
	List	   *view_locks;
	List	   *write_plans;
	bool		scan_locks_rows;
	bool		repeats_scans;	/* of other sites, in a correlated subquery */
	List	   *final_pieces;	/* of the statement's own rows */
	List	   *final_targets;
} Planning;

/* planner.c: the ways in which sites could compute all of a query's joins from their own rows. */
extern List *colocated_pieces(Query *query, const char *sql, ParamListInfo params, List **outputs);

/* planner.c, too. */
extern PlannedStmt *plan_surveyed(Planning *planning, Query *query, const char *sql, int options);
extern PlannedStmt *replace_plan(const PlannedStmt *planned, const char *node_name, void *private);

/* copy_choice.c */
extern bool may_depend_on_copies(const Planning *planning);
extern PlannedStmt *plan_with_choice(Planning *planning, Query *query, const char *sql, int options);

/* survey.c */
extern void survey_query(Query *query, Planning *planning);
extern void redirect_inlined_calls(PlannerInfo *root);

/* row_identity.c */
extern void add_junk(PlannerInfo *root, void *expr, char *name);
extern bool needs_row_identity(Planning *planning, PlannerInfo *root, Index rti, GlobalTable *table);
extern void prepare_row_identity(Planning *planning, PlannerInfo *root, RelOptInfo *rel,
								 GlobalTable *table);

/* partitioned_scan.c */
extern void keep_from_expanding(RangeTblEntry *rte);
extern bool is_unexpanded(const RangeTblEntry *rte, const GlobalTable *table);

/* The global table that "rel" was expanded from, as a partition; or NULL. */
extern GlobalTable *scanned_through(PlannerInfo *root, const RelOptInfo *rel);

/* For a table whose scan is to take the place of its partitions'. */
extern void forget_partitions(RelOptInfo *rel, GlobalTable *table);

/* write_plan.c */
extern void choose_write_method(Planning *planning, Query *query);
extern void add_write_plan(Planning *planning, PlannerInfo *root, RelOptInfo *final_rel);
extern void attach_write_plans(Planning *planning, PlannedStmt *stmt);

/* member_write.c */
extern void prepare_member_write(Planning *planning, Query *query);
extern void lock_members(Query *query, Index rti);
extern List *conditions_on_row(List *clauses);
extern void note_view_lock(Planning *planning, PlannerInfo *root, RelOptInfo *rel);
extern MemberUpsert *member_upsert_of(const Planning *planning, Oid relid);
extern bool has_triggers_beyond(Oid relid, int expected);
extern Index source_of_view_write(const Query *query);
extern WritePlan *make_member_write_plan(PlannerInfo *root, Index rti);

/* member_upsert.c; the query is left with a plain DO NOTHING. */
extern MemberUpsert *take_member_upsert(Query *query);

/* member_union.c */
extern void drop_needless_members(Query *query, Index rti, const PartitionedView *view,
								  ParamListInfo params);

/* member_gate.c; "planning" may be NULL. */
extern void prepare_member(const Planning *planning, PlannerInfo *root, RelOptInfo *rel);
extern void prune_member(const Planning *planning, PlannerInfo *root, RelOptInfo *rel);

/* legs.c */
extern bool may_have_legs(const Query *query, const Planning *planning);
extern LegsPlan *plan_legs(Query *query, double rows);

/* sample.c: the SQL for it, with its arguments among the "values"; "sample" may be NULL. */
extern char *sample_clause(const TableSampleClause *sample, const GlobalTable *table,
						   List **values);

/* scan_path.c */
extern void replace_scan_paths(Planning *planning, PlannerInfo *root, RelOptInfo *rel,
							   GlobalTable *table);

#endif
