/*
 * result.h
 *		The rows that the advisor's functions return.
 */
#ifndef DDB_RESULT_H
#define DDB_RESULT_H

#include <math.h>

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/tuplestore.h"

#define MAX_RESULT_COLUMNS 8

/* None of the values is null. */
static inline void
put_result_row(ReturnSetInfo *result, Datum *values)
{
	bool		isnull[MAX_RESULT_COLUMNS] = {0};

	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

static inline Datum
calls_as_bigint(double calls)
{
	return Int64GetDatum(FLOAT8_FITS_IN_INT64(calls) ? (int64) rint(calls) : PG_INT64_MAX);
}

static inline Datum
strings_as_array(List *strings)
{
	Datum	   *texts = palloc(list_length(strings) * sizeof(Datum));

	for (int i = 0; i < list_length(strings); i++)
		texts[i] = CStringGetTextDatum(list_nth(strings, i));
	return PointerGetDatum(construct_array(texts, list_length(strings), TEXTOID, -1, false, TYPALIGN_INT));
}

#endif
