/*
 * replication_rules.c
 *		What a table must be like for its copies to be kept in another mode than sync.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/placement.h"
#include "commands/replicas.h"
#include "compat.h"
#include "replication/policy.h"
#include "rewrite/rewriteHandler.h"
#include "transaction/attempt.h"
#include "utils/lsyscache.h"

#define FEWEST_VOTERS 3

void
check_copies_suffice(const Fragment *fragment)
{
	if (fragment->replication == REPLICATE_MAJORITY && list_length(fragment->sites) < FEWEST_VOTERS)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("replication \"majority\" needs at least %d copies, and fragment \"%s\" has %d",
					   FEWEST_VOTERS, fragment->name, list_length(fragment->sites)),
				errdetail("With fewer, the loss of any one leaves no majority."),
				errhint("Add a site, or use \"sync\"."));
}

DDB_NORETURN static void
refuse_mode(const GlobalTable *table, Replication mode, const char *reason, const char *hint)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("table \"%s\" cannot have replication \"%s\"", get_rel_name(table_with_policy(table->relid)),
				   replication_names[mode]),
			errdetail_internal("%s", reason),
			errhint("%s", hint));
}

static void
refuse_constraint(const GlobalTable *table, const char *name)
{
	refuse_mode(table, REPLICATE_MERGE,
				psprintf("Copies that are written apart could together break constraint \"%s\".", name),
				"Do without the constraint, or use \"async\" or \"majority\".");
}

static void
refuse_reference(const GlobalTable *table, const ForeignKey *key)
{
	refuse_mode(table, REPLICATE_MERGE,
				psprintf("One site could delete a row while another, cut off, refers to it through foreign key \"%s\".",
						 key->name),
				key->places_child ? "Use \"async\" or \"majority\" for a table that others are derived from." :
				"Do without the constraint, or use \"async\" or \"majority\".");
}

/* A table that has a merged fragment. */
typedef struct MergedTable
{
	GlobalTable *table;
	Relation	rel;
	Bitmapset  *key;
	Bitmapset  *columns;		/* the others that are merged */
	bool		is_wholly_merged;	/* no group settles which rows exist */
} MergedTable;

static bool
uses_merged_columns(const MergedTable *merged, Node *expr)
{
	return bms_overlap(add_expr_columns(NULL, expand_virtual_columns(expr, merged->rel), merged->table->desc->natts),
					   merged->columns);
}

/* Each column of a merged row may come from another site. */
static void
check_merged_checks(const MergedTable *merged)
{
	TupleDesc	desc = merged->table->desc;

	for (int i = 0; desc->constr != NULL && i < desc->constr->num_check; i++)
	{
		Node	   *check = stringToNode(desc->constr->check[i].ccbin);
		Bitmapset  *columns = bms_del_members(add_expr_columns(NULL, check, desc->natts), merged->key);
		int			attnum;

		if (uses_merged_columns(merged, check) &&
			(!bms_get_singleton_member(columns, &attnum) || TupleDescAttr(desc, attnum - 1)->attgenerated))
			refuse_constraint(merged->table, desc->constr->check[i].ccname);
	}
}

/* A merged group holds the primary key's columns too, and its copies keep no other key on those. */
static void
check_merged_keys(const MergedTable *merged)
{
	TableKeys  *keys = table_keys(merged->table);
	ListCell   *cell;

	foreach(cell, keys->references)
	{
		if (merged->is_wholly_merged || bms_overlap(((ForeignKey *) lfirst(cell))->child.columns, merged->columns))
			refuse_reference(merged->table, lfirst(cell));
	}

	/* The columns that they refer to have a unique key. */
	foreach(cell, merged->is_wholly_merged ? keys->referenced_by : NIL)
		refuse_reference(merged->table, lfirst(cell));
	foreach(cell, keys->indexed)
	{
		UniqueKey  *unique = lfirst(cell);

		if (unique != table_primary_key(merged->table) &&
			(merged->is_wholly_merged || bms_overlap(unique->columns, merged->columns) ||
			 bms_is_subset(unique->columns, merged->key)))
			refuse_constraint(merged->table, get_rel_name(unique->key.index));
	}
}

