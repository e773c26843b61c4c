/*
 * local_sql.h
 *		Running SQL in this database.
 */
#ifndef DDB_LOCAL_SQL_H
#define DDB_LOCAL_SQL_H

#include "nodes/pg_list.h"

/* Runs with pinned settings.  Returns the first column of its rows, as strings. */
extern List *local_sql(const char *format,...) pg_attribute_printf(1, 2);

/* The same with the session's settings, which a user's function or cast in it must see. */
extern List *session_sql(const char *sql);

/* A column's COLLATE clause, if it needs one, and its type followed by that. */
extern char *collate_sql(Oid type, Oid collation);
extern char *type_sql(Oid type, int32 typmod, Oid collation);

#endif
