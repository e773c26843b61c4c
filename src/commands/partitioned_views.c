/*
 * partitioned_views.c
 *		The SQL function that creates a partitioned view, or brings it up to date.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/member.h"
#include "catalog/namespace.h"
#include "catalog/session.h"
#include "catalog/stale.h"
#include "catalog/store.h"
#include "catalog/table.h"
#include "commands/arguments.h"
#include "commands/dependent_views.h"
#include "commands/link_options.h"
#include "commands/link_refresh.h"
#include "commands/local_sql.h"
#include "commands/view_replace.h"
#include "miscadmin.h"
#include "planner/far_sql.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

typedef struct Blueprint
{
	Oid			schema;
	char	   *name;
	Oid			view;			/* InvalidOid if it does not exist yet */
	List	   *members;
} Blueprint;

static void
check_may_be_member(Oid relid)
{
	char		relkind = get_rel_relkind(relid);

	if (relkind == '\0')
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	if (relkind != RELKIND_RELATION && relkind != RELKIND_PARTITIONED_TABLE &&
		relkind != RELKIND_FOREIGN_TABLE)
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" cannot be a member of a partitioned view", get_rel_name(relid)),
				errdetail_relkind_not_supported(relkind));
	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
		pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ALL) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, get_relkind_objtype(relkind), get_rel_name(relid));
	LockRelationOid(relid, AccessShareLock);
	if (table_is_global(relid))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("global table %s cannot be a member of a partitioned view", qualified_relation_name(relid)));
}

static List *
members_argument(FunctionCallInfo fcinfo)
{
	List	   *elements = array_argument(required_argument(fcinfo, 1, "members"), "members");
	List	   *members = NIL;
	ListCell   *cell;

	if (list_length(elements) > MAX_MEMBERS)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a partitioned view can have at most %d members", MAX_MEMBERS));
	foreach(cell, elements)
	{
		Oid			relid = DatumGetObjectId(PointerGetDatum(lfirst(cell)));

		check_may_be_member(relid);
		if (list_member_oid(members, relid))
			ereport(ERROR,
					errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("%s is listed twice", describe_member(relid)));
		members = lappend_oid(members, relid);
	}
	return members;
}

static Blueprint *
blueprint_of_arguments(FunctionCallInfo fcinfo)
{
	RangeVar   *name = makeRangeVarFromNameList(textToQualifiedNameList(DatumGetTextPP(required_argument(fcinfo, 0, "name"))));
	Blueprint  *blueprint = palloc(sizeof(Blueprint));

	blueprint->members = members_argument(fcinfo);
	blueprint->name = name->relname;

	/* This checks the rights to create it, and to replace what has its name. */
	blueprint->schema = RangeVarGetAndCheckCreationNamespace(name, AccessExclusiveLock,
															 &blueprint->view);
	if (OidIsValid(blueprint->view) && !is_partitioned_view(blueprint->view))
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" exists, and is not a partitioned view", name->relname),
				errhint("Drop it, or choose another name."));
	return blueprint;
}

static Blueprint *
blueprint_of_view(Oid view)
{
	Blueprint  *blueprint = palloc(sizeof(Blueprint));
	Relation	rel = relation_open(view, AccessExclusiveLock);

	*blueprint = (Blueprint)
	{
		get_rel_namespace(view), get_rel_name(view), view, view_members(rel)
	};
	relation_close(rel, NoLock);
	return blueprint;
}

static bool
needs_rereading(Oid member)
{
	Relation	rel = relation_open(member, AccessShareLock);
	bool		lacks_checks = relation_checks(rel) == NIL;

	relation_close(rel, NoLock);
	return table_is_linked(member) &&
		(table_follows_far(member) || (lacks_checks && owns_relation(member, GetUserId())));
}

/* For a member that the caller may not alter. */
static void
compare_member(Oid member, const FarTable *far)
{
	Pairing		pairing = pairing_open(member, far, NoLock);
	bool		has_changed_checks = changed_checks(&pairing) != NIL;

	if (has_changed_checks)
		stale_store_at_once(member);
	if (has_changed_checks || outdated_columns(&pairing) != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("%s of %s have changed since they were read",
					   has_changed_checks ? "CHECK constraints" : "columns",
					   describe_member(member)),
				errhint("Its owner must call ddb.link() again."));
	relation_close(pairing.rel, NoLock);
	stale_erase(member);
}

