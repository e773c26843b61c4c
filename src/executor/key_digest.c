/*
 * key_digest.c
 *		The SQL function that stands for a unique key which spans column groups.
 */
#include "postgres.h"

#include "fmgr.h"
#include "remote/codec.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

PG_FUNCTION_INFO_V1(ddb_key_digest);

static RowCodec *
codec_of_values(FunctionCallInfo fcinfo)
{
	MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	TupleDesc	desc = CreateTemplateTupleDesc(PG_NARGS() - 1);
	RowCodec   *codec;

	for (int i = 1; i < PG_NARGS(); i++)
		TupleDescInitEntry(desc, (AttrNumber) i, NULL,
						   getBaseType(get_fn_expr_argtype(fcinfo->flinfo, i)), -1, 0);
	codec = codec_create(desc, false);
	MemoryContextSwitchTo(caller);
	return codec;
}

Datum
ddb_key_digest(PG_FUNCTION_ARGS)
{
	bool		nulls_are_equal = !PG_ARGISNULL(0) && PG_GETARG_BOOL(0);
	Datum		values[FUNC_MAX_ARGS];
	bool		isnull[FUNC_MAX_ARGS];
	StringInfoData bytes;

	for (int i = 1; i < PG_NARGS(); i++)
	{
		if (PG_ARGISNULL(i) && !nulls_are_equal)
			PG_RETURN_NULL();
		values[i - 1] = PG_GETARG_DATUM(i);
		isnull[i - 1] = PG_ARGISNULL(i);
	}
	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra = codec_of_values(fcinfo);
	initStringInfo(&bytes);
	codec_put(fcinfo->flinfo->fn_extra, &bytes, values, isnull);
	return DirectFunctionCall1(sha256_bytea,
							   PointerGetDatum(cstring_to_text_with_len(bytes.data, bytes.len)));
}
