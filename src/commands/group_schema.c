/*
 * group_schema.c
 *		Keeping the tables of column groups in step with their split table.
 *
 * A schema change has found no rows in the split table itself.  So what it would
 * have done to them, or checked of them, is done here.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/search.h"
#include "catalog/session.h"
#include "commands/group_schema.h"
#include "commands/local_sql.h"
#include "commands/replicas.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

/* What is to be done to one group. */
typedef struct GroupChange
{
	Relation	whole;
	Relation	rel;
	List	   *statement;		/* the user's AlterTableCmds */
	List	   *commands;		/* as SQL */
} GroupChange;

DDB_NORETURN static void
refuse_split(Relation rel, const char *reason)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("this is not supported on table \"%s\" with vertical fragments",
				   RelationGetRelationName(rel)),
			errdetail_internal("%s", reason));
}

bool
is_hidden_column(const char *name)
{
	return strcmp(name, FRAGMENT_COLUMN) == 0 ||
		strncmp(name, DIGEST_PREFIX, strlen(DIGEST_PREFIX)) == 0;
}

void
check_can_split(Relation rel)
{
	if (rel->rd_rel->relkind != RELKIND_RELATION || rel->rd_rel->relispartition)
		refuse_split(rel, "It cannot be partitioned, or be a partition.");
	if (!RelationIsPermanent(rel))
		refuse_split(rel, "It cannot be unlogged.");
	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		const char *name = NameStr(TupleDescAttr(RelationGetDescr(rel), i)->attname);

		if (is_hidden_column(name))
			refuse_split(rel, psprintf("The column name \"%s\" is reserved.", name));
	}
}

void
refuse_if_group(Oid relid)
{
	if (any_table_is_split() && table_is_global(relid) &&
		layout_require(relid).method == LAYOUT_GROUP)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot change table \"%s\", which stores columns of another",
					   get_rel_name(relid)),
				errhint("Change the table that has the vertical fragments."));
}

void
refuse_naming_groups(Node *statement, List *relids)
{
	ListCell   *cell;

	/* These reach tables wholesale. */
	if (IsA(statement, GrantStmt) || IsA(statement, DropOwnedStmt) ||
		IsA(statement, ReassignOwnedStmt))
		return;
	foreach(cell, relids)
		refuse_if_group(lfirst_oid(cell));
}

char *
group_column_sql(TupleDesc desc, int attnum)
{
	Form_pg_attribute attr = TupleDescAttr(desc, attnum - 1);

	return psprintf("%s %s%s", quote_identifier(NameStr(attr->attname)),
					type_sql(attr->atttypid, attr->atttypmod, attr->attcollation),
					column_has_no_nulls(desc, attnum) ? " NOT NULL" : "");
}

static const char *
key_column_name(const KeyColumns *key, int column)
{
	return quote_identifier(get_attname(key->relid, key->attnums[column], false));
}

char *
group_key_sql(const ColumnGroup *group)
{
	const KeyColumns *key = &group_primary_key(group)->key;
	List	   *names = NIL;

	for (int i = 0; i < key->ncolumns; i++)
		names = lappend(names, pstrdup(key_column_name(key, i)));
	return join_strings(names, ", ");
}

char *
group_same_key_sql(const ColumnGroup *group, const char *left, const char *right)
{
	const KeyColumns *key = &group_primary_key(group)->key;
	int			nest_level = settings_pin();
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < key->ncolumns; i++)
	{
		Oid			type = TupleDescAttr(key->desc, i)->atttypid;

		appendStringInfoString(&sql, i > 0 ? " AND " : "");
		generate_operator_clause(&sql, psprintf("%s.%s", left, key_column_name(key, i)), type,
								 key_equality_operator(key, i, key->operand_types[i]),
								 psprintf("%s.%s", right, key_column_name(key, i)), type);
	}
	settings_unpin(nest_level);
	return sql.data;
}

void
run_on_groups(const char *command, List *relids)
{
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, relids)
		names = lappend(names, qualified_relation_name(lfirst_oid(cell)));
	site_sql_all(federation_require()->sites, AS_SUPERUSER, SQL_WRITES,
				 psprintf("%s %s", command, join_strings(names, ", ")));
}

/* Anything that may run the owner's functions must do so as the owner. */
static void
alter_group(Oid relid, Oid role, const char *commands)
{
	char	   *sql = psprintf("ALTER TABLE %s %s", qualified_relation_name(relid), commands);

	site_sql_all(federation_require()->sites, role, SQL_WRITES | SQL_USER_SETTINGS,
				 role == AS_SUPERUSER ? sql : with_custom_settings(sql));
}

static AlterTableCmd *
find_command(List *commands, AlterTableType type, const char *column)
{
	ListCell   *cell;

	foreach(cell, commands)
	{
		AlterTableCmd *command = lfirst(cell);

		if (command->subtype == type && (column == NULL || strcmp(command->name, column) == 0))
			return command;
	}
	return NULL;
}

