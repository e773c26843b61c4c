/*
 * maintenance.h
 *		VACUUM, CLUSTER and REINDEX at the other sites.
 */
#ifndef DDB_MAINTENANCE_H
#define DDB_MAINTENANCE_H

#include "nodes/pg_list.h"

/* Statements, as SQL. */
typedef struct Maintenance
{
	List	   *elsewhere;
	List	   *here;			/* for column groups, which the user's does
								 * not name */
} Maintenance;

/* Before any utility statement runs here. */
extern Maintenance maintenance_begin(Node *statement, const char *source, bool is_top_level);

/* After it has. */
extern void maintenance_finish(Maintenance work, bool is_top_level);

/* A VACUUM or ANALYZE that also names the groups of its split tables; or the same statement. */
extern Node *with_column_groups(Node *statement, const char *source);

#endif
