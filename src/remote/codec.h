/*
 * codec.h
 *		Rows as bytes.
 *
 * Both ends must have the same column types, leaving dropped columns aside.
 * The form depends on no setting, OID or byte order.
 */
#ifndef DDB_CODEC_H
#define DDB_CODEC_H

#include "executor/tuptable.h"
#include "remote/connection.h"
#include "remote/message.h"

typedef struct RowCodec RowCodec;

/* A codec that "stays_here" is for bytes that this backend reads back. */
extern RowCodec *codec_create(TupleDesc desc, bool stays_here);

extern void codec_put(RowCodec *codec, StringInfo out, const Datum *values, const bool *isnull);
extern void codec_put_row(RowCodec *codec, StringInfo out, TupleTableSlot *row);

/* Values are allocated in CurrentMemoryContext. */
extern void codec_get(RowCodec *codec, StringInfo in, Datum *values, bool *isnull);
extern void codec_get_row(RowCodec *codec, StringInfo in, TupleTableSlot *row);

/*
 * A link has only PostgreSQL's own formats.  It must select each column as the
 * type that link_binary_type gives, or as text if that is InvalidOid.
 */
extern Oid	link_binary_type(Oid type);
extern RowCodec *codec_create_for_link(TupleDesc desc);
extern void codec_get_result(RowCodec *codec, const PGresult *result, int row, Datum *values,
							 bool *isnull);

/* The same for a row that it has passed through record_send. */
extern void codec_get_record(RowCodec *codec, const bytea *record, Datum *values, bool *isnull);

/* A parameter that goes as text has no type, so that any far column can take it. */
extern bool link_reads_as_text(Oid type);
extern void parameters_allocate(Parameters *params, int capacity);
extern void codec_add_parameter(RowCodec *codec, int number, Parameters *params, Datum value,
								bool isnull);

/* For binary COPY, of a column that has a link_binary_type. */
extern void codec_put_copy_field(RowCodec *codec, int number, StringInfo out, Datum value, bool isnull);

/* Is this regclass or its like, whose values are OIDs of one site? */
extern bool type_names_objects(Oid type);

#endif