static void
add_command(GroupChange *change, const char *verb, const char *column, const char *rest)
{
	change->commands = lappend(change->commands,
							   psprintf("%s COLUMN %s %s", verb, quote_identifier(column), rest));
}

static Node *
require_column_in_group(ParseState *pstate, ColumnRef *reference, Node *column)
{
	if (column == NULL)
		refuse_split(pstate->p_ref_hook_state,
					 "USING can have only columns that lie in the same fragments.");
	return NULL;
}

/* The group still has the old types, which the expression is over. */
static char *
using_sql(const GroupChange *change, Node *raw)
{
	ParseState *pstate = make_parsestate(NULL);
	Node	   *using;

	pstate->p_post_columnref_hook = require_column_in_group;
	pstate->p_ref_hook_state = change->whole;
	addNSItemToQuery(pstate,
					 addRangeTableEntryForRelation(pstate, change->rel, AccessShareLock,
												   makeAlias(RelationGetRelationName(change->whole),
															 NIL),
												   false, true),
					 false, true, true);
	using = transformExpr(pstate, copyObject(raw), EXPR_KIND_ALTER_COL_TRANSFORM);
	assign_expr_collations(pstate, using);
	if (contain_volatile_functions(using))
		refuse_split(change->whole, "USING cannot be volatile.");
	return psprintf(" USING %s", predicate_deparse(change->rel, using));
}

static void
follow_column(GroupChange *change, int own_attnum)
{
	TupleDesc	own = RelationGetDescr(change->rel);
	TupleDesc	desc = RelationGetDescr(change->whole);
	const char *name = NameStr(TupleDescAttr(own, own_attnum - 1)->attname);
	AttrNumber	attnum = get_attnum(RelationGetRelid(change->whole), name);
	AlterTableCmd *retype = find_command(change->statement, AT_AlterColumnType, name);

	if (attnum == InvalidAttrNumber || find_command(change->statement, AT_DropColumn, name) != NULL)
	{
		add_command(change, "DROP", name, "");
		return;
	}
	if (retype != NULL &&
		bms_is_member(attnum, table_require(RelationGetRelid(change->whole))->placement_columns))
		refuse_split(change->whole, "A column that a predicate uses must keep its type.");
	if (retype != NULL)
	{
		Form_pg_attribute attr = TupleDescAttr(desc, attnum - 1);
		Node	   *raw = castNode(ColumnDef, retype->def)->raw_default;
		char	   *using = raw ? using_sql(change, raw) : "";
		int			nest_level = settings_pin();

		add_command(change, "ALTER", name,
					psprintf("TYPE %s%s",
							 type_sql(attr->atttypid, attr->atttypmod, attr->attcollation),
							 using));
		settings_unpin(nest_level);
	}
	if (column_has_no_nulls(desc, attnum) != column_has_no_nulls(own, own_attnum))
		add_command(change, "ALTER", name,
					column_has_no_nulls(desc, attnum) ? "SET NOT NULL" : "DROP NOT NULL");
}

static void
follow_columns(Relation whole, Oid relid, List *statement)
{
	GroupChange change = {whole, table_open(relid, AccessShareLock), statement};
	TupleDesc	desc = RelationGetDescr(change.rel);

	for (int attnum = 1; attnum <= desc->natts; attnum++)
	{
		if (column_is_stored(desc, attnum) &&
			!is_hidden_column(NameStr(TupleDescAttr(desc, attnum - 1)->attname)))
			follow_column(&change, attnum);
	}
	table_close(change.rel, NoLock);
	if (change.commands != NIL)
		alter_group(relid, whole->rd_rel->relowner, join_strings(change.commands, ", "));
}

void
follow_storage(Oid relid, Oid group)
{
	List	   *commands =
		local_sql("WITH option AS (SELECT c.oid = %1$u AS is_wanted, prefix || quote_ident(option_name) AS name, option_value"
			  "  FROM pg_class c, LATERAL (VALUES ('', c.oid), ('toast.', c.reltoastrelid)) part (prefix, relid)"
			  "  JOIN pg_class p ON p.oid = relid, pg_options_to_table(p.reloptions) WHERE c.oid IN (%1$u, %2$u)) "
			  "SELECT format('RESET (%%s)', name) FROM option GROUP BY name HAVING NOT bool_or(is_wanted) "
			  "UNION ALL SELECT format('SET (%%s = %%L)', name, option_value) FROM option"
			  "  GROUP BY name, option_value HAVING every(is_wanted) "
			  "UNION ALL SELECT format('ALTER %%I SET %%s', attname, setting) FROM pg_attribute, unnest(ARRAY["
			  "  'STATISTICS ' || coalesce(attstattarget, -1),"
			  "  'STORAGE ' || CASE attstorage WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL'"
			  "    WHEN 'm' THEN 'MAIN' ELSE 'EXTENDED' END,"
			  "  'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' ELSE 'default' END]) setting"
			  "  WHERE attrelid IN (%1$u, %2$u) AND attnum > 0 AND NOT attisdropped"
			  "    AND attname IN (SELECT attname FROM pg_attribute WHERE attrelid = %2$u)"
			  "  GROUP BY attname, setting HAVING every(attrelid = %1$u)",
			  relid, group);

	if (commands != NIL)
		alter_group(group, AS_SUPERUSER, join_strings(commands, ", "));
}

