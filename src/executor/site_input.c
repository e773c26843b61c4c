/*
 * site_input.c
 *		Rows that are sent with a query, which reads them like tables.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "executor/site_input.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "planner/plan_nodes.h"
#include "remote/codec.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

void
put_type(StringInfo out, Oid type)
{
	HeapTuple	tuple;

	pq_sendint32(out, type < FirstGenbkiObjectId ? type : InvalidOid);
	if (type < FirstGenbkiObjectId)
		return;

	tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);
	put_string(out, get_namespace_name(((Form_pg_type) GETSTRUCT(tuple))->typnamespace));
	put_string(out, NameStr(((Form_pg_type) GETSTRUCT(tuple))->typname));
}

Oid
get_type(StringInfo in)
{
	Oid			type = pq_getmsgint(in, sizeof(int32));
	const char *schema;
	const char *name;

	/* A pseudo-type's word could pass for a pointer. */
	require_well_formed(type == VOIDOID || get_typtype(type) != TYPTYPE_PSEUDO || !get_typbyval(type), "type");
	if (OidIsValid(type))
		return type;
	schema = get_required_string(in);
	name = get_required_string(in);
	type = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
						   ObjectIdGetDatum(get_namespace_oid(schema, false)));
	if (!OidIsValid(type))
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("type \"%s.%s\" does not exist", schema, name));
	return type;
}

static EphemeralNamedRelation
find_input(QueryEnvironment *inputs, int number)
{
	return get_ENR(inputs, psprintf(SCAN_INPUT_NAME, number));
}

EphemeralNamedRelation
register_input(QueryEnvironment *inputs, int number, TupleDesc desc, Tuplestorestate *rows,
			   double count)
{
	EphemeralNamedRelation input = palloc0(sizeof(EphemeralNamedRelationData));

	input->md.name = psprintf(SCAN_INPUT_NAME, number);
	input->md.tupdesc = CreateTemplateTupleDesc(desc->natts);
	for (int i = 1; i <= desc->natts; i++)
		TupleDescInitEntry(input->md.tupdesc, (AttrNumber) i, psprintf(SCAN_COLUMN_NAME, i),
						   TupleDescAttr(desc, i - 1)->atttypid, -1, 0);
	input->md.enrtype = ENR_NAMED_TUPLESTORE;
	input->md.enrtuples = count;
	input->reldata = rows;
	register_ENR(inputs, input);
	return input;
}

void
put_input(StringInfo out, int number, TupleDesc desc, uint32 count, const StringInfoData *rows)
{
	pq_sendint16(out, number);
	pq_sendint16(out, desc->natts);
	for (int i = 0; i < desc->natts; i++)
		put_type(out, TupleDescAttr(desc, i)->atttypid);
	pq_sendint32(out, count);
	appendBinaryStringInfo(out, rows->data, rows->len);
}

static void
get_input(StringInfo in, QueryEnvironment *inputs, bool may_be_new)
{
	int			number = get_number(in, sizeof(int16), PG_INT16_MAX);
	TupleDesc	desc = CreateTemplateTupleDesc(get_number(in, sizeof(int16), MaxTupleAttributeNumber + 1));
	EphemeralNamedRelation input = find_input(inputs, number);
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb input row",
													  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller;
	TupleTableSlot *row;
	RowCodec   *codec;

	for (int i = 1; i <= desc->natts; i++)
		TupleDescInitEntry(desc, (AttrNumber) i, NULL, get_type(in), -1, 0);
	require_well_formed(input != NULL || may_be_new, "input");
	if (input == NULL)
		input = register_input(inputs, number, desc, tuplestore_begin_heap(false, false, work_mem), 0);
	codec = codec_create(input->md.tupdesc, false);
	row = MakeSingleTupleTableSlot(input->md.tupdesc, &TTSOpsVirtual);
	caller = MemoryContextSwitchTo(row_context);
	for (uint32 count = pq_getmsgint(in, sizeof(int32)); count > 0; count--)
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(row_context);
		codec_get_row(codec, in, row);
		tuplestore_puttupleslot(input->reldata, row);
		input->md.enrtuples++;
	}
	MemoryContextSwitchTo(caller);
	ExecDropSingleTupleTableSlot(row);
	MemoryContextDelete(row_context);
}

QueryEnvironment *
get_inputs(StringInfo in, QueryEnvironment *inputs)
{
	while (buffer_has_more(in))
	{
		inputs = inputs ? inputs : create_queryEnv();
		get_input(in, inputs, true);
	}
	return inputs;
}

void
get_more_rows(StringInfo in, QueryEnvironment *inputs)
{
	while (buffer_has_more(in))
		get_input(in, inputs, false);
}

void
end_inputs(QueryEnvironment *inputs)
{
	for (int number = 1; inputs != NULL && find_input(inputs, number) != NULL; number++)
		tuplestore_end(find_input(inputs, number)->reldata);
}