/*
 * Partitioned views that show a column which is about to change let go of it.  Two
 * could otherwise each stand in the way of the other.  Returns those, but for
 * "view", that must then be built again.
 */
static List *
detach_views(Oid member, const FarTable *far, Oid view)
{
	Pairing		pairing = pairing_open(member, far, NoLock);
	List	   *views = views_over_columns(member, outdated_columns(&pairing));
	List	   *others = NIL;
	ListCell   *cell;

	relation_close(pairing.rel, NoLock);
	foreach(cell, views)
	{
		if (!is_partitioned_view(lfirst_oid(cell)) || !owns_relation(lfirst_oid(cell), GetUserId()))
			continue;
		if (lfirst_oid(cell) != view)
			others = lappend(others, blueprint_of_view(lfirst_oid(cell)));
		view_detach(lfirst_oid(cell));
	}
	return others;
}

/* Returns as detach_views does. */
static List *
reread_member(Oid member, Oid view)
{
	FarTable   *far = far_table_read(member, OidIsValid(view) ? view_reader(view) : InvalidOid);
	List	   *others;

	if (far == NULL)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("%s does not exist at the far end", describe_member(member)));
	if (!owns_relation(member, GetUserId()))
	{
		compare_member(member, far);
		return NIL;
	}
	others = detach_views(member, far, view);
	linked_table_refresh(member, far);
	return others;
}

static List *
column_names(Oid relid)
{
	Relation	rel = relation_open(relid, AccessShareLock);
	List	   *names = NIL;

	foreach_column(attr, rel)
		names = lappend(names, makeString(pstrdup(NameStr(attr->attname))));
	relation_close(rel, NoLock);
	return names;
}

/* NULL if it has no such column. */
static char *
column_type(Oid relid, const char *name)
{
	AttrNumber	attnum = get_attnum(relid, name);
	Oid			type;
	int32		typmod;
	Oid			collation;

	if (attnum <= 0)
		return NULL;
	get_atttypetypmodcoll(relid, attnum, &type, &typmod, &collation);
	return type_sql(type, typmod, collation);
}

static void
check_has_columns(Oid member, Oid model)
{
	ListCell   *cell;

	foreach(cell, column_names(model))
	{
		char	   *name = strVal(lfirst(cell));
		char	   *type = column_type(member, name);

		if (type == NULL || strcmp(type, column_type(model, name)) != 0)
			ereport(ERROR,
					errcode(ERRCODE_DATATYPE_MISMATCH),
					type == NULL ? errmsg("%s lacks column \"%s\"", describe_member(member), name) :
					errmsg("column \"%s\" of %s is %s", name, describe_member(member), type),
					errdetail("In %s it is %s.", describe_member(model), column_type(model, name)),
					errhint("All members of a partitioned view must have the same columns."));
	}
}

static Bitmapset *
lost_columns(Oid view, Oid model)
{
	Bitmapset  *lost = NULL;
	ListCell   *cell;

	foreach(cell, column_names(view))
	{
		char	   *type = column_type(model, strVal(lfirst(cell)));

		if (type == NULL || strcmp(type, column_type(view, strVal(lfirst(cell)))) != 0)
			lost = bms_add_member(lost, foreach_current_index(cell) + 1);
	}
	return lost;
}

/* The columns that the view has already keep their order. */
static char *
union_sql(const Blueprint *blueprint)
{
	List	   *names = column_names(linitial_oid(blueprint->members));
	List	   *columns = NIL;
	List	   *selects = NIL;
	ListCell   *cell;

	if (OidIsValid(blueprint->view))
		names = list_union(list_intersection(column_names(blueprint->view), names), names);
	foreach(cell, names)
		columns = lappend(columns, pstrdup(quote_identifier(strVal(lfirst(cell)))));
	foreach(cell, blueprint->members)
		selects = lappend(selects, psprintf("SELECT %s FROM %s", join_strings(columns, ", "),
											qualified_relation_name(lfirst_oid(cell))));
	return join_strings(selects, " UNION ALL ");
}

