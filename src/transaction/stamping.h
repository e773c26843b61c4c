/*
 * stamping.h
 *		Giving each commit its stamp, and its place in the history.
 *
 * Stamps travel in comments on PREPARE TRANSACTION and COMMIT PREPARED, and votes
 * come back as a parameter status, so neither takes a statement of its own.  A
 * session sends the name and the comment as a parameter of a prepared statement.
 */
#ifndef DDB_STAMPING_H
#define DDB_STAMPING_H

#include "catalog/federation.h"
#include "nodes/params.h"
#include "nodes/parsenodes.h"
#include "remote/connection.h"
#include "transaction/clock.h"

#define VOTE_PARAMETER "ddb.vote"

/* The first carries the sites that a transaction wrote at, and those of them with async writes. */
#define COMMENT_START " /* ddb "
#define VOTE_COMMENT COMMENT_START UINT64_FORMAT " " UINT64_FORMAT " */"
#define STAMP_COMMENT COMMENT_START UINT64_FORMAT " */"

extern void stamping_init(void);

/* Called as this site votes or decides on a transaction that may have async writes at all these sites. */
extern void (*shared_commit_hook) (SiteSet sites);

/* The transaction has used another site, or is serving one, and so its commit is ordered with theirs. */
extern void stamping_note_global(void);

/* At the origin, once the clock has seen all votes: the transaction is to commit now. */
extern Stamp stamp_commit(SiteSet voters, SiteSet async_writers);

/* Its outcome shows here, so readers need not wait while other sites are told. */
extern void stamping_note_end(void);

/* Tell the calling site something beside the reply, as votes are told. */
extern void send_parameter(const char *name, const char *value);

/* Queue a PREPARE TRANSACTION, a COMMIT PREPARED or a ROLLBACK PREPARED. */
extern Command *stamping_send(Connection *connection, TransactionStmtKind kind, const char *gid, const char *comment);

/* Bracket a transaction statement.  The first replaces it if its name is in "params". */
extern TransactionId stamping_before_statement(TransactionStmt **statement, const char *sql, ParamListInfo params);
extern void stamping_after_statement(TransactionId finished);

/* Finish one of ddb's prepared transactions; "stamp" is 0 to roll it back. */
extern void finish_stamped(const char *gid, Stamp stamp);

#endif
