/*
 * commit.h
 *		Ending a transaction at all its sites.
 */
#ifndef DDB_COMMIT_H
#define DDB_COMMIT_H

#include "nodes/plannodes.h"

extern void commit_init(void);

/* Brackets a utility statement, so that can_commit_with_statement sees EXECUTE. */
extern Node *commit_enter_utility(Node *statement, bool is_top_level);
extern void commit_leave_utility(Node *outer);

/*
 * Is "stmt", which is running, the last thing that its transaction does, and
 * "site" the only other site to write?  If nothing was written here either, that
 * site can commit in the same round trip.
 */
extern bool can_commit_with_statement(const PlannedStmt *stmt, int site);

/* Commit the one site that wrote, behind the requests that it was sent. */
extern void commit_only_writer(int site);

#endif
