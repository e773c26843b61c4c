/*
 * definition.c
 *		Giving other sites the definitions of global tables.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/dependency.h"
#include "catalog/heap.h"
#include "catalog/keys.h"
#include "catalog/partitioned_view.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/sequence.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "catalog/table.h"
#include "commands/definition.h"
#include "commands/definition_parts.h"
#include "commands/dependent_views.h"
#include "commands/locking.h"
#include "commands/partitions.h"
#include "compat.h"
#include "miscadmin.h"
#include "transaction/site_sql.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

/* Definitions on their way to other sites. */
typedef struct Parcel
{
	List	   *fields;			/* SQL literals, four for each part */
	List	   *roles;			/* that they mention */
	List	   *actors;			/* the owners, and the caller */
} Parcel;

static bool
changes_rows(char action)
{
	return action != FKCONSTR_ACTION_NOACTION && action != FKCONSTR_ACTION_RESTRICT;
}

/* Across sites, the action of a key is no statement that a rule could rewrite. */
static bool
has_rules_for_key_actions(Relation rel)
{
	bits32		events = 0;
	bits32		actions = 0;
	ListCell   *cell;

	for (int i = 0; rel->rd_rules != NULL && i < rel->rd_rules->numLocks; i++)
		events |= 1 << rel->rd_rules->rules[i]->event;
	foreach(cell, events != 0 ? foreign_keys_of(RelationGetRelid(rel)) : NIL)
	{
		ForeignKey *key = lfirst(cell);

		if (key->child.relid == RelationGetRelid(rel) && changes_rows(key->on_update))
			actions |= 1 << CMD_UPDATE;
		if (key->child.relid == RelationGetRelid(rel) && changes_rows(key->on_delete))
			actions |= 1 << (key->on_delete == FKCONSTR_ACTION_CASCADE ? CMD_DELETE : CMD_UPDATE);
	}
	return (events & actions) != 0;
}

static bool
has_temporal_foreign_key(Relation rel)
{
	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		Oid			constraint = rel->trigdesc->triggers[i].tgconstraint;
		HeapTuple	tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(constraint));

		if (tuple != NULL && is_temporal_foreign_key((Form_pg_constraint) GETSTRUCT(tuple)))
			return true;
	}
	return false;
}

static const char *
find_obstacle(Relation rel)
{
	Oid			relid = RelationGetRelid(rel);
	List	   *views;

	if (relid < FirstNormalObjectId)
		return "it is a system catalog";
	if (rel->rd_rel->relpersistence == RELPERSISTENCE_TEMP)
		return "it is temporary";
	if (OidIsValid(getExtensionOfObject(RelationRelationId, relid)))
		return "it belongs to an extension";
	if (partitioning_obstacle(rel) != NULL)
		return partitioning_obstacle(rel);
	if (OidIsValid(rel->rd_rel->reloftype))
		return "it is a typed table";
	if (rel->rd_rel->relkind != RELKIND_VIEW && (views = partitioned_views_over(relid)) != NIL)
		return psprintf("it is a member of partitioned view \"%s\"",
						get_rel_name(linitial_oid(views)));
	if (view_is_partitioned(rel))
		return "it is a partitioned view";
	if (has_rules_for_key_actions(rel))
		return "the action of a foreign key would fire its rules";
	if (has_temporal_foreign_key(rel))
		return "it takes part in a foreign key with PERIOD";
	return NULL;
}

const char *
relation_obstacle(Oid relid)
{
	Relation	rel = relation_open(relid, AccessShareLock);
	const char *obstacle = find_obstacle(rel);

	relation_close(rel, AccessShareLock);
	return obstacle;
}

/* What the table depends on is checked when it is sent. */
void
definition_check_supported(Oid relid)
{
	char		relkind = get_rel_relkind(relid);
	const char *obstacle;

	if (relkind != RELKIND_RELATION && relkind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a table", get_rel_name(relid)),
				errdetail_relkind_not_supported(relkind));
	if ((obstacle = relation_obstacle(relid)) != NULL)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("table \"%s\" cannot be global because %s",
					   get_rel_name(relid), obstacle));
}

List *
pack_parts(List *fields, const char *label, List *parts)
{
	ListCell   *cell;

	foreach(cell, parts)
	{
		Part	   *part = lfirst(cell);

		if (part->kind != PART_ROLE)
			fields = list_concat(fields,
								 list_make4(quote_literal_cstr(label), quote_literal_cstr(psprintf("%c", part->kind)),
											quote_literal_cstr(part->name), quote_literal_cstr(part->text)));
	}
	return fields;
}

