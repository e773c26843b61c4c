/*
 * connection.h
 *		Pipelined, non-blocking libpq connections.
 *
 * Commands are answered in the order sent, each in a pipeline segment of its
 * own, unless they are held.  Only the functions that say so raise errors or accept interrupts, so
 * the others are safe while a transaction commits or aborts.
 */
#ifndef DDB_CONNECTION_H
#define DDB_CONNECTION_H

#include "compat.h"
#include "datatype/timestamp.h"
#include "lib/stringinfo.h"
#include "libpq-fe.h"
#include "nodes/pg_list.h"

#define NO_DEADLINE DT_NOEND

/* The statements that take a message.  In all but the first, it has the real name. */
#define SERVE_SQL "SELECT ddb.serve($1)"
#define STAND_IN_GID "ddb"
#define PREPARE_SQL "PREPARE TRANSACTION '" STAND_IN_GID "'"
#define COMMIT_PREPARED_SQL "COMMIT PREPARED '" STAND_IN_GID "'"
#define ROLLBACK_PREPARED_SQL "ROLLBACK PREPARED '" STAND_IN_GID "'"

/* The other end as messages name it, such as: site "london" */
#define PEER_NAME_SIZE (NAMEDATALEN + 8)

typedef struct Connection Connection;

/* The arguments of one statement, as libpq takes them. */
typedef struct Parameters
{
	int			count;
	Oid		   *types;
	const char **values;
	int		   *lengths;
	int		   *formats;
} Parameters;

/* Lives, with its result, as long as the memory context that it was sent in. */
typedef struct Command
{
	Connection *connection;		/* NULL once it is done */
	PGresult   *result;			/* NULL if the connection was lost */
	List	   *earlier;		/* results before it; see connection_send */
	char	   *failure;		/* why it was lost */
	ErrorData  *error;			/* the other end's, if it failed there */
	char		peer[PEER_NAME_SIZE];
	const char *subject;		/* the linked tables that it is about, or NULL */
	int64		elapsed;		/* until its reply was read, in microseconds;
								 * 0 if it was held */
	MemoryContextCallback cleanup;
} Command;

extern int	ddb_connect_timeout;
extern int	ddb_idle_timeout;

/*
 * Set while other sites can take a silent one's place, which is then checked on sooner.
 * wait_for_replies calls it now and then, and it may raise an error like an interrupt.
 */
extern void (*urgent_pulse_hook) (void);

/* Start to connect; "options" are libpq's, as DefElems. */
extern Connection *connection_open(const char *site, List *options);
extern Connection *connection_open_link(const char *link, List *options);
extern void connection_close(Connection *connection);

/* Have the site close a connection that is still opening once it has been idle for ddb.idle_timeout. */
extern void connection_limit_idleness(Connection *connection);

/* Is it idle, and so near that end that a command might cross it? */
extern bool connection_is_expiring(const Connection *connection);

/* Hang up, which stops the work there; the connection is then a lost one. */
extern void connection_abandon(Connection *connection);

/* Wait until each is open or has failed.  Accepts interrupts. */
extern void connections_establish(List *connections);

/* Notices, without waiting, that the other end has closed. */
extern bool connection_is_alive(Connection *connection);
extern bool connection_is_opening(const Connection *connection);
extern bool connection_is_lost(const Connection *connection);
extern bool connection_is_busy(const Connection *connection);
extern bool connection_has_failed(const Connection *connection);

extern bool connection_used_password(const Connection *connection);
extern bool connection_is_loopback(const Connection *connection);
extern bool connection_is_encrypted(const Connection *connection);
extern bool connection_verified_server(const Connection *connection);

/* The process at the other end. */
extern int	connection_far_pid(const Connection *connection);
extern const char *connection_peer(const Connection *connection);

/* Raises class 08, naming the other end, the "subject" if any, and the likely fix. */
DDB_NORETURN extern void connection_raise(const Connection *connection, const char *subject);

/* Sees each error of another server before it is raised, and may raise its own. */
extern void (*remote_error_hook) (const ErrorData *error);

/* Called when a site turns a message away (08004).  It must raise no error. */
extern void (*site_refusal_hook) (void);

/* Queue one SQL statement.  Parameters and results are text. */
extern Command *connection_query(Connection *connection, const char *sql,
								 int nparams, const char *const *params);

/* Queue a statement to go with the next command, which fails if it does. */
extern void connection_post(Connection *connection, const char *sql);

/* The same with binary results.  One that "recurs" is prepared if it does. */
extern void connection_post_binary(Connection *connection, const char *sql, const Parameters *params,
								   bool recurs);

/*
 * Send what was posted as one command, on behalf of nesting level "level".  With
 * "keeps_all", the results of all its statements are kept.
 */
extern Command *connection_send(Connection *connection, int level, bool keeps_all);

/*
 * Start a COPY FROM STDIN.  Until it is finished, nothing else may be sent.  All
 * but connection_end_copy wait, and accept interrupts.
 */
extern Command *connection_begin_copy(Connection *connection, const char *sql, int level);
extern bool command_takes_rows(const Command *command);
extern void command_put_rows(Command *command, const StringInfoData *data);
extern void connection_end_copy(Connection *connection, bool is_complete);
extern void connection_finish_copy(Connection *connection);

/* Queue one of the statements that take a message, on behalf of transaction nesting level "level". */
extern Command *connection_call(Connection *connection, const char *sql, const StringInfoData *message,
								int level);
extern bool connection_works_for_outer_level(const Connection *connection, int level);
extern void connection_release_level(Connection *connection, int level);

/*
 * Keep the next commands until a flush or any wait.  They then share one Sync, and
 * so one packet and one wake-up each way.  They must be in a transaction block.  If
 * one fails, the rest fail with it, and even a COMMIT leaves that block open.
 */
extern void connection_hold(Connection *connection);

/* Send what is queued, as far as that is possible without waiting. */
extern void connection_flush(Connection *connection);

/* When a prompt reply to what was just sent would have come. */
extern TimestampTz connection_patience(const Connection *connection);

/* The last value that the other end reported for it, or NULL. */
extern const char *connection_parameter(const Connection *connection, const char *name);
extern bool connection_in_transaction(const Connection *connection);

/* Let every connection advance; returns after some activity, or false at the deadline. */
extern bool wait_for_activity(TimestampTz deadline);

/* The same with no deadline, but a site that is gone is found to be. */
extern void wait_for_replies(void);
extern void wait_for_replies_until(TimestampTz deadline);

/* Wait for all replies; false if the deadline passed or the link was lost. */
extern bool connection_drain(Connection *connection, TimestampTz deadline);

/* Interrupt what the other end is running, over a second connection. */
extern void connection_cancel(Connection *connection, TimestampTz deadline);

/* Forget the error that failed the remote transaction, after a rollback. */
extern void connection_clear_error(Connection *connection);

/* Wait for the reply and raise any failure.  Accepts interrupts. */
extern PGresult *command_result(Command *command);

/* The same for a command that commits, whose outcome a cancel must not hide. */
extern PGresult *command_outcome(Command *command);

/* Wait for the reply; false if the deadline passed first. */
extern bool command_wait(Command *command, TimestampTz deadline);
extern bool command_succeeded(const Command *command);

/* Wait until one of the commands is done.  Accepts interrupts. */
extern Command *commands_wait_any(List *commands);

#endif
