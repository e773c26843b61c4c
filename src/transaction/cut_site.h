/*
 * cut_site.h
 *		A site's part of another's snapshot; see cut.h.
 */
#ifndef DDB_CUT_SITE_H
#define DDB_CUT_SITE_H

#include "transaction/history.h"
#include "utils/snapshot.h"

typedef struct SiteCut
{
	Snapshot	snapshot;
	Snapshot	holder;			/* of an xmin that it went back to, or NULL */
	Moment		moment;
	Moment		first_moment;	/* before it went back */
	SteadyTime	taken_at;
	bool		is_aligned;		/* false after an objection */
	MemoryContext context;
} SiteCut;

extern void cut_site_init(void);
extern void site_cut_end(SiteCut *cut);

#endif
