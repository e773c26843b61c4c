/*
 * decision.h
 *		The names of prepared transactions, and the record of their outcome.
 *
 * A row in ddb.decision_catalog at the origin, inserted by the committing
 * transaction itself, is the decision to commit.  No row means abort, once that
 * transaction has ended.
 */
#ifndef DDB_DECISION_H
#define DDB_DECISION_H

#include "access/xact.h"

/* One distributed commit. */
typedef struct CommitId
{
	uint64		federation;
	int			origin;
	uint32		timeline;		/* the origin's */
	uint64		token;			/* never repeats, also across crashes */
} CommitId;

/* Mark the current transaction as undecided, until it ends. */
extern CommitId decision_begin(void);

/* Make the current transaction's own commit the durable decision. */
extern void decision_record(const CommitId *id);

/* The name under which "participant" prepares. */
extern void decision_format_gid(const CommitId *id, int participant, char gid[GIDSIZE]);

#endif