static void
note_roles(Parcel *parcel, const Part *part)
{
	if (part->kind == PART_ROLE || part->kind == PART_OWNER)
		parcel->roles = list_append_unique_oid(parcel->roles, get_role_oid(part->text, false));
	if (part->kind == PART_OWNER)
		parcel->actors = list_append_unique_oid(parcel->actors, get_role_oid(part->text, false));
}

static Parcel *
pack(List *objects)
{
	Parcel	   *parcel = palloc0(sizeof(Parcel));
	ListCell   *object;
	ListCell   *part;

	parcel->roles = list_make1_oid(GetUserId());
	parcel->actors = list_make1_oid(GetUserId());
	foreach(object, objects)
	{
		List	   *parts = describe_object(lfirst_object(object));

		parcel->fields = pack_parts(parcel->fields, object_label(lfirst_object(object)), parts);
		foreach(part, parts)
			note_roles(parcel, lfirst(part));
	}
	return parcel;
}

void
definition_deliver(List *fields, SiteSet sites)
{
	const char *caller = superuser() ? "" : GetUserNameFromId(GetUserId(), false);

	site_sql_all(sites, AS_SUPERUSER, SQL_WRITES,
				 psprintf("SELECT ddb.define(ARRAY[%s]::text[], %s)",
						  join_strings(fields, ", "), quote_literal_cstr(caller)));
}

/* Send what the walk found, and note here that it is shared. */
static void
share(Walk *walk, SiteSet sites)
{
	ListCell   *cell;

	if (walk->objects == NIL)
		return;
	if (!walk->resend)
		walk_offer_casts(walk);
	if (sites != 0)
	{
		Parcel	   *parcel = pack(walk->objects);

		roles_send(parcel->roles, parcel->actors, sites);
		definition_deliver(parcel->fields, sites);
	}
	foreach(cell, walk->objects)
	{
		object_store(lfirst_object(cell));
		if (object_is_view(lfirst_object(cell)) &&
			get_rel_relkind(lfirst_object(cell).objectId) == RELKIND_MATVIEW)
			send_view_contents(lfirst_object(cell).objectId, sites);
	}
	catalog_changed();
}

static void
require_relations(Walk *walk, List *relids)
{
	ListCell   *cell;

	foreach(cell, relids)
		walk_require(walk, object_address(RelationRelationId, lfirst_oid(cell)));
}

List *
definition_list_all(void)
{
	Walk		walk = {.resend = true};
	ListCell   *cell;

	require_relations(&walk, global_table_oids());
	require_relations(&walk, global_sequence_oids());
	require_relations(&walk, global_view_oids());
	foreach(cell, object_stored_labels())
	{
		ObjectAddress object = object_lookup(lfirst(cell));

		if (OidIsValid(object.objectId))
			walk_require(&walk, object);
	}
	return walk.objects;
}

void
definition_send_all(int site)
{
	Walk		walk = {.objects = definition_list_all(),.resend = true};

	roles_send_all(site);
	share(&walk, SITE_BIT(site));
}

/* A foreign key is part of the referencing table, which may be global already. */
static void
add_global_referrers(Walk *walk, List *relids)
{
	ListCell   *cell;

	foreach(cell, heap_truncate_find_FKs(relids))
	{
		if (table_is_global(lfirst_oid(cell)))
			walk->objects = objects_add(walk->objects,
										object_address(RelationRelationId, lfirst_oid(cell)));
	}
}

void
definition_send_tables(List *relids, SiteSet sites)
{
	Walk		walk = {.relations = list_copy(relids)};
	List	   *schemas = NIL;
	ListCell   *cell;

	require_relations(&walk, relids);
	add_global_referrers(&walk, relids);
	foreach(cell, relids)
		schemas = list_append_unique_oid(schemas, get_rel_namespace(lfirst_oid(cell)));
	foreach(cell, schemas)
		walk_offer_functions(&walk, lfirst_oid(cell));
	share(&walk, sites);
}

void
definition_send_expression(Node *expr, SiteSet sites)
{
	Walk		walk = {0};
	ListCell   *cell;

	foreach(cell, expression_objects(expr))
		walk_require(&walk, lfirst_object(cell));
	share(&walk, sites);
}

