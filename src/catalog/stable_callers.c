/*
 * stable_callers.c
 *		Stable functions, and the objects that call them out of a statement's sight.
 *
 * Most databases have none.  So they are found from the functions' end of pg_depend,
 * and not by opening every table that a statement could write.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/partition.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_language.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "catalog/stable_callers.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

/* An OID of another kind of object can only raise a false alarm. */
static List *callers = NIL;
static uint64 generation = 1;
static uint64 known_generation = 0;

static void
on_object_change(Datum arg, int cacheid, uint32 hash)
{
	generation++;
}

/* It may have become a partition. */
static void
on_relation_change(Datum arg, Oid relid)
{
	generation += list_member_oid(callers, relid);
}

void
stable_callers_init(void)
{
	CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
	CacheRegisterSyscacheCallback(PROCOID, on_object_change, (Datum) 0);
	CacheRegisterSyscacheCallback(CONSTROID, on_object_change, (Datum) 0);
}

/* Of functions in C, only those that return sets are taken to run queries.  It may have just been dropped. */
bool
may_share_snapshot(Oid function)
{
	return function >= FirstNormalObjectId &&
		GetSysCacheOid1(PROCOID, Anum_pg_proc_provolatile, ObjectIdGetDatum(function)) == PROVOLATILE_STABLE &&
		(GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function)) != ClanguageId ||
		 get_func_retset(function));
}

/* The rows of pg_depend with "object" at the given end; with InvalidOid, any of its class. */
static List *
read_dependencies(bool is_referenced, Oid class, Oid object)
{
	Relation	rel = table_open(DependRelationId, AccessShareLock);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple	tuple;
	List	   *rows = NIL;

	ScanKeyInit(&keys[0], is_referenced ? Anum_pg_depend_refclassid : Anum_pg_depend_classid,
				BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(class));
	ScanKeyInit(&keys[1], is_referenced ? Anum_pg_depend_refobjid : Anum_pg_depend_objid,
				BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(object));
	scan = systable_beginscan(rel, is_referenced ? DependReferenceIndexId : DependDependerIndexId, true, NULL,
							  OidIsValid(object) ? 2 : 1, keys);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		tuple = heap_copytuple(tuple);
		rows = lappend(rows, GETSTRUCT(tuple));
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return rows;
}

static List *add_caller(List *found, Oid class, Oid object);

/* A trigger or a constraint is called by what it belongs to. */
static List *
add_owners(List *found, Oid class, Oid object)
{
	ListCell   *cell;

	foreach(cell, read_dependencies(false, class, object))
	{
		Form_pg_depend row = lfirst(cell);

		if (row->deptype == DEPENDENCY_AUTO)
			found = add_caller(found, row->refclassid, row->refobjid);
	}
	return found;
}

static List *
add_caller(List *found, Oid class, Oid object)
{
	ListCell   *cell;

	if (class == TriggerRelationId || class == ConstraintRelationId)
		return add_owners(found, class, object);
	if (class == RelationRelationId)
		return list_concat_unique_oid(found, lappend_oid(get_partition_ancestors(object), object));
	if ((class != ProcedureRelationId && class != OperatorRelationId && class != TypeRelationId) ||
		list_member_oid(found, object))
		return found;
	found = lappend_oid(found, object);
	foreach(cell, read_dependencies(true, class, object))
		found = add_caller(found, ((Form_pg_depend) lfirst(cell))->classid, ((Form_pg_depend) lfirst(cell))->objid);
	return found;
}

static void
find_callers(void)
{
	uint64		began_with = generation;
	List	   *found = NIL;
	MemoryContext caller;
	ListCell   *cell;

	foreach(cell, read_dependencies(true, ProcedureRelationId, InvalidOid))
	{
		Form_pg_depend row = lfirst(cell);

		if (may_share_snapshot(row->refobjid))
			found = add_caller(found, row->classid, row->objid);
	}
	caller = MemoryContextSwitchTo(TopMemoryContext);
	found = list_copy(found);
	MemoryContextSwitchTo(caller);
	list_free(callers);
	callers = found;
	known_generation = began_with;
}

bool
calls_stable_function(Oid object)
{
	if (known_generation != generation)
		find_callers();
	return callers != NIL && list_member_oid(callers, object);
}

void
stable_callers_note_trigger(Oid function)
{
	Relation	rel = table_open(ProcedureRelationId, AccessShareLock);
	HeapTuple	tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));

	CacheInvalidateHeapTuple(rel, tuple, NULL);
	table_close(rel, AccessShareLock);
}
