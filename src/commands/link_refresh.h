/*
 * link_refresh.h
 *		Keeping linked tables like the far ones.
 */
#ifndef DDB_LINK_REFRESH_H
#define DDB_LINK_REFRESH_H

#include "commands/far_expression.h"

/* What the option "imported" lists unless IMPORT FOREIGN SCHEMA says otherwise. */
#define USUAL_IMPORTS "check, collate, generated, not_null"

/* link_import.c */

/* Create the linked table in "schema", with the parts that "imports" lists. */
extern void linked_table_import(const FarTable *far, Oid server, const char *schema,
								const char *imports);

/* link_refresh.c */

extern bool table_is_imported(Oid relid);

/* Was it imported, or at least its CHECK constraints? */
extern bool table_follows_far(Oid relid);

/* A sentence for each imported CHECK that the far table has no longer. */
extern List *changed_checks(const Pairing *pairing);

/* The caller has checked that it owns the table.  The work is done as its owner. */
extern void linked_table_refresh(Oid relid, const FarTable *far);

/* link_columns.c */

/* Passes over dropped columns. */
#define foreach_column(attr, rel) \
	for (Form_pg_attribute attr = next_column(rel, 0); attr != NULL; \
		 attr = next_column(rel, attr->attnum))

extern Form_pg_attribute next_column(Relation rel, AttrNumber after);

/* The caller closes its relation. */
extern Pairing pairing_open(Oid relid, const FarTable *far, LOCKMODE mode);

/* The attnums that a refresh would drop, or give another type. */
extern Bitmapset *outdated_columns(const Pairing *pairing);

/* A sentence for each column that is not like the far one. */
extern List *column_differences(const Pairing *pairing);

/* Does nothing for no commands. */
extern void alter_foreign_table(Oid relid, List *commands);

/* The steps of a refresh that concern the columns of an imported table. */
extern void refresh_columns(Oid relid, const FarTable *far);
extern void refresh_column_parts(Oid relid, const FarTable *far);

/* The call of ddb.table_default that stands for a column's default. */
extern char *table_default_sql(Oid type);

#endif
