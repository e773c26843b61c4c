/*
 * search.c
 *		Finding this site's rows by key.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/table.h"
#include "catalog/partitions.h"
#include "catalog/search.h"
#include "compat.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

typedef struct LeafSearch
{
	KeySearch  *search;			/* NULL until it is needed */
	RowConverter converter;
} LeafSearch;

typedef struct LeafSearches
{
	GlobalTable *table;
	Oid			value_types[INDEX_MAX_KEYS];
	Snapshot	snapshot;
	List	   *candidates;		/* the leaves that could have the values */
	int			next;			/* among those */
	LeafSearch *current;
	LeafSearch	all[FLEXIBLE_ARRAY_MEMBER];
} LeafSearches;

void
key_reader_init(KeyReader *reader, const KeyColumns *key)
{
	ListCell   *cell;

	reader->key = key;
	reader->econtext = NULL;
	reader->states = NIL;
	if (!key->has_expressions)
		return;

	reader->econtext = CreateStandaloneExprContext();
	foreach(cell, key->exprs)
		reader->states = lappend(reader->states,
								 ExecInitExpr(expression_planner(lfirst(cell)), NULL));
}

int
key_read(KeyReader *reader, TupleTableSlot *row)
{
	const KeyColumns *key = reader->key;
	int			nulls = 0;

	if (reader->econtext != NULL)
	{
		ResetExprContext(reader->econtext);
		reader->econtext->ecxt_scantuple = row;
	}
	for (int i = 0; i < key->ncolumns; i++)
	{
		if (key->attnums[i] != 0)
			reader->values[i] = slot_getattr(row, key->attnums[i], &reader->isnull[i]);
		else
			reader->values[i] = ExecEvalExprSwitchContext(list_nth(reader->states, i),
														  reader->econtext, &reader->isnull[i]);
		nulls += reader->isnull[i];
	}
	return nulls;
}

static Oid
require_support(Oid oid, const KeyColumns *key, int column, Oid value_type)
{
	if (!OidIsValid(oid))
		elog(ERROR, "operator family %u cannot compare types %u and %u",
			 key->families[column], key->operand_types[column], value_type);
	return oid;
}

void
key_comparator_init(KeyComparator *comparator, const KeyColumns *left, const Oid *right_types)
{
	comparator->left = left;
	comparator->functions = palloc(left->ncolumns * sizeof(FmgrInfo));
	for (int i = 0; i < left->ncolumns; i++)
	{
		Oid			function = get_opfamily_proc(left->families[i], left->operand_types[i],
												 right_types[i], BTORDER_PROC);

		if (OidIsValid(left->families[i]))
			fmgr_info(require_support(function, left, i, right_types[i]),
					  &comparator->functions[i]);
	}
}

int
key_compare(KeyComparator *comparator, const Datum *left, const bool *left_isnull,
			const Datum *right, const bool *right_isnull)
{
	for (int i = 0; i < comparator->left->ncolumns; i++)
	{
		int			order;

		if (!OidIsValid(comparator->left->families[i]))
			continue;
		if (left_isnull[i] || right_isnull[i])
			order = (int) left_isnull[i] - (int) right_isnull[i];
		else
			order = DatumGetInt32(FunctionCall2Coll(&comparator->functions[i],
													comparator->left->collations[i],
													left[i], right[i]));
		if (order != 0)
			return order;
	}
	return 0;
}

Oid
key_equality_operator(const KeyColumns *key, int column, Oid value_type)
{
	return require_support(get_opfamily_member(key->families[column], key->operand_types[column],
											   value_type, BTEqualStrategyNumber),
						   key, column, value_type);
}

static bool
values_conflict(const KeyColumns *key, int i, Datum a, Datum b)
{
	return DatumGetBool(OidFunctionCall2Coll(key->conflict_functions[i], key->collations[i], a, b));
}

bool
keys_conflict(const KeyColumns *key, const Datum *a, const Datum *b)
{
	for (int i = 0; i < key->ncolumns; i++)
	{
		if (!values_conflict(key, i, a[i], b[i]))
			return false;
	}
	return true;
}

bool
keys_are_identical(const KeyColumns *key, const Datum *a, const Datum *b)
{
	for (int i = 0; i < key->ncolumns; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(key->desc, i);

		if (!datum_image_eq(a[i], b[i], attr->attbyval, attr->attlen))
			return false;
	}
	return true;
}

/* An operator such as <> leads away from the very same value, and so cannot help to find it. */
static void
start_conflict_search(KeySearch *search)
{
	const KeyColumns *key = search->key;
	const Datum *values = search->values;
	int			count = 0;

	for (int i = 0; i < key->ncolumns; i++)
	{
		if (!search->seeks_identical || values_conflict(key, i, values[i], values[i]))
			ScanKeyEntryInitialize(&search->scan_keys[count++], 0, (AttrNumber) (i + 1),
								   key->conflict_strategies[i], InvalidOid, key->collations[i],
								   key->conflict_functions[i], values[i]);
	}
	if (count != search->scan->numberOfKeys)
	{
		index_endscan(search->scan);
		search->scan = begin_index_scan(search->rel, search->index, search->snapshot, count);
	}
	index_rescan(search->scan, search->scan_keys, count, NULL, 0);
}

