/*
 * partitioned_view.h
 *		Views over member tables that CHECK constraints tell apart.
 *
 * Such a view is an ordinary UNION ALL of whole tables, with an INSTEAD OF trigger
 * on ddb.partitioned_view as its mark.  Nothing else is stored, so it is dumped,
 * renamed and dropped like any other.
 */
#ifndef DDB_PARTITIONED_VIEW_H
#define DDB_PARTITIONED_VIEW_H

#include "catalog/link.h"
#include "nodes/parsenodes.h"
#include "predicate/predicate.h"
#include "utils/relcache.h"

#define MAX_MEMBERS 1000

typedef struct Member
{
	Oid			relid;
	AttrNumber *attnums;		/* its column for each of the view's */
	bool		has_hidden_columns; /* added since the view was created */

	/* The CHECKs that not all members have, over the view's columns. */
	Expr	   *predicate;

	/* For SQL that writes to it: at its link if it is linked, or else here. */
	const LinkedTable *linked;
	Oid			other_server;	/* if it belongs to another wrapper */
	char	   *name;
	List	   *columns;		/* a String for each of the view's */
	Bitmapset  *generated_columns;	/* these two are the view's attnums */
	Bitmapset  *key_columns;	/* that find a row, if its address does not */
} Member;

typedef struct PartitionedView
{
	Oid			relid;
	Oid			check_as;		/* whose rights reach the members; InvalidOid
								 * for the caller's */
	TupleDesc	desc;
	int			nmembers;
	Member	   *members;
	PredicateSet *predicates;	/* true of the rows that each would accept */
	Bitmapset  *placement_columns;
	Bitmapset  *not_null_columns;	/* in every member */
} PartitionedView;

extern bool view_is_partitioned(Relation rel);

/* The relid of each member, and the SELECT of each in a view's query. */
extern List *view_members(Relation rel);
extern List *union_leaves(Query *query);

/*
 * In CurrentMemoryContext; partitioned_view_get has a cache.  Raises an error
 * unless the members can be told apart.
 */
extern PartitionedView *partitioned_view_load(Relation rel, List *members);

/* A linked table as the only member of a view that is itself. */
extern PartitionedView *linked_table_as_view(Relation rel);

/* The number of the member that takes this row of the view, or else an error. */
extern int	member_of_row(const PartitionedView *view, const Datum *values, const bool *isnull);

/* A table's valid CHECK constraints, over varno 1. */
extern List *relation_checks(Relation rel);

/* A stored row passes these; a CHECK lets in a row for which it is null. */
extern List *checks_as_tests(List *checks);
extern List *not_null_tests(Relation rel);

#endif
