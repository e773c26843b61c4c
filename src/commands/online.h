/*
 * online.h
 *		Moving rows while their tables are in use.
 *
 * All of it is one transaction, so others see the old layout until it commits.  Each
 * site whose rows change fills a shadow, in passes.  In a pass, a site takes a snapshot
 * and reports how its rows differ from those of its last one; so writers log nothing.
 * Only the last pass is made under an exclusive lock, and the shadows then take over.
 */
#ifndef DDB_ONLINE_H
#define DDB_ONLINE_H

#include "commands/layout.h"
#include "commands/shadow.h"
#include "transaction/serve.h"

/* It keeps out schema changes and VACUUM. */
#define ONLINE_LOCK ShareUpdateExclusiveLock

/* The value of ddb.online_threshold, in kB. */
extern int	ddb_online_threshold;

/* Are these tables large enough, and fit for shadows at every site?  Until they are locked, it is a guess. */
extern bool online_is_worthwhile(List *relids, bool are_locked);

/* As for move_rows.  Can each site tell by itself where its rows are to go? */
extern bool online_is_possible(List *changes);

/* It ends with all of "tied" locked exclusively. */
extern void move_rows_online(List *changes, List *tied);

/* For a dry run; it changes nothing. */
extern void count_rows_online(List *changes);

/* online_site.c */
extern void online_site_init(void);

/* The body of REQUEST_ONLINE begins with one of these. */
typedef enum OnlineStep
{
	ONLINE_MEASURE,
	ONLINE_BEGIN,
	ONLINE_NEXT_PASS,
	ONLINE_SWEEP,
	ONLINE_STORE,
	ONLINE_INDEX,
	ONLINE_SWITCH,
	ONLINE_STEPS
} OnlineStep;

/*
 * A sweep replies with the block to go on from, a count of its changes, and those for
 * other sites.  Each is a set of sites and an item: one of these, an address, a length,
 * and for SWEPT_ROW the row.
 */
typedef enum SweptKind
{
	SWEPT_GONE,
	SWEPT_ROW,
	SWEPT_COUNTED,
	SWEPT_KINDS
} SweptKind;

/* One table's part in the move, at one site. */
typedef struct Relocation
{
	Oid			relid;
	Shadow	   *shadow;			/* NULL if this site keeps what it has */
	bool		parents_moved;	/* in this pass, so unchanged rows may have
								 * too */
} Relocation;

typedef struct SiteMove
{
	List	   *relocations;
	bool		only_counts;
	Snapshot	before;			/* NULL in the first pass */
	Snapshot	now;
} SiteMove;

/* online_sweep.c: do some of a pass, from "block" on. */
extern void sweep_table(const SiteMove *move, Relocation *relocation, BlockNumber block, StringInfo reply);

#endif
