/*
 * plan_nodes.h
 *		What the planner tells the executor.
 *
 * Expressions that are constant during a scan but unknown to the planner are
 * gathered in one list of "values".  Pruning clauses and the SQL for other sites
 * refer to them as $1, $2 and so on.
 */
#ifndef DDB_PLAN_NODES_H
#define DDB_PLAN_NODES_H

#include "catalog/link.h"
#include "catalog/table.h"
#include "nodes/extensible.h"

#define SCAN_NODE_NAME "ddb scan"
#define ROUTE_NODE_NAME "ddb route"
#define CHOICE_NODE_NAME "ddb choice"
#define RELAY_NODE_NAME "ddb relay"
#define GATE_NODE_NAME "ddb gate"
#define LEGS_NODE_NAME "ddb statement"
#define KEYS_NODE_NAME "ddb keys"
#define CURRENT_ROW_NODE_NAME "ddb current row"

/* What the SQL for sites calls the rows that they are sent, and columns, by their numbers from 1. */
#define SCAN_INPUT_NAME "input%d"
#define SCAN_COLUMN_NAME "c%d"

/* Columns that identify a row to lock or change, beside its ctid. */
#define JUNK_OLD_ROW "ddb_row"
#define JUNK_HOME "ddb_home"
#define JUNK_WATCHED "ddb_watched"	/* present if a function may change the
									 * rows that are locked */
#define JUNK_LEAF "ddb_leaf"
#define JUNK_MEMBER "ddb_member"

/*
 * A scan reports a row's home in this system column.  The home of a linked row is its
 * far table, which may be one of several partitions.
 */
#define HomeAttributeNumber MaxCommandIdAttributeNumber

/* Where a cursor's row was read.  What ddb.row_place gives is in a system column too. */
#define JUNK_CURSOR_TABLE "ddb_cursor_table"
#define JUNK_CURSOR_PLACE "ddb_cursor_place"
#define JUNK_CURSOR_TID "ddb_cursor_tid"
#define PlaceAttributeNumber MinCommandIdAttributeNumber

typedef enum RowUse
{
	USE_READ,					/* any copy will do */
	USE_LOCK,					/* the primary */
	USE_LOCK_COPIES,			/* and then the others; see copy_locks.h */
	USE_WRITE					/* every copy */
} RowUse;

/* Which homes of a table can hold the rows that a scan needs. */
typedef struct Restriction
{
	ExtensibleNode node;
	Oid			relid;
	RowUse		use;
	bool		may_lag;		/* this site's lagging replicas are not hidden */
	bool		shows_ctid;		/* to the user; see shown_ctid */
	bool		has_one_home;	/* though which may be known only once a
								 * subquery has run */
	Bitmapset  *fragments;		/* as far as the planner could tell */
	Bitmapset  *homes;			/* of those */
	List	   *clauses;		/* that prune further, given the values */

	/* Values that name one row of the table, or the parent of all its rows. */
	Oid			key_index;		/* InvalidOid for the parent */
	List	   *key_values;		/* their numbers */
	bool		key_is_array;	/* its one value lists several keys */
	List	   *key_types;		/* their operand types */

	/* For a one-row INSERT, the numbers of its placement columns' values. */
	List	   *row_values;

	/* Of tables whose rows join only to rows of the same home. */
	List	   *partners;

	/*
	 * For each home, the copies that have what else the scan needs; or NULL
	 * for all.
	 */
	SiteSet    *home_sites;
	int			nhomes;

	/* Kept by the executor, and not copied. */
	bool		has_read_rows;	/* the last time, to find its homes */
	bool		has_missed_key; /* and did not find the one that its key names */
	MemoryContext query_context;
	uint64		query_generation;
	PredicateQuery *query;
} Restriction;

/* A result with fewer rows than this needs no cursor. */
#define SMALL_RESULT_ROWS 1000

