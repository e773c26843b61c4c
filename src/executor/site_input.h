/*
 * site_input.h
 *		Rows that are sent with a query, which reads them like tables.
 */
#ifndef DDB_SITE_INPUT_H
#define DDB_SITE_INPUT_H

#include "lib/stringinfo.h"
#include "utils/queryenvironment.h"
#include "utils/tuplestore.h"

/* Types travel by name, unless they are built in. */
extern void put_type(StringInfo out, Oid type);
extern Oid	get_type(StringInfo in);

extern EphemeralNamedRelation register_input(QueryEnvironment *inputs, int number,
											 TupleDesc desc, Tuplestorestate *rows,
											 double count);

/* Some rows of an input, as codec_put wrote them.  An input may come in any number of such parts. */
extern void put_input(StringInfo out, int number, TupleDesc desc, uint32 count,
					  const StringInfoData *rows);

/* Reads the rest of "in".  "inputs" may be NULL, and is returned. */
extern QueryEnvironment *get_inputs(StringInfo in, QueryEnvironment *inputs);

/* For inputs that exist; nothing that it allocates need last. */
extern void get_more_rows(StringInfo in, QueryEnvironment *inputs);
extern void end_inputs(QueryEnvironment *inputs);

#endif
