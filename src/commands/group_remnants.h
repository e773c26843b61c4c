/*
 * group_remnants.h
 *		Parts of split rows whose other parts are missing.
 */
#ifndef DDB_GROUP_REMNANTS_H
#define DDB_GROUP_REMNANTS_H

#include "catalog/column_group.h"

/* "table a WHERE ...", for the parts in one group that have none in the other. */
extern char *remnants_sql(const ColumnGroup *has, const ColumnGroup *lacks);

/* Could the loss of those sites leave a split table with half of an insert or a delete, and no worse? */
extern bool loss_leaves_remnants(const Layout *layout, SiteSet lost);

/* Delete those parts, once all copies are equal. */
extern void drop_remnants(Oid relid);

/* Likewise, but keeping their values.  Returns the number of rows mended; 0 unless the table is split. */
extern int	mend_remnants(const GlobalTable *table);

#endif
