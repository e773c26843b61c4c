/*
 * link.h
 *		The connections to links, and their part in this session's transaction.
 *
 * A link has no ddb, so it is sent plain SQL.  A "subject" names the tables that
 * the work is for, in errors; it may be NULL.
 */
#ifndef DDB_LINK_H
#define DDB_LINK_H

#include "catalog/link.h"
#include "transaction/request.h"

/* An UPDATE raises the error that says so by casting this text to boolean. */
#define OVERWRITE_MESSAGE "ddb would overwrite the change of a trigger to row "

extern int	ddb_link_check_interval;

extern void link_init(void);

/* The libpq options of a server and a mapping, credential included. */
extern List *link_options(const ForeignServer *server, const UserMapping *mapping);

/* Start to connect if need be, so that several links can at once. */
extern void link_start_reaching(Link link);

/* Connect, or raise class 08.  Nothing is sent yet. */
extern Participant *link_reach(Link link, const char *subject);

/*
 * Bring it into the current subtransaction.  "statement" is the one whose scan
 * this is for, or NULL.
 */
extern void link_join(Participant *participant, Involvement involvement, const Statement *statement);

/* May it send that link several queries?  And would they all have one snapshot? */
extern bool reads_link_again(const Statement *statement, Oid server);
extern bool link_keeps_snapshot(Participant *participant, const Statement *statement);

/* Have the next command fail if these linked tables' far CHECKs have changed. */
extern void link_post_guards(Participant *participant, List *relids);

/* The query that does that for one, and the table that an error is of, or InvalidOid. */
extern char *guard_sql(const LinkedTable *table);
extern Oid	table_of_failed_guard(const ErrorData *error);

/* Have a worker send the guards of all members, once the interval has passed. */
extern void link_checks_schedule(void);

/* Send what was posted, as connection_send does. */
extern Command *link_send(Participant *participant, const char *subject, int level, bool keeps_all);

/* All those steps for one statement.  Its parameters and its result are text. */
extern PGresult *link_sql(Link link, const char *subject, Involvement involvement, const char *sql,
						  int nparams, const char *const *params);

/* Post the opening of a cursor for a scan of "statement", and return its number. */
extern int	link_declare(Participant *participant, const Statement *statement, const char *sql,
						 const Parameters *params);
extern void link_post_fetch(Participant *participant, int cursor, int count);
extern void link_close_cursor(Participant *participant, int cursor);

#endif
