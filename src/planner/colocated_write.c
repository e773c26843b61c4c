/*
 * colocated_write.c
 *		Whether each site can run a write with joins on its own rows.
 *
 * The write's joins are planned as a SELECT, to see if its table can anchor them.
 */
#include "postgres.h"

#include "optimizer/tlist.h"
#include "planner/piece.h"
#include "planner/planner.h"
#include "planner/rewrite.h"

static Query *
as_select(const Query *write)
{
	Query	   *query = copyObject(unconstify(Query *, write));
	List	   *exprs = get_tlist_exprs(list_concat(query->targetList, query->returningList), true);
	ListCell   *cell;

	query->commandType = CMD_SELECT;
	query->resultRelation = 0;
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

bool
route_is_colocated(Route *route, const char *sql, ParamListInfo params)
{
	ListCell   *cell;

	if (route->knows_colocation || ddb_join_strategy == STRATEGY_GATHER)
		return route->is_colocated;
	foreach(cell, colocated_pieces(as_select(route->query), sql, route->is_generic ? NULL : params))
		route->is_colocated |= is_anchored_at(lfirst(cell), route->query->resultRelation);
	route->knows_colocation = true;
	return route->is_colocated;
}
