/*
 * ballot.h
 *		Agreement among the sites that hold a fragment, by Paxos.
 *
 * A question has a series of answers, numbered by "epoch" from 1.  Each voter stores
 * the last that it knows to be chosen, and its part in choosing the next.
 * test/model/majority.pml models how the answers are used.
 */
#ifndef DDB_BALLOT_H
#define DDB_BALLOT_H

#include "transaction/poll.h"

/* Any other question is the token of a commit. */
#define QUESTION_MEMBERS UINT64CONST(0)

/* The origin of a commit uses this one, with no need to prepare it. */
#define FIRST_BALLOT 1

/* A row of ddb.ballot_catalog. */
typedef struct Register
{
	uint64		question;
	SiteSet		voters;
	int64		epoch;
	uint64		chosen;
	int64		promised;		/* these three are for the next epoch */
	int64		accepted;
	uint64		proposal;
	SiteSet		concerned;		/* the sites that may need a commit's answer */
} Register;

/* As this site has it. */
extern Register register_read(uint64 question, SiteSet voters);
extern List *registers_read_all(void);
extern void register_erase(const Register *reg);

/* One site's attempt at the next answer. */
typedef struct Ballot
{
	Poll	   *poll;
	Register	known;			/* the latest of what the voters have told */
	int			origin;			/* of the commit, or NO_SITE */
	SiteSet		shunned;		/* not worth waiting for */
	SiteSet		needed;			/* must be among those that promise */
	SiteSet		heard;			/* by the last step */
	int64		number;
} Ballot;

extern void ballot_begin(Ballot *ballot, uint64 question, SiteSet voters);

/* Exchange the latest answer with the voters.  False unless a majority was heard. */
extern bool ballot_survey(Ballot *ballot, SiteSet awaited);

/*
 * False if the answer is already chosen, or a majority did not promise.  Otherwise
 * known.proposal, if known.accepted is not 0, is the only answer that may be proposed.
 */
extern bool ballot_prepare(Ballot *ballot);
extern bool ballot_propose(Ballot *ballot, uint64 answer);

/* Both steps, tried a few times.  True once there is a next answer, which may be another. */
extern bool ballot_decide(Ballot *ballot, uint64 answer);

/* The statement that asks a voter to accept, and whether its result says that it has. */
extern char *ballot_sql(const Ballot *ballot, const uint64 *answer);
extern bool ballot_was_granted(const PGresult *result);

#endif
