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

/* What a call of a trigger's function may read or change. */
#define USES_TABLE 0x01			/* the rows of "relid" */
#define USES_DERIVED_ROWS 0x02	/* of any table that follows a parent */
#define USES_WRITES 0x04		/* to any table */
#define USES_FOLLOWERS 0x08		/* derived rows of "relid", or that follow
								 * those */
#define USES_UNKNOWN 0x10		/* in place of that, if there is no telling */

extern int	trigger_uses(Oid function, Oid relid);

/* The same for all the BEFORE and INSTEAD OF triggers of "owner" and its partitions. */
extern int	early_triggers_use(Oid owner, Oid relid);

/* And for those AFTER an UPDATE or a DELETE, which fire between the steps of a cascade. */
extern int	late_triggers_use(Oid owner, Oid relid, bool only_before_keys);

/* Is it a row trigger that fires before the foreign keys of its row? */
extern bool trigger_precedes_keys(const Trigger *trigger);

/*
 * Must the rows of "homes" that await a cascade go to home 0, for triggers with those uses
 * of the table?  A site that stores no other home can tell theirs without the parent.
 */
extern bool orphans_must_leave(const GlobalTable *table, const Bitmapset *homes, int uses);

#endif
