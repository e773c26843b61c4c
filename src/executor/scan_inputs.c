/*
 * scan_inputs.c
 *		Sending sites the rows that a scan's query is to join with theirs.
 */
#include "postgres.h"

#include "executor/gathering.h"
#include "executor/router.h"
#include "executor/site_input.h"
#include "planner/strategy.h"
#include "transaction/cut.h"

/* A site is sent about this much at a time. */
#define PART_SIZE (1024 * 1024)

/* A plan is given up for an input that is this many times its estimate, and this large. */
#define SURPRISE_FACTOR 10
#define SURPRISE_BYTES (128 * 1024)

typedef struct Recipient
{
	Stream	   *stream;
	StringInfoData rows;		/* of the current input, and not yet in the
								 * stream's */
	uint32		count;
} Recipient;

bool
inputs_are_small(const Gathering *scan)
{
	double		bytes = 0;
	ListCell   *cell;

	foreach(cell, scan->inputs)
		bytes += ((Spool *) lfirst(cell))->bytes;
	return bytes < SURPRISE_BYTES;
}

/* A plan that was made again has had its chance. */
bool
inputs_are_surprising(const Gathering *scan)
{
	ListCell   *cell;

	foreach(cell,
			ddb_join_strategy == STRATEGY_AUTO && scan->base.ss.ps.state->es_queryEnv == NULL ?
			scan->inputs :
			NIL)
	{
		Spool	   *spool = lfirst(cell);

		if (spool->bytes >= SURPRISE_BYTES &&
			spool->count > SURPRISE_FACTOR * spool->input->plan->plan_rows)
			return true;
	}
	return false;
}

QueryEnvironment *
inputs_here(const Gathering *scan)
{
	QueryEnvironment *inputs = scan->inputs ? create_queryEnv() : NULL;
	ListCell   *cell;

	foreach(cell, scan->inputs)
	{
		Spool	   *spool = lfirst(cell);

		(void) register_input(inputs, foreach_current_index(cell) + 1,
							  spool->row->tts_tupleDescriptor, spool->rows,
							  (double) tuplestore_tuple_count(spool->rows));
	}
	return inputs;
}

static Router
start_routing(const Gathering *scan, const GlobalTable *table, int input)
{
	spool_rewind(list_nth(scan->inputs, input));
	return make_router(table, list_nth(scan->plan->routing, input));
}

Bitmapset *
homes_with_input(Gathering *scan, const GlobalTable *table, Bitmapset *homes)
{
	for (int input = -1; (input = bms_next_member(scan->plan->pruning_inputs, input)) >= 0 &&
		 bms_membership(scan->plan->restriction->homes) == BMS_MULTIPLE;)
	{
		Router		router = start_routing(scan, table, input);
		Bitmapset  *unneeded = bms_difference(homes, direct_homes(list_nth(scan->inputs, input)));
		TupleTableSlot *row;

		while (!bms_is_empty(unneeded) && (row = spool_next(list_nth(scan->inputs, input))) != NULL)
		{
			int			home = route_row(&router, row);

			if (home != NO_HOME)
				unneeded = bms_del_member(unneeded, home);
		}
		homes = bms_difference(homes, unneeded);
	}
	return homes;
}

static void
end_part(Recipient *recipient, int input, TupleDesc desc)
{
	put_input(recipient->stream->input, input + 1, desc, recipient->count, &recipient->rows);
	resetStringInfo(&recipient->rows);
	recipient->count = 0;
}

static void
send_input(Gathering *scan, const GlobalTable *table, const Cover *cover, Recipient *recipients,
		   int nrecipients, int input)
{
	Spool	   *spool = list_nth(scan->inputs, input);
	TupleDesc	desc = spool->row->tts_tupleDescriptor;
	RowCodec   *codec = codec_create(desc, false);
	Router		router = start_routing(scan, table, input);

	/* Any rows after these were fetched for this site's own use. */
	for (uint64 left = (uint64) (spool->count - spool->stocked); left > 0; left--)
	{
		TupleTableSlot *row = spool_next(spool);
		int			home;

		require_well_formed(row != NULL, "count of rows");
		home = route_row(&router, row);
		for (Recipient *recipient = recipients;
			 recipient < recipients + nrecipients && home != NO_HOME; recipient++)
		{
			MemoryContext caller;

			if (home != ANY_HOME && !bms_is_member(home, cover->homes[recipient->stream->site]))
				continue;
			caller = MemoryContextSwitchTo(router.context);
			codec_put_row(codec, &recipient->rows, row);
			MemoryContextSwitchTo(caller);
			recipient->count++;
			if (recipient->rows.len + recipient->stream->input->len < PART_SIZE ||
				inputs_are_small(scan))
				continue;
			end_part(recipient, input, desc);
			stream_send_input(recipient->stream);
		}
	}
	for (int i = 0; i < nrecipients; i++)
		end_part(&recipients[i], input, desc);
}

void
send_inputs(Gathering *scan, const GlobalTable *table, const Cover *cover, List *streams)
{
	Recipient  *recipients;
	Cut		   *cut;
	ListCell   *cell;

	if (scan->inputs == NIL || streams == NIL)
		return;

	/*
	 * A site that had to start over would lose the parts that it had been
	 * sent.
	 */
	cut = cut_find(scan->base.ss.ps.state->es_snapshot);
	if (cut != NULL && !inputs_are_small(scan))
		cut_settle(cut, cover->sites);
	recipients = palloc0(list_length(streams) * sizeof(Recipient));
	foreach(cell, streams)
	{
		Recipient  *recipient = &recipients[foreach_current_index(cell)];

		recipient->stream = lfirst(cell);
		recipient->stream->input = makeStringInfo();
		initStringInfo(&recipient->rows);
	}
	for (int input = 0; input < list_length(scan->inputs); input++)
		send_input(scan, table, cover, recipients, list_length(streams), input);
}
