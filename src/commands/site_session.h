/*
 * site_session.h
 *		Running at other sites the statements that no transaction can hold.
 *
 * Each site gets a connection of its own, with the site credential's rights, and
 * the statements go no further from there.  Deadlock detection does not know
 * that the caller waits for them, so it must hold no lock and no snapshot.
 */
#ifndef DDB_SITE_SESSION_H
#define DDB_SITE_SESSION_H

#include "catalog/federation.h"

/* If any fail, the error is raised when all have ended. */
extern void run_in_sessions(SiteSet sites, List *statements);

/* Is this the text of such a statement? */
extern bool came_by_session(const char *source);

/*
 * Within a top-level statement, commit and go on in a transaction that is READ
 * COMMITTED, has no snapshot, and keeps the memory context.
 */
extern void commit_and_go_on(void);
extern void roll_back_and_go_on(void);

#endif
