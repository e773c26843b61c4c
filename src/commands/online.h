/*
 * online.h
 *		Moving rows while their tables are in use.
 *
 * All of it is one transaction, so others see the old layout until it commits.  Each
 * site whose rows change fills a shadow, in passes.  In a pass, a site takes a snapshot
 * and reports how its rows differ from those of its last one; so writers log nothing.
 * Only the last pass is made under an exclusive lock, and the shadows then take over.
 *
 * The calling site plans the move (online_plan.c), leads it (online.c), and takes what
 * each site finds to the others (online_delivery.c).  A site compares its snapshots
 * (online_diff.c) and places the rows that differ (online_sweep.c).
 */
#ifndef DDB_ONLINE_H
#define DDB_ONLINE_H

#include "commands/layout.h"

/* It keeps out schema changes and VACUUM. */
#define ONLINE_LOCK ShareUpdateExclusiveLock

typedef struct OnlineMove OnlineMove;

/* The value of ddb.online_threshold, in kB. */
extern int	ddb_online_threshold;

typedef struct MoveSurvey
{
	const char *obstacle;		/* a sentence on why writers must stay out, or
								 * NULL */
	bool		is_published;
} MoveSurvey;

/*
 * online_choice.c: are these tables large enough, and not locked exclusively already?  Without
 * "survey" to fill in, it is a guess, which waits for no lock.
 */
extern bool online_is_worthwhile(List *relids, MoveSurvey *survey);

/*
 * The table at the top of a new parent's chain, if that must move too, though to the same
 * layout: so its rows are watched, and its copies made equal.  Otherwise InvalidOid.
 */
extern Oid	online_parent_to_move(const LayoutChange *change);

/*
 * As for move_rows.  It ends with all of "tied" closed to writers.  Readers are locked out too,
 * unless it "spares_readers" and has rows to publish; see shadow_publish.c.
 */
extern OnlineMove *online_prepare(List *changes, List *tied, bool spares_readers);

/* Were any copies not synchronous?  If so, settle them next, under the old layouts. */
extern bool online_must_settle(const OnlineMove *move);
extern void online_settle(const OnlineMove *move);

/* Under the new layouts.  It then locks out readers that were spared, as upgrade_locks does. */
extern void online_finish(OnlineMove *move);

/* Once those are concluded.  Returns marks, for sequences_share_marked. */
extern List *online_switch(OnlineMove *move);

/* For a dry run; it changes nothing. */
extern void count_rows_online(List *changes);

/* online_site.c */
extern void online_site_init(void);

#endif
