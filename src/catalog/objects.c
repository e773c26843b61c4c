/*
 * objects.c
 *		Which objects other than tables exist at every site.
 *
 * An object that was sent once stays shared until it is dropped, even when no
 * global table needs it any more; otherwise its copies would drift apart.
 * Objects are recorded by label, since no OID type for functions, operators or
 * schemas survives both pg_dump and pg_upgrade.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/dependency.h"
#include "catalog/objects.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_policy.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_statistic_ext.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_ts_config.h"
#include "catalog/pg_ts_dict.h"
#include "catalog/pg_type.h"
#include "catalog/sequence.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "catalog/table.h"
#include "commands/extension.h"
#include "parser/parser.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"

typedef struct CachedObject
{
	ObjectAddress object;
	bool		is_global;
} CachedObject;

static HTAB *cache;
static uint64 cache_generation;

bool
objects_contain(List *objects, ObjectAddress object)
{
	ListCell   *cell;

	foreach(cell, objects)
	{
		if (same_object(lfirst_object(cell), object))
			return true;
	}
	return false;
}

List *
objects_add(List *objects, ObjectAddress object)
{
	ObjectAddress *copy;

	if (objects_contain(objects, object))
		return objects;
	copy = palloc(sizeof(ObjectAddress));
	*copy = object;
	return lappend(objects, copy);
}

static List *
scan_depend(ObjectAddress object, Oid index, AttrNumber class_column,
			AttrNumber object_column)
{
	Relation	depend = table_open(DependRelationId, AccessShareLock);
	List	   *rows = NIL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple	tuple;

	ScanKeyInit(&keys[0], class_column, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(object.classId));
	ScanKeyInit(&keys[1], object_column, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(object.objectId));
	scan = systable_beginscan(depend, index, true, NULL, 2, keys);
	while ((tuple = systable_getnext(scan)) != NULL)
		rows = lappend(rows, GETSTRUCT(heap_copytuple(tuple)));
	systable_endscan(scan);
	table_close(depend, AccessShareLock);
	return rows;
}

List *
object_dependencies(ObjectAddress object)
{
	return scan_depend(object, DependDependerIndexId,
					   Anum_pg_depend_classid, Anum_pg_depend_objid);
}

List *
object_dependents(ObjectAddress object)
{
	return scan_depend(object, DependReferenceIndexId,
					   Anum_pg_depend_refclassid, Anum_pg_depend_refobjid);
}

static char
relkind_of(ObjectAddress object)
{
	return object.classId == RelationRelationId ?
		get_rel_relkind(object.objectId) : '\0';
}

bool
object_is_view(ObjectAddress object)
{
	return relkind_of(object) == RELKIND_VIEW || relkind_of(object) == RELKIND_MATVIEW;
}

Oid
object_owner(ObjectAddress object)
{
	AttrNumber	attnum = is_objectclass_supported(object.classId) ?
		get_object_attnum_owner(object.classId) : InvalidAttrNumber;
	Relation	catalog;
	HeapTuple	tuple;
	Oid			owner = InvalidOid;
	bool		isnull;

	if (attnum == InvalidAttrNumber)
		return InvalidOid;
	catalog = table_open(object.classId, AccessShareLock);
	tuple = get_catalog_object_by_oid(catalog, get_object_attnum_oid(object.classId),
									  object.objectId);
	if (HeapTupleIsValid(tuple))
		owner = DatumGetObjectId(heap_getattr(tuple, attnum, RelationGetDescr(catalog), &isnull));
	table_close(catalog, AccessShareLock);
	return owner;
}

/* Does this row tie the object to another that it is a part of? */
static bool
leads_to_whole(ObjectAddress object, Form_pg_depend row)
{
	switch (relkind_of(object))
	{
		case '\0':
			break;
		case RELKIND_INDEX:
		case RELKIND_PARTITIONED_INDEX:
			return row->deptype == DEPENDENCY_AUTO ||
				row->deptype == DEPENDENCY_INTERNAL;
		case RELKIND_COMPOSITE_TYPE:
		case RELKIND_TOASTVALUE:
			return row->deptype == DEPENDENCY_INTERNAL;
		default:
			/* Even an extension's table holds different rows at each site. */
			return false;
	}
	if (row->deptype == DEPENDENCY_AUTO)
		return object.classId == AttrDefaultRelationId ||
			object.classId == ConstraintRelationId ||
			object.classId == PolicyRelationId ||
			object.classId == RewriteRelationId ||
			object.classId == StatisticExtRelationId ||
			object.classId == TriggerRelationId;
	return row->deptype == DEPENDENCY_INTERNAL ||
		row->deptype == DEPENDENCY_EXTENSION;
}

