/*
 * wire.h
 *		The inside of a connection, shared by the files of this folder only.
 */
#ifndef DDB_WIRE_H
#define DDB_WIRE_H

#include "remote/connection.h"
#include "remote/traffic.h"

typedef enum ConnectionState
{
	LINK_OPENING,
	LINK_OPEN,
	LINK_LOST
} ConnectionState;

typedef enum CopyState
{
	COPY_NONE,
	COPY_STARTING,
	COPY_UNWANTED,				/* it is to fail as soon as it has started */
	COPY_SENDING,
	COPY_ENDING
} CopyState;

/* The statements of one command: up to a Sync unless it was held, or one COPY. */
typedef struct Segment
{
	Command    *command;		/* NULL if nobody wants the reply */
	int			level;			/* that a call is for, or 0 */
	bool		keeps_all;		/* its results, and not only the last */
	bool		is_setup;		/* the connection is useless if it fails */
	int			results_due;	/* if it has no Sync; otherwise 0 */
	TimestampTz sent_at;		/* 0 if it was held */
} Segment;

struct Connection
{
	MemoryContext context;
	char	   *name;
	char	   *peer;			/* see PEER_NAME_SIZE */
	PGconn	   *pg;
	ConnectionState state;
	bool		is_link;
	bool		wants_write;
	bool		was_open;
	bool		needs_password;
	TimestampTz opening_deadline;
	char	   *failure;		/* why it is lost */

	List	   *segments;		/* that await their replies, oldest first */
	CopyState	copy_state;
	int			posts;			/* statements that are in no segment yet */
	bool		is_held;		/* see connection_hold */
	bool		can_call;		/* the standing statements are prepared */
	PGresult   *result;			/* of the oldest segment, so far */
	List	   *earlier;		/* its other results, if it keeps all */
	ErrorData  *first_error;	/* that failed the remote transaction */
	List	   *notices;		/* ErrorData to pass on */
	int64		round_trip;		/* the shortest seen, in microseconds */
	Traffic    *traffic;		/* NULL if it is not counted */
	int			idle_timeout;	/* see connection_limit_idleness */
	TimestampTz last_sent_at;

	/* See prepared.c. */
	struct HTAB *statements;
	MemoryContext statements_context;
	uint32		last_statement;
	int			statements_there;

	/* See pulse.c. */
	TimestampTz quiet_since;	/* 0 if it has been heard since the last look */
	Connection *pulse;
	bool		is_pulse;
};

/* Move whatever can be moved without waiting. */
extern void connection_pump(Connection *connection);
extern void connection_send_pending(Connection *connection);
extern void connection_end_segment(Connection *connection, Command *command, bool is_setup);
extern void connection_check_sent(Connection *connection, int sent);
extern void connection_lose(Connection *connection, const char *failure);

/* prepared.c; the name is empty for a statement that is not worth preparing. */
extern const char *prepared_name(Connection *connection, const char *sql, const Parameters *params);
extern void prepared_forget(Connection *connection);

/* copy_in.c: takes each result during a COPY; false for the one that asks for rows. */
extern bool copy_receive(Connection *connection, PGresult *result);

/* wait.c: every connection makes progress during any wait. */
extern void wait_add(Connection *connection);
extern void wait_remove(Connection *connection);
extern void wait_sockets_changed(void);

/* Another connection to the same place. */
extern Connection *connection_open_twin(const Connection *connection);
extern List *all_connections(void);

/* pulse.c */
extern void pulse_stop(Connection *connection);

extern void clear_results(List *results);

/* report.c */
extern ErrorData *remote_report(const PGresult *result, int level);
extern void pass_on_notices(void);
extern ErrorData *copy_report(const ErrorData *report);
DDB_NORETURN extern void raise_remote_error(const Command *command);
DDB_NORETURN extern void raise_lost(const char *peer, const char *failure, const char *subject);

#endif
