/*
 * quorum.h
 *		Using the copies of fragments under "majority".
 *
 * Fragments at the same sites share those as "voters", who agree on which of them
 * are "members".  Every member has every committed write, and a transaction writes
 * them all.  Members can be used only while they are a majority, so a voter that
 * helps to choose the next ones always stops one of the old.  docs/majority.md
 * has the whole protocol.
 */
#ifndef DDB_QUORUM_H
#define DDB_QUORUM_H

#include "transaction/ballot.h"
#include "transaction/request.h"

extern void quorum_init(void);

/*
 * Make the session's view of the members current, first choosing new ones if some
 * are down, or raise class 08.  A writer "pins" them until its transaction ends.
 * Unless "snapshot" has a cut, it must be brought up to date before it is used.
 * Returns the members.
 */
extern SiteSet quorum_confirm(SiteSet voters, bool pins, Snapshot snapshot);
extern bool quorum_is_pinned(SiteSet voters);

/* Before a serializable transaction commits: the members that watch its reads must have had every write. */
extern void quorum_validate_reads(bool has_written);

/* While this is not 0, a view cannot change (40001). */
extern int	statements_using_view;
extern void require_view_unused(void);

/* The Registers that this transaction has pinned, as they were then. */
extern List *pinned_quorums;

DDB_NORETURN extern void raise_members_changed(void);

/* Has this site, to its knowledge, helped to replace the members of "epoch"? */
extern bool epoch_is_over_here(SiteSet voters, int64 epoch);

/* What members say when they are asked to confirm. */
typedef struct Confirmation
{
	Register	latest;
	SiteSet		silent;
	int64		since_joining[MAX_SITES];	/* in microseconds */
	bool		is_over;
	bool		is_unknown;		/* to one of them */
} Confirmation;

/* They first wait for transactions that are prepared there. */
extern Confirmation ask_members(const Register *view, SiteSet members, bool pins);

/* Wait for the transactions that have pinned this copy, or end their sessions, and keep others out. */
extern void lock_out_pins(SiteSet voters, int64 epoch, bool ends_them);

/* The origins of the open transactions that have pinned any copy here. */
extern SiteSet pinning_origins(void);
extern void end_pins_of(int origin);

/* This transaction brings this site's copies up to date. */
extern void quorum_note_joining(void);

/* Bring a voter's copies up to date, and make it a member beside "survivors". */
extern bool admit_member(Ballot *ballot, int site, SiteSet survivors);

#endif