static void
check_generated_columns(const MergedTable *merged)
{
	TupleDesc	desc = merged->table->desc;

	for (int attnum = 1; attnum <= desc->natts; attnum++)
	{
		Bitmapset  *columns;

		if (!column_is_stored(desc, attnum) || !TupleDescAttr(desc, attnum - 1)->attgenerated)
			continue;
		columns = add_expr_columns(bms_make_singleton(attnum), build_column_default(merged->rel, attnum), desc->natts);
		if (bms_overlap(columns, merged->columns) && group_with_columns(merged->table, columns) == NULL)
			refuse_mode(merged->table, REPLICATE_MERGE,
						psprintf("Generated column \"%s\" is not in the same fragments as all the columns that it is computed from.",
								 NameStr(TupleDescAttr(desc, attnum - 1)->attname)),
						"Put them in the same fragments, or use \"async\" or \"majority\".");
	}
}

/* "stored" is the table itself, or one that stores a group of it. */
static void
check_merged_placement(const MergedTable *merged, GlobalTable *stored)
{
	UniqueKey  *primary_key = table_primary_key(stored);

	if (!primary_key->is_implied || !bms_is_subset(stored->placement_columns, primary_key->key.columns) ||
		bms_overlap(merged->table->placement_columns, merged->columns))
		refuse_mode(stored, REPLICATE_MERGE, "Sites that are cut off could put one key in two fragments.",
					"Add the columns of the fragments' predicates to the primary key.");
}

static void
check_merged_table(GlobalTable *stored)
{
	ColumnGroup *group = group_of_table(stored);
	MergedTable merged = {group ? table_require(group->rows->relid) : stored};

	/* The groups of a former layout are about to be dropped. */
	if (group == NULL && stored->layout.method == LAYOUT_GROUP)
		return;
	merged.rel = table_open(merged.table->relid, AccessShareLock);
	merged.key = table_primary_key(merged.table)->key.columns;
	merged.columns = group ? merged_columns(merged.table) :
		bms_del_members(bms_add_range(NULL, 1, stored->desc->natts), merged.key);
	merged.is_wholly_merged = group == NULL || group_is_merged(first_group(merged.table));
	check_merged_keys(&merged);
	check_merged_placement(&merged, stored);
	check_merged_checks(&merged);
	if (group != NULL)
		check_generated_columns(&merged);
	table_close(merged.rel, NoLock);
}

static void
read_resolver(void *policy)
{
	(void) policy_resolver(policy);
}

static void
check_resolver(Oid relid)
{
	Policy		policy = policy_read(relid);

	if (policy.resolver != NULL && try_call(read_resolver, &policy) != NULL)
		ereport(ERROR,
				errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("function %s resolves the conflicts of table \"%s\"", policy.resolver, get_rel_name(relid)),
				errhint("Call ddb.resolve_conflicts() without it first."));
}

static void
check_table(GlobalTable *table)
{
	Replication logged = table->modes & MODE_BIT(REPLICATE_MERGE) ? REPLICATE_MERGE : REPLICATE_ASYNC;

	if ((table->modes & MODES_WITH_LOG) && table_primary_key(table) == NULL)
		refuse_mode(table, logged, "It has no primary key, or a deferrable one, to find a changed row by.",
					"Add a primary key, or use \"sync\", \"snapshot\" or \"majority\".");
	if (table->modes & MODE_BIT(REPLICATE_MERGE))
	{
		check_merged_table(table);
		check_resolver(table_with_policy(table->relid));
	}

	/*
	 * A row that waits for its parent would take the home of a lagging row
	 * with that key.
	 */
	if (table->follows_parent && table_parent_key(table)->deferral.is_deferrable)
		refuse_mode(table, pg_rightmost_one_pos32(table->modes & MODES_NOT_SYNC),
					psprintf("It follows its parent through foreign key \"%s\", which is deferrable.",
							 table->layout.parent_key),
					"Make the key NOT DEFERRABLE, or use \"sync\".");
}

void
check_replication_rules(void)
{
	ListCell   *cell;

	foreach(cell, tables_with_modes(MODES_NOT_SYNC))
		check_table(table_require(lfirst_oid(cell)));
}