void
definition_send_functions(Oid schema)
{
	Walk		walk = {0};

	walk_offer_functions(&walk, schema);
	share(&walk, other_sites());
}

static List *
user_view_oids(void)
{
	Relation	pg_class = table_open(RelationRelationId, AccessShareLock);
	TableScanDesc scan = table_beginscan_catalog(pg_class, 0, NULL);
	List	   *views = NIL;
	HeapTuple	tuple;

	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_class form = (Form_pg_class) GETSTRUCT(tuple);

		if ((form->relkind == RELKIND_VIEW || form->relkind == RELKIND_MATVIEW) &&
			form->oid >= FirstNormalObjectId && form->relpersistence != RELPERSISTENCE_TEMP)
			views = lappend_oid(views, form->oid);
	}
	table_endscan(scan);
	table_close(pg_class, AccessShareLock);
	return views;
}

/* A view that becomes global is new to every site, not only to "sites". */
void
definition_send_views(SiteSet sites)
{
	Walk		walk = {0};
	ListCell   *cell;

	foreach(cell, user_view_oids())
		walk_offer_view(&walk, lfirst_oid(cell));
	share(&walk, sites | other_sites());
}

static bool
schema_holds_global_table(Oid schema)
{
	ListCell   *cell;

	foreach(cell, global_table_oids())
	{
		if (get_rel_namespace(lfirst_oid(cell)) == schema)
			return true;
	}
	return false;
}

static bool
needs_something_shared(ObjectAddress object)
{
	ListCell   *cell;

	foreach(cell, object_dependencies(object))
	{
		Form_pg_depend row = lfirst(cell);

		if (object_is_shared(object_address(row->refclassid, row->refobjid)))
			return true;
	}
	return false;
}

static Walk
walk_new_objects(List *objects)
{
	Walk		walk = {0};
	ListCell   *cell;

	foreach(cell, objects)
	{
		ObjectAddress object = lfirst_object(cell);
		Oid			oid = object.objectId;

		if (object_is_view(object))
			walk_offer_view(&walk, oid);
		else if (object.classId == ProcedureRelationId &&
				 schema_holds_global_table(get_func_namespace(oid)))
			walk_offer_function(&walk, oid);
		else if (object.classId == CastRelationId && needs_something_shared(object))
			walk_offer(&walk, object);
	}
	return walk;
}

void
definition_offer(List *objects)
{
	Walk		walk = walk_new_objects(objects);

	if (walk.objects == NIL)
		return;

	/* What is global may change while we wait. */
	lock_federation();
	walk = walk_new_objects(objects);
	share(&walk, other_sites());
}

List *
definition_local_tables(List *objects)
{
	Walk		walk = {.follow_keys = true,.notes_tables = true};
	ListCell   *cell;

	foreach(cell, objects)
		walk_require_dependencies(&walk, lfirst_object(cell));
	return walk.local_tables;
}

void
definition_send_dependencies(List *objects, List *roles)
{
	Walk		walk = {.follow_keys = true};
	ListCell   *cell;
	Parcel	   *parcel;

	foreach(cell, objects)
		walk_require_dependencies(&walk, lfirst_object(cell));
	share(&walk, other_sites());
	if (other_sites() == 0)
		return;
	parcel = pack(objects);
	roles_send(list_concat_unique_oid(parcel->roles, roles), parcel->actors, other_sites());
}

void
definition_reconcile(List *objects)
{
	if (objects != NIL && other_sites() != 0)
		definition_deliver(pack(objects)->fields, other_sites());
}

static void
forget(ObjectAddress object)
{
	if (object.classId == RelationRelationId)
		view_erase(object.objectId);
	else
		object_erase(object_label(object));
}

void
definition_withdraw_tables(List *relids, SiteSet sites)
{
	List	   *statements = NIL;
	List	   *names = NIL;
	ListCell   *cell;

	if (relids == NIL)
		return;
	foreach(cell, shared_dependents(relids))
	{
		statements = lappend(statements, psprintf("DROP %s", object_label(lfirst_object(cell))));
		forget(lfirst_object(cell));
	}
	catalog_changed();

	/* No CASCADE: what a site has built on them itself is not ours to drop. */
	foreach(cell, relids)
		names = lappend(names, qualified_relation_name(lfirst_oid(cell)));
	statements = lappend(statements, psprintf("DROP TABLE %s", join_strings(names, ", ")));
	site_sql_all(sites, AS_SUPERUSER, SQL_WRITES, join_strings(statements, "; "));
}
