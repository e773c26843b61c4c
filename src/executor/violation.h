/*
 * violation.h
 *		The errors of keys that ddb checks, as PostgreSQL words them.
 */
#ifndef DDB_VIOLATION_H
#define DDB_VIOLATION_H

#include "compat.h"
#include "executor/key_batch.h"

DDB_NORETURN extern void raise_conflicting_key(const KeyColumns *key, const Datum *values,
											   const Datum *existing);
DDB_NORETURN extern void raise_duplicate_key(const UniqueKey *unique, const KeyBatch *keys, int i);
DDB_NORETURN extern void raise_missing_parent(const ForeignKey *key, const KeyBatch *keys, int i);
DDB_NORETURN extern void raise_partly_null(const ForeignKey *key);
DDB_NORETURN extern void raise_still_referenced(const ForeignKey *key, const KeyBatch *keys, int i,
												bool is_restricted);

/*
 * In PG_CATCH: raise a group's duplicate key as that of its split table.  The values can
 * be told from "only_row", unless that is NULL.
 */
DDB_NORETURN extern void raise_for_split_table(Relation rel, HeapTuple only_row);

#endif