ObjectAddress
object_whole(ObjectAddress object)
{
	Form_pg_depend best = NULL;
	ListCell   *cell;

	foreach(cell, object_dependencies(object))
	{
		Form_pg_depend row = lfirst(cell);

		if (leads_to_whole(object, row) &&
			(best == NULL || row->deptype == DEPENDENCY_INTERNAL))
			best = row;
	}
	if (best == NULL)
		return object_address(object.classId, object.objectId);
	return object_whole(object_address(best->refclassid, best->refobjid));
}

const char *
object_keyword(ObjectAddress object)
{
	switch (object.classId)
	{
		case CastRelationId:
			return "CAST";
		case CollationRelationId:
			return "COLLATION";
		case ExtensionRelationId:
			return "EXTENSION";
		case NamespaceRelationId:
			return "SCHEMA";
		case OperatorRelationId:
			return "OPERATOR";
		case ProcedureRelationId:
			return "ROUTINE";
		case StatisticExtRelationId:
			return "STATISTICS";
		case TSConfigRelationId:
			return "TEXT SEARCH CONFIGURATION";
		case TSDictionaryRelationId:
			return "TEXT SEARCH DICTIONARY";
		case TypeRelationId:
			return "TYPE";
	}
	switch (relkind_of(object))
	{
		case RELKIND_INDEX:
		case RELKIND_PARTITIONED_INDEX:
			return "INDEX";
		case RELKIND_RELATION:
		case RELKIND_PARTITIONED_TABLE:
			return "TABLE";
		case RELKIND_MATVIEW:
			return "MATERIALIZED VIEW";
		case RELKIND_SEQUENCE:
			return "SEQUENCE";
		case RELKIND_VIEW:
			return "VIEW";
	}
	return NULL;
}

/* Without IN, the types could also match another routine's OUT parameters. */
static char *
routine_identity(Oid routine)
{
	StringInfo	identity = makeStringInfo();
	List	   *name = NIL;
	List	   *types = NIL;
	ListCell   *cell;

	format_procedure_parts(routine, &name, &types, true);
	if (name == NIL)
		return NULL;
	appendStringInfo(identity, "%s(", quote_qualified_identifier(linitial(name), lsecond(name)));
	foreach(cell, types)
		appendStringInfo(identity, "%sIN %s", foreach_current_index(cell) > 0 ? ", " : "",
						 (char *) lfirst(cell));
	appendStringInfoChar(identity, ')');
	return identity->data;
}

char *
object_identity(ObjectAddress object)
{
	int			nest_level = settings_pin();
	char	   *identity = object.classId == ProcedureRelationId ?
		routine_identity(object.objectId) : getObjectIdentity(&object, true);

	settings_unpin(nest_level);
	return identity;
}

char *
object_label(ObjectAddress object)
{
	const char *keyword = object_keyword(object);
	char	   *identity = keyword ? object_identity(object) : NULL;

	return identity ? psprintf("%s %s", keyword, identity) : NULL;
}

ObjectAddress
object_resolve(ObjectType type, Node *name)
{
	Relation	rel = NULL;
	ObjectAddress object = get_object_address(type, name, &rel, AccessShareLock, true);

	if (rel != NULL)
		relation_close(rel, AccessShareLock);
	if (OidIsValid(object.objectId) && object.classId != RelationRelationId)
		UnlockDatabaseObject(object.classId, object.objectId, 0, AccessShareLock);
	return object;
}

