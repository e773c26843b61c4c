/*
 * colocated_write.c
 *		Whether each site can run a write with joins on its own rows.
 *
 * The write's joins are planned as a SELECT, to see if its table can anchor them; or, for
 * an INSERT, a table whose rows are where the new ones belong.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "planner/grouping.h"
#include "planner/piece.h"
#include "planner/planner.h"
#include "planner/rewrite.h"

static Query *
as_select(const Query *write)
{
	Query	   *query = copyObject(unconstify(Query *, write));
	List	   *exprs = get_tlist_exprs(list_concat(query->targetList,
													write->commandType == CMD_INSERT ?
													NIL :
													query->returningList),
										true);
	ListCell   *cell;

	query->commandType = CMD_SELECT;
	query->resultRelation = 0;
	query->onConflict = NULL;
	query->targetList = query->returningList = NIL;
	foreach(cell, exprs)
		(void) add_output(query, lfirst(cell));
	return query;
}

static const Piece *
anchor_of(const Piece *piece)
{
	return piece->kind == PIECE_TABLE ? piece : anchor_of(piece->outer);
}

static bool
is_anchored_at(const Piece *piece, int rti)
{
	return anchor_of(piece)->rel->relid == rti && anchor_of(piece)->level == 1;
}

/* "outputs" begin with the new row's values, as the planner has simplified them. */
static bool
stores_in_place(const Piece *piece, const Query *insert, List *outputs)
{
	List	   *targets = copyObject(insert->targetList);
	ListCell   *target;
	ListCell   *output;

	forboth(target, targets, output, outputs)
		lfirst_node(TargetEntry, target)->expr = lfirst_node(TargetEntry, output)->expr;
	return !insert->hasSubLinks &&
		locus_stores_in_place(&piece->locus,
							  table_get(rt_fetch(insert->resultRelation, insert->rtable)->relid),
							  targets);
}

static bool
chooses_rows(Node *node, void *context)
{
	Query	   *query = (Query *) node;
	Grouping	grouping = {0};

	if (node != NULL && IsA(node, Query))
		return query->limitCount != NULL || query->limitOffset != NULL || query->hasDistinctOn ||
			query->hasWindowFuncs || query_tree_walker(query, chooses_rows, context, 0);
	if (node != NULL && IsA(node, Aggref))
		grouping.aggregates = list_make1(node);
	return !grouping_is_repeatable(&grouping) ||
		expression_tree_walker(node, chooses_rows, context);
}

bool
route_is_arbitrary(Route *route)
{
	route->is_definite = route->is_definite || !chooses_rows((Node *) route->query, NULL);
	return !route->is_definite;
}

bool
route_is_colocated(Route *route, const char *sql, ParamListInfo params)
{
	Query	   *write = route->query;
	List	   *outputs = NIL;
	ListCell   *cell;

	if (route->knows_colocation || ddb_join_strategy == STRATEGY_GATHER)
		return route->is_colocated;
	foreach(cell, colocated_pieces(as_select(write), sql, route->is_generic ? NULL : params, &outputs))
		route->is_colocated |= write->commandType == CMD_INSERT ?
		stores_in_place(lfirst(cell), write, outputs) :
		is_anchored_at(lfirst(cell), write->resultRelation);
	route->knows_colocation = true;
	return route->is_colocated;
}
