/*
 * placement.c
 *		Which homes rows and keys belong to.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

Bitmapset *
fragments_homes(const GlobalTable *table, const Bitmapset *fragments)
{
	Bitmapset  *homes = NULL;

	for (int i = -1; (i = bms_next_member(fragments, i)) >= 0;)
		homes = bms_add_member(homes, table->fragment_homes[i]);
	return homes;
}

bool
children_follow(const ForeignKey *key)
{
	return key->places_child && table_get(key->child.relid)->follows_parent;
}

int
table_depth(const GlobalTable *table)
{
	return table->follows_parent ? 1 + table_depth(table->parent) : 0;
}

SiteSet
primaries_of(const GlobalTable *table, const Bitmapset *homes)
{
	SiteSet		sites = 0;

	for (int home = -1; (home = bms_next_member(homes, home)) >= 0;)
		sites |= SITE_BIT(table->homes[home].primary);
	return sites;
}

Bitmapset *
homes_with_modes(const GlobalTable *table, int modes, SiteSet firsts, SiteSet holders)
{
	Bitmapset  *homes = NULL;

	for (int i = 0; i < table->nhomes; i++)
	{
		const Home *home = &table->homes[i];

		if ((MODE_BIT(home->replication) & modes) && SITE_IN(home->first, firsts) &&
			(home->holders & holders) == holders)
			homes = bms_add_member(homes, i);
	}
	return homes;
}

static PredicateQuery *
prepare_key_query(GlobalTable *table, const KeyColumns *key, const KeyColumns *source)
{
	List	   *clauses = NIL;

	for (int i = 0; i < key->ncolumns; i++)
	{
		Param	   *value = makeNode(Param);
		Expr	   *clause;

		if (!OidIsValid(key->families[i]))
			continue;
		value->paramkind = PARAM_EXTERN;
		value->paramid = i + 1;
		value->paramtype = TupleDescAttr(source->desc, i)->atttypid;
		value->paramtypmod = -1;
		value->paramcollid = key->collations[i];
		clause = make_opclause(key_equality_operator(key, i, source->operand_types[i]),
							   BOOLOID, false, list_nth(key->exprs, i), (Expr *) value,
							   InvalidOid, key->collations[i]);
		set_opfuncid((OpExpr *) clause);
		clauses = lappend(clauses, clause);
	}
	return predicate_query_prepare(table->predicates, clauses);
}

Bitmapset *
key_homes(GlobalTable *table, KeyColumns *key, const KeyColumns *source,
		  const Datum *values, const bool *isnull)
{
	PredicateQuery **query = &key->home_queries[key != source];

	if (table->predicates == NULL || table->nhomes == 1 ||
		!bms_overlap(key->columns, table->placement_columns) ||
		memchr(isnull, true, key->ncolumns) != NULL)
		return table->all_homes;

	if (*query == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(key->exprs));

		*query = prepare_key_query(table, key, source);
		MemoryContextSwitchTo(caller);
	}
	return fragments_homes(table, predicate_query_run(*query, values, isnull));
}

void
home_finder_init(HomeFinder *finder, GlobalTable *table, Snapshot snapshot)
{
	*finder = (HomeFinder)
	{
		.table = table,.snapshot = snapshot,.context = CurrentMemoryContext
	};
}

void
home_finder_end(HomeFinder *finder)
{
	if (finder->parents == NULL)
		return;
	key_search_end(finder->parents);
	home_finder_end(finder->parent_finder);
	finder->parents = NULL;
}

int
hash_bucket(TypeCacheEntry *type, Oid collation, Datum value, bool isnull, int buckets)
{
	return isnull ? 0 : (int) (hash_everywhere(type, collation, value) % buckets);
}

/* What its predicates say, without evaluating them. */
static int
home_by_hash(GlobalTable *table, const Datum *values, const bool *isnull)
{
	int			i = bms_singleton_member(table->placement_columns) - 1;
	Form_pg_attribute key = TupleDescAttr(table->desc, i);

	if (table->hashed_type == NULL)
		table->hashed_type = hashable_type(key->atttypid);
	return table->fragment_homes[hash_bucket(table->hashed_type, key->attcollation, values[i],
											 isnull[i], list_length(table->fragments))];
}

