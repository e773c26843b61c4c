/*
 * rows.c
 *		Rows as lists of C strings, as site_sql gives them.
 */
#include "postgres.h"

#include "catalog/store.h"
#include "funcapi.h"
#include "monitor/rows.h"
#include "transaction/site_sql.h"

SiteSet
answering_sites(void)
{
	require_preloaded();
	return federation_get() != NULL ? participants_reach(federation_require()->sites) : 0;
}

List *
rows_of_sites(SiteSet sites, Oid role, const char *sql)
{
	List	   *requests = NIL;
	List	   *rows = NIL;
	ListCell   *request;
	ListCell   *row;

	foreach_site(site, sites)
		requests = lappend(requests, site_sql_request(site, role, SQL_READS, sql));
	requests_send(requests);
	foreach(request, requests)
	{
		char	   *name = pstrdup(site_name(((Request *) lfirst(request))->site));

		foreach(row, site_sql_rows(lfirst(request)))
			rows = lappend(rows, lcons(name, lfirst(row)));
	}
	return rows;
}

Datum
return_rows(FunctionCallInfo fcinfo, List *rows)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	AttInMetadata *readers;
	char	  **values;
	ListCell   *cell;

	InitMaterializedSRF(fcinfo, 0);
	readers = TupleDescGetAttInMetadata(result->setDesc);
	values = palloc(result->setDesc->natts * sizeof(char *));
	foreach(cell, checked_rows(rows, result->setDesc->natts, 0))
	{
		for (int i = 0; i < result->setDesc->natts; i++)
			values[i] = list_nth(lfirst(cell), i);
		tuplestore_puttuple(result->setResult, BuildTupleFromCStrings(readers, values));
	}
	return (Datum) 0;
}
