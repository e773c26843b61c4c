/*
 * stable_callers.h
 *		Stable functions, and the objects that call them out of a statement's sight.
 */
#ifndef DDB_STABLE_CALLERS_H
#define DDB_STABLE_CALLERS_H

extern void stable_callers_init(void);

/* Its queries use its caller's snapshot, and may read global tables.  It may be marked IMMUTABLE. */
extern bool may_share_snapshot(Oid function);

/* Does an aggregate or a domain call such a function, or a write to a table or its partitions? */
extern bool calls_stable_function(Oid class, Oid object);

#endif
