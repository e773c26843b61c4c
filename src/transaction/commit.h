/*
 * commit.h
 *		Ending a transaction at all its sites and links.
 */
#ifndef DDB_COMMIT_H
#define DDB_COMMIT_H

#include "nodes/plannodes.h"
#include "transaction/participant.h"

extern void commit_init(void);

/* Brackets a utility statement, so that can_commit_with_statement sees EXECUTE. */
extern Node *commit_enter_utility(Node *statement, bool is_top_level);
extern void commit_leave_utility(Node *outer);

/* Is the innermost one that runs such as to store rows, or to check them against constraints? */
extern bool utility_checks_rows(void);
extern bool is_reindexing_concurrently(void);

/*
 * Is "stmt", which is running, the last thing that its transaction does, and
 * "participant" the only one to write?  If nothing was written here either, it
 * can commit in the same round trip.
 */
extern bool can_commit_with_statement(const PlannedStmt *stmt, const Participant *participant);

/* The first of those conditions alone. */
extern bool statement_ends_transaction(const PlannedStmt *stmt);

/*
 * Within such a statement, have the writers prepare behind the requests that they
 * were sent.  They can be sent no more, unless the votes are withdrawn, which rolls
 * back all their work; the subtransaction that asked for them must have been too.
 * The caller says whether it has yet to write at this site.
 */
extern bool commit_needs_votes(void);
extern void commit_ask_votes_early(bool will_write_here);
extern void commit_withdraw_votes(void);

/* Commit the only writer, behind the requests that it was sent. */
extern void commit_only_writer(Participant *participant, const char *subject);

/* Has the transaction changed a row or a catalog here?  Locks and nextval do not count. */
extern bool has_written_here(void);

/*
 * The transaction is about to write through another wrapper's "server", which
 * cannot prepare.  Raises an error, now or later, if it also writes elsewhere.
 */
extern void commit_claim_only_writer(Oid server);
extern void commit_check_may_write(void);

#endif
