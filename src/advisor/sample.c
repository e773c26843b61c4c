/*
 * sample.c
 *		The values that one call of a statement compares its columns with.
 *
 * For each comparison there is a byte that counts its values, and then each value's
 * type and datum.  They become text only when the workload is read.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "advisor/profile.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "remote/codec.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#define MAX_ARRAY_BYTES 65536

typedef struct Sampler
{
	ParamListInfo params;
	char	   *next;
	char	   *end;
	uint8	   *count;			/* of the current comparison */
} Sampler;

static void
put_value(Sampler *sampler, Oid type, Datum value)
{
	int16		length;
	bool		by_value;

	get_typlenbyval(type, &length, &by_value);
	if (*sampler->count == PG_UINT8_MAX ||
		sizeof(Oid) + datumEstimateSpace(value, false, by_value, length) > (Size) (sampler->end - sampler->next))
		return;
	memcpy(sampler->next, &type, sizeof(Oid));
	sampler->next += sizeof(Oid);
	datumSerialize(value, false, by_value, length, &sampler->next);
	(*sampler->count)++;
}

static void
put_value_or_array(Sampler *sampler, Oid type, Datum value)
{
	Oid			element_type = get_base_element_type(type);
	ArrayIterator iterator;
	bool		isnull;

	if (!OidIsValid(element_type))
	{
		if (get_typlen(type) != -1 || !VARATT_IS_EXTERNAL(DatumGetPointer(value)))
			put_value(sampler, type, value);
		return;
	}
	if (toast_raw_datum_size(value) > MAX_ARRAY_BYTES)
		return;
	iterator = array_create_iterator(DatumGetArrayTypeP(value), 0, NULL);
	while (array_iterate(iterator, &value, &isnull))
	{
		if (!isnull)
			put_value(sampler, element_type, value);
	}
	array_free_iterator(iterator);
}

static void
put_parameter(Sampler *sampler, const Param *param)
{
	ParamListInfo params = sampler->params;
	ParamExternData workspace;
	ParamExternData *value;

	if (param->paramkind != PARAM_EXTERN || params == NULL || param->paramid < 1 ||
		param->paramid > params->numParams)
		return;
	value = params->paramFetch ? params->paramFetch(params, param->paramid, true, &workspace) :
		&params->params[param->paramid - 1];
	if (value->ptype == param->paramtype && !value->isnull)
		put_value_or_array(sampler, value->ptype, value->value);
}

static void
put_operand(Sampler *sampler, Node *operand)
{
	ListCell   *cell;

	if (IsA(operand, Const) && !((Const *) operand)->constisnull)
		put_value_or_array(sampler, ((Const *) operand)->consttype, ((Const *) operand)->constvalue);
	else if (IsA(operand, Param))
		put_parameter(sampler, (Param *) operand);
	foreach(cell, IsA(operand, ArrayExpr) ? ((ArrayExpr *) operand)->elements : NIL)
		put_operand(sampler, uncast(lfirst(cell)));
}

int
sample_take(Profile profile, List *operands, ParamListInfo params, char *out, int size)
{
	Sampler		sampler = {params, out, out + size};

	for (Fact *fact = profile.facts; fact < profile.facts + profile.count && sampler.next < sampler.end; fact++)
	{
		if (fact->kind == FACT_COMPARISON)
		{
			sampler.count = (uint8 *) sampler.next++;
			*sampler.count = 0;
		}
		else if (fact->kind != FACT_ALTERNATIVE || sampler.count == NULL)
			continue;

		if (fact->other == OPERAND_TRUE || fact->other == OPERAND_FALSE)
			put_value(&sampler, BOOLOID, BoolGetDatum(fact->other == OPERAND_TRUE));
		else if (fact->other >= 0 && fact->other < list_length(operands))
			put_operand(&sampler, list_nth(operands, fact->other));
	}
	return (int) (sampler.next - out);
}

/* NULL if its type, or its label, has gone since. */
static char *
text_of_value(Oid type, Datum value)
{
	Oid			output;
	bool		is_varlena;

	if (!SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(type)))
		return NULL;
	type = getBaseType(type);
	if (!type_is_plain(type) || (type_is_enum(type) && !SearchSysCacheExists1(ENUMOID, value)))
		return NULL;
	getTypeOutputInfo(type, &output, &is_varlena);
	return OidOutputFunctionCall(output, value);
}

List *
sample_next_values(StringInfo sample)
{
	char	   *next = sample->data + sample->cursor;
	List	   *values = NIL;

	for (int left = buffer_has_more(sample) ? (uint8) *next++ : 0; left > 0; left--)
	{
		Oid			type;
		bool		isnull;
		char	   *text;

		memcpy(&type, next, sizeof(Oid));
		next += sizeof(Oid);
		text = text_of_value(type, datumRestore(&next, &isnull));

		if (text !=NULL)
			values = lappend(values, text);
	}
	sample->cursor = (int) (next - sample->data);
	return values;
}
