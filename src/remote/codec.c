/*
 * codec.c
 *		Rows as bytes.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "catalog/session.h"
#include "compat.h"
#include "funcapi.h"
#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "remote/codec.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

typedef enum ValueForm
{
	FORM_DROPPED,
	FORM_WORD,					/* passed by value; leading zero bytes left
								 * out */
	FORM_LINK_WORD,				/* passed by value; high byte first */
	FORM_IMAGE,					/* as it is in memory */
	FORM_NUMERIC,				/* its stored content, low bytes first */
	FORM_BYTES,					/* the content of a bytea */
	FORM_STRING,				/* the content of a text */
	FORM_ARRAY,					/* its bounds, and each element */
	FORM_ROW,					/* each field */
	FORM_BINARY,				/* by send and receive functions */
	FORM_TEXT					/* by output and input functions */
} ValueForm;

typedef struct ValueCodec
{
	ValueForm	form;
	int16		length;
	Oid			type;
	int32		typmod;			/* to enforce on arrival, or -1 */
	Oid			io_parameter;
	FmgrInfo	writer;			/* looked up when first needed */
	FmgrInfo	reader;
	TupleDesc	parts_desc;		/* of a row, or of one element */
	RowCodec   *parts;
} ValueCodec;

struct RowCodec
{
	MemoryContext context;
	StringInfoData scratch;
	int			ncolumns;
	ValueCodec	columns[FLEXIBLE_ARRAY_MEMBER];
};

bool
type_names_objects(Oid type)
{
	switch (type)
	{
		case REGCLASSOID:
		case REGCOLLATIONOID:
		case REGCONFIGOID:
		case REGDICTIONARYOID:
		case REGNAMESPACEOID:
		case REGOPEROID:
		case REGOPERATOROID:
		case REGPROCOID:
		case REGPROCEDUREOID:
		case REGROLEOID:
		case REGTYPEOID:
			return true;
		default:
			return false;
	}
}

static bool has_portable_binary(Oid type);

static bool
fields_have_portable_binary(Oid type)
{
	TupleDesc	desc = lookup_rowtype_tupdesc_copy(type, -1);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute field = TupleDescAttr(desc, i);

		if (!field->attisdropped && !has_portable_binary(field->atttypid))
			return false;
	}
	return true;
}

/* Arrays and rows hold type OIDs too, but their receivers ignore users' ones. */
static bool
has_portable_binary(Oid type)
{
	HeapTuple	tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type));
	Form_pg_type form;

	check_stack_depth();
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);
	form = (Form_pg_type) GETSTRUCT(tuple);

	/*
	 * These refuse an empty value, or check it against the session's
	 * settings.
	 */
	if (type == INT2VECTOROID || type == OIDVECTOROID || type == TSQUERYOID || type == XMLOID)
		return false;
	if (!OidIsValid(form->typsend) || !OidIsValid(form->typreceive) || type_names_objects(type))
		return false;
	if (form->typtype == TYPTYPE_DOMAIN)
		return has_portable_binary(form->typbasetype);
	if (form->typtype == TYPTYPE_COMPOSITE)
		return fields_have_portable_binary(type);
	if (form->typtype == TYPTYPE_RANGE)
		return has_portable_binary(get_range_subtype(type));
	if (form->typtype == TYPTYPE_MULTIRANGE)
		return has_portable_binary(get_multirange_range(type));
	return !IsTrueArrayType(form) || has_portable_binary(form->typelem);
}

/* NULL unless it is an array or a row. */
static TupleDesc
describe_parts(Oid type)
{
	Oid			element = get_element_type(type);
	TupleDesc	desc;

	if (!OidIsValid(element))
		return type_is_rowtype(type) ? lookup_rowtype_tupdesc_copy(type, -1) : NULL;
	desc = CreateTemplateTupleDesc(1);
	TupleDescInitEntry(desc, 1, NULL, element, -1, 0);
	return desc;
}

