/*
 * model.c
 *		Choosing the tables that advice must know, and turning the workload into accesses.
 */
#include "postgres.h"

#include "access/table.h"
#include "advisor/model.h"
#include "advisor/wishes.h"
#include "catalog/partitions.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "commands/arguments.h"
#include "commands/definition.h"
#include "commands/group_schema.h"
#include "compat.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "transaction/attempt.h"
#include "utils/lsyscache.h"

/* Samples are thinned to about so many in all, but each statement keeps a few. */
#define MAX_SAMPLES 6000
#define MIN_SAMPLES_OF_ENTRY 4

void
require_own_layout(Oid relid)
{
	ListCell   *cell;

	LockRelationOid(relid, AccessShareLock);
	refuse_if_group(relid);
	if (get_rel_relispartition(relid))
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("partition \"%s\" has the layout of its table", get_rel_name(relid)),
				errhint("Name table \"%s\" instead.", get_rel_name(partition_root(relid))));
	if (table_is_global(relid))
		return;
	definition_check_supported(relid);
	for_each_from(cell, foreign_key_closure(list_make1_oid(relid)), 1)
		definition_check_supported(lfirst_oid(cell));
}

Oid
advised_table_argument(FunctionCallInfo fcinfo)
{
	Oid			relid = relation_argument(fcinfo, 0, "relation");

	if (!may_see_values(relid))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for the workload of table \"%s\"", get_rel_name(relid)),
				errdetail("That takes the right to read all its rows and columns."));
	require_own_layout(relid);
	return relid;
}

static void
check_own_layout(void *relid)
{
	require_own_layout(*(Oid *) relid);
}

static bool
has_own_layout(Oid relid)
{
	return OidIsValid(relid) && try_call(check_own_layout, &relid) == NULL;
}

ModelTable *
model_table(const Model *model, Oid relid)
{
	ListCell   *cell;

	foreach(cell, model->tables)
	{
		if (((ModelTable *) lfirst(cell))->relid == relid)
			return lfirst(cell);
	}
	return NULL;
}

static List *
unique_keys_of(Relation rel)
{
	List	   *keys = NIL;
	ListCell   *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		Relation	index = index_open(lfirst_oid(cell), AccessShareLock);
		Bitmapset  *columns = NULL;

		for (int i = 0; i < index->rd_index->indnkeyatts; i++)
			columns = bms_add_member(columns, index->rd_index->indkey.values[i]);
		if (index->rd_index->indisunique && !bms_is_member(InvalidAttrNumber, columns) &&
			RelationGetIndexPredicate(index) == NIL)
			keys = index->rd_index->indisprimary ? lcons(columns, keys) : lappend(keys, columns);
		index_close(index, NoLock);
	}
	return keys;
}

/* The table that it is derived from comes with it. */
static ModelTable *
add_table(Model *model, Oid relid)
{
	ModelTable *table = model_table(model, relid);
	SavedRole	role;

	if (table != NULL)
		return table;
	table = palloc0(sizeof(ModelTable));
	table->relid = relid;
	table->rel = table_open(relid, AccessShareLock);
	table->desc = RelationGetDescr(table->rel);
	role = role_assume(relation_owner(relid));
	table->keys = unique_keys_of(table->rel);
	table->pins = pins_of(table->rel);
	role_restore(role);
	model->tables = lappend(model->tables, table);
	if (table_is_global(relid) && table_get(relid)->parent != NULL)
		(void) add_table(model, table_get(relid)->parent->relid);
	return table;
}

/* Those that it refers to, and those whose rows now follow its own. */
static void
add_relatives(Model *model, Oid relid, bool with_parents)
{
	ListCell   *cell;

	foreach(cell, foreign_keys_of(relid))
	{
		ForeignKey *key = lfirst(cell);
		Oid			child = key->child.relid;

		if (child == relid && with_parents && !get_rel_relispartition(key->parent.relid))
			(void) add_table(model, key->parent.relid);
		if (child == relid || !table_is_global(child) || get_rel_relispartition(child))
			continue;
		LockRelationOid(child, AccessShareLock);
		if (table_get(child)->parent != NULL && table_get(child)->parent->relid == relid)
		{
			(void) add_table(model, child);
			add_relatives(model, child, false);
		}
	}
}

