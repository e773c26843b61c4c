/*
 * choice.h
 *		Settling, as a statement starts, which copies it uses.
 */
#ifndef DDB_CHOICE_H
#define DDB_CHOICE_H

#include "executor/cover.h"
#include "executor/execdesc.h"

extern void choice_init(void);

/*
 * Put the plan to run in place of the choice.  Returns the members of any majority
 * that was confirmed, in which case the statement's snapshot must be a later one.
 */
extern SiteSet choose_copies(QueryDesc *query, CopyChoice *choice, int eflags);

/* Choose the plan again, as the snapshot has changed. */
extern void choose_plan(QueryDesc *query, CopyChoice *choice, int eflags);

/* As choose_copies, for work without a plan, on tables in other modes than sync. */
extern SiteSet confirm_copies(List *relids, bool writes, Snapshot snapshot);

/* Once the executor has started it: nothing that a write reads may lag, and its view must last. */
extern void choice_note_start(QueryDesc *query, bool has_confirmed);

/* Give the homes that "cover" lacks to lagging replicas, where those may be read.  Returns their sites. */
extern SiteSet cover_by_replicas(Cover *cover, const GlobalTable *table, const Bitmapset *homes);

#endif
