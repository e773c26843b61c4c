/*
 * sequence.c
 *		Sequences of global tables.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xloginsert.h"
#include "catalog/partitions.h"
#include "catalog/store.h"
#include "catalog/dependency.h"
#include "catalog/pg_sequence.h"
#include "catalog/pg_type.h"
#include "catalog/sequence.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "storage/bufmgr.h"
#include "utils/fmgroids.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/*
 * Keys in the last sixteenth of a sequence's range are always checked.  A
 * sentinel such as 2147483647, given by hand, then does not use the rest up.
 */
#define CHECKED_FRACTION 16

static uint64 cached_generation = 0;
static HTAB *sequences = NULL;

static void
load_limit(GlobalSequence *sequence)
{
	HeapTuple	tuple = SearchSysCache1(SEQRELID, ObjectIdGetDatum(sequence->relid));
	Form_pg_sequence form;

	/* It is being dropped. */
	if (!HeapTupleIsValid(tuple))
		return;
	form = (Form_pg_sequence) GETSTRUCT(tuple);
	sequence->last = form->seqincrement > 0 ? form->seqmax : form->seqmin;
	sequence->cycles = form->seqcycle;
	ReleaseSysCache(tuple);
}

static void
load_sequences(void)
{
	uint64		generation = catalog_generation;
	List	   *rows = federation_get() ? catalog_read_all(CATALOG_SEQUENCE) : NIL;
	HASHCTL		control = {.keysize = sizeof(Oid),.entrysize = sizeof(GlobalSequence)};
	ListCell   *cell;

	hash_destroy(sequences);
	sequences = NULL;
	sequences = hash_create("ddb sequences", 16, &control, HASH_ELEM | HASH_BLOBS);
	foreach(cell, rows)
	{
		CatalogRow *row = lfirst(cell);
		Oid			relid = DatumGetObjectId(row->values[0]);
		GlobalSequence *sequence = hash_search(sequences, &relid, HASH_ENTER, NULL);

		sequence->first = DatumGetInt64(row->values[1]);
		sequence->step = DatumGetInt64(row->values[2]);
		sequence->cache = DatumGetInt64(row->values[3]);
		sequence->other_end = sequence->last = DatumGetInt64(row->values[4]);
		sequence->cycles = false;
		load_limit(sequence);
	}
	cached_generation = generation;
}

bool
sequence_get(Oid relid, GlobalSequence *sequence)
{
	GlobalSequence *found;

	if (cached_generation != catalog_generation)
		load_sequences();
	found = hash_search(sequences, &relid, HASH_FIND, NULL);
	if (found != NULL && sequence != NULL)
		*sequence = *found;
	return found != NULL;
}

void
sequence_store(const GlobalSequence *sequence)
{
	Datum		values[] = {ObjectIdGetDatum(sequence->relid), Int64GetDatum(sequence->first),
		Int64GetDatum(sequence->step), Int64GetDatum(sequence->cache),
	Int64GetDatum(sequence->other_end)};

	sequence_erase(sequence->relid);
	catalog_insert(CATALOG_SEQUENCE, values, NULL);
	catalog_changed();
}

void
sequence_erase(Oid relid)
{
	catalog_delete(CATALOG_SEQUENCE, catalog_read(CATALOG_SEQUENCE, ObjectIdGetDatum(relid)));
	catalog_changed();
}

List *
global_sequence_oids(void)
{
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, catalog_read_all(CATALOG_SEQUENCE))
		relids = lappend_oid(relids, DatumGetObjectId(((CatalogRow *) lfirst(cell))->values[0]));
	return relids;
}

Node *
without_integer_cast(Node *expr)
{
	FuncExpr   *call = (FuncExpr *) expr;

	if (expr != NULL && IsA(expr, CoerceToDomain))
		return without_integer_cast((Node *) ((CoerceToDomain *) expr)->arg);
	if (expr != NULL && IsA(expr, FuncExpr) &&
		(call->funcid == F_INT4_INT8 || call->funcid == F_INT2_INT8))
		return linitial(call->args);
	return expr;
}

