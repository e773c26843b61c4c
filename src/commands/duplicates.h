/*
 * duplicates.h
 *		Searching all sites for rows that share a unique key, or break an exclusion
 *		constraint.
 */
#ifndef DDB_DUPLICATES_H
#define DDB_DUPLICATES_H

#include "catalog/keys.h"

/* As "(a)=(1)". */
extern char *describe_key(const KeyColumns *key, const Datum *values, const bool *isnull);

/* Each so described. */
extern List *duplicate_keys(Relation rel, Relation index, long limit);

/* Raise 23505 or 23P01, saying that "action" could not be done to the index. */
extern void raise_duplicate(Relation rel, Relation index, const char *action, const char *key);

/* The same if there is such a key. */
extern void require_no_duplicates(Relation rel, Relation index, const char *action);

#define ADOPTING_KEYS "adopt the rows of all sites under"

#endif
