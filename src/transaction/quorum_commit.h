/*
 * quorum_commit.h
 *		Commits that a majority can finish without their origin.
 *
 * Once all members have prepared, the origin has a majority of the voters accept the
 * commit.  If it is then lost, they choose the outcome themselves.  Its own copy
 * cannot be prepared, so they commit only after they have made it no member.
 *
 * That cannot make up for other rows that the transaction wrote.  For such a one the
 * voters accept only that the decision is the origin's.
 */
#ifndef DDB_QUORUM_COMMIT_H
#define DDB_QUORUM_COMMIT_H

#include "transaction/decision.h"

extern void quorum_commit_init(void);

/* Before the votes: have the members check that they still are.  Returns the voters to decide, or 0. */
extern SiteSet quorum_send_checks(void);

/* With the votes, which fail with 40001 if they are not. */
extern void quorum_await_checks(void);

/* After the votes, and last before the origin commits. */
extern void quorum_accept_commit(const CommitId *id);

/* Might the voters commit it, even if the origin does not? */
extern bool quorum_may_commit(void);

typedef enum QuorumVerdict
{
	VERDICT_UNKNOWN,
	VERDICT_ABORT,
	VERDICT_ORIGINS				/* any higher one is a commit's stamp */
} QuorumVerdict;

/* At a participant, for a transaction that its origin has not said to have committed. */
extern uint64 quorum_verdict(const CommitId *id);
extern bool is_left_to_origin(const CommitId *id);

#endif
