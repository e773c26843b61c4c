/*
 * ddl_validate.c
 *		Checking new unique and foreign keys against the rows of all sites.
 *
 * By now every site has the key, and keeps writers out.  The checks are
 * ordinary queries, which the planner spreads over the sites.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/keys.h"
#include "catalog/session.h"
#include "commands/ddl_change.h"
#include "commands/definition.h"
#include "commands/duplicates.h"
#include "commands/group_schema.h"
#include "commands/layout.h"
#include "commands/sequences.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

static void
refuse_validation(const char *key, const char *reason)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot validate \"%s\" across sites", key),
			errdetail_internal("%s", reason));
}

/* Other sites would answer as of the transaction's start. */
static void
require_fresh_snapshots(const char *key)
{
	if (IsolationUsesXactSnapshot())
		refuse_validation(key, "The transaction's isolation level must be READ COMMITTED.");
}

static void
validate_unique_index(Oid oid)
{
	Relation	rel = table_open(IndexGetRelation(oid, false), AccessShareLock);
	Relation	index = index_open(oid, AccessShareLock);
	GlobalTable *table = table_get(RelationGetRelid(rel));

	if (table != NULL && (index->rd_index->indisunique || index->rd_index->indisexclusion) &&
		!table_unique_key(table, oid)->is_implied)
	{
		require_fresh_snapshots(RelationGetRelationName(index));
		require_no_duplicates(rel, index, "create");

		/* Keys given by hand before now were never reserved. */
		sequences_share(list_make1_oid(table->relid));
	}
	index_close(index, NoLock);
	table_close(rel, NoLock);
}

/* NULL for any other object, and for one that has been dropped again. */
static Form_pg_constraint
as_foreign_key(ObjectAddress object)
{
	HeapTuple	tuple;

	if (object.classId != ConstraintRelationId)
		return NULL;
	tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(object.objectId));
	if (tuple == NULL || ((Form_pg_constraint) GETSTRUCT(tuple))->contype != CONSTRAINT_FOREIGN)
		return NULL;
	return (Form_pg_constraint) GETSTRUCT(tuple);
}

static void
validate_foreign_key(Form_pg_constraint key)
{
	Relation	child = table_open(key->conrelid, AccessShareLock);
	Relation	parent = table_open(key->confrelid, AccessShareLock);
	Trigger		trigger = {0};

	require_fresh_snapshots(NameStr(key->conname));
	trigger.tgname = NameStr(key->conname);
	trigger.tgconstraint = key->oid;
	trigger.tgconstrrelid = key->confrelid;
	if (!RI_Initial_Check(&trigger, child, parent))
		refuse_validation(NameStr(key->conname),
						  "The current role must be able to read all rows of both tables.");
	table_close(parent, NoLock);
	table_close(child, NoLock);
}

void
validate_keys(const Effects *effects, List *more_keys)
{
	ListCell   *cell;

	foreach(cell, effects->created)
	{
		ObjectAddress object = lfirst_object(cell);
		Form_pg_constraint key = as_foreign_key(object);

		if (key != NULL && key->convalidated && !OidIsValid(key->conparentid))
			validate_foreign_key(key);
		else if (object.classId == RelationRelationId &&
				 get_rel_relkind(object.objectId) == RELKIND_INDEX)
			validate_unique_index(object.objectId);
	}
	foreach(cell, more_keys)
		validate_foreign_key(as_foreign_key(object_address(ConstraintRelationId,
														   lfirst_oid(cell))));
}

void
tie_tables(const Effects *effects)
{
	ListCell   *cell;

	foreach(cell, effects->created)
	{
		Form_pg_constraint key = as_foreign_key(lfirst_object(cell));

		if (key != NULL && table_is_global(key->conrelid) != table_is_global(key->confrelid))
			layout_tie_tables(key->conrelid);
		if (key != NULL)
			require_references_within_groups(table_get(key->confrelid));
	}
}
