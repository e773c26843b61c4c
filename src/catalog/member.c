/*
 * member.c
 *		The cache of linked tables, partitioned views and their members.
 *
 * A view's entry is made from its members', so any change empties all of it.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/member.h"
#include "catalog/session.h"
#include "catalog/stale.h"
#include "catalog/store.h"
#include "catalog/table.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/syscache.h"

typedef enum Fact
{
	FACT_LINKED,
	FACT_VIEW,
	FACT_BOUNDS,
	FACT_IS_STALE,
	FACT_COUNT
} Fact;

typedef struct MemberEntry
{
	Oid			relid;
	bool		is_known[FACT_COUNT];
	void	   *facts[FACT_COUNT];
} MemberEntry;

typedef void *(*FactLoader) (Relation rel);

uint64		member_generation = 1;

static uint64 cached_generation = 0;
static MemoryContext cache_context = NULL;
static HTAB *entries = NULL;

static void
on_relation_change(Datum arg, Oid relid)
{
	if (entries != NULL &&
		(!OidIsValid(relid) || hash_search(entries, &relid, HASH_FIND, NULL) != NULL))
		member_generation++;
}

static void
on_object_change(Datum arg, int cacheid, uint32 hash)
{
	member_generation++;
}

void
member_cache_init(void)
{
	static const int caches[] = {FOREIGNSERVEROID, NAMESPACEOID, PROCOID};

	CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
	for (int i = 0; i < lengthof(caches); i++)
		CacheRegisterSyscacheCallback(caches[i], on_object_change, (Datum) 0);
}

static MemberEntry *
find_entry(Oid relid)
{
	HASHCTL		control = {.keysize = sizeof(Oid),.entrysize = sizeof(MemberEntry)};
	MemberEntry *entry;
	bool		found;

	if (cached_generation != member_generation)
	{
		catalog_retire(cache_context);
		cache_context = NULL;
		entries = NULL;
		control.hcxt = cache_context = AllocSetContextCreate(CacheMemoryContext, "ddb members",
															 ALLOCSET_SMALL_SIZES);
		entries = hash_create("ddb members", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
		cached_generation = member_generation;
	}
	entry = hash_search(entries, &relid, HASH_ENTER, &found);
	if (!found)
		memset(entry->is_known, 0, sizeof(entry->is_known));
	return entry;
}

/* Folding a CHECK runs its functions, which are the owner's to run. */
static void *
load_fact(Oid relid, FactLoader load, MemoryContext context)
{
	Relation	rel = relation_open(relid, AccessShareLock);
	SavedRole	role = role_assume(rel->rd_rel->relowner);
	int			nest_level = settings_pin();
	MemoryContext caller = MemoryContextSwitchTo(context);
	void	   *fact = load(rel);

	MemoryContextSwitchTo(caller);
	settings_unpin(nest_level);
	role_restore(role);
	relation_close(rel, AccessShareLock);
	return fact;
}

static void *
get_fact(Oid relid, Fact kind, FactLoader load)
{
	for (;;)
	{
		MemberEntry *entry = find_entry(relid);
		uint64		generation = cached_generation;
		MemoryContext context;
		void	   *fact;

		if (entry->is_known[kind])
			return entry->facts[kind];

		/* Loading takes locks, and so may learn of a change. */
		context = AllocSetContextCreate(CurrentMemoryContext, "ddb member", ALLOCSET_START_SMALL_SIZES);
		fact = load_fact(relid, load, context);
		if (generation != member_generation)
			continue;
		if (fact == NULL)
			MemoryContextDelete(context);
		else
			MemoryContextSetParent(context, cache_context);
		entry->is_known[kind] = true;
		return entry->facts[kind] = fact;
	}
}

static void *
load_linked(Relation rel)
{
	return table_is_linked(RelationGetRelid(rel)) ? linked_table_as_view(rel) : NULL;
}

const LinkedTable *
linked_table_get(Oid relid)
{
	PartitionedView *view = get_fact(relid, FACT_LINKED, load_linked);

	return view ? view->members->linked : NULL;
}

static void *
load_view(Relation rel)
{
	List	   *members;
	ListCell   *cell;

	if (!view_is_partitioned(rel))
		return NULL;
	members = view_members(rel);

	/* This also makes their entries, by which a change to them is noticed. */
	foreach(cell, members)
		require_current_checks(lfirst_oid(cell));
	return partitioned_view_load(rel, members);
}

PartitionedView *
partitioned_view_get(Oid relid)
{
	return relid < FirstNormalObjectId || !catalog_is_installed() ?
		NULL :
		get_fact(relid, FACT_VIEW, load_view);
}

PartitionedView *
members_of_target(Oid relid, char relkind)
{
	if (relkind == RELKIND_VIEW)
		return partitioned_view_get(relid);
	return relkind == RELKIND_FOREIGN_TABLE ? get_fact(relid, FACT_LINKED, load_linked) : NULL;
}

static void *
load_is_stale(Relation rel)
{
	return relation_is_stale(RelationGetRelid(rel)) ? palloc(1) : NULL;
}

void
require_current_checks(Oid relid)
{
	if (get_fact(relid, FACT_IS_STALE, load_is_stale) != NULL)
		raise_stale(relid);
}

static void *
load_bounds(Relation rel)
{
	List	   *checks = relation_checks(rel);

	if (checks == NIL)
		return NULL;
	return predicates_analyze(CreateTupleDescCopyConstr(RelationGetDescr(rel)),
							  list_make1(make_ands_explicit(list_concat(checks_as_tests(checks), not_null_tests(rel)))));
}

PredicateSet *
member_bounds(Oid relid)
{
	return get_fact(relid, FACT_BOUNDS, load_bounds);
}
