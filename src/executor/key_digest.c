/*
 * key_digest.c
 *		SQL functions whose results stand for several values, alike at every site.
 */
#include "postgres.h"

#include "common/sha2.h"
#include "compat.h"
#include "fmgr.h"
#include "remote/codec.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

PG_FUNCTION_INFO_V1(ddb_key_digest);
PG_FUNCTION_INFO_V1(ddb_fingerprint);

static RowCodec *
codec_of_values(FunctionCallInfo fcinfo, int first)
{
	MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	TupleDesc	desc = CreateTemplateTupleDesc(PG_NARGS() - first);
	RowCodec   *codec;

	for (int i = first; i < PG_NARGS(); i++)
		TupleDescInitEntry(desc, (AttrNumber) (i - first + 1), NULL,
						   getBaseType(get_fn_expr_argtype(fcinfo->flinfo, i)), -1, 0);
	codec = codec_create(desc, false);
	MemoryContextSwitchTo(caller);
	return codec;
}

static bytea *
image_of_values(FunctionCallInfo fcinfo, int first)
{
	Datum		values[FUNC_MAX_ARGS];
	bool		isnull[FUNC_MAX_ARGS];
	StringInfoData bytes;

	for (int i = first; i < PG_NARGS(); i++)
	{
		values[i - first] = PG_GETARG_DATUM(i);
		isnull[i - first] = PG_ARGISNULL(i);
	}
	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra = codec_of_values(fcinfo, first);
	initStringInfo(&bytes);
	codec_put(fcinfo->flinfo->fn_extra, &bytes, values, isnull);
	return cstring_to_text_with_len(bytes.data, bytes.len);
}

/* For a unique key that spans column groups. */
Datum
ddb_key_digest(PG_FUNCTION_ARGS)
{
	bool		nulls_are_equal = !PG_ARGISNULL(0) && PG_GETARG_BOOL(0);

	for (int i = 1; i < PG_NARGS(); i++)
	{
		if (PG_ARGISNULL(i) && !nulls_are_equal)
			PG_RETURN_NULL();
	}
	return DirectFunctionCall1(sha256_bytea, PointerGetDatum(image_of_values(fcinfo, 1)));
}

/* Values that are shorter than a digest stand for themselves. */
Datum
ddb_fingerprint(PG_FUNCTION_ARGS)
{
	bytea	   *image = image_of_values(fcinfo, 0);

	if (VARSIZE(image) - VARHDRSZ < PG_SHA256_DIGEST_LENGTH)
		PG_RETURN_BYTEA_P(image);
	return DirectFunctionCall1(sha256_bytea, PointerGetDatum(image));
}