static bool
holds_domain(Oid type)
{
	TupleDesc	parts;

	check_stack_depth();
	if (type < FirstGenbkiObjectId)
		return false;
	if (get_typtype(type) == TYPTYPE_DOMAIN)
		return true;
	parts = describe_parts(type);
	for (int i = 0; parts != NULL && i < parts->natts; i++)
	{
		if (holds_domain(TupleDescAttr(parts, i)->atttypid))
			return true;
	}
	return false;
}

static ValueForm
portable_form(Oid type, bool by_value)
{
	if (type == BYTEAOID)
		return FORM_BYTES;
	if (type == TEXTOID || type == VARCHAROID || type == BPCHAROID)
		return FORM_STRING;
	if (type == NUMERICOID)
		return FORM_NUMERIC;
	if (type == UUIDOID || type == JSONBOID)
		return FORM_BINARY;
	if (by_value && type < FirstGenbkiObjectId && !type_names_objects(type))
		return FORM_WORD;

	/* Their own readers would check the domain's constraints again. */
	if (!by_value && holds_domain(type))
		return type_is_rowtype(type) ? FORM_ROW : FORM_ARRAY;
	return has_portable_binary(type) ? FORM_BINARY : FORM_TEXT;
}

RowCodec *
codec_create(TupleDesc desc, bool stays_here)
{
	RowCodec   *codec = palloc0(offsetof(RowCodec, columns) + desc->natts * sizeof(ValueCodec));

	codec->context = CurrentMemoryContext;
	codec->ncolumns = desc->natts;
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(desc, i);
		ValueCodec *column = &codec->columns[i];

		column->length = attr->attlen;
		column->typmod = -1;
		if (attr->attisdropped)
			column->form = FORM_DROPPED;
		else if (stays_here)
			column->form = attr->attbyval ? FORM_WORD : FORM_IMAGE;
		else
		{
			/* A domain's constraints held where the value was made. */
			column->type = attr->atttypid < FirstGenbkiObjectId ? attr->atttypid :
				getBaseType(attr->atttypid);
			column->form = portable_form(column->type, attr->attbyval);
		}
		if (column->form == FORM_ARRAY || column->form == FORM_ROW)
		{
			column->parts_desc = describe_parts(column->type);
			column->parts = codec_create(column->parts_desc, false);
		}
	}
	return codec;
}

Oid
link_binary_type(Oid type)
{
	if (type >= FirstGenbkiObjectId)
		type = getBaseType(type);
	return type < FirstGenbkiObjectId && portable_form(type, false) != FORM_TEXT ? type : InvalidOid;
}

bool
link_reads_as_text(Oid type)
{
	type = link_binary_type(type);
	return !OidIsValid(type) || portable_form(type, false) == FORM_STRING;
}

RowCodec *
codec_create_for_link(TupleDesc desc)
{
	RowCodec   *codec = codec_create(desc, false);

	for (int i = 0; i < desc->natts; i++)
	{
		ValueCodec *column = &codec->columns[i];

		if (column->form == FORM_DROPPED)
			continue;

		/* The far column may allow more than this one. */
		column->typmod = TupleDescAttr(desc, i)->atttypmod;
		column->parts = NULL;
		if (column->type >= FirstGenbkiObjectId)
			column->form = FORM_TEXT;
		else if (column->form == FORM_NUMERIC)
			column->form = FORM_BINARY;
		else if (column->form == FORM_WORD)
			column->form = column->typmod < 0 ? FORM_LINK_WORD : FORM_BINARY;
	}
	return codec;
}

static inline void
put_word(StringInfo out, uint64 word, int size)
{
	int			length;
	char	   *position;

	if (size < (int) sizeof(uint64))
		word &= (UINT64CONST(1) << (size * 8)) - 1;
	length = word == 0 ? 0 : pg_leftmost_one_pos64(word) / 8 + 1;
	position = put_length(out, length);
	for (int i = 0; i < length; i++)
		position[i] = (char) (word >> (i * 8));
}

