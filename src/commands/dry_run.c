/*
 * dry_run.c
 *		Counting the rows that a statement would move.
 *
 * The statement runs in a subtransaction, which is then rolled back.
 */
#include "postgres.h"

#include "catalog/partitions.h"
#include "commands/arguments.h"
#include "commands/dry_run.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "transaction/attempt.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

/* What each site would receive of one table. */
typedef struct Tally
{
	Oid			relid;
	int64		rows[MAX_SITES];
	int64		bytes[MAX_SITES];
} Tally;

typedef struct DryRun
{
	const char *statement;
	MemoryContext context;
	List	   *tallies;
	List	   *unmoved;
	bool		is_complete;

	/* The table of the last row, which may be a partition. */
	Oid			last_relid;
	Tally	   *last_tally;
} DryRun;

static DryRun *current = NULL;

bool
dry_run_is_on(void)
{
	return current != NULL;
}

static Tally *
tally_for(Oid relid)
{
	MemoryContext caller;
	Tally	   *tally;
	ListCell   *cell;

	foreach(cell, current->tallies)
	{
		if (((Tally *) lfirst(cell))->relid == relid)
			return lfirst(cell);
	}
	caller = MemoryContextSwitchTo(current->context);
	tally = palloc0(sizeof(Tally));
	tally->relid = relid;
	current->tallies = lappend(current->tallies, tally);
	MemoryContextSwitchTo(caller);
	return tally;
}

void
dry_run_count(Oid relid, SiteSet sites, int rows, int bytes)
{
	if (relid != current->last_relid)
		current->last_tally = tally_for(partition_root(relid));
	current->last_relid = relid;
	foreach_site(site, sites)
	{
		current->last_tally->rows[site] += rows;
		current->last_tally->bytes[site] += bytes;
	}
}

void
dry_run_leave_unmoved(List *relids)
{
	MemoryContext caller = MemoryContextSwitchTo(current->context);

	current->unmoved = list_concat(current->unmoved, relids);
	MemoryContextSwitchTo(caller);
}

Oid
dry_run_unmoved_among(List *relids)
{
	ListCell   *cell;

	foreach(cell, current ? current->unmoved : NIL)
	{
		if (list_member_oid(relids, lfirst_oid(cell)))
			return lfirst_oid(cell);
	}
	return InvalidOid;
}

void
dry_run_require_moved(List *relids)
{
	Oid			unmoved = dry_run_unmoved_among(relids);

	if (OidIsValid(unmoved))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a dry run cannot make a second change that involves table \"%s\"", get_rel_name(unmoved)),
				errhint("Give each change a dry run of its own."));
}

static void
run_and_undo(void *arg)
{
	DryRun	   *run = arg;

	SPI_connect();
	if (SPI_execute(run->statement, false, 0) < 0)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a dry run cannot control transactions, or copy to or from the client"));
	SPI_finish();
	run->is_complete = true;
	ereport(ERROR, errcode(ERRCODE_TRANSACTION_ROLLBACK), errmsg("the dry run is over"));
}

static void
return_tally(ReturnSetInfo *result, const Tally *tally)
{
	foreach_site(site, federation_require()->sites)
	{
		Datum		values[] = {ObjectIdGetDatum(tally->relid), CStringGetTextDatum(site_name(site)),
		Int64GetDatum(tally->rows[site]), Int64GetDatum(tally->bytes[site])};
		bool		isnull[lengthof(values)] = {0};

		if (tally->rows[site] > 0)
			tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
	}
}

PG_FUNCTION_INFO_V1(ddb_dry_run);

Datum
ddb_dry_run(PG_FUNCTION_ARGS)
{
	DryRun		run = {TextDatumGetCString(required_argument(fcinfo, 0, "statement")), CurrentMemoryContext};
	DryRun	   *outer = current;
	ErrorData  *error;
	ListCell   *cell;

	(void) federation_require();
	current = &run;
	PG_TRY();
	{
		error = catch_call(run_and_undo, &run);
		if (!run.is_complete)
			ReThrowError(error);
	}
	PG_FINALLY();
	{
		current = outer;
	}
	PG_END_TRY();

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, run.tallies)
		return_tally((ReturnSetInfo *) fcinfo->resultinfo, lfirst(cell));
	return (Datum) 0;
}