static bool
follows(Oid relid, Oid root)
{
	GlobalTable *table = relid != root && table_is_global(relid) ? table_get(relid) : NULL;

	return relid == root || (table != NULL && table->parent != NULL && follows(table->parent->relid, root));
}

static List *
children_of(Oid relid)
{
	List	   *children = NIL;
	ListCell   *cell;

	foreach(cell, foreign_keys_of(relid))
		children = lappend_oid(children, ((ForeignKey *) lfirst(cell))->child.relid);
	return children;
}

/* Those whose cost depends on the table's layout.  A child's new row must find its parent. */
static List *
entries_bearing_on(const Model *model, Oid relid)
{
	List	   *children = children_of(relid);
	List	   *entries = NIL;
	ListCell   *entry;
	ListCell   *cell;

	foreach(entry, model->workload->entries)
	{
		foreach(cell, ((WorkloadEntry *) lfirst(entry))->uses)
		{
			TableUse   *use = lfirst(cell);

			if ((model_table(model, use->relid) != NULL && follows(use->relid, relid)) ||
				(use->kind == USE_TO_INSERT && list_member_oid(children, use->relid)))
			{
				entries = lappend(entries, lfirst(entry));
				break;
			}
		}
	}
	return entries;
}

static void
add_used_tables(Model *model, List *entries)
{
	List	   *relids = NIL;
	ListCell   *entry;
	ListCell   *cell;

	foreach(entry, entries)
	{
		foreach(cell, ((WorkloadEntry *) lfirst(entry))->uses)
			relids = list_append_unique_oid(relids, ((TableUse *) lfirst(cell))->relid);
	}
	list_sort(relids, list_oid_cmp);
	foreach(cell, relids)
	{
		if (has_own_layout(lfirst_oid(cell)))
			(void) add_table(model, lfirst_oid(cell));
	}
}

static void
add_references(Model *model, ModelTable *table)
{
	ListCell   *cell;

	foreach(cell, foreign_keys_of(table->relid))
	{
		ForeignKey *key = lfirst(cell);
		ModelReference *reference = palloc(sizeof(ModelReference));

		reference->number = list_length(table->references);
		reference->key = key;
		reference->parent = model_table(model, key->parent.relid);
		if (key->child.relid == table->relid && reference->parent != NULL && reference->parent != table)
			table->references = lappend(table->references, reference);
	}
}

Access *
add_access(Model *model, ModelTable *table, int site, double calls)
{
	Access	   *access = palloc0(sizeof(Access));

	access->table = table;
	access->number = list_length(table->accesses);
	access->site = site;
	access->calls = calls;
	access->parents = palloc0(list_length(table->references) * sizeof(Access *));
	table->accesses = lappend(table->accesses, access);
	model->naccesses++;
	return access;
}

Comparison *
equality_on(const Access *access, AttrNumber column)
{
	ListCell   *cell;

	foreach(cell, access->comparisons)
	{
		Comparison *comparison = lfirst(cell);

		if (comparison->column == column && comparison->test == TEST_EQUAL)
			return comparison;
	}
	return NULL;
}

bool
access_inserts(const Access *access)
{
	return access->use != NULL && access->use->kind == USE_TO_INSERT;
}

bool
access_fixes(const Access *access, const Bitmapset *columns)
{
	for (int column = -1; (column = bms_next_member(columns, column)) >= 0;)
	{
		Comparison *equality = equality_on(access, (AttrNumber) column);

		if (equality == NULL || list_length(equality->texts) > 1)
			return false;
	}
	return true;
}

Bitmapset *
lookup_key(const Access *access)
{
	ListCell   *cell;

	foreach(cell, access_inserts(access) ? NIL : access->table->keys)
	{
		if (access_fixes(access, lfirst(cell)))
			return lfirst(cell);
	}
	return NULL;
}

List *
access_clauses(const Access *access)
{
	List	   *clauses = NIL;
	ListCell   *cell;

	foreach(cell, access->comparisons)
	{
		Comparison *comparison = lfirst(cell);

		if (comparison->expr != NULL && !comparison->is_inferred)
			clauses = lappend(clauses, comparison->expr);
	}
	return clauses;
}