static inline Datum
word_datum(const char *bytes, int length, int size, bool is_high_first)
{
	uint64		word = 0;

	for (int i = 0; i < Min(length, size); i++)
		word = is_high_first ? word << 8 | (uint8) bytes[i] :
			word | (uint64) (uint8) bytes[i] << (i * 8);
	switch (size)
	{
		case sizeof(char):
			return CharGetDatum((char) word);
		case sizeof(int16):
			return Int16GetDatum((int16) word);
		case sizeof(int32):
			return Int32GetDatum((int32) word);
		default:
			return (Datum) word;
	}
}

static void
put_image(StringInfo out, Datum value, int size)
{
	struct varlena *pointer = (struct varlena *) DatumGetPointer(value);

	/* A pointer into a TOAST table stays good; one into memory may not. */
	if (size == -1 && VARATT_IS_EXTERNAL(pointer) && !VARATT_IS_EXTERNAL_ONDISK(pointer))
		pointer = detoast_external_attr(pointer);
	put_bytes(out, (char *) pointer, datumGetSize(PointerGetDatum(pointer), false, size));
}

/* Returns its length. */
static inline int
put_content(StringInfo out, Datum value)
{
	struct varlena *plain = PG_DETOAST_DATUM_PACKED(value);
	int			length = (int) VARSIZE_ANY_EXHDR(plain);

	put_bytes(out, VARDATA_ANY(plain), length);
	if ((Pointer) plain != DatumGetPointer(value))
		pfree(plain);
	return length;
}

/* A stored numeric is made of 16-bit words, in every version. */
static inline void
order_numeric(char *bytes, int length)
{
	for (int i = 0; pg_hton16(1) == 1 && i + 1 < length; i += 2)
	{
		char		first = bytes[i];

		bytes[i] = bytes[i + 1];
		bytes[i + 1] = first;
	}
}

static void
put_numeric(StringInfo out, Datum value)
{
	int			length = put_content(out, value);

	order_numeric(out->data + out->len - length, length);
}

static FmgrInfo *
writer_of(RowCodec *codec, ValueCodec *column)
{
	Oid			function;
	bool		is_varlena;

	if (column->writer.fn_addr == NULL)
	{
		(column->form == FORM_BINARY ? getTypeBinaryOutputInfo : getTypeOutputInfo)
			(column->type, &function, &is_varlena);
		fmgr_info_cxt(function, &column->writer, codec->context);
	}
	return &column->writer;
}

static FmgrInfo *
reader_of(RowCodec *codec, ValueCodec *column)
{
	Oid			function;

	if (column->reader.fn_addr == NULL)
	{
		(column->form == FORM_BINARY ? getTypeBinaryInputInfo : getTypeInputInfo)
			(column->type, &function, &column->io_parameter);
		fmgr_info_cxt(function, &column->reader, codec->context);
	}
	return &column->reader;
}

/* Send and receive functions convert text to and from the client's encoding. */
static Datum
call_unconverted(FmgrInfo *function, Datum value, const ValueCodec *column)
{
	int			client_encoding = pg_get_client_encoding();
	Datum		result;

	if (client_encoding == GetDatabaseEncoding())
		return FunctionCall3(function, value, ObjectIdGetDatum(column->io_parameter),
							 Int32GetDatum(column->typmod));

	(void) SetClientEncoding(GetDatabaseEncoding());
	PG_TRY();
	{
		result = FunctionCall3(function, value, ObjectIdGetDatum(column->io_parameter),
							   Int32GetDatum(column->typmod));
	}
	PG_FINALLY();
	{
		(void) SetClientEncoding(client_encoding);
	}
	PG_END_TRY();
	return result;
}

static char *
text_of(RowCodec *codec, ValueCodec *column, Datum value)
{
	int			nest_level = settings_pin();
	char	   *text = OutputFunctionCall(writer_of(codec, column), value);

	settings_unpin(nest_level);
	return text;
}

static void
put_converted(RowCodec *codec, ValueCodec *column, StringInfo out, Datum value)
{
	if (column->form == FORM_BINARY)
	{
		Datum		binary = call_unconverted(writer_of(codec, column), value, column);

		(void) put_content(out, binary);
		pfree(DatumGetPointer(binary));
	}
	else
	{
		char	   *text = text_of(codec, column, value);

		put_bytes(out, text, strlen(text));
	}
}