static LeafSearches *
begin_leaf_searches(const KeyColumns *key, const Oid *value_types, Snapshot snapshot)
{
	GlobalTable *table = table_require(key->relid);
	LeafSearches *leaves = palloc0(sizeof(LeafSearches) +
								   list_length(table->leaves) * sizeof(LeafSearch));

	leaves->table = table;
	leaves->snapshot = snapshot;
	memcpy(leaves->value_types, value_types, key->ncolumns * sizeof(Oid));
	return leaves;
}

static void
start_next_leaf(KeySearch *search)
{
	LeafSearches *leaves = search->leaves;
	Oid			leaf = list_nth_oid(leaves->candidates, leaves->next++);
	LeafSearch *current = &leaves->all[leaf_number(leaves->table, leaf)];

	if (current->search == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(leaves));

		current->search = key_search_begin(key_in_partition(search->key, leaf),
										   leaves->value_types, leaves->snapshot);
		current->search->seeks_identical = search->seeks_identical;
		current->converter = make_converter(table_require(leaf), leaves->table);
		MemoryContextSwitchTo(caller);
	}
	key_search_start(current->search, search->values, search->isnull);
	leaves->current = current;
}

static bool
next_in_leaves(KeySearch *search)
{
	LeafSearches *leaves = search->leaves;

	while (leaves->current == NULL || !key_search_next(leaves->current->search))
	{
		if (leaves->next == list_length(leaves->candidates))
			return false;
		start_next_leaf(search);
	}
	search->rel = leaves->current->search->rel;
	search->stored = leaves->current->search->stored;
	search->row = convert_row(&leaves->current->converter, search->stored);
	return true;
}

KeySearch *
key_search_begin(const KeyColumns *key, const Oid *value_types, Snapshot snapshot)
{
	KeySearch  *search = palloc0(sizeof(KeySearch));

	search->key = key;
	search->rel = table_open(key->relid, AccessShareLock);
	if (search->rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
	{
		search->leaves = begin_leaf_searches(key, value_types, snapshot);
		table_close(search->rel, NoLock);
		return search;
	}
	search->index = index_open(key->index, AccessShareLock);
	search->row = search->stored = table_slot_create(search->rel, NULL);
	search->snapshot = snapshot;
	search->scan = begin_index_scan(search->rel, search->index, snapshot, key->nindexed);
	search->scan_keys = palloc(key->nindexed * sizeof(ScanKeyData));
	if (key->nindexed < key->ncolumns || is_exclusion_key(key))
	{
		search->reader = palloc(sizeof(KeyReader));
		key_reader_init(search->reader, key);
	}
	if (is_exclusion_key(key))
		return search;

	for (int position = 0; position < key->nindexed; position++)
	{
		int			i = key->indexed_values[position];

		ScanKeyEntryInitialize(&search->scan_keys[position], 0, (AttrNumber) (position + 1),
							   BTEqualStrategyNumber, value_types[i],
							   search->index->rd_indcollation[position],
							   get_opcode(key_equality_operator(key, i, value_types[i])),
							   (Datum) 0);
	}
	if (search->reader != NULL)
		key_comparator_init(&search->comparator, key, value_types);
	return search;
}

void
key_search_start(KeySearch *search, const Datum *values, const bool *isnull)
{
	const KeyColumns *key = search->key;

	search->values = values;
	search->isnull = isnull;
	if (search->leaves != NULL)
	{
		search->leaves->candidates = leaves_for_key(key, search->leaves->value_types, values,
													isnull);
		search->leaves->next = 0;
		search->leaves->current = NULL;
		return;
	}
	if (is_exclusion_key(key))
	{
		start_conflict_search(search);
		return;
	}
	for (int position = 0; position < key->nindexed; position++)
	{
		int			i = key->indexed_values[position];

		search->scan_keys[position].sk_argument = values[i];
		search->scan_keys[position].sk_flags = isnull[i] ? SK_ISNULL | SK_SEARCHNULL : 0;
	}
	index_rescan(search->scan, search->scan_keys, key->nindexed, NULL, 0);
}

static bool
row_has_sought_key(KeySearch *search)
{
	KeyReader  *reader = search->reader;
	int			nulls = key_read(reader, search->row);

	if (!is_exclusion_key(search->key))
		return key_compare(&search->comparator, reader->values, reader->isnull,
						   search->values, search->isnull) == 0;
	return nulls == 0 &&
		(search->seeks_identical ? keys_are_identical : keys_conflict) (search->key, reader->values,
																		search->values);
}

bool
key_search_next(KeySearch *search)
{
	if (search->leaves != NULL)
		return next_in_leaves(search);
	while (index_getnext_slot(search->scan, ForwardScanDirection, search->row))
	{
		if (search->reader == NULL || row_has_sought_key(search))
			return true;
	}
	return false;
}

void
key_search_end(KeySearch *search)
{
	if (search->leaves != NULL)
	{
		for (int i = 0; i < list_length(search->leaves->table->leaves); i++)
		{
			if (search->leaves->all[i].search != NULL)
				key_search_end(search->leaves->all[i].search);
		}
		return;
	}
	ExecDropSingleTupleTableSlot(search->row);
	index_endscan(search->scan);
	index_close(search->index, AccessShareLock);
	table_close(search->rel, NoLock);
}
