/*
 * dependent_views.c
 *		The views that read a relation.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "catalog/objects.h"
#include "catalog/partitioned_view.h"
#include "catalog/pg_rewrite.h"
#include "catalog/session.h"
#include "commands/dependent_views.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

static Oid
relation_of_rule(Oid rule)
{
	Relation	catalog = table_open(RewriteRelationId, AccessShareLock);
	HeapTuple	tuple = get_catalog_object_by_oid(catalog, Anum_pg_rewrite_oid, rule);

	table_close(catalog, AccessShareLock);
	return HeapTupleIsValid(tuple) ? ((Form_pg_rewrite) GETSTRUCT(tuple))->ev_class : InvalidOid;
}

List *
views_over_columns(Oid relid, const Bitmapset *attnums)
{
	List	   *views = NIL;
	ListCell   *cell;

	foreach(cell, object_dependents(object_address(RelationRelationId, relid)))
	{
		Form_pg_depend row = lfirst(cell);
		Oid			view;

		if (row->classid != RewriteRelationId || !bms_is_member(Max(row->refobjsubid, 0), attnums))
			continue;
		view = relation_of_rule(row->objid);
		if (view != relid &&
			(get_rel_relkind(view) == RELKIND_VIEW || get_rel_relkind(view) == RELKIND_MATVIEW))
			views = list_append_unique_oid(views, view);
	}
	return views;
}

List *
views_over(Oid relid)
{
	return views_over_columns(relid, bms_add_range(NULL, 0, MaxHeapAttributeNumber));
}

bool
is_partitioned_view(Oid relid)
{
	Relation	rel = try_relation_open(relid, AccessShareLock);
	bool		is_partitioned = rel != NULL && view_is_partitioned(rel);

	if (rel != NULL)
		relation_close(rel, AccessShareLock);
	return is_partitioned;
}

List *
partitioned_views_over(Oid relid)
{
	List	   *views = views_over(relid);
	ListCell   *cell;

	foreach(cell, views)
	{
		/* Opening a temporary one would keep this transaction from preparing. */
		if (get_rel_persistence(lfirst_oid(cell)) == RELPERSISTENCE_TEMP ||
			!is_partitioned_view(lfirst_oid(cell)))
			views = foreach_delete_current(views, cell);
	}
	return views;
}

Oid
view_reader(Oid view)
{
	Relation	rel = relation_open(view, AccessShareLock);
	Oid			reader = RelationHasSecurityInvoker(rel) ? GetUserId() : rel->rd_rel->relowner;

	relation_close(rel, NoLock);
	return reader;
}

void
refuse_for_view(const char *what, Oid view)
{
	ereport(ERROR,
			errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
			errmsg("%s has changed or gone at the far end, but view %s uses it", what, qualified_relation_name(view)),
			is_partitioned_view(view) ? errhint("Call ddb.create_partitioned_view() again for that view first.") :
			errhint("Drop or replace that view first."));
}
