/*
 * dry_run.h
 *		Counting the rows that a statement would move.
 */
#ifndef DDB_DRY_RUN_H
#define DDB_DRY_RUN_H

#include "catalog/federation.h"

extern bool dry_run_is_on(void);
extern void dry_run_count(Oid relid, SiteSet sites, int rows, int bytes);

/* The rows of these tables were only counted, so no later change can start from them. */
extern void dry_run_leave_unmoved(List *relids);
extern Oid	dry_run_unmoved_among(List *relids);
extern void dry_run_require_moved(List *relids);

#endif