int
fragment_by_predicate(const GlobalTable *table, const Datum *values, const bool *isnull)
{
	int			second;
	int			fragment;

	if (table->predicates == NULL)
		return 0;
	fragment = predicate_set_match(table->predicates, values, isnull, &second);
	if (second != PREDICATE_NONE)
		ereport(ERROR,
				errcode(ERRCODE_CHECK_VIOLATION),
				errmsg("row of table \"%s\" fits both fragment \"%s\" and fragment \"%s\"",
					   get_rel_name(table->relid),
					   ((Fragment *) list_nth(table->fragments, fragment))->name,
					   ((Fragment *) list_nth(table->fragments, second))->name),
				errhint("Give the table a layout whose predicates do not overlap."));
	return fragment;
}

int
home_by_predicate(const GlobalTable *table, const Datum *values, const bool *isnull)
{
	int			fragment;

	if (table->layout.method == LAYOUT_HASH)
		return home_by_hash(unconstify(GlobalTable *, table), values, isnull);
	fragment = fragment_by_predicate(table, values, isnull);
	return fragment == PREDICATE_NONE ? NO_HOME : table->fragment_homes[fragment];
}

static void
open_parents(HomeFinder *finder)
{
	MemoryContext caller = MemoryContextSwitchTo(finder->context);
	ForeignKey *key = table_parent_key(finder->table);

	finder->reference = palloc(sizeof(KeyReader));
	key_reader_init(finder->reference, &key->child);
	finder->parent_finder = palloc(sizeof(HomeFinder));
	home_finder_init(finder->parent_finder, finder->table->parent, finder->snapshot);
	finder->parent_finder->far = finder->far;
	finder->parents = key_search_begin(&key->parent, key->child.operand_types, finder->snapshot);
	MemoryContextSwitchTo(caller);
}

/* Applies "locate" to the row's parent; 0 if the reference is null, and NO_HOME if the parent is not here. */
static int
locate_parent(HomeFinder *finder, TupleTableSlot *row, int (*locate) (HomeFinder *, TupleTableSlot *))
{
	MemoryContext caller;
	bool		found;

	if (finder->parents == NULL)
		open_parents(finder);
	if (key_read(finder->reference, row) > 0)
		return 0;
	if (finder->far != NULL && finder->far->relid == finder->table->parent->relid)
		return finder->far->home_of(finder->far, finder->reference);

	/* The index scan allocates what it keeps as it goes. */
	caller = MemoryContextSwitchTo(finder->context);
	key_search_start(finder->parents, finder->reference->values, finder->reference->isnull);
	found = key_search_next(finder->parents);
	MemoryContextSwitchTo(caller);

	return found ? locate(finder->parent_finder, finder->parents->row) : NO_HOME;
}

int
home_of_row(HomeFinder *finder, TupleTableSlot *row)
{
	const GlobalTable *table = finder->table;

	if (table->follows_parent)
		return locate_parent(finder, row, home_of_row);
	slot_getallattrs(row);
	return home_by_predicate(table, row->tts_values, row->tts_isnull);
}

int
known_home_of_row(HomeFinder *finder, TupleTableSlot *row)
{
	int			home;

	if (bms_get_singleton_member(finder->table->stored_homes, &home))
		return home;
	home = home_of_row(finder, row);
	return home == NO_HOME && finder->fallback != NULL ? home_of_row(finder->fallback, row) : home;
}

int
home_of_stored_row(HomeFinder *finder, TupleTableSlot *row)
{
	int			home = known_home_of_row(finder, row);

	return home == NO_HOME ? 0 : home;
}

int
fragment_of_stored_row(HomeFinder *finder, TupleTableSlot *row)
{
	int			fragment;

	slot_getallattrs(row);
	fragment = finder->table->follows_parent ? locate_parent(finder, row, fragment_of_stored_row) :
		fragment_by_predicate(finder->table, row->tts_values, row->tts_isnull);
	return Max(fragment, 0);
}

bool
row_is_in(HomeFinder *finder, TupleTableSlot *row, const Bitmapset *homes)
{
	int			home = bms_is_empty(homes) ? NO_HOME : known_home_of_row(finder, row);

	return home != NO_HOME && bms_is_member(home, homes);
}