Oid
sequence_of_expr(Node *expr)
{
	FuncExpr   *call;
	Const	   *argument;

	expr = without_integer_cast(expr);
	if (expr != NULL && IsA(expr, NextValueExpr))
		return ((NextValueExpr *) expr)->seqid;
	if (expr == NULL || !IsA(expr, FuncExpr))
		return InvalidOid;

	call = (FuncExpr *) expr;
	if (call->funcid != F_NEXTVAL || !IsA(linitial(call->args), Const))
		return InvalidOid;
	argument = linitial(call->args);
	return argument->constisnull ? InvalidOid : DatumGetObjectId(argument->constvalue);
}

Oid
sequence_of_column(Relation rel, AttrNumber attnum)
{
	Form_pg_attribute attr = TupleDescAttr(RelationGetDescr(rel), attnum - 1);
	Oid			type = attr->attisdropped ? InvalidOid : getBaseType(attr->atttypid);
	Relation	root;
	Oid			sequence;

	if (type != INT2OID && type != INT4OID && type != INT8OID)
		return InvalidOid;
	if (!rel->rd_rel->relispartition)
		return sequence_of_expr(build_column_default(rel, attnum));

	/*
	 * A key has one generator, whichever table of the tree a row is written
	 * through.
	 */
	root = relation_open(partition_root(RelationGetRelid(rel)), AccessShareLock);
	sequence = sequence_of_expr(build_column_default(root, get_attnum(RelationGetRelid(root),
																	  NameStr(attr->attname))));
	relation_close(root, AccessShareLock);
	return sequence;
}

bool
expr_generates_key(Node *expr, Relation rel, AttrNumber attnum)
{
	Oid			sequence = sequence_of_expr(expr);

	if (OidIsValid(sequence))
		return sequence == sequence_of_column(rel, attnum) && sequence_get(sequence, NULL);
	return expr != NULL && IsA(expr, FuncExpr) &&
		function_makes_random_uuid(((FuncExpr *) expr)->funcid);
}

static bool
collect_sequences(Node *node, void *context)
{
	List	  **relids = context;
	Oid			relid = sequence_of_expr(node);

	if (OidIsValid(relid) && get_rel_relkind(relid) == RELKIND_SEQUENCE)
		*relids = list_append_unique_oid(*relids, relid);
	return node != NULL && expression_tree_walker(node, collect_sequences, context);
}

List *
sequences_of_table(Oid relid)
{
	Relation	rel = relation_open(relid, AccessShareLock);
	List	   *relids = getOwnedSequences(relid);

	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		if (!TupleDescAttr(RelationGetDescr(rel), i)->attisdropped)
			(void) collect_sequences(build_column_default(rel, i + 1), &relids);
	}
	relation_close(rel, NoLock);
	return partition_root(relid) == relid ? relids :
		list_concat_unique_oid(relids, sequences_of_table(partition_root(relid)));
}

/* How far "value" is past the first, and the size of a step; never overflows. */
static uint64
distance(const GlobalSequence *sequence, int64 value)
{
	return sequence->step > 0 ? (uint64) value - (uint64) sequence->first :
		(uint64) sequence->first - (uint64) value;
}

static uint64
step_size(const GlobalSequence *sequence)
{
	return sequence->step > 0 ? (uint64) sequence->step : -(uint64) sequence->step;
}

int64
sequence_last_unchecked(const GlobalSequence *sequence)
{
	int64		checked = (int64) (distance(sequence, sequence->last) / CHECKED_FRACTION);

	return sequence->step > 0 ? sequence->last - checked : sequence->last + checked;
}

int
sequence_issuer(const GlobalSequence *sequence, int64 value)
{
	SiteSet		sites = federation_require()->sites;
	uint64		offset = distance(sequence, value);
	uint64		turn = offset / step_size(sequence) % pg_popcount64(sites);

	if (sequence->cycles || sequence_is_past(sequence, sequence->first, value) ||
		sequence_is_past(sequence, value, sequence_last_unchecked(sequence)) ||
		offset % step_size(sequence) != 0)
		return NO_SITE;

	foreach_site(site, sites)
	{
		if (turn-- == 0)
			return site;
	}
	pg_unreachable();
}

