/*
 * maintenance.h
 *		VACUUM, CLUSTER and REINDEX at the other sites.
 */
#ifndef DDB_MAINTENANCE_H
#define DDB_MAINTENANCE_H

#include "nodes/pg_list.h"

/* Before any utility statement runs here.  Returns the SQL for the others, if any. */
extern List *maintenance_begin(Node *statement, const char *source, bool is_top_level);

/* After it has. */
extern void maintenance_finish(List *statements, bool is_top_level);

/* A VACUUM or ANALYZE that also names the groups of its split tables; or the same statement. */
extern Node *with_column_groups(Node *statement, const char *source);

#endif
