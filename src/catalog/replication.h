/*
 * replication.h
 *		The ways in which a fragment's copies are kept, and this session's view of them.
 *
 * Under "majority" and "merge", the copies that a statement uses depend on which
 * sites are up.  A session settles that before the statement starts, and the table
 * cache then shows the choice as if it were the layout.
 */
#ifndef DDB_REPLICATION_H
#define DDB_REPLICATION_H

#include "catalog/federation.h"
#include "lib/stringinfo.h"

/* The catalog stores these numbers. */
typedef enum Replication
{
	REPLICATE_SYNC,
	REPLICATE_ASYNC,
	REPLICATE_SNAPSHOT,
	REPLICATE_MERGE,
	REPLICATE_MAJORITY,
	REPLICATE_COUNT
} Replication;

/* Sets of them. */
#define MODE_BIT(mode) (1 << (mode))
#define MODES_NOT_SYNC (MODE_BIT(REPLICATE_COUNT) - 1 - MODE_BIT(REPLICATE_SYNC))
#define MODES_THAT_LAG (MODE_BIT(REPLICATE_ASYNC) | MODE_BIT(REPLICATE_SNAPSHOT))
#define MODES_WITH_LOG (MODE_BIT(REPLICATE_ASYNC) | MODE_BIT(REPLICATE_MERGE))
#define MODES_WITH_VIEW (MODE_BIT(REPLICATE_MERGE) | MODE_BIT(REPLICATE_MAJORITY))

extern const char *const replication_names[REPLICATE_COUNT];

/* Raises 22023 for an unknown name. */
extern Replication replication_by_name(const char *name);

/* Those of all fragments in this database.  Cheap. */
extern int	modes_in_use(void);

static inline bool
is_majority(SiteSet sites, SiteSet voters)
{
	return 2 * pg_popcount64(sites & voters) > pg_popcount64(voters);
}

/* Those of "holders" that this session uses for their fragments; at first, all. */
extern SiteSet view_of_copies(Replication mode, SiteSet holders);
extern void set_view_of_copies(Replication mode, SiteSet holders, SiteSet used);
extern uint64 view_generation;

/* A site that serves a request takes on its origin's view of majorities. */
extern void put_views(StringInfo out);
extern void adopt_views(StringInfo in);

/* Above PostgreSQL's cursor options: the plan may read this site's lagging replicas. */
#define CURSOR_OPT_MAY_LAG 0x40000

/* Set for the rest of a transaction that changes or checks the federation. */
extern bool reads_current_copies;

/* Drop all that is kept beside the table's rows. */
extern void replication_forget(Oid relid);

extern void replication_init(void);

#endif
