/*
 * copy_table.h
 *		COPY to and from global tables.
 */
#ifndef DDB_COPY_TABLE_H
#define DDB_COPY_TABLE_H

#include "parser/parse_node.h"

/* The global table that the statement names, locked, or InvalidOid. */
extern Oid	copy_target(const CopyStmt *stmt);

/* COPY TO of a table, as COPY TO of a query, which the planner spreads. */
extern CopyStmt *copy_as_query(const CopyStmt *stmt, Oid relid);

/* Returns the number of rows. */
extern uint64 copy_into_table(ParseState *pstate, const CopyStmt *stmt, Oid relid);

#endif
