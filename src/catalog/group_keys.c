/*
 * group_keys.c
 *		Where the keys of a split table are stored.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/table.h"
#include "catalog/group_keys.h"
#include "catalog/key_columns.h"
#include "catalog/pg_type.h"
#include "catalog/store.h"
#include "common/hashfn.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

static Node *
translate(const ColumnGroup *group, List *exprs)
{
	return expression_in_group(group, (Node *) exprs);
}

KeyColumns *
key_in_group(const KeyColumns *key, const ColumnGroup *group)
{
	KeyColumns *stored = memcpy(palloc(sizeof(KeyColumns)), key, sizeof(KeyColumns));
	Relation	rel = table_open(group->relid, AccessShareLock);

	stored->relid = group->relid;
	stored->exprs = (List *) translate(group, key->exprs);
	stored->columns = add_expr_columns(NULL, (Node *) stored->exprs,
									   RelationGetNumberOfAttributes(rel));
	for (int i = 0; i < key->ncolumns; i++)
	{
		if (key->attnums[i] != 0)
			stored->attnums[i] = group->places->attnums[key->attnums[i] - 1];
	}
	memset(stored->home_queries, 0, sizeof(stored->home_queries));
	stored->index = InvalidOid;
	stored->nindexed = 0;
	key_choose_index(stored, rel);
	table_close(rel, NoLock);
	return stored;
}

KeyColumns *
stored_key(KeyColumns *key)
{
	GlobalTable *table = table_get(key->relid);

	if (!table_is_split(table))
		return key;
	if (key->stored == NULL)
	{
		ColumnGroup *group = group_with_columns(table, key->columns);
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(key->exprs));

		if (group == NULL)
			elog(ERROR, "a key of table \"%s\" spans column groups", get_rel_name(key->relid));
		key->stored = key_in_group(key, group);
		MemoryContextSwitchTo(caller);
	}
	return key->stored;
}

static bool
is_mirror(const UniqueKey *unique, const ColumnGroup *group, const UniqueKey *own)
{
	Size		size = unique->key.ncolumns * sizeof(Oid);

	if (unique->digest_column != NULL)
		return own->key.attnums[0] != InvalidAttrNumber &&
			own->key.attnums[0] == get_attnum(group->relid, unique->digest_column);
	return bms_is_subset(unique->columns, group->columns) &&
		equal(translate(group, unique->key.exprs), own->key.exprs) &&
		equal(translate(group, unique->predicate), own->predicate) &&
		memcmp(unique->key.families, own->key.families, size) == 0 &&
		memcmp(unique->key.collations, own->key.collations, size) == 0;
}

/* The keys of its groups' tables that keep it. */
static List *
mirrors_of_key(const UniqueKey *unique)
{
	List	   *mirrors = NIL;
	ListCell   *group;
	ListCell   *own;

	foreach(group, table_require(unique->key.relid)->groups)
	{
		foreach(own, table_keys(group_table(lfirst(group), AccessShareLock))->unique)
		{
			if (is_mirror(unique, lfirst(group), lfirst(own)))
				mirrors = lappend(mirrors, lfirst(own));
		}
	}
	return mirrors;
}

KeyColumns *
stored_unique_key(UniqueKey *unique)
{
	List	   *mirrors;

	/* The index of a deferrable one is not unique in its group. */
	if (!table_is_split(table_get(unique->key.relid)) || unique->key.stored != NULL || unique->deferral.is_deferrable)
		return stored_key(&unique->key);
	mirrors = mirrors_of_key(unique);
	if (mirrors == NIL)
		elog(ERROR, "no column group has index \"%s\"", get_rel_name(unique->key.index));
	return unique->key.stored = &((UniqueKey *) linitial(mirrors))->key;
}

bool
groups_probe_for_key(const UniqueKey *unique)
{
	ListCell   *cell;

	foreach(cell, mirrors_of_key(unique))
	{
		if (!((UniqueKey *) lfirst(cell))->is_implied)
			return true;
	}
	return false;
}

UniqueKey *
key_mirrored_by(GlobalTable *table, Oid index)
{
	ListCell   *unique;
	ListCell   *mirror;

	foreach(unique, table_keys(table)->unique)
	{
		foreach(mirror, mirrors_of_key(lfirst(unique)))
		{
			if (((UniqueKey *) lfirst(mirror))->key.index == index)
				return lfirst(unique);
		}
	}
	return NULL;
}

bool
key_has_one_form(const KeyColumns *key, int i)
{
	Node	   *expr = list_nth(key->exprs, i);
	int32		typmod = exprTypmod(expr);
	Oid			type = getBaseTypeAndTypmod(exprType(expr), &typmod);
	Oid			test = get_opfamily_proc(key->families[i], key->operand_types[i],
										 key->operand_types[i], BTEQUALIMAGE_PROC);

	return type < FirstGenbkiObjectId && OidIsValid(test) &&
		(key->operand_types[i] != BPCHAROID || (type == BPCHAROID && typmod >= 0)) &&
		key->operand_types[i] != OIDOID &&
		DatumGetBool(OidFunctionCall1Coll(test, key->collations[i],
										  ObjectIdGetDatum(key->operand_types[i])));
}

/* Null for a row that the key leaves out. */
static Expr *
digest_expression(const UniqueKey *unique)
{
	static const Oid types[] = {BOOLOID, ANYOID};
	List	   *arguments = lcons(makeBoolConst(unique->nulls_are_equal, false),
								  list_copy(unique->key.exprs));
	CaseWhen   *when = makeNode(CaseWhen);
	CaseExpr   *digest = makeNode(CaseExpr);

	when->expr = make_ands_explicit(unique->predicate);
	when->result = (Expr *) makeFuncExpr(catalog_function("key_digest", lengthof(types), types),
										 BYTEAOID, arguments, InvalidOid, InvalidOid,
										 COERCE_EXPLICIT_CALL);
	digest->casetype = BYTEAOID;
	digest->args = list_make1(when);
	digest->defresult = (Expr *) makeNullConst(BYTEAOID, -1, InvalidOid);
	return (Expr *) digest;
}

void
digest_key_if_spanning(const GlobalTable *table, UniqueKey *unique)
{
	KeyColumns *key = &unique->key;
	const char *name;

	if (!table_is_split(table) || unique->deferral.is_deferrable || is_exclusion_key(key) ||
		group_with_columns(table, unique->columns) != NULL)
		return;
	for (int i = 0; i < key->ncolumns; i++)
	{
		if (!key_has_one_form(key, i))
			return;
	}
	name = get_rel_name(key->index);
	unique->digest_column =
		psprintf(DIGEST_PREFIX "%016llx",
				 (unsigned long long) hash_bytes_extended((const unsigned char *) name,
														  (int) strlen(name), 0));
	key->exprs = list_make1(digest_expression(unique));
	key->ncolumns = 1;
	key->columns = unique->columns;
	key->has_expressions = true;
	key->attnums[0] = InvalidAttrNumber;
	key->families[0] = lookup_type_cache(BYTEAOID, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	key->operand_types[0] = BYTEAOID;
	key->collations[0] = unique->sequences[0] = InvalidOid;
	key->desc = CreateTemplateTupleDesc(1);
	TupleDescInitEntry(key->desc, 1, NULL, BYTEAOID, -1, 0);
	unique->predicate = NIL;
	unique->nulls_are_equal = false;
}
