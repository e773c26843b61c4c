/*
 * moves.c
 *		The parts of the view ddb.progress.
 */
#include "postgres.h"

#include "catalog/store.h"
#include "commands/move_progress.h"
#include "monitor/rows.h"

PG_FUNCTION_INFO_V1(ddb_site_progress);
PG_FUNCTION_INFO_V1(ddb_all_progress);

Datum
ddb_site_progress(PG_FUNCTION_ARGS)
{
	require_preloaded();
	return return_rows(fcinfo, move_progress_rows());
}

Datum
ddb_all_progress(PG_FUNCTION_ARGS)
{
	return return_rows(fcinfo, rows_of_sites(answering_sites(), AS_SUPERUSER, "SELECT * FROM ddb.site_progress()"));
}
