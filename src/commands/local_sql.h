/*
 * local_sql.h
 *		Running SQL in this database, and work that is allowed to fail.
 */
#ifndef DDB_LOCAL_SQL_H
#define DDB_LOCAL_SQL_H

#include "nodes/pg_list.h"

/* Runs with pinned settings.  Returns the first column of its rows, as strings. */
extern List *local_sql(const char *format,...) pg_attribute_printf(1, 2);

/* A column's COLLATE clause, if it needs one, and its type followed by that. */
extern char *collate_sql(Oid type, Oid collation);
extern char *type_sql(Oid type, int32 typmod, Oid collation);

/* Call the function in a subtransaction, and return its error, if any. */
extern ErrorData *catch_call(void (*function) (void *), void *arg);

/* Does the error say nothing about the work itself, like a cancel or a deadlock? */
extern bool is_circumstantial(int sqlstate);

/* Like catch_call, but such an error is raised. */
extern ErrorData *try_call(void (*function) (void *), void *arg);

#endif
