/*
 * layout_steps.h
 *		What the files of a layout change share; layout.c has the idea.
 */
#ifndef DDB_LAYOUT_STEPS_H
#define DDB_LAYOUT_STEPS_H

#include "commands/layout.h"

/* Who can use the tables while their rows move. */
typedef enum Company
{
	COMPANY_NONE,
	COMPANY_READERS,
	COMPANY_ALL,
	COMPANY_ALL_THEN_READERS	/* who stay while rows are published */
} Company;

static inline bool
includes_writers(Company company)
{
	return company >= COMPANY_ALL;
}

/* layout.c: a change that keeps the layout, for now. */
extern LayoutChange *current_layout(Oid relid);

/* Also settles whose rows move.  A derived table's do whenever its parent's may. */
extern List *parents_first(List *changes);

/* Store the layouts, and move the rows.  "changes" has one for each tied table. */
extern void carry_out(List *changes, Company company);

/* layout_lock.c */
extern List *global_among(List *relids, bool are_global);
extern SiteSet sites_with_rows(Oid relid, SiteSet sites);
extern void require_unused_by_session(Oid relid);

/* The rest need the tables to exist at all sites.  "obstacle" is set if only readers can stay. */
extern Company choose_company(List *wanted, List *tied, const char **obstacle);

/* Lock out all but that company.  Returns the sites where tables that are not global yet stay in use. */
extern SiteSet admit_only(Company company, List *tied);

#endif
