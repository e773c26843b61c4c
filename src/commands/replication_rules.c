/*
 * replication_rules.c
 *		What a table must be like for its copies to be kept in another mode than sync.
 */
#include "postgres.h"

#include "catalog/column_group.h"
#include "catalog/placement.h"
#include "commands/replicas.h"
#include "compat.h"
#include "replication/policy.h"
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

/* Each column of a merged row may come from another site. */
static void
check_merged_checks(const GlobalTable *table, const Bitmapset *key)
{
	const TupleConstr *constraints = table->desc->constr;

	for (int i = 0; constraints != NULL && i < constraints->num_check; i++)
	{
		Bitmapset  *columns = bms_del_members(add_expr_columns(NULL, stringToNode(constraints->check[i].ccbin),
															   table->desc->natts), key);
		int			attnum;

		if (!bms_is_empty(columns) && (!bms_get_singleton_member(columns, &attnum) ||
									   TupleDescAttr(table->desc, attnum - 1)->attgenerated))
			refuse_constraint(table, constraints->check[i].ccname);
	}
}

static void
check_merged_table(GlobalTable *table)
{
	TableKeys  *keys = table_keys(table);
	UniqueKey  *primary_key = table_primary_key(table);
	ListCell   *cell;

	if (table->layout.method == LAYOUT_GROUP)
		refuse_mode(table, REPLICATE_MERGE, "The parts of a row could be deleted and brought back apart.",
					"Use \"async\" or \"majority\" for vertical fragments.");
	foreach(cell, list_concat_copy(keys->references, keys->referenced_by))
		refuse_constraint(table, ((ForeignKey *) lfirst(cell))->name);
	foreach(cell, keys->indexed)
	{
		if (lfirst(cell) != primary_key)
			refuse_constraint(table, get_rel_name(((UniqueKey *) lfirst(cell))->key.index));
	}
	if (!primary_key->is_implied || !bms_is_subset(table->placement_columns, primary_key->key.columns))
		refuse_mode(table, REPLICATE_MERGE, "Sites that are cut off could put one key in two fragments.",
					"Add the columns of the fragments' predicates to the primary key.");
	check_merged_checks(table, primary_key->key.columns);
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
		check_resolver(table->relid);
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
