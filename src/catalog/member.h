/*
 * member.h
 *		The cache of linked tables, partitioned views and their members.
 *
 * What these return is valid until the transaction ends.  The caller holds a lock
 * on the relation.
 */
#ifndef DDB_MEMBER_H
#define DDB_MEMBER_H

#include "catalog/link.h"
#include "catalog/partitioned_view.h"

/* Changes whenever the cache is emptied. */
extern uint64 member_generation;

extern void member_cache_init(void);

/* NULL unless the relation is one. */
extern const LinkedTable *linked_table_get(Oid relid);

/* The same; raises an error for a view that must be created again. */
extern PartitionedView *partitioned_view_get(Oid relid);

/* Either of the two, as a view; see linked_table_as_view. */
extern PartitionedView *members_of_target(Oid relid, char relkind);

/* Raises an error if the table's far CHECK constraints are known to have changed. */
extern void require_current_checks(Oid relid);

/* One predicate, which every row of the table matches; NULL if it has no CHECK. */
extern PredicateSet *member_bounds(Oid relid);

#endif
