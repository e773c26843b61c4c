/*
 * request.h
 *		Work that one site asks of another, within a distributed transaction.
 *
 * A request to this site itself is a function call, so each job is written
 * once, as a handler.
 */
#ifndef DDB_REQUEST_H
#define DDB_REQUEST_H

#include "libpq/pqformat.h"
#include "remote/codec.h"
#include "transaction/participant.h"
#include "utils/snapshot.h"

#define PROTOCOL_VERSION 1

typedef enum RequestKind
{
	REQUEST_SQL,
	REQUEST_VALIDATE_READS,
	REQUEST_SNAPSHOT,
	REQUEST_INPUT,
	REQUEST_QUERY,
	REQUEST_FETCH,
	REQUEST_STOCK,
	REQUEST_PULL,
	REQUEST_LOCK,
	REQUEST_VERSION,
	REQUEST_STORED,
	REQUEST_APPLY,
	REQUEST_PROBE,
	REQUEST_YIELD,
	REQUEST_RESERVE,
	REQUEST_LOCK_RELATIONS,
	REQUEST_STORE_SITES,
	REQUEST_CHECK_SETTLED,
	REQUEST_STORE_LAYOUTS,
	REQUEST_FIND_MOVES,
	REQUEST_DROP_REPLICAS,
	REQUEST_INDEX_STATE,
	REQUEST_FILL_VIEW,
	REQUEST_VERIFY,
	REQUEST_WORKLOAD,
	REQUEST_RESET_WORKLOAD,
	REQUEST_HOLD_SEQUENCE,
	REQUEST_DEAL_SEQUENCE,
	REQUEST_ADVANCE_SEQUENCE,
	REQUEST_ANALYZE,
	REQUEST_STORE_SUMMARIES,
	REQUEST_CHECK_REPLICA,
	REQUEST_HEADWAY,
	REQUEST_CONFIRM,
	REQUEST_CHECK_MEMBERS,
	REQUEST_COMPARE,
	REQUEST_EXCHANGE,
	REQUEST_LOCK_OUT_PINS,
	REQUEST_UNSENT_KEYS,
	REQUEST_ONLINE,
	REQUEST_STAMP_PARTS,
	REQUEST_KINDS
} RequestKind;

/* A statement running here, for which other sites keep a snapshot and cursors. */
typedef struct Statement
{
	uint32		id;
	Snapshot	snapshot;
	int			nest_level;		/* of the transaction that it belongs to */
	uint32		last_cursor;
	List	   *site_scans;		/* its plan nodes that read global tables */
	List	   *key_spools;		/* of its keys nodes */
	bool		only_reads;
	bool		runs_alone;		/* only reads, and nothing that needs another
								 * snapshot runs before its end */
	struct PortalData *portal;	/* if so, the client's; may be NULL */
	uint32		lender;			/* the outermost such statement, if it calls
								 * stable functions and this is it or theirs */
	List	   *links_read;		/* the server of each scan of a link; twice if
								 * it may repeat */
	List	   *link_scans;		/* these two are for scan_shared.c */
	List	   *shared_cursors;
	uint64		moves_checked;	/* these two are for require_no_missed_lock */
	bool		has_checked_moves;
	MemoryContextCallback cleanup;
} Statement;

/* Lives as long as the memory context that it was made in. */
typedef struct Request
{
	int			site;
	bool		is_local;
	RequestKind kind;
	Involvement involvement;
	Statement  *statement;		/* whose snapshot to read with, or NULL */
	CommandId	command_id;		/* that its writes carry */
	bool		reads_ahead;	/* for its statement, which may outlast a
								 * savepoint */
	uint32		cut;			/* that it reads with, or 0; see cut_attach */
	bool		was_skipped;	/* as the site did not agree to that cut */
	bool		never_waits;	/* for a lock; it fails with 55P03 instead */
	Oid			role;			/* InvalidOid for the site credential's */
	StringInfoData body;

	Command    *command;
	StringInfoData reply;
	int64		time_there;		/* that the site worked on it, in microseconds */
} Request;

/* Ends when "context" is reset. */
extern Statement *statement_begin(MemoryContext context, Snapshot snapshot);
extern Statement *statement_find(MemoryContext context);
extern bool statement_is_running(uint32 id);
extern List *statements_in_progress(void);

/* Statements that began at nesting level "level" pass to the one outside it. */
extern void statements_release_level(int level);

/* Advance the command counter to "command_id", if it is behind. */
extern void catch_up_commands(CommandId command_id);

/* That takes time for each command, so a message with a higher id than this has it again at its end. */
#define MAX_UNCONFIRMED_COMMAND 0xffff

extern void check_command_id(StringInfo in, CommandId command_id);

static inline void
confirm_command_id(StringInfo message, CommandId command_id)
{
	if (unlikely(command_id > MAX_UNCONFIRMED_COMMAND))
		pq_sendint32(message, command_id);
}

static inline CommandId
get_command_id(StringInfo in)
{
	CommandId	command_id = pq_getmsgint(in, sizeof(int32));

	if (unlikely(command_id > MAX_UNCONFIRMED_COMMAND))
		check_command_id(in, command_id);
	return command_id;
}

/* The settings that work at another site runs under, besides the role. */
extern const char *const carried_settings[];

/* One of them.  It may name an object that a site lacks, which then keeps its own. */
#define TEXT_SEARCH_SETTING "default_text_search_config"

/* By default it runs as the current role, in the current command. */
extern Request *request_new(int site, RequestKind kind, Involvement involvement);
extern void request_send(Request *request);

/* Send them all, this site's last so that the others work meanwhile. */
extern void requests_send(List *requests);

/* Wait for the reply, and raise any failure. */
extern StringInfo request_reply(Request *request);
extern void requests_finish(List *requests);

/* Send them all, and wait for their replies. */
extern void requests_run(List *requests);

/* The same for a request that commits by itself. */
extern StringInfo request_outcome(Request *request);

/* Relations travel by name, as their OIDs differ between sites. */
extern void put_relation(Request *request, Oid relid);
extern void put_relation_name(StringInfo out, Oid relid);

/* What every message to "site" begins with, so that both ends are known. */
extern void put_envelope(StringInfo out, RequestKind kind, int site);

#endif
