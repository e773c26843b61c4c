/*
 * stale.h
 *		Remembering that far CHECK constraints are not as they were read.
 */
#ifndef DDB_STALE_H
#define DDB_STALE_H

#include "compat.h"

/* For a linked table or a partitioned view. */
extern bool relation_is_stale(Oid relid);
extern void stale_store(Oid relid);

/* Also erases the marks of relations that have been dropped. */
extern void stale_erase(Oid relid);

/* Store the mark of a linked table whatever becomes of this transaction. */
extern void stale_store_at_once(Oid relid);

DDB_NORETURN extern void raise_stale(Oid relid);

/* A table as errors name it, with its link or server if it has one. */
extern char *describe_member(Oid relid);

#endif
