/*
 * violation.c
 *		The errors of keys that ddb checks, as PostgreSQL words them.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/group_keys.h"
#include "catalog/index.h"
#include "catalog/partitions.h"
#include "catalog/waiting_rows.h"
#include "executor/violation.h"
#include "utils/lsyscache.h"

static int
blame_constraint(Oid relid, const char *constraint)
{
	return errtableconstraint(table_open(relid, AccessShareLock), constraint);
}

/* PostgreSQL names the index of the partition. */
static const KeyColumns *
key_of_leaf(const KeyColumns *key, const Datum *values, const bool *isnull)
{
	List	   *leaves = leaves_for_key(key, key->operand_types, values, isnull);

	return list_length(leaves) == 1 && linitial_oid(leaves) != key->relid ?
		key_in_partition(key, linitial_oid(leaves)) : key;
}

/* NULL if the current role may not see it. */
static char *
describe_index_key(const KeyColumns *key, const Datum *values, const bool *isnull)
{
	Relation	index = index_open(key->index, AccessShareLock);
	char	   *description = BuildIndexValueDescription(index, unconstify(Datum *, values),
														 unconstify(bool *, isnull));

	index_close(index, NoLock);
	return description;
}

void
raise_conflicting_key(const KeyColumns *key, const Datum *values, const Datum *existing)
{
	bool		isnull[INDEX_MAX_KEYS] = {0};
	const KeyColumns *blamed = key_of_leaf(key, values, isnull);
	char	   *name = get_rel_name(blamed->index);
	char	   *ours = describe_index_key(blamed, values, isnull);
	char	   *theirs = describe_index_key(blamed, existing, isnull);

	ereport(ERROR,
			errcode(ERRCODE_EXCLUSION_VIOLATION),
			errmsg("conflicting key value violates exclusion constraint \"%s\"", name),
			ours ? errdetail("Key %s conflicts with existing key %s.", ours, theirs) :
			errdetail("Key conflicts with existing key."),
			blame_constraint(blamed->relid, name));
	pg_unreachable();
}

void
raise_duplicate_key(const UniqueKey *unique, const KeyBatch *keys, int i)
{
	const KeyColumns *blamed = key_of_leaf(&unique->key, key_values(keys, i), key_isnull(keys, i));
	char	   *name = get_rel_name(blamed->index);
	char	   *key = describe_index_key(blamed, key_values(keys, i), key_isnull(keys, i));

	if (is_exclusion_key(&unique->key))
		raise_conflicting_key(&unique->key, key_values(keys, i), key_values(keys, i));
	ereport(ERROR,
			errcode(ERRCODE_UNIQUE_VIOLATION),
			errmsg("duplicate key value violates unique constraint \"%s\"", name),
			key ? errdetail("Key %s already exists.", key) : 0,
			blame_constraint(blamed->relid, name));
	pg_unreachable();
}

/* NULL if the current role may not see it. */
static char *
describe_key_of_row(Relation rel, Oid index_oid, HeapTuple row)
{
	Relation	index = index_open(index_oid, AccessShareLock);
	EState	   *estate = CreateExecutorState();
	TupleTableSlot *slot = MakeSingleTupleTableSlot(CreateTupleDescCopy(RelationGetDescr(rel)), &TTSOpsHeapTuple);
	Datum		values[INDEX_MAX_KEYS];
	bool		isnull[INDEX_MAX_KEYS];

	GetPerTupleExprContext(estate)->ecxt_scantuple = ExecStoreHeapTuple(row, slot, false);
	FormIndexDatum(BuildIndexInfo(index), slot, estate, values, isnull);
	return BuildIndexValueDescription(index, values, isnull);
}

