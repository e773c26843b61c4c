/*
 * ddl_effects.c
 *		Watching what a statement really does.
 *
 * A statement is sent to other sites because of the objects that it names.
 * Whatever other route leads to a shared object ends here, and is refused.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/link.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_user_mapping.h"
#include "catalog/sequence.h"
#include "catalog/store.h"
#include "catalog/table.h"
#include "commands/ddl_change.h"
#include "commands/extension.h"
#include "foreign/foreign.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

DdlWatch   *current_watch = NULL;

static object_access_hook_type next_access_hook = NULL;

void
refuse_change(Node *statement, ObjectAddress object, const char *reason)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot run this %s on global %s", CreateCommandName(statement),
				   getObjectDescription(&object, false)),
			errdetail_internal("%s", reason));
}

static void
refuse_unforeseen(Node *statement, ObjectAddress object)
{
	refuse_change(statement, object_whole(object),
				  "The change cannot be made at all sites.");
}

static void
protect_site_server(ObjectAddress object)
{
	Oid			oid = object.objectId;
	ForeignServer *server;

	if (object.classId == UserMappingRelationId)
		oid = GetSysCacheOid1(USERMAPPINGOID, Anum_pg_user_mapping_umserver,
							  ObjectIdGetDatum(oid));
	else if (object.classId != ForeignServerRelationId)
		return;
	server = GetForeignServerExtended(oid, FSV_MISSING_OK);
	if (server != NULL && site_lookup(server->servername, true) != NO_SITE)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot change server \"%s\" because it is a site", server->servername),
				errhint("Use ddb.alter_site() or ddb.remove_site()."));
}

static void
protect_extension(ObjectAddress object)
{
	if (!creating_extension && object_belongs_to_ddb(object))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot drop extension \"ddb\" while this database is a site"),
				errhint("Call ddb.remove_site() first."));
}

/* Returns whether the object is shared. */
static bool
note_touched(DdlWatch *watch, ObjectAddress object)
{
	if (!object_is_shared(object))
		return false;
	if (!watch->may_change_shared)
		refuse_unforeseen(watch->statement, object);
	watch->effects->touched = objects_add(watch->effects->touched, object_whole(object));
	return true;
}

/* An extension's base type goes before its input and output functions, which then have no name. */
static bool
has_lost_a_type(ObjectAddress object)
{
	Oid		   *types;
	int			ntypes = 0;

	if (object.classId == ProcedureRelationId)
		(void) get_func_signature(object.objectId, &types, &ntypes);
	for (int i = 0; i < ntypes; i++)
	{
		if (!SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(types[i])))
			return true;
	}
	return false;
}

static void
note_dropped(DdlWatch *watch, ObjectAddress object)
{
	Dropped    *dropped;

	protect_extension(object);
	protect_site_server(object);
	if (has_lost_a_type(object) || !note_touched(watch, object))
		return;

	dropped = palloc0(sizeof(Dropped));
	dropped->object = object;
	dropped->description = getObjectDescription(&object, true);
	if (same_object(object, object_whole(object)))
	{
		if (object.classId == RelationRelationId)
			dropped->relkind = get_rel_relkind(object.objectId);
		else
			dropped->label = object_label(object);
	}
	watch->effects->dropped = lappend(watch->effects->dropped, dropped);
}

static void
note_altered(DdlWatch *watch, ObjectAddress object, const ObjectAccessPostAlter *details)
{
	if (object.classId == InheritsRelationId)
	{
		(void) note_touched(watch, object_address(RelationRelationId, details->auxiliary_id));
		object = object_address(RelationRelationId, object.objectId);
	}
	protect_site_server(object);
	(void) note_touched(watch, object);
	watch->effects->altered = objects_add(watch->effects->altered, object);
}

static void
on_object_access(ObjectAccessType access, Oid classid, Oid objid, int subid, void *arg)
{
	DdlWatch   *watch = current_watch;
	MemoryContext caller;
	ObjectAddress object;

	if (next_access_hook != NULL)
		next_access_hook(access, classid, objid, subid, arg);
	if (watch == NULL)
		return;

	caller = MemoryContextSwitchTo(watch->context);
	ObjectAddressSubSet(object, classid, objid, subid);

	/* A new object is not visible yet. */
	if (access == OAT_POST_CREATE)
		watch->effects->created = objects_add(watch->effects->created, object);
	else if (access == OAT_POST_ALTER)
		note_altered(watch, object, arg);
	else if (access == OAT_DROP)
		note_dropped(watch, object);
	else if (access == OAT_TRUNCATE)
		(void) note_touched(watch, object);
	MemoryContextSwitchTo(caller);
}

void
effects_init(void)
{
	next_access_hook = object_access_hook;
	object_access_hook = on_object_access;
}

/* It would use the site's credential, which is a superuser's. */
static void
check_foreign_table(ObjectAddress object)
{
	if (object.classId == RelationRelationId && table_is_linked(object.objectId))
		(void) link_server(GetForeignTable(object.objectId)->serverid);
}

void
effects_check_local(Node *statement, const Effects *effects)
{
	ListCell   *cell;

	foreach(cell, effects->created)
	{
		protect_site_server(lfirst_object(cell));
		check_foreign_table(lfirst_object(cell));
		if (object_is_shared(lfirst_object(cell)))
			refuse_unforeseen(statement, lfirst_object(cell));
	}
}

Oid
effects_new_relation(const Effects *effects)
{
	ListCell   *cell;

	foreach(cell, effects->created)
	{
		if (lfirst_object(cell).classId == RelationRelationId)
			return lfirst_object(cell).objectId;
	}
	return InvalidOid;
}

bool
effects_dropped(const Effects *effects, ObjectAddress object)
{
	ListCell   *cell;

	foreach(cell, effects->dropped)
	{
		if (same_object(((Dropped *) lfirst(cell))->object, object))
			return true;
	}
	return false;
}

void
effects_forget_dropped(const Effects *effects)
{
	ListCell   *cell;

	foreach(cell, effects->dropped)
	{
		Dropped    *dropped = lfirst(cell);

		if (dropped->label != NULL)
			object_erase(dropped->label);
		else if (dropped->relkind == RELKIND_RELATION ||
				 dropped->relkind == RELKIND_PARTITIONED_TABLE)
			layout_erase(dropped->object.objectId);
		else if (dropped->relkind == RELKIND_SEQUENCE)
			sequence_erase(dropped->object.objectId);
		else if (dropped->relkind == RELKIND_VIEW || dropped->relkind == RELKIND_MATVIEW)
			view_erase(dropped->object.objectId);
		else if (dropped->object.classId == RelationRelationId)
			catalog_delete(CATALOG_INDEX,
						   catalog_read(CATALOG_INDEX, ObjectIdGetDatum(dropped->object.objectId)));
	}
}