ObjectAddress
object_lookup(const char *label)
{
	int			nest_level = settings_pin();
	List	   *parsed = raw_parser(psprintf("COMMENT ON %s IS NULL", label),
									RAW_PARSE_DEFAULT);
	CommentStmt *stmt = castNode(CommentStmt, linitial_node(RawStmt, parsed)->stmt);
	ObjectAddress object = object_resolve(stmt->objtype, stmt->object);

	settings_unpin(nest_level);
	return object;
}

bool
object_is_built_in(ObjectAddress object)
{
	return object.objectId < FirstNormalObjectId &&
		!same_object(object, object_address(NamespaceRelationId,
											PG_PUBLIC_NAMESPACE));
}

bool
object_belongs_to_ddb(ObjectAddress object)
{
	Oid			ddb = get_extension_oid("ddb", true);
	ObjectAddress whole = object_whole(object);

	if (whole.classId == ExtensionRelationId)
		return whole.objectId == ddb;
	return OidIsValid(ddb) &&
		getExtensionOfObject(whole.classId, whole.objectId) == ddb;
}

static List *
stored_view(Oid relid)
{
	return catalog_read(CATALOG_VIEW, ObjectIdGetDatum(relid));
}

static List *
stored_label(const char *label)
{
	return catalog_read(CATALOG_OBJECT, CStringGetTextDatum(label));
}

bool
object_is_shared(ObjectAddress object)
{
	char	   *label;

	if (object_is_built_in(object) || federation_get() == NULL)
		return false;
	object = object_whole(object);
	switch (relkind_of(object))
	{
		case '\0':
			label = object_label(object);
			return label != NULL && stored_label(label) != NIL;
		case RELKIND_SEQUENCE:
			return sequence_get(object.objectId, NULL);
		case RELKIND_MATVIEW:
		case RELKIND_VIEW:
			return stored_view(object.objectId) != NIL;
		default:
			return table_is_global(object.objectId);
	}
}

static void
reset_cache(void)
{
	HASHCTL		control = {0};

	if (cache != NULL)
		hash_destroy(cache);
	cache = NULL;
	control.keysize = sizeof(ObjectAddress);
	control.entrysize = sizeof(CachedObject);
	cache = hash_create("ddb global objects", 64, &control,
						HASH_ELEM | HASH_BLOBS);
	cache_generation = catalog_generation;
}

bool
object_is_global(Oid classid, Oid objid)
{
	ObjectAddress object = object_address(classid, objid);
	bool		is_relation = classid == RelationRelationId;
	CachedObject *entry;
	bool		is_global;

	if (object_is_built_in(object))
		return !is_relation;
	if (cache == NULL || cache_generation != catalog_generation)
		reset_cache();
	entry = hash_search(cache, &object, HASH_FIND, NULL);
	if (entry != NULL)
		return entry->is_global;

	is_global = object_is_shared(object) ||
		(!is_relation && object_belongs_to_ddb(object));
	entry = hash_search(cache, &object, HASH_ENTER, NULL);
	entry->is_global = is_global;
	return is_global;
}

void
object_store(ObjectAddress object)
{
	Datum		key;

	if (object_is_shared(object))
		return;
	if (object_is_view(object))
	{
		key = ObjectIdGetDatum(object.objectId);
		catalog_insert(CATALOG_VIEW, &key, NULL);
	}
	else if (object.classId != RelationRelationId)
	{
		key = CStringGetTextDatum(object_label(object));
		catalog_insert(CATALOG_OBJECT, &key, NULL);
	}
}

void
object_erase(const char *label)
{
	catalog_delete(CATALOG_OBJECT, stored_label(label));
}

void
view_erase(Oid relid)
{
	catalog_delete(CATALOG_VIEW, stored_view(relid));
}

List *
object_stored_labels(void)
{
	List	   *labels = NIL;
	ListCell   *cell;

	foreach(cell, catalog_read_all(CATALOG_OBJECT))
	{
		CatalogRow *row = lfirst(cell);

		labels = lappend(labels, TextDatumGetCString(row->values[0]));
	}
	return labels;
}

List *
global_view_oids(void)
{
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, catalog_read_all(CATALOG_VIEW))
		relids = lappend_oid(relids, DatumGetObjectId(((CatalogRow *) lfirst(cell))->values[0]));
	return relids;
}
