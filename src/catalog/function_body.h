/*
 * function_body.h
 *		What a user's function seems to use, whatever it is marked as.
 */
#ifndef DDB_FUNCTION_BODY_H
#define DDB_FUNCTION_BODY_H

/* NULL for one that is compiled. */
extern char *function_source(Oid function);

/* Tables, or the state of the calling session? */
extern bool function_needs_session(Oid function);

/* A name of something that no request takes to another site, such as session_user or a local table; or NULL. */
extern const char *function_needs_origin(Oid function, bool (*stays_here) (const char *setting));

/* Tables whose rows may be at other servers? */
extern bool function_needs_network(Oid function);

/* Tables of any kind, or SQL that it makes up? */
extern bool function_reads_tables(Oid function);

/* Of a function in SQL: is its body one expression with no subquery, which PostgreSQL may inline? */
extern bool function_is_expression(Oid function);

#endif
