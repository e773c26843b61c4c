/*
 * group_keys.h
 *		Where the keys of a split table are stored.
 */
#ifndef DDB_GROUP_KEYS_H
#define DDB_GROUP_KEYS_H

#include "catalog/column_group.h"

/* The same key over the table of a group that has its columns. */
extern KeyColumns *key_in_group(const KeyColumns *key, const ColumnGroup *group);

/* The key in the table that holds its values: itself, unless its table is split. */
extern KeyColumns *stored_key(KeyColumns *key);
extern KeyColumns *stored_unique_key(UniqueKey *unique);

/* For a split table's key: must some group seek it beyond the row's own sites? */
extern bool groups_probe_for_key(const UniqueKey *unique);

/* The split table's key that an index of one of its groups keeps, or NULL. */
extern UniqueKey *key_mirrored_by(GlobalTable *table, Oid index);

/*
 * A unique key whose columns no one group has is kept as a digest of its values, in
 * a further column of the first group.  Its one value is then that digest.
 */
extern void digest_key_if_spanning(const GlobalTable *table, UniqueKey *unique);

/* Are two values of its column "i" equal only if they are the same, now and whatever is renamed? */
extern bool key_has_one_form(const KeyColumns *key, int i);

#endif
