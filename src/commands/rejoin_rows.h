/*
 * rejoin_rows.h
 *		The rows of a backup that have since left its site, and the keys that it breaks.
 */
#ifndef DDB_REJOIN_ROWS_H
#define DDB_REJOIN_ROWS_H

#include "catalog/table.h"
#include "remote/connection.h"

/* SQL for the home of a row of the table, under the alias "stored". */
extern char *home_sql(const GlobalTable *table);

/* Those that belong at other sites, in these tables and all derived from them.  Returns the tables. */
extern List *delete_strays_under(List *relids);

/* Of RestoredTables: those whose primary keys are now in another home, and the rows that followed them. */
extern void delete_superseded_rows(List *tables);

/* Would it delete any, if the "waiting" site worked?  That is the only one among "sources". */
extern bool has_rows_that_moved(GlobalTable *table, const int *sources, Connection *waiting);

/*
 * Needs all sites.  A duplicate key is an error unless "force" is set.  A missing
 * parent is a warning, as the row that references it may be all that is left.
 */
extern void check_keys_of_all(bool force);

#endif
