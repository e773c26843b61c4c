/*
 * containment.c
 *		Which writes one site can do alone, with PostgreSQL's own executor.
 *
 * Deferrable constraints never qualify: PostgreSQL queues their checks by row
 * address, and the row may have moved to another site by the time they run.  Nor do
 * deferrable triggers, which must all be in one queue to fire in their order.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/keys.h"
#include "catalog/partitions.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "catalog/store.h"
#include "catalog/triggers.h"
#include "catalog/waiting_rows.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "planner/containment.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

static bool update_is_contained(GlobalTable *table, Bitmapset *columns, List *path);
static bool delete_is_contained(GlobalTable *table, List *path);

bool
reference_is_contained(const ForeignKey *key)
{
	return key->is_colocated && !key->deferral.is_deferrable;
}

/* PostgreSQL would leave rows without a parent wherever they are. */
static bool
would_be_suspended(const ForeignKey *key, Oid relid)
{
	return children_follow(key) && !foreign_key_is_enabled(key, relid);
}

/* Can the site check new values of "columns"? */
static bool
values_are_contained(GlobalTable *table, const Bitmapset *columns)
{
	TableKeys  *keys = table_keys(table);
	ListCell   *cell;

	foreach(cell, keys->exclusive)
	{
		UniqueKey  *unique = lfirst(cell);

		if (bms_overlap(unique->columns, columns) &&
			(!unique->is_implied || unique->deferral.is_deferrable))
			return false;
	}
	foreach(cell, keys->references)
	{
		ForeignKey *key = lfirst(cell);

		if (bms_overlap(key->child.columns, columns) &&
			(!reference_is_contained(key) || would_be_suspended(key, table->relid)))
			return false;
	}

	/* A new key may be the parent of rows that wait for it elsewhere. */
	foreach(cell, keys->referenced_by)
	{
		ForeignKey *key = lfirst(cell);

		if (key->places_child && (key->deferral.is_deferrable || rows_wait_for(key)) &&
			bms_overlap(key->referenced->columns, columns))
			return false;
	}
	return true;
}

static bool
has_deferrable_trigger(Oid relid)
{
	Relation	rel = RelationIdGetRelation(relid);
	bool		found = false;

	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
		found |= rel->trigdesc->triggers[i].tgdeferrable && !rel->trigdesc->triggers[i].tgisinternal;
	RelationClose(rel);
	return found;
}

/* Such a trigger may give any column any value. */
static bool
has_before_row_trigger(const GlobalTable *table, int operation)
{
	return relation_has_triggers(table->relid, TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_ROW | operation);
}

/* PostgreSQL's executor can log keys only as it finds them before a change; see capture.h. */
static bool
changes_can_be_logged(GlobalTable *table, bool routes_rows)
{
	UniqueKey  *key = table->modes & MODES_WITH_LOG ? table_primary_key(table) : NULL;

	for (int i = 0; key != NULL && i < key->key.ncolumns; i++)
	{
		if (TupleDescAttr(table->desc, key->key.attnums[i] - 1)->attgenerated)
			return false;
	}
	return !(table->modes & MODE_BIT(REPLICATE_MERGE)) &&
		!((table->modes & MODES_WITH_LOG) && table->is_partitioned && (routes_rows || key == NULL));
}

bool
insert_is_contained(GlobalTable *table)
{
	ListCell   *cell;

	if (!changes_can_be_logged(table, true))
		return false;
	foreach(cell, distinctive_leaves(table))
	{
		if (!insert_is_contained(table_require(lfirst_oid(cell))))
			return false;
	}
	if ((table->placement_columns != NULL || table->predicates != NULL) &&
		has_before_row_trigger(table, TRIGGER_TYPE_INSERT))
		return false;
	return values_are_contained(table, bms_add_range(NULL, 1, table->desc->natts));
}

static Bitmapset *
with_generated_columns(const GlobalTable *table, Bitmapset *columns)
{
	Bitmapset  *all = bms_copy(columns);
	Relation	rel;

	if (table->desc->constr == NULL || !table->desc->constr->has_generated_stored)
		return columns;

	rel = table_open(table->relid, AccessShareLock);
	for (int attnum = 1; attnum <= table->desc->natts; attnum++)
	{
		if (TupleDescAttr(table->desc, attnum - 1)->attgenerated &&
			bms_overlap(columns, add_expr_columns(NULL, build_column_default(rel, attnum),
												  table->desc->natts)))
			all = bms_add_member(all, attnum);
	}
	table_close(rel, AccessShareLock);
	return all;
}

