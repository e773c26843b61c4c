/*
 * piece.h
 *		Parts of a query that sites can compute, each for its own rows.
 *
 * The results of a piece's sites, put together, are the rows of its relation.  A
 * relation has a piece for each table that can anchor it; see locus.h.  README in
 * this folder has the whole picture.
 */
#ifndef DDB_PIECE_H
#define DDB_PIECE_H

#include "planner/network_cost.h"
#include "planner/planning.h"
#include "planner/strategy.h"

struct Grouping;

typedef enum PieceKind
{
	PIECE_TABLE,
	PIECE_INPUT,				/* rows that this site computes and sends */
	PIECE_JOIN,
	PIECE_SELECT
} PieceKind;

typedef struct Piece
{
	PieceKind	kind;
	Locus		locus;
	Reach		reach;
	List	   *conditions;		/* on its rows */
	double		rows;
	Cost		work;			/* at all its sites together */
	Cost		preparation;	/* of computing and sending its inputs */
	List	   *inputs;			/* the PIECE_INPUTs within it */
	List	   *subroots;		/* of the subqueries within it */
	bool		is_arbitrary;	/* it may give other rows another time */
	bool		loses_order;	/* that a subquery gave its rows */
	bool		hides_rows;		/* from functions that could leak them */

	/*
	 * For an input or a SELECT: what the expressions around it call its
	 * columns.
	 */
	List	   *columns;

	/* For a table. */
	RelOptInfo *rel;
	Oid			relid;
	Index		level;			/* of its query */
	List	   *lookups;		/* Lookups; see piece_join.c */

	/* For an input. */
	Path	   *path;
	List	   *routing;		/* see locus_routing */
	bool		is_required;	/* the anchor's rows need a partner in it */
	bool		is_direct;		/* its rows need not come through this site */

	/* For a join; a SELECT reads "outer". */
	struct Piece *outer;
	struct Piece *inner;
	JoinType	join_type;
	List	   *join_conditions;

	/* For a SELECT.  Its clauses refer to "clauses->targetList". */
	List	   *outputs;
	Query	   *clauses;
	List	   *run_conditions; /* on its windows; the query around must apply
								 * them */
	bool		is_open;		/* to further clauses of the same query */
} Piece;

/* What is known of a relation; it is the fdw_private of its RelOptInfo. */
typedef struct RelPieces
{
	const RelOptInfo *rel;		/* tells it from what another extension may
								 * keep there */
	List	   *pieces;
	CustomPath *scan;			/* of a table, whatever its conditions are */
	Piece	   *table;			/* its sites and work, even if it cannot be a
								 * piece */
	List	   *splits;			/* JoinSplits, if it joins all tables of its
								 * query */
} RelPieces;

/* One way to make a join of two relations. */
typedef struct JoinSplit
{
	RelOptInfo *outer;
	RelOptInfo *inner;
	JoinType	type;
	JoinPathExtraData extra;
} JoinSplit;

extern RelPieces *find_rel_pieces(const RelOptInfo *rel);
extern RelPieces *rel_pieces(RelOptInfo *rel);
extern List *pieces_of(const RelOptInfo *rel);

/* May this level of the query run again, with other values from outside it? */
extern bool is_repeated(const PlannerInfo *root);

extern bool site_can_compute(PlannerInfo *root, Node *expr);
extern bool site_can_return(PlannerInfo *root, Node *expr);

/* A SELECT that can take further clauses: a copy of the piece, or one around it. */
extern Piece *piece_select(const Piece *piece);

/* Keep it, unless one with its anchor is cheaper; then also offer a path for it. */
extern void add_piece(PlannerInfo *root, RelOptInfo *rel, Piece *piece, PathTarget *target);

/* Call these with PostgreSQL's own paths still in place. */
extern void add_table_piece(PlannerInfo *root, RelOptInfo *rel, GlobalTable *table,
							Restriction *restriction, List *values);
extern void add_subquery_pieces(PlannerInfo *root, RelOptInfo *rel);

/* reducer.c */
extern void add_reduced_joins(PlannerInfo *root, RelOptInfo *rel, JoinSplit *split);

/* Can sites filter the "far" key by values of the "near" one, as the operator compares them? */
extern bool can_filter_by(const OpExpr *op, Node *far, Node *near);

/* outer_keys.c: an InitPlan for the first values, in order, that a parameter is going to have; or NULL. */
extern Param *plan_outer_keys(PlannerInfo *root, const Param *key);

/* NULL if no clause can be hashed. */
extern Path *make_hash_join(PlannerInfo *root, RelOptInfo *rel, JoinSplit *split, Path *outer,
							Path *inner);

/* Give a scan's plan the filter that its path has, if any; "columns" are what it selects. */
extern void attach_filter(const CustomPath *path, ScanPlan *plan, List *columns);

/* piece_join.c */
extern List *index_lookups(const RelOptInfo *rel);
extern Cost lookup_work(const Piece *piece, const RelOptInfo *other, double rows);
extern void add_join_pieces(PlannerInfo *root, RelOptInfo *rel, const JoinSplit *split);

/* Note it if the query could aggregate one side first. */
extern void remember_split(PlannerInfo *root, RelOptInfo *rel, const JoinSplit *split);

/* piece_direct.c: for an input made of "rel", and the sites that need it; may lower its cost. */
extern void consider_direct(Piece *input, const RelOptInfo *rel, const Reach *to);

/* piece_upper.c */
extern bool site_can_order(PlannerInfo *root, List *clauses, List *targets);

/* Each site's groups of the piece's rows, or NULL. */
extern Piece *piece_grouped(PlannerInfo *root, const Piece *piece,
							const struct Grouping *grouping, double groups);
extern void add_upper_pieces(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
							 RelOptInfo *output, void *extra);

/* piece_path.c; NULL if no other site is needed, or they cannot send what "target" needs. */
extern Path *make_piece_path(PlannerInfo *root, RelOptInfo *rel, const Piece *piece,
							 PathTarget *target);

/* piece_sql.c: sets the plan's SQL, and adds to "values". */
extern void write_piece_sql(const Piece *select, ScanPlan *plan, List **values);

#endif
