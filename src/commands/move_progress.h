/*
 * move_progress.h
 *		How far the changes of layout that began at this server have got.
 */
#ifndef DDB_MOVE_PROGRESS_H
#define DDB_MOVE_PROGRESS_H

#include "catalog/federation.h"

typedef enum MovePhase
{
	PHASE_MOVING,
	PHASE_COPYING,
	PHASE_INDEXING,
	PHASE_CATCHING_UP,
	PHASE_SWITCHING
} MovePhase;

extern void move_progress_init(void);

/*
 * Call the function, which is listed in ddb.progress meanwhile.  Outside it, the others do
 * nothing.  "detail" is for its notices, and may be NULL.
 */
extern void with_move_progress(void (*function) (void *), void *arg, const char *detail);

extern void report_phase(MovePhase phase, Oid relid);

/* So many go to each of "sites". */
extern void report_rows(Oid relid, SiteSet sites, int rows, int bytes);

/* Publish the rows so far, and tell the client if they are many. */
extern void report_batch(void);

/* Those of ddb.site_progress, as lists of C strings. */
extern List *move_progress_rows(void);

#endif
