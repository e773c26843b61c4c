/*
 * triggers.h
 *		What a table's triggers mean for where its writes can run.
 */
#ifndef DDB_CATALOG_TRIGGERS_H
#define DDB_CATALOG_TRIGGERS_H

#include "catalog/keys.h"
#include "utils/reltrigger.h"

/* Under the session's replication role. */
extern bool trigger_is_enabled(const Trigger *trigger);

/* Has it, or a leaf, a user's trigger with all these TRIGGER_TYPE bits?  Disabled ones count. */
extern bool relation_has_triggers(Oid relid, int type);

/* Loaders turn foreign keys off with the triggers of "relid" that keep them. */
extern bool foreign_key_is_enabled(const ForeignKey *key, Oid relid);

/* False only if a call of the function cannot depend on the table's rows, or change them. */
extern bool trigger_may_use_table(Oid function, Oid relid);

/* Is that so for any of its BEFORE triggers? */
extern bool has_watching_trigger(Oid relid);

#endif
