/*
 * key_columns.h
 *		Reading keys from PostgreSQL's catalogs; internal to the key cache.
 */
#ifndef DDB_KEY_COLUMNS_H
#define DDB_KEY_COLUMNS_H

#include "catalog/keys.h"

/* NULL unless the index enforces uniqueness or an exclusion constraint. */
extern UniqueKey *unique_key_load(Relation rel, Oid index);

extern void key_choose_index(KeyColumns *key, Relation rel);

#endif