static bool
changes_children(char action)
{
	return action != FKCONSTR_ACTION_NOACTION && action != FKCONSTR_ACTION_RESTRICT;
}

/* The tables that a cascade may change, each with its distance in "depths".  "repeats" has those met again. */
static List *
tables_of_cascade(Oid first, List **depths, List **repeats)
{
	List	   *tables = list_make1_oid(first);
	ListCell   *cell;

	*depths = list_make1_int(0);
	*repeats = NIL;
	for (int i = 0; i < list_length(tables); i++)
	{
		foreach(cell, table_keys(table_require(list_nth_oid(tables, i)))->referenced_by)
		{
			ForeignKey *key = lfirst(cell);

			if (!changes_children(key->on_update) && !changes_children(key->on_delete))
				continue;
			if (list_member_oid(tables, key->child.relid))
				*repeats = lappend_oid(*repeats, key->child.relid);
			else
			{
				tables = lappend_oid(tables, key->child.relid);
				*depths = lappend_int(*depths, list_nth_int(*depths, i) + 1);
			}
		}
	}
	return tables;
}

/*
 * Only the general path can send derived rows whose parent is gone to where others seek
 * them.  AFTER triggers meet such rows only if they fire before the key has its turn.
 */
static bool
triggers_may_meet_orphans(const ForeignKey *key, List *path)
{
	const ForeignKey *first = path != NIL ? linitial(path) : key;
	int			turn = list_length(path);
	int			early = 0;
	int			late = 0;
	GlobalTable *child = table_get(key->child.relid);
	List	   *tables;
	List	   *depths;
	List	   *repeats;
	ListCell   *cell;

	if (!children_follow(key))
		return false;
	tables = tables_of_cascade(first->referenced->relid, &depths, &repeats);

	/* A cycle can put it off to any level. */
	foreach(cell, path)
	{
		if (list_member_oid(repeats, ((ForeignKey *) lfirst(cell))->child.relid))
			turn = INT_MAX;
	}
	foreach(cell, tables)
	{
		int			depth = list_nth_int(depths, foreach_current_index(cell));

		if (!relation_has_triggers(lfirst_oid(cell), 0))
			continue;
		early |= early_triggers_use(lfirst_oid(cell), key->child.relid);
		if (depth <= turn)
			late |= late_triggers_use(lfirst_oid(cell), key->child.relid, depth == turn);
	}
	return (early & (USES_FOLLOWERS | USES_UNKNOWN)) || orphans_must_leave(child, child->stored_homes, late);
}

/* "path" holds the keys whose actions led here, to end a cycle of them. */
static bool
action_is_contained(ForeignKey *key, bool is_delete, List *path)
{
	char		action = is_delete ? key->on_delete : key->on_update;
	GlobalTable *child;

	check_stack_depth();
	if (!reference_is_contained(key) || would_be_suspended(key, key->referenced->relid) ||
		triggers_may_meet_orphans(key, path))
		return false;
	if (!changes_children(action))
		return true;
	if (has_deferrable_trigger(key->child.relid))
		return false;
	if (list_member_ptr(path, key))
		return is_delete && action == FKCONSTR_ACTION_CASCADE;

	child = table_get(key->child.relid);
	path = lappend(list_copy(path), key);
	if (is_delete && action == FKCONSTR_ACTION_CASCADE)
		return delete_is_contained(child, path);
	return update_is_contained(child, key->child.columns, path);
}

/* A row that changes its partition is deleted from one and inserted into another. */
static bool
update_of_leaves_is_contained(GlobalTable *table, const Bitmapset *columns, List *path)
{
	bool		may_move = bms_overlap(columns, table->partition_columns);
	ListCell   *cell;

	foreach(cell, distinctive_leaves(table))
	{
		GlobalTable *leaf = table_require(lfirst_oid(cell));

		if (!update_is_contained(leaf, translate_columns(columns, table->relid, leaf->relid, 0),
								 path) ||
			(may_move && !delete_is_contained(leaf, path)))
			return false;
	}
	return !may_move || insert_is_contained(table);
}

