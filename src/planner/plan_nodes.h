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

#include "catalog/table.h"
#include "nodes/extensible.h"

#define SCAN_NODE_NAME "ddb scan"
#define ROUTE_NODE_NAME "ddb route"

/* Columns that identify a row to lock or change, beside its ctid. */
#define JUNK_OLD_ROW "ddb_row"
#define JUNK_HOME "ddb_home"

/* A scan reports a row's home in this system column, which mirrors cmin. */
#define HomeAttributeNumber MaxCommandIdAttributeNumber

typedef enum RowUse
{
	USE_READ,					/* any copy will do */
	USE_LOCK,					/* the primary */
	USE_WRITE					/* every copy */
} RowUse;

/* Which homes of a table can hold the rows that a scan needs. */
typedef struct Restriction
{
	ExtensibleNode node;
	Oid			relid;
	RowUse		use;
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

	/* Kept by the executor, and not copied. */
	MemoryContext query_context;
	uint64		query_generation;
	PredicateQuery *query;
} Restriction;

/* The private part of a scan of one global table. */
typedef struct ScanPlan
{
	ExtensibleNode node;
	Restriction *restriction;
	char	   *sql;
	char	   *filtered_sql;	/* takes the wanted homes as a last parameter */
	List	   *columns;		/* the attnum of each column that it selects */
	List	   *pushed_quals;	/* over varno 1 and the values, for rechecks */
	bool		locks_rows;
	bool		is_generic;
} ScanPlan;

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
	int			cursor_options;
	bool		tries_here_first;
	bool		is_generic;

	/* Made when first needed, and not copied. */
	ShippedQuery *shipped;
	PlannedStmt *general_plan;
} Route;

/* Stands in fdwPrivLists of a ModifyTable that ddb is to run. */
typedef struct WritePlan
{
	ExtensibleNode node;
	int			epq_param;		/* identifies the ModifyTable */
	Bitmapset  *generated_columns;	/* see expr_generates_key */
	bool		scan_locks_rows;
	bool		is_watched;		/* a function may look at the table meanwhile */
} WritePlan;

extern void plan_nodes_init(void);

extern Restriction *make_restriction(void);
extern ScanPlan *make_scan_plan(void);
extern Route *make_route(void);
extern WritePlan *make_write_plan(void);

/* NULL unless the node is one of ddb's. */
extern Route *route_of(const Plan *plan);
extern WritePlan *write_plan_of(const ModifyTable *plan);

#endif