void
fill_column(Oid relid, const ColumnGroup *group, const char *column, Node *value)
{
	Relation	rel = table_open(relid, NoLock);
	SavedRole	role = role_assume_owner(relid);

	(void) session_sql(psprintf("UPDATE %s part SET %s = whole." FRAGMENT_COLUMN
								" FROM (SELECT %s, %s AS " FRAGMENT_COLUMN " FROM %s) whole WHERE %s",
								qualified_relation_name(group->relid), quote_identifier(column),
								group_key_sql(group), predicate_deparse(rel, value),
								qualified_relation_name(relid), group_same_key_sql(group, "part", "whole")));
	role_restore(role);
	table_close(rel, NoLock);

	/* Every copy must have the values before a constraint is put on them. */
	settle_copies(list_make1_oid(relid), MODES_NOT_SYNC);
}

/* What the rows that were there are to have in a new column; NULL for nulls. */
static Node *
initial_value(Relation rel, int attnum)
{
	Form_pg_attribute attr = TupleDescAttr(RelationGetDescr(rel), attnum - 1);
	Datum		value;
	bool		isnull;

	if (!attr->atthasmissing)
		return build_column_default(rel, attnum);
	value = getmissingattr(RelationGetDescr(rel), attnum, &isnull);
	return (Node *) makeConst(attr->atttypid, -1, get_typcollation(attr->atttypid), attr->attlen,
							  value, isnull, attr->attbyval);
}

/* The first, unless the column is generated from those of a merged one. */
static ColumnGroup *
group_for_new_column(Relation rel, int attnum)
{
	GlobalTable *table = table_require(RelationGetRelid(rel));
	ColumnGroup *group = NULL;

	if (TupleDescAttr(table->desc, attnum - 1)->attgenerated)
		group = group_with_columns(table, add_expr_columns(NULL, build_column_default(rel, attnum), table->desc->natts));
	return group != NULL && group_is_merged(group) ? group : first_group(table);
}

static void
add_column(Relation rel, int attnum)
{
	Form_pg_attribute attr = TupleDescAttr(RelationGetDescr(rel), attnum - 1);
	const char *name = quote_identifier(NameStr(attr->attname));
	Oid			group = group_for_new_column(rel, attnum)->relid;
	Node	   *value = initial_value(rel, attnum);
	bool		varies = value != NULL &&
		(contain_var_clause(value) || contain_mutable_functions(value));
	int			nest_level = settings_pin();
	char	   *type = type_sql(attr->atttypid, attr->atttypmod, attr->attcollation);

	alter_group(group, rel->rd_rel->relowner,
				psprintf("ADD COLUMN %s %s DEFAULT (%s)", name, type,
						 value != NULL && !varies ? predicate_deparse(rel, value) : "NULL"));
	settings_unpin(nest_level);
	if (varies)
		fill_column(RelationGetRelid(rel), group_stored_in(table_require(RelationGetRelid(rel)), group),
					NameStr(attr->attname), value);
	alter_group(group, rel->rd_rel->relowner,
				psprintf("ALTER COLUMN %s DROP DEFAULT, ALTER COLUMN %s %s NOT NULL", name, name,
						 column_has_no_nulls(RelationGetDescr(rel), attnum) ? "SET" : "DROP"));
}

static bool
gets_new_expression(List *commands, const char *column)
{
	ListCell   *cell;

	foreach(cell, commands)
	{
		AlterTableCmd *command = lfirst(cell);

		if (command_sets_expression(command) &&
			(column == NULL || strcmp(command->name, column) == 0))
			return true;
	}
	return false;
}

static void
compute_columns(Relation rel, List *commands)
{
	TupleDesc	desc = RelationGetDescr(rel);

	for (int attnum = 1; attnum <= desc->natts; attnum++)
	{
		const char *name = NameStr(TupleDescAttr(desc, attnum - 1)->attname);
		ColumnGroup *group = group_with_columns(table_require(RelationGetRelid(rel)),
												bms_make_singleton(attnum));

		if (!column_is_stored(desc, attnum))
			continue;
		if (group == NULL)
			add_column(rel, attnum);
		else if (gets_new_expression(commands, name))
			fill_column(RelationGetRelid(rel), group, name, build_column_default(rel, attnum));
	}
}