/* SQL for a link; or, with no server, for a member that is stored here. */
typedef struct LinkQuery
{
	ExtensibleNode node;
	Link		link;
	char	   *subject;		/* the tables, as errors name them */
	char	   *sql;
	RowUse		use;
	List	   *guards;			/* members whose far CHECKs to check first */
	int			fetch_size;		/* 0 if the user has set none */
	int			member;			/* its number, if it is a leg */

	/*
	 * To run instead of a cursor, or NULL.  Unless it is sure to be small, it
	 * stops at SMALL_RESULT_ROWS, and a cursor then starts over.
	 */
	char	   *small_sql;
	bool		is_surely_small;
	bool		was_large;		/* kept by the executor */
} LinkQuery;

/* So many keys are sent as they are, with or without an index. */
#define FEW_KEYS 500

/* A site's planner takes its time over each element of a list. */
#define MAX_LISTED_KEYS 20000

#define BLOOM_BITS_PER_KEY 10
#define BLOOM_FALSE_SHARE 0.015

typedef enum FilterSource
{
	FILTER_FROM_ROWS,			/* that the keys node with its id has kept */
	FILTER_FROM_SITES,			/* of the other scan with its id */
	FILTER_FROM_ARRAY,			/* in the parameter with its id; see
								 * plan_outer_keys */
	FILTER_FROM_RECURSION		/* in the work table that has its id */
} FilterSource;

/* Lets sites leave out rows whose keys the other side of a join lacks. */
typedef struct KeyFilter
{
	ExtensibleNode node;
	int			id;
	FilterSource source;
	List	   *columns;		/* the keys, among the scan's columns from 1 */
	List	   *types;			/* that they are compared as */
	List	   *null_matches;
	double		rows;			/* that the scan is expected to have without
								 * it */
	double		values;			/* that the keys have there */
	double		max_listed;		/* as many keys as an index finds sooner than
								 * a scan */
	int			width;
	int			key_param;		/* for a batch: the key of the current run */
	Oid			key_collation;	/* that the batch is sorted by */
	AttrNumber	key_column;		/* of the work table */
	bool		drops_duplicates;
} KeyFilter;

/* The private part of a scan of a global table or a piece, or of a query at one link. */
typedef struct ScanPlan
{
	ExtensibleNode node;
	LinkQuery  *link_query;		/* one of these two is set */
	Restriction *restriction;
	char	   *sql;
	char	   *filtered_sql[2];	/* take the wanted homes as a last
									 * parameter; see home_filter */
	List	   *columns;		/* the attnum of each column that it selects */
	List	   *pushed_quals;	/* over varno 1 and the values, for rechecks */
	List	   *order;			/* SortGroupClauses, by column, to merge the
								 * sites' rows by */
	KeyFilter  *filter;			/* may be NULL */
	int			first_rows;		/* if not 0, so many from each site will
								 * probably do */

	/* Its inputs are the node's children. */
	List	   *routing;		/* for each, NIL or the columns that tell the
								 * home that needs a row */
	Bitmapset  *pruning_inputs; /* no other home then gives any rows */
	Bitmapset  *direct_inputs;	/* that are to go from site to site */

	/* After so many runs, if not 0, the rows are fetched for good. */
	int			patience;
	struct ScanPlan *whole;		/* by this, if there are varying quals */
	List	   *varying_quals;	/* those pushed that are then checked here */

	bool		locks_rows;
	bool		is_generic;
	bool		sets_tag;		/* it is a write, whose rows count */
	bool		is_only_write;	/* of its statement */
} ScanPlan;

/* A whole statement, as SQL for one link or for each member of a view. */
typedef struct LegsPlan
{
	ExtensibleNode node;
	List	   *legs;			/* LinkQueries */
	List	   *values;			/* their parameters */
	List	   *subqueries;		/* see ShippedQuery */
	Restriction *restriction;	/* of a view's members, or NULL */
	List	   *pruning_values;
	List	   *view_conditions;	/* see require_no_missed_move */
} LegsPlan;

/* SQL for another site, with the values that are its parameters. */
typedef struct ShippedQuery
{
	char	   *sql;			/* NULL if the statement cannot be shipped */
	List	   *values;
	List	   *subqueries;		/* some of which the local plan may have
								 * dropped */
} ShippedQuery;