static Oid
store_view(const Blueprint *blueprint)
{
	const char *name = quote_qualified_identifier(get_namespace_name(blueprint->schema),
												  blueprint->name);

	if (OidIsValid(blueprint->view))
		return view_replace(blueprint->view, union_sql(blueprint),
							lost_columns(blueprint->view, linitial_oid(blueprint->members)));
	(void) local_sql("CREATE VIEW %s AS %s", name, union_sql(blueprint));
	(void) local_sql("CREATE TRIGGER partitioned_view INSTEAD OF INSERT OR UPDATE OR DELETE ON %s "
					 "FOR EACH ROW EXECUTE FUNCTION ddb.partitioned_view()", name);
	return get_relname_relid(blueprint->name, blueprint->schema);
}

/* A linked table that was made by hand does not show its far defaults. */
static List *
columns_with_defaults(Oid member)
{
	bool		is_unknown = table_is_linked(member) && !table_is_imported(member);
	Relation	rel = relation_open(member, AccessShareLock);
	List	   *names = NIL;

	foreach_column(attr, rel)
	{
		if (is_unknown || attr->atthasdef || attr->attidentity)
			names = lappend(names, makeString(pstrdup(NameStr(attr->attname))));
	}
	relation_close(rel, NoLock);
	return names;
}

static void
store_defaults(Oid view, List *members)
{
	Relation	rel = relation_open(view, NoLock);
	List	   *defaulted = NIL;
	List	   *commands = NIL;
	ListCell   *cell;

	foreach(cell, members)
		defaulted = list_concat_unique(defaulted, columns_with_defaults(lfirst_oid(cell)));
	foreach_column(attr, rel)
	{
		const char *name = quote_identifier(NameStr(attr->attname));
		bool		needs_one = list_member(defaulted, makeString(NameStr(attr->attname)));

		if (needs_one && !attr->atthasdef)
			commands = lappend(commands,
							   psprintf("ALTER %s SET DEFAULT %s", name,
										table_default_sql(attr->atttypid)));
		else if (!needs_one && attr->atthasdef &&
				 is_table_default(build_column_default(rel, attr->attnum)))
			commands = lappend(commands, psprintf("ALTER %s DROP DEFAULT", name));
	}
	relation_close(rel, NoLock);
	if (commands != NIL)
		(void) local_sql("ALTER VIEW %s %s", qualified_relation_name(view), join_strings(commands, ", "));
}

/* Returns as detach_views does. */
static List *
build_view(const Blueprint *blueprint)
{
	Oid			first = linitial_oid(blueprint->members);
	List	   *others = NIL;
	Oid			view;
	ListCell   *cell;

	foreach(cell, blueprint->members)
	{
		if (needs_rereading(lfirst_oid(cell)))
			others = list_concat(others, reread_member(lfirst_oid(cell), blueprint->view));
	}
	for_each_from(cell, blueprint->members, 1)
	{
		check_has_columns(lfirst_oid(cell), first);
		check_has_columns(first, lfirst_oid(cell));
	}
	view = store_view(blueprint);
	store_defaults(view, blueprint->members);
	stale_erase(view);
	(void) partitioned_view_get(view);
	return others;
}

PG_FUNCTION_INFO_V1(ddb_create_partitioned_view);

Datum
ddb_create_partitioned_view(PG_FUNCTION_ARGS)
{
	List	   *blueprints;
	int			nest_level;

	require_preloaded();
	PreventCommandIfReadOnly("ddb.create_partitioned_view()");
	blueprints = list_make1(blueprint_of_arguments(fcinfo));
	nest_level = settings_pin();
	for (int i = 0; i < list_length(blueprints); i++)
		blueprints = list_concat(blueprints, build_view(list_nth(blueprints, i)));
	settings_unpin(nest_level);
	PG_RETURN_VOID();
}