static bool
update_is_contained(GlobalTable *table, Bitmapset *columns, List *path)
{
	ListCell   *cell;

	columns = has_before_row_trigger(table, TRIGGER_TYPE_UPDATE) ?
		bms_add_range(NULL, 1, table->desc->natts) : with_generated_columns(table, columns);
	if (bms_overlap(columns, table->placement_columns) || !values_are_contained(table, columns) ||
		!changes_can_be_logged(table, false))
		return false;
	foreach(cell, table_keys(table)->referenced_by)
	{
		ForeignKey *key = lfirst(cell);

		if (bms_overlap(key->referenced->columns, columns) && !action_is_contained(key, false, path))
			return false;
	}
	return update_of_leaves_is_contained(table, columns, path);
}

static bool
delete_is_contained(GlobalTable *table, List *path)
{
	ListCell   *cell;

	if (!changes_can_be_logged(table, false))
		return false;
	foreach(cell, table_keys(table)->referenced_by)
	{
		if (!action_is_contained(lfirst(cell), true, path))
			return false;
	}
	foreach(cell, distinctive_leaves(table))
	{
		if (!delete_is_contained(table_require(lfirst_oid(cell)), path))
			return false;
	}
	return true;
}

static Bitmapset *
assigned_columns(List *targets)
{
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell, targets)
	{
		if (!lfirst_node(TargetEntry, cell)->resjunk)
			columns = bms_add_member(columns, lfirst_node(TargetEntry, cell)->resno);
	}
	return columns;
}

static bool
action_on_table_is_contained(GlobalTable *table, CmdType operation, List *targets)
{
	if (operation == CMD_INSERT)
		return insert_is_contained(table);
	if (operation == CMD_DELETE)
		return delete_is_contained(table, NIL);
	return update_is_contained(table, assigned_columns(targets), NIL);
}

bool
table_has_rules(Oid relid)
{
	Relation	rel = RelationIdGetRelation(relid);
	bool		found = rel->rd_rules != NULL;

	RelationClose(rel);
	return found;
}

/* The assignments other than "a = a". */
static List *
real_changes(const Query *query, List *targets)
{
	List	   *changes = NIL;
	ListCell   *cell;

	foreach(cell, targets)
	{
		TargetEntry *entry = lfirst(cell);
		Var		   *var = (Var *) entry->expr;

		if (!IsA(var, Var) || var->varno != query->resultRelation ||
			var->varattno != entry->resno || var->varlevelsup > 0)
			changes = lappend(changes, entry);
	}
	return changes;
}

bool
write_is_contained(const Query *query, GlobalTable *table)
{
	ListCell   *cell;

	/*
	 * Rules have been applied, and a site that is sent the statement would
	 * apply them again.
	 */
	if (table_is_split(table) || table_has_rules(table->relid) || has_deferrable_trigger(table->relid))
		return false;
	foreach(cell, query->mergeActionList)
	{
		MergeAction *action = lfirst(cell);

		if (!action_on_table_is_contained(table, action->commandType,
										  real_changes(query, action->targetList)))
			return false;
	}
	if (query->onConflict != NULL &&
		!action_on_table_is_contained(table, CMD_UPDATE,
									  real_changes(query, query->onConflict->onConflictSet)))
		return false;
	return query->commandType == CMD_MERGE ||
		action_on_table_is_contained(table, query->commandType,
									 real_changes(query, query->targetList));
}

/* "columns" are those that are updated, or NULL if rows may change in any way. */
static bool
change_fires_triggers(Oid relid, const Bitmapset *columns, List **seen)
{
	GlobalTable *table = table_get(relid);
	ListCell   *cell;

	check_stack_depth();
	if (relation_has_triggers(relid, 0))
		return true;
	foreach(cell, table ? distinctive_leaves(table) : NIL)
	{
		if (change_fires_triggers(lfirst_oid(cell), NULL, seen))
			return true;
	}
	foreach(cell, table ? table_keys(table)->referenced_by : NIL)
	{
		ForeignKey *key = lfirst(cell);

		if (list_member_oid(*seen, key->deferral.constraint) ||
			!(columns ? changes_children(key->on_update) &&
			  bms_overlap(key->referenced->columns, columns) :
			  changes_children(key->on_update) || changes_children(key->on_delete)))
			continue;
		*seen = lappend_oid(*seen, key->deferral.constraint);
		if (change_fires_triggers(key->child.relid, NULL, seen))
			return true;
	}
	return false;
}

