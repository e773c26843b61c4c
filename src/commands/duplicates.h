/*
 * duplicates.h
 *		Searching all sites for rows that share a unique key, or break an exclusion
 *		constraint.
 */
#ifndef DDB_DUPLICATES_H
#define DDB_DUPLICATES_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

/* Each as "(a)=(1)". */
extern List *duplicate_keys(Relation rel, Relation index, long limit);

/* Raise 23505 or 23P01, saying that "action" could not be done to the index. */
extern void require_no_duplicates(Relation rel, Relation index, const char *action);

#endif
