/*
 * group_update.h
 *		An UPDATE of a split table that needs only one merged group.
 *
 * It becomes an UPDATE of that group's table, and so works while the others are out of reach.
 */
#ifndef DDB_GROUP_UPDATE_H
#define DDB_GROUP_UPDATE_H

#include "catalog/column_group.h"
#include "nodes/parsenodes.h"

/* Vars for the columns that the statement assigns; NIL if it must have whole rows in any case. */
extern List *columns_updated_alone(const Query *query);

/* Finish the change, once the group's table has taken the place of the target. */
extern void update_group_instead(Query *query, const ColumnGroup *group);

#endif