static void
put_elements(RowCodec *parts, StringInfo out, ArrayType *array)
{
	ArrayIterator elements = array_create_iterator(array, 0, NULL);
	Datum		value;
	bool		isnull;

	pq_sendbyte(out, ARR_NDIM(array));
	for (int i = 0; i < ARR_NDIM(array); i++)
	{
		pq_sendint32(out, ARR_DIMS(array)[i]);
		pq_sendint32(out, ARR_LBOUND(array)[i]);
	}
	while (array_iterate(elements, &value, &isnull))
		codec_put(parts, out, &value, &isnull);
}

static void
put_fields(const ValueCodec *column, StringInfo out, HeapTupleHeader row)
{
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(row),.t_data = row};
	Datum	   *values = palloc(column->parts->ncolumns * sizeof(Datum));
	bool	   *isnull = palloc(column->parts->ncolumns * sizeof(bool));

	heap_deform_tuple(&tuple, column->parts_desc, values, isnull);
	codec_put(column->parts, out, values, isnull);
}

/* The caller's memory may last as long as the whole message. */
static void
put_parts(const ValueCodec *column, StringInfo out, Datum value)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb value", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	StringInfo	parts = makeStringInfo();

	if (column->form == FORM_ARRAY)
		put_elements(column->parts, parts, DatumGetArrayTypeP(value));
	else
		put_fields(column, parts, DatumGetHeapTupleHeader(value));
	MemoryContextSwitchTo(caller);
	put_bytes(out, parts->data, parts->len);
	MemoryContextDelete(context);
}

static Datum
array_datum(const ValueCodec *column, StringInfoData in)
{
	Form_pg_attribute element = TupleDescAttr(column->parts_desc, 0);
	int			ndims = get_number(&in, 1, MAXDIM + 1);
	int			dims[MAXDIM];
	int			bounds[MAXDIM];
	int			count;
	Datum	   *values;
	bool	   *isnull;

	for (int i = 0; i < ndims; i++)
	{
		dims[i] = (int) pq_getmsgint(&in, sizeof(int32));
		bounds[i] = (int) pq_getmsgint(&in, sizeof(int32));
	}
	count = ArrayGetNItems(ndims, dims);
	require_well_formed(count <= in.len, "array");
	values = palloc(count * sizeof(Datum));
	isnull = palloc(count * sizeof(bool));
	for (int i = 0; i < count; i++)
		codec_get(column->parts, &in, &values[i], &isnull[i]);
	return PointerGetDatum(construct_md_array(values, isnull, ndims, dims, bounds, element->atttypid,
											  element->attlen, element->attbyval, element->attalign));
}

static Datum
row_datum(const ValueCodec *column, StringInfoData in)
{
	Datum	   *values = palloc(column->parts->ncolumns * sizeof(Datum));
	bool	   *isnull = palloc(column->parts->ncolumns * sizeof(bool));

	codec_get(column->parts, &in, values, isnull);
	return HeapTupleGetDatum(heap_form_tuple(column->parts_desc, values, isnull));
}

static StringInfo
empty_scratch(RowCodec *codec)
{
	if (codec->scratch.data == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(codec->context);

		initStringInfo(&codec->scratch);
		MemoryContextSwitchTo(caller);
	}
	resetStringInfo(&codec->scratch);
	return &codec->scratch;
}

static Datum
converted_datum(RowCodec *codec, ValueCodec *column, const char *bytes, int length)
{
	FmgrInfo   *reader = reader_of(codec, column);
	int			nest_level;
	Datum		value;

	/* Both kinds of reader want a terminated buffer that they can write to. */
	appendBinaryStringInfo(empty_scratch(codec), bytes, length);
	if (column->form == FORM_BINARY)
		return call_unconverted(reader, PointerGetDatum(&codec->scratch), column);

	nest_level = settings_pin();
	value = InputFunctionCall(reader, codec->scratch.data, column->io_parameter, column->typmod);
	settings_unpin(nest_level);
	return value;
}