void
raise_for_split_table(Relation rel, HeapTuple only_row)
{
	ErrorData  *error = CopyErrorData();
	GlobalTable *table;
	UniqueKey  *unique = NULL;
	const char *name;
	char	   *key;

	FlushErrorState();
	table = table_require(RelationGetRelid(rel));
	if (error->constraint_name != NULL)
		unique = key_mirrored_by(table, get_relname_relid(error->constraint_name, get_rel_namespace(first_group(table)->relid)));
	if (unique == NULL)
		ReThrowError(error);
	name = get_rel_name(unique->key.index);
	key = only_row ? describe_key_of_row(rel, unique->key.index, only_row) : NULL;
	ereport(ERROR,
			errcode(ERRCODE_UNIQUE_VIOLATION),
			errmsg("duplicate key value violates unique constraint \"%s\"", name),
			key ? errdetail("Key %s already exists.", key) :
			error->detail && unique->digest_column == NULL && may_see_values(table->relid) ?
			errdetail_internal("%s", error->detail) : 0,
			errtableconstraint(rel, name));
	pg_unreachable();
}

/* "Key (a)=(1)", or just "Key" for a role that may not see it. */
static char *
describe_key(Oid relid, const AttrNumber *attnums, const KeyBatch *keys, int i)
{
	StringInfoData names;
	StringInfoData values;

	if (!may_see_values(relid))
		return "Key";

	initStringInfo(&names);
	initStringInfo(&values);
	for (int column = 0; column < keys->key->ncolumns; column++)
	{
		const char *separator = column > 0 ? ", " : "";

		appendStringInfo(&names, "%s%s", separator, get_attname(relid, attnums[column], false));
		appendStringInfo(&values, "%s%s", separator,
						 value_text(key_values(keys, i)[column], key_isnull(keys, i)[column],
									TupleDescAttr(keys->key->desc, column)->atttypid));
	}
	return psprintf("Key (%s)=(%s)", names.data, values.data);
}

DDB_NORETURN static void
raise_bad_reference(const ForeignKey *key, const char *detail)
{
	ereport(ERROR,
			errcode(ERRCODE_FOREIGN_KEY_VIOLATION),
			errmsg("insert or update on table \"%s\" violates foreign key constraint \"%s\"",
				   get_rel_name(key->child.relid), key->name),
			errdetail_internal("%s", detail),
			blame_constraint(key->child.relid, key->name));
	pg_unreachable();
}

/* One server would let the row be. */
static void
refuse_if_suspended(const ForeignKey *key)
{
	if (key_is_suspended(key))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot leave a row of \"%s\" without a parent in \"%s\"",
					   get_rel_name(key->child.relid), get_rel_name(key->parent.relid)),
				errdetail("Foreign key \"%s\" is turned off, but the table's rows are stored with their parents.",
						  key->name),
				errhint("Supply the parent, or delete the row, in the same transaction."),
				blame_constraint(key->child.relid, key->name));
}

void
raise_missing_parent(const ForeignKey *key, const KeyBatch *keys, int i)
{
	refuse_if_suspended(key);
	raise_bad_reference(key, psprintf("%s is not present in table \"%s\".",
									  describe_key(key->child.relid, key->child_attnums, keys, i),
									  get_rel_name(key->parent.relid)));
}

void
raise_partly_null(const ForeignKey *key)
{
	raise_bad_reference(key, "MATCH FULL does not allow mixing of null and nonnull key values.");
}

void
raise_still_referenced(const ForeignKey *key, const KeyBatch *keys, int i, bool is_restricted)
{
	char	   *described = describe_key(key->parent.relid, key->parent.attnums, keys, i);
	char	   *child = get_rel_name(key->child.relid);
	int			sqlstate = ERRCODE_FOREIGN_KEY_VIOLATION;

	refuse_if_suspended(key);
	if (is_restricted)
		sqlstate = ERRCODE_RESTRICTED_KEY;
	ereport(ERROR, errcode(sqlstate),
			errmsg("update or delete on table \"%s\" violates foreign key constraint \"%s\" on table \"%s\"",
				   get_rel_name(key->parent.relid), key->name, child),
			errdetail("%s is still referenced from table \"%s\".", described, child),
			blame_constraint(key->child.relid, key->name));
	pg_unreachable();
}