int
sequence_turn_here(void)
{
	return pg_popcount64(federation_require()->sites & (SITE_BIT(local_site()) - 1));
}

bool
sequence_next_here(const GlobalSequence *sequence, int64 value, int64 *next)
{
	uint64		nsites = pg_popcount64(federation_require()->sites);
	uint64		turn = sequence_turn_here();
	uint64		steps = 0;

	if (!sequence_is_past(sequence, sequence->last, value))
		return false;
	if (!sequence_is_past(sequence, sequence->first, value))
		steps = distance(sequence, value) / step_size(sequence) + 1;
	steps += (turn + nsites - steps % nsites) % nsites;

	*next = (int64) ((uint64) sequence->first + steps * (uint64) sequence->step);
	return steps <= distance(sequence, sequence->last) / step_size(sequence);
}

/* The sequence's one tuple, with its buffer locked. */
static Form_pg_sequence_data
lock_state(Relation rel, Buffer *buffer, HeapTuple tuple)
{
	Page		page;
	ItemId		item;

	*buffer = ReadBuffer(rel, 0);
	LockBuffer(*buffer, BUFFER_LOCK_EXCLUSIVE);
	page = BufferGetPage(*buffer);
	item = PageGetItemId(page, FirstOffsetNumber);
	tuple->t_data = (HeapTupleHeader) PageGetItem(page, item);
	tuple->t_len = ItemIdGetLength(item);
	return (Form_pg_sequence_data) GETSTRUCT(tuple);
}

bool
sequence_last_issued(Oid relid, int64 *value)
{
	Relation	rel = relation_open(relid, AccessShareLock);
	HeapTupleData tuple;
	Buffer		buffer;
	Form_pg_sequence_data state = lock_state(rel, &buffer, &tuple);
	bool		is_called = state->is_called;

	*value = state->last_value;
	UnlockReleaseBuffer(buffer);
	relation_close(rel, NoLock);
	return is_called;
}

XLogRecPtr
sequence_flush(Oid relid)
{
	Relation	rel = relation_open(relid, AccessShareLock);
	HeapTupleData tuple;
	Buffer		buffer;
	XLogRecPtr	position;

	(void) lock_state(rel, &buffer, &tuple);
	position = PageGetLSN(BufferGetPage(buffer));
	UnlockReleaseBuffer(buffer);
	if (RelationNeedsWAL(rel))
		XLogFlush(position);
	relation_close(rel, NoLock);
	return position;
}

static void
log_state(Relation rel, Buffer buffer, HeapTuple tuple)
{
	xl_seq_rec	record;
	XLogRecPtr	position;

	sequence_record_set_file(record, rel);
	XLogBeginInsert();
	XLogRegisterBuffer(0, buffer, REGBUF_WILL_INIT);
	XLogRegisterData((char *) &record, sizeof(record));
	XLogRegisterData((char *) tuple->t_data, tuple->t_len);
	position = XLogInsert(RM_SEQ_ID, XLOG_SEQ_LOG);
	PageSetLSN(BufferGetPage(buffer), position);
}

/*
 * setval cannot do this: a nextval between reading the state and setting it
 * would be undone, and its value issued twice.
 */
int64
sequence_advance(const GlobalSequence *sequence, int64 value)
{
	Relation	rel = relation_open(sequence->relid, RowExclusiveLock);
	int64		next = 0;
	bool		has_next = sequence_next_here(sequence, value, &next);
	HeapTupleData tuple;
	Buffer		buffer;
	Form_pg_sequence_data state = lock_state(rel, &buffer, &tuple);
	int64		reached = state->last_value;

	if (!has_next || sequence_is_past(sequence, next, state->last_value))
	{
		START_CRIT_SECTION();
		state->last_value = has_next ? next : sequence->last;
		state->is_called = !has_next;
		state->log_cnt = 0;
		MarkBufferDirty(buffer);
		if (RelationNeedsWAL(rel))
			log_state(rel, buffer, &tuple);
		END_CRIT_SECTION();
	}
	UnlockReleaseBuffer(buffer);
	relation_close(rel, NoLock);

	/* The caller relies on it even if this site crashes. */
	(void) sequence_flush(sequence->relid);
	return reached;
}
