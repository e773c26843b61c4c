/*
 * piece_direct.c
 *		Whether an input should go straight from its sites to those that join it.
 */
#include "postgres.h"

#include "planner/piece.h"

/* To connect, to fetch, and for the origin to hear of it. */
#define EXTRA_ROUND_TRIPS 6

#define MIN_SAVED_BYTES (1024 * 1024)

/* NULL unless the path gathers rows that its sites compute in full. */
static const Reach *
reach_of_scan(const RelOptInfo *rel, const Path *path)
{
	const CustomPath *scan = (const CustomPath *) path;
	const RelPieces *known = find_rel_pieces(rel);

	if (pieces_of(rel) == NIL || !IsA(path, CustomPath) ||
		strcmp(scan->methods->CustomName, SCAN_NODE_NAME) != 0)
		return NULL;
	return known->scan != NULL ? &known->table->reach :
		&((Piece *) linitial(scan->custom_private))->reach;
}

/* How many times fewer a row of another site crosses the network. */
static double
crossings_saved(const Reach *from, const Reach *to, bool is_routed)
{
	double		joining_share = (double) pg_popcount64(from->others & to->others) / from->other_sites;

	return is_routed ? to->far_share + joining_share / to->sites :
		1 + to->other_sites - (to->sites - joining_share);
}

void
consider_direct(Piece *input, const RelOptInfo *rel, const Reach *to)
{
	const Reach *from = reach_of_scan(rel, input->path);
	int			width = input->path->pathtarget->width;
	double		rows;
	Cost		saving;

	if (from == NULL || from->other_sites == 0 || ddb_join_strategy == STRATEGY_SHIP)
		return;
	rows = input->rows * from->far_share * crossings_saved(from, to, input->routing != NIL);
	saving = transfer_cost(to, rows, width) - EXTRA_ROUND_TRIPS * Max(from->round_trip, to->round_trip);
	input->is_direct = ddb_join_strategy == STRATEGY_DIRECT ||
		(saving > 0 && rows * width >= MIN_SAVED_BYTES);
	if (input->is_direct && ddb_join_strategy == STRATEGY_AUTO)
		input->preparation -= Min(saving, input->preparation);
}