/* A statement that may turn out to need one site only. */
typedef struct Route
{
	ExtensibleNode node;
	List	   *restrictions;
	List	   *values;
	PlannedStmt *local_plan;	/* PostgreSQL's own */
	Query	   *query;			/* NULL if it always runs here */
	Node	   *proviso;		/* of all but the general plan; see
								 * kept_keys.c */
	int			cursor_options;
	bool		tries_here_first;
	bool		may_spread;		/* over sites that each write their own rows */
	bool		is_generic;

	/* Made when first needed, and not copied. */
	ShippedQuery *shipped;
	PlannedStmt *general_plan;
	bool		knows_colocation;
	bool		is_colocated;
	bool		is_definite;	/* known not to be arbitrary */
} Route;

/* A statement whose plan depends on the copies that it can use when it starts. */
typedef struct CopyChoice
{
	ExtensibleNode node;
	Query	   *query;
	int			cursor_options; /* those of "planned" */
	bool		is_generic;
	PlannedStmt *planned;
	uint64		view_generation;	/* that it was made in */
	List	   *relids;			/* the tables in other modes than sync that it
								 * may use */
	bool		writes;			/* or locks rows */
	List	   *restrictions;	/* of a read's scans; NIL if they are not
								 * known */
	List	   *values;			/* that those take */

	/* For current copies.  Made when first needed, and not copied. */
	PlannedStmt *current_plan;
} CopyChoice;

/* An ON CONFLICT clause with a target, as it is sent to the members of a linked table or a view. */
typedef struct MemberUpsert
{
	ExtensibleNode node;
	Oid			relid;
	int			target;			/* these two are varnos */
	int			excluded;
	Bitmapset  *key_columns;
	List	   *columns;		/* attnums to set; NIL for DO NOTHING */
	List	   *assigned;		/* NULL for DEFAULT */
	Node	   *condition;
	List	   *values;
} MemberUpsert;

/* Stands in fdwPrivLists of a ModifyTable that ddb is to run. */
typedef struct WritePlan
{
	ExtensibleNode node;
	int			epq_param;		/* identifies the ModifyTable */
	Bitmapset  *generated_columns;	/* see expr_generates_key */
	bool		scan_locks_rows;
	bool		is_watched;		/* a function may look at the table meanwhile */

	/* For a linked table or a partitioned view. */
	bool		is_for_members;
	bool		has_joins;		/* a row may come twice, and unlocked */
	OverridingKind override;
	Bitmapset  *default_columns;	/* that the member is to fill */
	List	   *row_defaults;	/* more of them, for each row of VALUES */
	bool		reads_members;	/* more than one */
	List	   *view_conditions;	/* see require_no_missed_move */
	MemberUpsert *upsert;		/* may be NULL */
} WritePlan;

/*
 * Tells the advisor which statement a plan is for.  It comes first in the plan's
 * invalItems, where the plan cache takes its padding for a cache that it ignores.
 */
typedef struct WorkloadMark
{
	ExtensibleNode node;
	uint64		key;
	List	   *operands;		/* the statement's constants and parameters */
} WorkloadMark;

/* A partitioned view whose rows a statement locks.  These come last in invalItems. */
typedef struct ViewLock
{
	ExtensibleNode node;
	Oid			relid;
	List	   *conditions;		/* see require_no_missed_move */
} ViewLock;

extern void plan_nodes_init(void);

extern Restriction *make_restriction(void);
extern ScanPlan *make_scan_plan(void);
extern KeyFilter *make_key_filter(void);
extern LinkQuery *make_link_query(void);
extern LegsPlan *make_legs_plan(void);
extern Route *make_route(void);
extern CopyChoice *make_copy_choice(void);
extern WritePlan *make_write_plan(void);
extern MemberUpsert *make_member_upsert(void);
extern ViewLock *make_view_lock(void);
extern List *view_locks_of(const PlannedStmt *stmt);
extern WorkloadMark *make_workload_mark(void);
extern bool is_workload_mark(const Node *node);

/* NULL unless the node is one of ddb's. */
extern Route *route_of(const Plan *plan);
extern CopyChoice *copy_choice_of(const Plan *plan);
extern ScanPlan *scan_plan_of(const Plan *plan);
extern WritePlan *write_plan_of(const ModifyTable *plan);

#endif
