/*
 * conninfo.h
 *		Connection strings as lists of options.
 */
#ifndef DDB_CONNINFO_H
#define DDB_CONNINFO_H

#include "libpq-fe.h"
#include "nodes/pg_list.h"

/* The options that have a value, as DefElems. */
extern List *conninfo_to_options(const PQconninfoOption *conninfo);
extern List *conninfo_parse(const char *name, const char *conninfo);
extern bool is_libpq_option(const char *name);

#endif