static inline Datum
varlena_datum(const char *bytes, int length)
{
	struct varlena *value = palloc(length + VARHDRSZ);

	SET_VARSIZE(value, length + VARHDRSZ);
	memcpy(VARDATA(value), bytes, length);
	return PointerGetDatum(value);
}

/* The header has one word if its top bit is set, and otherwise two; digits are below 10000. */
static Datum
numeric_datum(const char *bytes, int length)
{
	Datum		value = varlena_datum(bytes, length);
	uint16	   *words = (uint16 *) VARDATA(DatumGetPointer(value));
	int			count = length / (int) sizeof(uint16);
	int			header;
	bool		is_valid;

	order_numeric((char *) words, length);
	header = count > 0 && (words[0] & 0x8000) ? 1 : 2;
	is_valid = length % sizeof(uint16) == 0 && count >= header;
	for (int i = header; i < count; i++)
		is_valid &= words[i] < 10000;
	if (!is_valid)
		raise_malformed("number");
	return value;
}

static inline Datum
decode(RowCodec *codec, ValueCodec *column, const char *bytes, int length)
{
	if (column->form == FORM_WORD)
		return word_datum(bytes, length, column->length, false);
	if (column->form == FORM_LINK_WORD)
		return word_datum(bytes, length, column->length, true);
	if (column->form == FORM_NUMERIC)
		return numeric_datum(bytes, length);
	if (column->form == FORM_IMAGE)
		return PointerGetDatum(memcpy(palloc(length), bytes, length));
	if (column->form == FORM_STRING)
		(void) pg_verifymbstr(bytes, length, false);
	if (column->form == FORM_STRING && column->typmod >= 0)
		return DirectFunctionCall3(column->type == BPCHAROID ? bpchar : varchar,
								   varlena_datum(bytes, length), Int32GetDatum(column->typmod),
								   BoolGetDatum(false));
	if (column->form == FORM_BYTES || column->form == FORM_STRING)
		return varlena_datum(bytes, length);
	if (column->parts != NULL)
		return (column->form == FORM_ARRAY ? array_datum : row_datum) (column, reading_buffer(bytes, length));
	return converted_datum(codec, column, bytes, length);
}

void
codec_put(RowCodec *codec, StringInfo out, const Datum *values, const bool *isnull)
{
	for (int i = 0; i < codec->ncolumns; i++)
	{
		ValueCodec *column = &codec->columns[i];

		if (column->form == FORM_DROPPED)
			continue;
		if (isnull[i])
			appendStringInfoCharMacro(out, 0);
		else if (column->form == FORM_WORD)
			put_word(out, values[i], column->length);
		else if (column->form == FORM_IMAGE)
			put_image(out, values[i], column->length);
		else if (column->form == FORM_BYTES || column->form == FORM_STRING)
			(void) put_content(out, values[i]);
		else if (column->form == FORM_NUMERIC)
			put_numeric(out, values[i]);
		else if (column->parts != NULL)
			put_parts(column, out, values[i]);
		else
			put_converted(codec, column, out, values[i]);
	}
}

void
codec_get(RowCodec *codec, StringInfo in, Datum *values, bool *isnull)
{
	for (int i = 0; i < codec->ncolumns; i++)
	{
		ValueCodec *column = &codec->columns[i];
		int			length = 0;
		const char *bytes = column->form == FORM_DROPPED ? NULL : get_bytes(in, &length);

		isnull[i] = bytes == NULL;
		values[i] = bytes ? decode(codec, column, bytes, length) : (Datum) 0;
	}
}

void
codec_put_row(RowCodec *codec, StringInfo out, TupleTableSlot *row)
{
	slot_getallattrs(row);
	codec_put(codec, out, row->tts_values, row->tts_isnull);
}

void
codec_get_row(RowCodec *codec, StringInfo in, TupleTableSlot *row)
{
	ExecClearTuple(row);
	codec_get(codec, in, row->tts_values, row->tts_isnull);
	ExecStoreVirtualTuple(row);
}