/* The checks that the statement made or validated, and any that a new value could break. */
static void
validate_checks(Relation rel, List *touched, bool checks_all)
{
	TupleConstr *constraints = RelationGetDescr(rel)->constr;

	for (int i = 0; constraints != NULL && i < constraints->num_check; i++)
	{
		const ConstrCheck *check = &constraints->check[i];
		Oid			oid = get_relation_constraint_oid(RelationGetRelid(rel), check->ccname, false);

		if (check->ccvalid &&
			(checks_all || objects_contain(touched, object_address(ConstraintRelationId, oid))))
			validate_check(rel, check);
	}
}

/* No group has these to check. */
static void
validate_virtual_columns(Relation rel)
{
	TupleDesc	desc = RelationGetDescr(rel);

	for (int i = 0; i < desc->natts; i++)
	{
		const char *name = NameStr(TupleDescAttr(desc, i)->attname);

		if (!column_is_stored(desc, i + 1) && column_has_no_nulls(desc, i + 1) &&
			has_row_with(rel, psprintf("num_nulls(%s) > 0", quote_identifier(name))))
			ereport(ERROR,
					errcode(ERRCODE_NOT_NULL_VIOLATION),
					errmsg("column \"%s\" of relation \"%s\" contains null values", name,
						   RelationGetRelationName(rel)));
	}
}

static void
require_same_key(Relation rel, const ColumnGroup *group)
{
	Bitmapset  *key = primary_key_columns(RelationGetRelid(rel));
	Bitmapset  *places = NULL;

	for (int attnum = -1; (attnum = bms_next_member(key, attnum)) >= 0;)
		places = bms_add_member(places, group->places->attnums[attnum - 1]);
	if (key == NULL || !bms_equal(places, primary_key_columns(group->relid)))
		ereport(ERROR,
				errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot change the primary key of table \"%s\" because its layout depends on it",
					   RelationGetRelationName(rel)),
				errhint("Give the table a layout without vertical fragments first."));
}

static void
follow_rename(List *groups, const RenameStmt *statement)
{
	ListCell   *cell;

	foreach(cell, groups)
	{
		if (get_attnum(lfirst_oid(cell), statement->subname) != InvalidAttrNumber)
			alter_group(lfirst_oid(cell), AS_SUPERUSER,
						psprintf("RENAME COLUMN %s TO %s", quote_identifier(statement->subname),
								 quote_identifier(statement->newname)));
	}
}

static void
follow_definition(Relation rel, List *groups, List *commands, const Effects *effects)
{
	Oid			owner = rel->rd_rel->relowner;
	bool		has_new_values = find_command(commands, AT_AlterColumnType, NULL) != NULL ||
		gets_new_expression(commands, NULL);
	ListCell   *cell;

	require_same_key(rel, first_group(table_require(RelationGetRelid(rel))));
	foreach(cell, groups)
	{
		if (relation_owner(lfirst_oid(cell)) != owner)
			alter_group(lfirst_oid(cell), AS_SUPERUSER,
						psprintf("OWNER TO %s", quote_identifier(GetUserNameFromId(owner, false))));
		follow_columns(rel, lfirst_oid(cell), commands);
	}
	compute_columns(rel, commands);
	foreach(cell, commands ? groups : NIL)
		follow_storage(RelationGetRelid(rel), lfirst_oid(cell));
	mirror_indexes(RelationGetRelid(rel), effects->created, has_new_values);
	validate_checks(rel, list_concat_copy(effects->created, effects->altered), has_new_values);
	if (commands != NIL)
		validate_virtual_columns(rel);
}

void
groups_follow_statement(Oid relid, Node *statement, const Effects *effects)
{
	List	   *groups = any_table_is_split() ? layout_require(relid).groups : NIL;
	AlterTableStmt *alter = IsA(statement, AlterTableStmt) ? (AlterTableStmt *) statement : NULL;
	RenameStmt *rename = IsA(statement, RenameStmt) ? (RenameStmt *) statement : NULL;
	Relation	rel;

	if (groups == NIL)
		return;
	if (IsA(statement, TruncateStmt))
	{
		run_on_groups("TRUNCATE", groups);
		return;
	}
	rel = table_open(relid, AccessShareLock);
	check_can_split(rel);
	if (rename != NULL && rename->renameType == OBJECT_COLUMN &&
		RangeVarGetRelid(rename->relation, NoLock, true) == relid)
		follow_rename(groups, rename);
	follow_definition(rel, groups,
					  alter != NULL && RangeVarGetRelid(alter->relation, NoLock, true) == relid ?
					  alter->cmds : NIL, effects);
	table_close(rel, NoLock);
}
