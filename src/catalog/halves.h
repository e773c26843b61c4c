/*
 * halves.h
 *		Transactions of which this site may show one primary's half without another's.
 *
 * Whatever makes such a half visible here, a batch or a local commit, notes in the same
 * transaction which site's half is awaited.  A later batch of that site's, which is sure
 * to have it, erases the note.  So a reader's own snapshot tells whether two sites' rows
 * are in step here, and no batch waits for another.
 */
#ifndef DDB_HALVES_H
#define DDB_HALVES_H

#include "catalog/intake.h"
#include "catalog/table.h"
#include "datatype/timestamp.h"

/* Are all its rows to be in step with the replicas?  A column group may be joined to one that is async. */
static inline bool
is_kept_in_step(const GlobalTable *table)
{
	return ((table->layout.method == LAYOUT_GROUP ? modes_in_use() : table->modes) & MODE_BIT(REPLICATE_ASYNC)) != 0;
}

/* For a transaction that has yet to commit here. */
#define STAMP_UNKNOWN 0

/* Rows of "shown" have commits, with stamps up to "stamp", that "awaited" took part in. */
extern void halves_note(int shown, SiteSet awaited, uint64 stamp);

/* This transaction has dropped rows of those sites, and asks them for the rows again. */
extern void halves_note_request(SiteSet sites);

/*
 * This site now shows all commits of "site" up to stamp "through", and the answers to
 * the requests in "heard", or to all if that is NULL.  "now" is the clock here, as read
 * after "snapshot" was taken.
 */
extern void halves_settle(int site, uint64 through, const Progress *heard, Snapshot snapshot, uint64 now);

/* Where many notes wait for one site, let one stand for all of a kind.  The arguments are as above. */
extern void halves_condense(Snapshot snapshot, uint64 now);

/* The sites that any note waits for. */
extern SiteSet halves_awaited(void);

/* Since when one has waited for that site; DT_NOEND if none does. */
extern TimestampTz halves_oldest(int site);

/* Do the rows of these sites, as the snapshot shows them here, have only whole transactions? */
extern bool sites_are_in_step(SiteSet sites, Snapshot snapshot);

#endif
