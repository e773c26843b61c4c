/*
 * request.h
 *		Work that one site asks of another, within a distributed transaction.
 *
 * A request to this site itself is a function call, so each job is written
 * once, as a handler.
 */
#ifndef DDB_REQUEST_H
#define DDB_REQUEST_H

#include "transaction/participant.h"
#include "utils/snapshot.h"

typedef enum RequestKind
{
	REQUEST_SQL,
	REQUEST_QUERY,
	REQUEST_FETCH,
	REQUEST_LOCK,
	REQUEST_APPLY,
	REQUEST_PROBE,
	REQUEST_YIELD,
	REQUEST_RESERVE,
	REQUEST_STORE_SITES,
	REQUEST_STORE_LAYOUTS,
	REQUEST_FIND_MOVES,
	REQUEST_DEAL_SEQUENCE,
	REQUEST_ADVANCE_SEQUENCE,
	REQUEST_KINDS
} RequestKind;

/* A statement running here, for which other sites keep a snapshot and cursors. */
typedef struct Statement
{
	uint32		id;
	Snapshot	snapshot;
	MemoryContextCallback cleanup;
} Statement;

/* Lives as long as the memory context that it was made in. */
typedef struct Request
{
	int			site;
	RequestKind kind;
	Involvement involvement;
	Statement  *statement;		/* whose snapshot to read with, or NULL */
	CommandId	command_id;		/* that its writes carry */
	Oid			role;			/* InvalidOid for the site credential's */
	StringInfoData body;

	Command    *command;
	StringInfoData reply;
} Request;

/* A request as its handler sees it. */
typedef struct Call
{
	bool		is_local;		/* it comes from this very backend */
	uint32		statement_id;	/* 0 for none */
	Snapshot	snapshot;		/* the statement's, if there is one */
	CommandId	command_id;
	bool		role_is_missing;	/* it runs with PUBLIC's rights alone */
	StringInfo	body;
	StringInfo	reply;
} Call;

typedef void (*RequestHandler) (Call *call);

extern void request_register(RequestKind kind, RequestHandler handler);

/* Ends when "context" is reset. */
extern Statement *statement_begin(MemoryContext context, Snapshot snapshot);

/* By default it runs as the current role, in the current command. */
extern Request *request_new(int site, RequestKind kind, Involvement involvement);
extern void request_send(Request *request);

/* Send them all, this site's last so that the others work meanwhile. */
extern void requests_send(List *requests);

/* Wait for the reply, and raise any failure. */
extern StringInfo request_reply(Request *request);
extern void requests_finish(List *requests);

/* Strings of any length, or NULL, in the server's encoding. */
extern void put_string(StringInfo buffer, const char *string);
extern const char *get_string(StringInfo buffer);

/* Relations travel by name, as their OIDs differ between sites. */
extern void put_relation(Request *request, Oid relid);
extern Oid	get_relation(Call *call, LOCKMODE mode);

#endif
