/*
 * wrapper.h
 *		The callbacks of the foreign data wrapper that serve commands.
 */
#ifndef DDB_WRAPPER_H
#define DDB_WRAPPER_H

#include "foreign/fdwapi.h"

extern List *import_foreign_schema(ImportForeignSchemaStmt *stmt, Oid server);
extern bool analyze_linked_table(Relation rel, AcquireSampleRowsFunc *acquire, BlockNumber *pages);

#endif