static void
add_comparison(Access *access, AttrNumber column, Test test, List *texts)
{
	Comparison *comparison = access ? comparison_from_texts(access->table->desc, column, test, texts) : NULL;

	if (comparison != NULL)
		access->comparisons = lappend(access->comparisons, comparison);
}

/* An equality holds on both sides of a join. */
static void
join_one_way(Access *from, AttrNumber from_column, Access *to, AttrNumber to_column)
{
	AccessJoin *join = palloc(sizeof(AccessJoin));
	Comparison *equality = equality_on(from, from_column);

	join->column = from_column;
	join->other = to;
	join->other_column = to_column;
	from->joins = lappend(from->joins, join);
	if (equality != NULL && equality_on(to, to_column) == NULL)
		add_comparison(to, to_column, TEST_EQUAL, equality->texts);
}

static void
add_sample(Model *model, const WorkloadEntry *entry, List *sample, int nsamples)
{
	Access	  **accesses = palloc0(list_length(entry->uses) * sizeof(Access *));
	ListCell   *cell;

	CHECK_FOR_INTERRUPTS();
	foreach(cell, entry->uses)
	{
		ModelTable *table = model_table(model, ((TableUse *) lfirst(cell))->relid);
		Access	   *access = table ? add_access(model, table, entry->site, (double) entry->calls / nsamples) : NULL;

		accesses[foreach_current_index(cell)] = access;
		if (access == NULL)
			continue;
		access->use = lfirst(cell);
		access->is_sampled = !entry->is_declared && entry->calls > nsamples;
	}
	foreach(cell, entry->tests)
	{
		ColumnTest *test = lfirst(cell);

		add_comparison(accesses[test->column.use], test->column.attnum, test->test,
					   list_nth(sample, foreach_current_index(cell)));
	}
	foreach(cell, entry->joins)
	{
		ColumnJoin *join = lfirst(cell);
		Access	   *left = accesses[join->left.use];
		Access	   *right = accesses[join->right.use];

		if (left == NULL || right == NULL || join->left.attnum <= 0 || join->right.attnum <= 0)
			continue;
		join_one_way(left, join->left.attnum, right, join->right.attnum);
		join_one_way(right, join->right.attnum, left, join->left.attnum);
	}
}

static void
add_entries(Model *model, List *entries)
{
	double		calls = 0;
	ListCell   *cell;

	foreach(cell, entries)
		calls += (double) ((WorkloadEntry *) lfirst(cell))->calls;
	foreach(cell, entries)
	{
		WorkloadEntry *entry = lfirst(cell);
		int			share = (int) (MAX_SAMPLES * ((double) entry->calls / calls + 1.0 / list_length(entries)) / 2);
		int			available = list_length(entry->samples);
		int			count = Min(available, Max(share, MIN_SAMPLES_OF_ENTRY));

		for (int i = 0; i < count; i++)
			add_sample(model, entry, list_nth(entry->samples, i * available / count), count);
	}
}

static void
free_visible_tables(Model *model)
{
	/* The list grows as relatives are added. */
	for (int i = 0; i < list_length(model->tables); i++)
	{
		ModelTable *table = list_nth(model->tables, i);

		table->is_free = may_see_values(table->relid) && has_own_layout(table->relid);
		if (table->is_free)
			add_relatives(model, table->relid, true);
	}
}

Model *
model_build(Oid relid)
{
	Model	   *model = palloc0(sizeof(Model));
	List	   *entries;
	ListCell   *cell;

	model->workload = workload_gather();
	entries = model->workload->entries;
	if (OidIsValid(relid))
	{
		add_table(model, relid)->is_free = true;
		add_relatives(model, relid, true);
		entries = entries_bearing_on(model, relid);
	}
	if (entries == NIL)
		require_workload(model->workload, relid);
	add_used_tables(model, entries);
	if (!OidIsValid(relid))
		free_visible_tables(model);
	foreach(cell, model->tables)
		add_references(model, lfirst(cell));
	add_entries(model, entries);
	return model;
}

void
model_close(Model *model)
{
	ListCell   *cell;

	foreach(cell, model->tables)
		table_close(((ModelTable *) lfirst(cell))->rel, NoLock);
}
