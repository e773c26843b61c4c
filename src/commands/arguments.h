/*
 * arguments.h
 *		Reading the arguments of SQL functions.
 *
 * The functions are not STRICT, since doing nothing for a null would hide a
 * mistake.
 */
#ifndef DDB_ARGUMENTS_H
#define DDB_ARGUMENTS_H

#include "access/attnum.h"
#include "fmgr.h"
#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"

extern void require_not_null(bool isnull, const char *name);
extern Datum required_argument(FunctionCallInfo fcinfo, int number, const char *name);
extern Oid	relation_argument(FunctionCallInfo fcinfo, int number, const char *name);

/* Pointers to its elements, of which there is at least one, and none null. */
extern List *array_argument(Datum array, const char *name);

/* The numbers of the sites that an array names. */
extern List *sites_argument(Datum array);

/* The attnums of an array of column names. */
extern Bitmapset *columns_argument(Oid relid, Datum names, const char *name);
extern AttrNumber require_column(Oid relid, const char *name);

extern void require_ownership(Oid relid);

#endif
