/*
 * serve.h
 *		The receiving end of requests.
 */
#ifndef DDB_SERVE_H
#define DDB_SERVE_H

#include "storage/lockdefs.h"
#include "transaction/request.h"
#include "utils/resowner.h"

/* What a site keeps for a statement that runs at another. */
typedef struct ServedStatement
{
	uint32		id;
	CommandId	command_id;
	Snapshot	snapshot;		/* NULL until call_snapshot */
	List	   *cursors;		/* in TopTransactionContext */
	uint32		cut;			/* that it reads with, or 0 */
	struct SiteCut *site_cut;	/* if it stands for a cut instead */
} ServedStatement;

/* A request as its handler sees it. */
typedef struct Call
{
	bool		is_local;		/* it comes from this very backend */
	Snapshot	local_snapshot; /* of its statement, if so */
	ServedStatement *statement; /* if not; may be NULL */
	ServedStatement *cut;		/* likewise */
	int			origin;
	CommandId	command_id;
	bool		role_is_missing;	/* it runs with PUBLIC's rights alone */
	const char *role_name;
	StringInfo	body;
	StringInfo	reply;
} Call;

typedef void (*RequestHandler) (Call *call);

extern void serve_init(void);
extern void serve_register(RequestKind kind, RequestHandler handler);

/* Does this backend work for other sites?  Its snapshots are then theirs to choose. */
extern bool is_site_connection(void);
extern void serve_local(Request *request);

/* Called for each cursor that is still open when its statement ends. */
extern void (*close_served_cursor) (void *cursor);

/* Called for each that is open when a subtransaction is rolled back. */
extern void (*roll_back_served_cursor) (void *cursor, SubTransactionId id);

/*
 * The snapshot of the call's statement.  Lock the tables first: the wait may be
 * for a change that the origin has seen already.
 */
extern Snapshot call_snapshot(Call *call);

/* They are to start over, as their cut has moved. */
extern void end_statements_of(const ServedStatement *cut);

/* This transaction's id, once it has logged a change for replicas; the origin is told it. */
extern uint64 own_logged_xid;

/* It has changed rows here that are kept in step with async replicas; the origin is told that too. */
extern bool has_async_writes;

/* Read what put_envelope wrote, and refuse a message that is not from a site to this one. */
extern RequestKind get_envelope(StringInfo in, int *origin);

/*
 * A table that another site has named.  The change that creates it here may have committed only
 * there as yet, and has no lock on it to wait for; so this waits for commits before it fails.
 */
extern Oid	find_served_relation(const RangeVar *name, LOCKMODE mode);

/* Read what put_relation wrote, and lock it. */
extern Oid	get_relation(Call *call, LOCKMODE mode);

/* Read the address of a row that must be stored in "rel"; the heap itself checks none.  Clears "scratch". */
extern void get_stored_tid(Call *call, Relation rel, TupleTableSlot *scratch, ItemPointer tid);

#endif