bool
write_fires_triggers(const Query *query)
{
	Oid			relid;
	Bitmapset  *columns = NULL;
	List	   *seen = NIL;

	if (query->resultRelation == 0)
		return false;
	relid = rt_fetch(query->resultRelation, query->rtable)->relid;
	if (query->commandType == CMD_INSERT && query->onConflict == NULL)
		return relation_has_triggers(relid, 0);
	if (query->commandType == CMD_UPDATE && table_is_global(relid))
		columns = with_generated_columns(table_get(relid), assigned_columns(query->targetList));
	return change_fires_triggers(relid, columns, &seen);
}

static bool
is_inexact_function(Oid function, void *context)
{
	return function >= FirstGenbkiObjectId ||
		func_volatile(function) != PROVOLATILE_IMMUTABLE ||
		get_func_rettype(function) == FLOAT4OID || get_func_rettype(function) == FLOAT8OID ||
		(OidIsValid(*(Oid *) context) && function != F_TEXTEQ && function != F_BPCHAREQ &&
		 function != F_TEXTCAT);
}

/* Floats and collations depend on libraries.  The time is sent as a value. */
static bool
may_differ_between_machines(Node *node, void *context)
{
	Oid			collation;

	if (node == NULL || IsA(node, Const) || IsA(node, Param) || IsA(node, SQLValueFunction) ||
		(IsA(node, FuncExpr) && ((FuncExpr *) node)->funcid == F_NOW))
		return false;
	collation = exprInputCollation(node);
	return check_functions_in_node(node, is_inexact_function, &collation) ||
		expression_tree_walker(node, may_differ_between_machines, context);
}

/* Does the WHERE clause say that the column has that value already? */
static bool
is_restated(const Query *query, const TargetEntry *entry)
{
	ListCell   *cell;

	foreach(cell, make_ands_implicit((Expr *) query->jointree->quals))
	{
		OpExpr	   *test = lfirst(cell);

		if (IsA(test, OpExpr) && list_length(test->args) == 2 && IsA(linitial(test->args), Var) &&
			linitial_node(Var, test->args)->varattno == entry->resno && equal(lsecond(test->args), entry->expr) &&
			op_hashjoinable(test->opno, exprType((Node *) entry->expr)))
			return true;
	}
	return false;
}

/* Only the general path moves a sequence past the new value. */
static bool
sets_generated_key(const Query *query, GlobalTable *table)
{
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell, real_changes(query, query->targetList))
	{
		TargetEntry *entry = lfirst(cell);

		if (!entry->resjunk && !is_restated(query, entry))
			columns = bms_add_member(columns, entry->resno);
	}
	foreach(cell, table_keys(table)->unique)
	{
		UniqueKey  *unique = lfirst(cell);

		for (int i = 0; i < unique->key.ncolumns; i++)
		{
			if (OidIsValid(unique->sequences[i]) && bms_is_member(unique->key.attnums[i], columns))
				return true;
		}
	}
	return false;
}

bool
write_is_reproducible(const Query *query, GlobalTable *table)
{
	ListCell   *cell;

	foreach(cell, table_keys(table)->referenced_by)
	{
		ForeignKey *key = lfirst(cell);
		char		action = query->commandType == CMD_DELETE ? key->on_delete : key->on_update;

		if (changes_children(action))
			return false;
	}
	return query->commandType != CMD_INSERT && list_length(query->rtable) == 1 &&
		!query->hasSubLinks && !sets_generated_key(query, table) && distinctive_leaves(table) == NIL &&
		!(table->desc->constr != NULL && table->desc->constr->has_generated_stored) &&
		!may_differ_between_machines((Node *) list_make2(query->targetList,
														 query->jointree->quals),
									 NULL);
}

static bool
is_volatile_user_function(Oid function, void *context)
{
	static const Oid sequence = REGCLASSOID;

	return function >= FirstNormalObjectId && func_volatile(function) == PROVOLATILE_VOLATILE &&
		function != catalog_function("currval", 1, &sequence);
}

static bool
find_volatile_user_function(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_volatile_user_function, context, 0);
	return check_functions_in_node(node, is_volatile_user_function, context) ||
		expression_tree_walker(node, find_volatile_user_function, context);
}

bool
calls_volatile_user_function(Node *expr)
{
	return find_volatile_user_function(expr, NULL);
}

bool
table_is_wholly_here(const GlobalTable *table)
{
	return table->holders == SITE_BIT(local_site()) && table->predicates == NULL &&
		!table_is_split(table);
}
