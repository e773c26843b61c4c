/*
 * stable_callers.c
 *		Stable functions, and the objects that call them out of a statement's sight.
 *
 * Each statement that is planned asks, so a session remembers the answers.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/function_body.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_language.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "catalog/stable_callers.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

/* In place of a class, it asks about a function itself and not about those that it calls. */
#define ITSELF InvalidOid

#define QUESTION(class, object) ((uint64) (class) << 32 | (object))

typedef struct Answer
{
	uint64		question;
	uint64		tables_changed; /* if it covers partitions, and otherwise 0 */
	bool		is_yes;
	char		status;
} Answer;

#define SH_PREFIX answers
#define SH_ELEMENT_TYPE Answer
#define SH_KEY_TYPE uint64
#define SH_KEY question
#define SH_HASH_KEY(table, key) murmurhash32((uint32) (key))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

static answers_hash * answers;
static bool has_seen_type = false;

/* Some answer is no only because a function's words name no table yet. */
static bool rests_on_names = false;

/* Counts of all invalidations, and of those that made a table's answer be forgotten. */
static uint64 changes = 0;
static uint64 tables_changed = 1;

static void
forget_all(void)
{
	changes++;
	rests_on_names = false;
	if (answers->members > 0)
		answers_reset(answers);
}

/* A table hears of its own constraints, and a domain does not. */
static void
on_object_change(Datum arg, int cacheid, uint32 hash)
{
	if (cacheid == PROCOID || has_seen_type)
		forget_all();
}

static void
on_relation_change(Datum arg, Oid relid)
{
	changes++;
	if (OidIsValid(relid) && !rests_on_names)
		tables_changed += answers_delete(answers, QUESTION(RelationRelationId, relid));
	else
		forget_all();
}

void
stable_callers_init(void)
{
	answers = answers_create(TopMemoryContext, 16, NULL);
	CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
	CacheRegisterSyscacheCallback(PROCOID, on_object_change, (Datum) 0);
	CacheRegisterSyscacheCallback(CONSTROID, on_object_change, (Datum) 0);
}

/* One in C shows nothing but its marks.  It may have just been dropped. */
static bool
runs_queries(Oid function)
{
	HeapTuple	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;
	bool		does = false;

	if (!HeapTupleIsValid(tuple))
		return false;
	form = (Form_pg_proc) GETSTRUCT(tuple);
	if (form->provolatile == PROVOLATILE_STABLE)
		does = form->prolang != ClanguageId || form->proretset || form->proparallel != PROPARALLEL_SAFE;
	else if (form->provolatile == PROVOLATILE_IMMUTABLE && form->prolang != ClanguageId)
	{
		does = function_reads_tables(function);
		rests_on_names |= !does;
	}
	ReleaseSysCache(tuple);
	return does;
}

/* The rows of pg_depend with the object at the given end. */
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
							  lengthof(keys), keys);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		tuple = heap_copytuple(tuple);
		rows = lappend(rows, GETSTRUCT(tuple));
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return rows;
}

static bool uses_stable_function(Oid class, Oid object, List **seen);

/* A table or a domain calls its triggers and constraints. */
static bool
parts_use_stable_function(Oid class, Oid object, List **seen)
{
	ListCell   *cell;

	foreach(cell, read_dependencies(true, class, object))
	{
		Form_pg_depend row = lfirst(cell);

		if (row->deptype == DEPENDENCY_AUTO &&
			(row->classid == TriggerRelationId || row->classid == ConstraintRelationId) &&
			uses_stable_function(row->classid, row->objid, seen))
			return true;
	}
	return false;
}

/* A type's own functions, and an operator's estimators, are not followed.  Functions may call each other. */
static bool
uses_stable_function(Oid class, Oid object, List **seen)
{
	bool		does = false;
	ListCell   *cell;

	check_stack_depth();
	if (class == ProcedureRelationId && list_member_oid(*seen, object))
		return false;
	if (class == ProcedureRelationId)
		*seen = lappend_oid(*seen, object);
	has_seen_type |= class == TypeRelationId;
	foreach(cell, read_dependencies(false, class, object))
	{
		Form_pg_depend row = lfirst(cell);
		Oid			function = row->refclassid == OperatorRelationId ? get_opcode(row->refobjid) :
			row->refclassid == ProcedureRelationId && class != TypeRelationId ? row->refobjid : InvalidOid;

		if (OidIsValid(function))
			does = may_share_snapshot(function) || uses_stable_function(ProcedureRelationId, function, seen);
		else if (row->refclassid == TypeRelationId && row->deptype != DEPENDENCY_AUTO)
			does = uses_stable_function(TypeRelationId, row->refobjid, seen);
		if (does)
			return true;
	}
	return class == TypeRelationId && parts_use_stable_function(class, object, seen);
}

static bool
write_calls_stable_function(Oid relid, bool is_partitioned)
{
	List	   *seen = NIL;
	ListCell   *cell;

	foreach(cell, is_partitioned ? find_inheritance_children(relid, NoLock) : NIL)
	{
		if (calls_stable_function(RelationRelationId, lfirst_oid(cell)))
			return true;
	}
	return parts_use_stable_function(RelationRelationId, relid, &seen);
}

/* An answer is not kept if anything changed while it was sought. */
static pg_noinline bool
find_answer(Oid class, Oid object)
{
	uint64		changes_before = changes;
	bool		is_partitioned = class == RelationRelationId && get_rel_relkind(object) == RELKIND_PARTITIONED_TABLE;
	List	   *seen = NIL;
	bool		is_yes = class == ITSELF ? runs_queries(object) :
		class == RelationRelationId ? write_calls_stable_function(object, is_partitioned) :
		uses_stable_function(class, object, &seen);
	bool		found;

	if (changes == changes_before)
	{
		Answer	   *answer = answers_insert(answers, QUESTION(class, object), &found);

		answer->tables_changed = is_partitioned ? tables_changed : 0;
		answer->is_yes = is_yes;
	}
	return is_yes;
}

bool
calls_stable_function(Oid class, Oid object)
{
	Answer	   *answer = answers_lookup(answers, QUESTION(class, object));

	return answer != NULL && (answer->tables_changed == 0 || answer->tables_changed == tables_changed) ?
		answer->is_yes : find_answer(class, object);
}

bool
may_share_snapshot(Oid function)
{
	return function >= FirstNormalObjectId && calls_stable_function(ITSELF, function);
}