void
codec_get_result(RowCodec *codec, const PGresult *result, int row, Datum *values, bool *isnull)
{
	for (int i = 0; i < codec->ncolumns; i++)
	{
		isnull[i] = PQgetisnull(result, row, i);
		values[i] = isnull[i] ? (Datum) 0 :
			decode(codec, &codec->columns[i], PQgetvalue(result, row, i), PQgetlength(result, row, i));
	}
}

/* Each field has its type and its length before it. */
void
codec_get_record(RowCodec *codec, const bytea *record, Datum *values, bool *isnull)
{
	StringInfoData in = reading_buffer(VARDATA_ANY(record), (int) VARSIZE_ANY_EXHDR(record));

	if ((int) pq_getmsgint(&in, sizeof(int32)) != codec->ncolumns)
		raise_malformed("row");
	for (int i = 0; i < codec->ncolumns; i++)
	{
		int			length;

		(void) pq_getmsgint(&in, sizeof(Oid));
		length = (int) pq_getmsgint(&in, sizeof(int32));
		isnull[i] = length < 0;
		values[i] = isnull[i] ? (Datum) 0 : decode(codec, &codec->columns[i], pq_getmsgbytes(&in, length), length);
	}
}

void
parameters_allocate(Parameters *params, int capacity)
{
	params->count = 0;
	params->values = palloc(capacity * (sizeof(char *) + sizeof(Oid) + 2 * sizeof(int)));
	params->types = (Oid *) (params->values + capacity);
	params->lengths = (int *) (params->types + capacity);
	params->formats = params->lengths + capacity;
}

static void
append_content(StringInfo out, Datum value)
{
	struct varlena *plain = PG_DETOAST_DATUM_PACKED(value);

	appendBinaryStringInfo(out, VARDATA_ANY(plain), VARSIZE_ANY_EXHDR(plain));
	if ((Pointer) plain != DatumGetPointer(value))
		pfree(plain);
}

/* As a link reads it, with no length. */
static void
append_for_link(RowCodec *codec, ValueCodec *column, StringInfo out, Datum value)
{
	if (column->form == FORM_LINK_WORD)
	{
		uint64		word = pg_hton64((uint64) value);

		appendBinaryStringInfo(out, (char *) &word + sizeof(word) - column->length, column->length);
	}
	else if (column->form == FORM_BYTES || column->form == FORM_STRING)
		append_content(out, value);
	else if (column->form == FORM_TEXT)
		appendStringInfoString(out, text_of(codec, column, value));
	else
	{
		value = call_unconverted(writer_of(codec, column), value, column);
		append_content(out, value);
		pfree(DatumGetPointer(value));
	}
}

void
codec_add_parameter(RowCodec *codec, int number, Parameters *params, Datum value, bool isnull)
{
	ValueCodec *column = &codec->columns[number];
	StringInfo	scratch = empty_scratch(codec);
	int			i = params->count++;
	bool		is_text = column->form == FORM_TEXT || column->form == FORM_STRING ||
		column->type == TEXTARRAYOID;

	/* Like text, text[] may stand for a type that only the link has. */
	if (!isnull && column->type == TEXTARRAYOID)
		appendStringInfoString(scratch, OidOutputFunctionCall(F_ARRAY_OUT, value));
	else if (!isnull)
		append_for_link(codec, column, scratch, value);
	params->types[i] = is_text ? InvalidOid : column->type;
	params->formats[i] = !is_text;
	params->lengths[i] = scratch->len;
	params->values[i] = isnull ?
		NULL :
		memcpy(palloc(scratch->len + 1), scratch->data, scratch->len + 1);
}

void
codec_put_copy_field(RowCodec *codec, int number, StringInfo out, Datum value, bool isnull)
{
	int			start = out->len;
	uint32		length;

	pq_sendint32(out, -1);
	if (isnull)
		return;
	append_for_link(codec, &codec->columns[number], out, value);
	length = pg_hton32(out->len - start - sizeof(length));
	memcpy(out->data + start, &length, sizeof(length));
}
