/*
 * cut.h
 *		One snapshot across sites, as its origin keeps it.
 *
 * A cut is a stamp: each site shows the commits up to it.  A site that already
 * shows a later one objects, and the cut moves up to that.  Until the origin has
 * read anything, that only means starting over.  Afterward the cut is fixed: it can
 * move only if that changes no site's snapshot, and a site that is asked later
 * goes back in its history.  docs/isolation.md has the whole protocol.
 */
#ifndef DDB_CUT_H
#define DDB_CUT_H

#include "transaction/request.h"

typedef struct Cut Cut;

/* What a site is asked to do in REQUEST_SNAPSHOT. */
typedef enum CutOrder
{
	CUT_TAKE,					/* it may be asked again, with a later stamp */
	CUT_GO_BACK,
	CUT_CONFIRM
} CutOrder;

/* While this is set, statements ignore their transaction's cut. */
extern bool reads_latest_rows;

extern void cut_init(void);

/* NULL if the snapshot, or the transaction that keeps one, has none yet. */
extern Cut *cut_find(Snapshot snapshot);

/* As a query starts: its snapshot may have come apart from the cut that it belongs to. */
extern void cut_rejoin(Snapshot snapshot);

/* Nothing may have been read with the snapshot, which this may change. */
extern Cut *cut_begin(Snapshot snapshot);
extern void cut_fix(Cut *cut);
extern bool cut_is_fixed(const Cut *cut);
extern bool cut_has_site(const Cut *cut, int site);

/* Is that site likely to show the present, if it is asked now?  See serializable.h. */
extern bool cut_takes_present(const Cut *cut, int site);

/* In microseconds; no other site's snapshot is older. */
extern int64 cut_age(const Cut *cut);

/* The transaction has just imported the snapshot of that name, and takes over its cut too. */
extern void cut_import(const char *name);

/* Ask those of "sites" that have not been asked, without waiting for them. */
extern void cut_ask(Cut *cut, SiteSet sites);

/* It must not leave out a transaction in doubt that any of these has committed, even if they are not read. */
extern void cut_add_witnesses(Cut *cut, SiteSet sites);

/* Have the request read with it.  A site that objects skips such a request. */
extern void cut_attach(Cut *cut, Request *request);

/*
 * Wait until all sites that were asked have agreed.  False if the cut had to move:
 * what was sent with it must be sent again, if it was skipped or the cut is not fixed.
 */
extern bool cut_agree(Cut *cut);

/* Wait for the reply to an attached request, sending it again if it was skipped.  The cut is fixed. */
extern void cut_await(Cut *cut, Request *request);

/* Ask and wait until "sites" have all agreed, and fix it. */
extern void cut_settle(Cut *cut, SiteSet sites);

/* Before a serializable transaction that only read commits; see serializable.h. */
extern void cut_validate_reads(void);

/* The sites have lost their snapshots, with their transactions. */
extern void cut_forget_sites(Cut *cut);

/* Let go of those whose snapshots nothing else uses; "spent" is that of a query just ended. */
extern void cuts_release_unused(Snapshot spent);

#endif
