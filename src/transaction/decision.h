/*
 * decision.h
 *		The names of prepared transactions, and the record of their outcome.
 *
 * A row in ddb.decision_catalog at the origin, inserted by the committing
 * transaction itself, is the decision to commit.  No row means abort, once that
 * transaction has ended.  There is one row for the sites, and one for each link.
 */
#ifndef DDB_DECISION_H
#define DDB_DECISION_H

#include "access/xact.h"
#include "catalog/federation.h"
#include "transaction/clock.h"

/* One distributed commit. */
typedef struct CommitId
{
	uint64		federation;
	int			origin;
	uint32		timeline;		/* the origin's */
	uint64		token;			/* never repeats, also across crashes */
	SiteSet		voters;			/* that can decide it, or 0; see
								 * quorum_commit.h */
	SiteSet		participants;	/* known only at the origin */
	List	   *links;			/* likewise; their user mappings */
	Stamp		stamp;			/* of the commit, once it is chosen */
} CommitId;

/* A row of ddb.decision_catalog. */
typedef enum DecisionColumn
{
	DECISION_TOKEN,
	DECISION_WATCH,
	DECISION_PARTICIPANTS,
	DECISION_STAMP,
	DECISION_COLUMNS
} DecisionColumn;

/* In DECISION_WATCH, marks the row for the sites. */
#define NO_WATCH UINT64CONST(0)

/* How long decisions gather before they are deleted together. */
#define SWEEP_DELAY_MS 5000

/* The answers of ddb.commit_outcome. */
#define OUTCOME_COMMITTED		"committed"
#define OUTCOME_ABORTED			"aborted"
#define OUTCOME_RUNNING			"running"
#define OUTCOME_OTHER_SITE		"other site"
#define OUTCOME_OTHER_TIMELINE	"other timeline"

/*
 * Mark the current transaction as undecided, until it ends.  Only the
 * Participants in "writers" may prepare.
 */
extern CommitId decision_begin(List *writers);

/* Call it before choosing the stamp, which ddb.postpone_commit can then no longer raise. */
extern void decision_close(const CommitId *id);

/* Others will act on what this transaction stores, so no crash or failover may lose it. */
extern void commit_synchronously(void);

/* Make the current transaction's own commit the durable decision. */
extern void decision_record(const CommitId *id);

/*
 * Every participant has confirmed its COMMIT PREPARED, so the decision can be
 * dropped without asking them.  Never raises an error.
 */
extern void decision_confirmed(const CommitId *id);

/* The name under which "participant" prepares. */
extern void decision_format_gid(const CommitId *id, int participant, char gid[GIDSIZE]);

/* The same at a link.  Those of this database begin with the prefix. */
extern void decision_format_link_gid(const CommitId *id, uint64 watch, char gid[GIDSIZE]);
extern char *decision_link_gid_prefix(void);

/* False unless decision_format_gid could have made "gid". */
extern bool decision_parse_gid(const char *gid, CommitId *id, int *participant);

/* The same for a link's, of any origin. */
extern bool decision_parse_link_gid(const char *gid, CommitId *id, uint64 *watch);

extern bool decision_is_running(uint64 token);

/* SQL for the tokens of all that are, at the server that runs it. */
extern char *decision_running_query(void);

/* One of the OUTCOMEs.  Abort is presumed only if this database "is_origin". */
extern const char *decision_outcome(const CommitId *id, bool is_origin);

/* The CatalogRows of one watch, or of NO_WATCH. */
extern List *decisions_read(uint64 watch);

/* Never zero, and never repeats, also across crashes. */
extern uint64 random_token(void);

/* Those of "rows" that are not among the decisions lately confirmed. */
extern List *decisions_unconfirmed(List *rows, List **confirmed);

extern void decision_init(void);

#endif