bool
may_see_values(Oid relid)
{
	return check_enable_rls(relid, InvalidOid, true) != RLS_ENABLED &&
		pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK;
}

char *
describe_values(Oid relid, TupleDesc desc, const Bitmapset *columns, const Datum *datums,
				const bool *isnull)
{
	StringInfoData names;
	StringInfoData values;

	if (columns == NULL || !may_see_values(relid))
		return NULL;

	initStringInfo(&names);
	initStringInfo(&values);
	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
	{
		Form_pg_attribute attr = TupleDescAttr(desc, attnum - 1);
		const char *separator = names.len > 0 ? ", " : "";

		appendStringInfo(&names, "%s%s", separator, NameStr(attr->attname));
		appendStringInfo(&values, "%s%s", separator,
						 value_text(datums[attnum - 1], isnull[attnum - 1], attr->atttypid));
	}
	return psprintf("(%s)=(%s)", names.data, values.data);
}

void
raise_no_fragment(Relation rel, TupleTableSlot *row)
{
	GlobalTable *table = table_get(RelationGetRelid(rel));
	char	   *values;

	slot_getallattrs(row);
	values = describe_values(table->relid, table->desc, table->placement_columns,
							 row->tts_values, row->tts_isnull);
	ereport(ERROR,
			errcode(ERRCODE_CHECK_VIOLATION),
			errmsg("no fragment of table \"%s\" fits the row", RelationGetRelationName(rel)),
			values ? errdetail("The row has %s.", values) : 0,
			errhint("A fragment with no predicate takes the rows that no other does."),
			errtable(rel));
}

/* The hash of an array, row or range could be made of one site's OIDs. */
static bool
hashes_alike_everywhere(Oid type)
{
	Oid			part = type_is_range(type) ? get_range_subtype(type) : get_element_type(type);

	if (OidIsValid(part))
		return part < FirstGenbkiObjectId && hashes_alike_everywhere(part);
	return !type_is_rowtype(type) && !type_is_multirange(type) &&
		(type == OIDOID || !IsBinaryCoercible(type, OIDOID) || type == INT4OID);
}

TypeCacheEntry *
find_hashable_type(Oid type)
{
	TypeCacheEntry *entry = lookup_type_cache(getBaseType(type), TYPECACHE_HASH_EXTENDED_PROC_FINFO);

	return OidIsValid(entry->hash_extended_proc) && hashes_alike_everywhere(entry->type_id) ?
		entry :
		NULL;
}

TypeCacheEntry *
hashable_type(Oid type)
{
	TypeCacheEntry *entry = find_hashable_type(type);

	if (entry == NULL)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("type %s has no hash function that agrees at every site", format_type_be(type)));
	return entry;
}

/*
 * Hash partitioning relies on the same functions, so PostgreSQL keeps their
 * results from version to version.  An enum's would be that of its OID.
 */
uint64
hash_everywhere(TypeCacheEntry *type, Oid collation, Datum value)
{
	if (type->typtype == TYPTYPE_ENUM)
		return DatumGetUInt64(DirectFunctionCall2Coll(hashtextextended, C_COLLATION_OID,
													  CStringGetTextDatum(value_text(value, false, type->type_id)),
													  Int64GetDatum(0)));
	return DatumGetUInt64(FunctionCall2Coll(&type->hash_extended_proc_finfo, collation, value, Int64GetDatum(0)));
}

bool
types_hash_alike(Oid a, Oid b)
{
	return lookup_type_cache(a, TYPECACHE_HASH_OPFAMILY)->hash_opf ==
		lookup_type_cache(b, TYPECACHE_HASH_OPFAMILY)->hash_opf;
}

bool
has_replicas(const GlobalTable *table)
{
	for (int home = 0; home < table->nhomes; home++)
	{
		if (pg_popcount64(table->homes[home].holders) > 1)
			return true;
	}
	return false;
}

char *
value_text(Datum value, bool isnull, Oid type)
{
	Oid			output;
	bool		is_varlena;

	if (isnull)
		return "null";
	getTypeOutputInfo(type, &output, &is_varlena);
	return OidOutputFunctionCall(output, value);
}
