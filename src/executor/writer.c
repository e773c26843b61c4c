/*
 * writer.c
 *		The general write path: routing changed rows to their sites in batches.
 *
 * One batch is gathered while the sites work on the last.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/column_group.h"
#include "catalog/function_body.h"
#include "catalog/pg_proc.h"
#include "catalog/waiting_rows.h"
#include "compat.h"
#include "executor/current_row.h"
#include "executor/given_keys.h"
#include "executor/group_writer.h"
#include "executor/key_checks.h"
#include "executor/leaf_writer.h"
#include "executor/nodeModifyTable.h"
#include "executor/part_checks.h"
#include "executor/references.h"
#include "nodes/nodeFuncs.h"
#include "transaction/quorum.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"

#define BATCH_ROWS 5000
#define BATCH_BYTES ((Size) 1024 * 1024)

/* A long load lets those who wait to reserve a key pass this often. */
#define BATCHES_PER_GENERATOR_LOCK 16

StaticAssertDecl(BATCH_ROWS <= KEYS_PER_REQUEST, "a batch's keys must fit one request");

typedef struct UnplacedRow
{
	RowChange	change;			/* without its slots */
	HeapTuple	old;
	HeapTuple	new;
} UnplacedRow;

void
complete_row(Writer *writer, ResultRelInfo *info, EState *estate, TupleTableSlot *row,
			 CmdType operation)
{
	Relation	rel = info->ri_RelationDesc;
	TupleConstr *constraints = RelationGetDescr(rel)->constr;
	LeafWriters *leaves = writer ? writer->leaves : NULL;

	if (leaves == NULL)
		row->tts_tableOid = RelationGetRelid(rel);
	if (writer != NULL && writer->part_checks != NULL)
		complete_part(writer->part_checks, row);
	if (leaves != NULL)
		leaves_compute_generated(leaves, row);
	else if (constraints != NULL && constraints->has_generated_stored)
		ExecComputeStoredGenerated(info, estate, row, operation);
	if (info->ri_WithCheckOptions != NIL)
		ExecWithCheckOptions(operation == CMD_INSERT ? WCO_RLS_INSERT_CHECK : WCO_RLS_UPDATE_CHECK,
							 info, row, estate);
	if (leaves != NULL)
		leaves_check_constraints(leaves, row);
	else if (constraints != NULL)
		ExecConstraints(info, row, estate);
	if (leaves == NULL && rel->rd_rel->relispartition)
		(void) ExecPartitionCheck(info, row, estate, true);
}

HeapTuple
copy_row(TupleTableSlot *row)
{
	HeapTuple	copy = row ? ExecCopySlotHeapTuple(row) : NULL;

	if (copy != NULL)
		copy->t_tableOid = row->tts_tableOid;
	return copy;
}

static MemoryContext
make_batch_context(const Writer *writer)
{
	return AllocSetContextCreate(writer->context, "ddb batch", ALLOCSET_DEFAULT_SIZES);
}

void
writer_begin_batch(Writer *writer)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->batch_context);

	writer->requests = writer->replica_inserts = NIL;
	writer->nrows = 0;
	writer->nbytes = 0;
	key_checks_reset(writer->checks);
	if (writer->leaves != NULL)
		leaves_begin_batch(writer->leaves);
	MemoryContextSwitchTo(caller);
}

Writer *
writer_begin(WriteSet *set, Relation rel, CommandId command_id, const Bitmapset *generated_columns)
{
	Writer	   *writer = palloc0(sizeof(Writer));

	writer->set = set;
	writer->table = table_require(RelationGetRelid(rel));
	writer->rel = rel;
	writer->context = CurrentMemoryContext;
	writer->checks = key_checks_create(set, writer->table, generated_columns);
	writer->start = mark_local_work();
	change_encoder_init(&writer->encoder, rel, table_keys(writer->table)->identity, command_id);
	writer->leaves = writer->table->is_partitioned ? leaves_begin(writer) : NULL;
	writer->batch_context = make_batch_context(writer);
	writer_begin_batch(writer);
	lock_generators(writer->checks->generators);
	if (table_is_split(writer->table))
		writer->groups = group_writers_begin(set, rel, command_id);
	return writer;
}

/* "leaf" is NULL unless the table is partitioned. */
static Request *
request_for(Writer *writer, LeafWriter *leaf, bool waits, int site)
{
	List	  **all = waits ? &writer->replica_inserts : &writer->requests;
	List	  **own = leaf == NULL ? all : waits ? &leaf->replica_inserts : &leaf->requests;
	MemoryContext caller;
	ListCell   *cell;

	foreach(cell, *own)
	{
		if (((Request *) lfirst(cell))->site == site)
			return lfirst(cell);
	}
	caller = MemoryContextSwitchTo(writer->batch_context);
	*own = lappend(*own, apply_request(leaf ? &leaf->encoder : &writer->encoder, site));
	if (own != all)
		*all = lappend(*all, llast(*own));
	MemoryContextSwitchTo(caller);
	return llast(*own);
}

static void
put_for_home(Writer *writer, int home_number, ApplyAction action, const RowChange *change)
{
	const Home *home = &writer->table->homes[home_number];
	TupleTableSlot *old = action == APPLY_INSERT ? NULL : change->old;
	TupleTableSlot *new = action == APPLY_INSERT || action == APPLY_UPDATE ? change->new : NULL;
	LeafWriter *leaf = writer->leaves ? leaf_of(writer->leaves, old ? old : new) : NULL;

	if (home->replication == REPLICATE_MAJORITY && !is_placing_rows && !quorum_is_pinned(home->holders))
		elog(ERROR, "the majority of table \"%s\" has not been confirmed", RelationGetRelationName(writer->rel));
	if (leaf != NULL)
	{
		old = convert_row(&leaf->old, old);
		new = convert_row(&leaf->new, new);
	}
	foreach_site(site, is_placing_rows ? home->holders : home->sites)
	{
		/* Rivals for a key queue at the primary, and so cannot deadlock. */
		bool		waits = action == APPLY_INSERT && site != home->primary &&
			writer->checks->has_unique_keys;
		Request    *request = request_for(writer, leaf, waits, site);
		int			length = request->body.len;

		put_change(leaf ? &leaf->encoder : &writer->encoder, request, action,
				   site == home->primary && ItemPointerIsValid(&change->tid) ? &change->tid :
				   cursors_address_at(site, writer, change),
				   old, new);
		writer->nbytes += request->body.len - length;
	}
}

/* Most statements insert one row, and then a request would cost more than it. */
static bool
can_store_directly(const Writer *writer, const RowChange *change)
{
	return writer->direct_info != NULL && writer->leaves == NULL &&
		writer->checks->reservations == NIL && !(writer->table->modes & MODES_NOT_SYNC) &&
		writer->table->homes[change->new_home].sites == SITE_BIT(local_site());
}

static void
store_directly(Writer *writer, TupleTableSlot *row)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->context);

	ExecOpenIndices(writer->direct_info, false);
	MemoryContextSwitchTo(caller);
	insert_rows(writer->direct_info, writer->direct_estate, &row, 1, writer->encoder.command_id, false);
}

/* For its foreign keys, the row has moved if any part has. */
static void
route_to_groups(Writer *writer, const RowChange *change)
{
	RowChange	noted = *change;

	if (write_to_groups(writer, change))
		noted.old_home = NO_HOME;
	key_checks_note(writer->checks, writer->table, &noted, false);
	writer->nbytes = group_writers_bytes(writer->groups);
	writer->nrows++;
}

/*
 * A row that changes its home is deleted and inserted even at a site that has
 * both.  Whoever follows a row to its newest version then knows its home.
 */
static void
route_change(Writer *writer, const RowChange *change, bool parent_is_locked)
{
	key_checks_note(writer->checks, writer->table, change, parent_is_locked);
	reserve_replicated_values(writer, change);
	if (writer->leaves != NULL)
		leaves_note_keys(writer->leaves, change);
	if (can_store_directly(writer, change))
		store_directly(writer, change->new);
	else if (change->old != NULL && change->new != NULL && !row_moves(change))
		put_for_home(writer, change->old_home, APPLY_UPDATE, change);
	else
	{
		if (change->old != NULL)
			put_for_home(writer, change->old_home, change->new ? APPLY_MOVE_AWAY : APPLY_DELETE,
						 change);
		if (change->new != NULL)
			put_for_home(writer, change->new_home, APPLY_INSERT, change);
		if (change->old != NULL && change->new != NULL)
			cursors_note_move(writer, change);
	}
	writer->direct_info = NULL;
	writer->nrows++;
}

void
writer_finish_sent(Writer *writer)
{
	requests_finish(writer->sent);
	writer->sent = NIL;
}

/* Keys that a statement frees must be free before it takes them again. */
static void
flush_earlier_writers(const Writer *writer)
{
	ListCell   *cell;

	foreach(cell, writer->set->writers)
	{
		Writer	   *other = lfirst(cell);

		if (other->rank < writer->rank &&
			partition_root(other->table->relid) == partition_root(writer->table->relid))
			writer_flush(other);
	}
}

static void
send_batch(Writer *writer)
{
	MemoryContext caller;
	MemoryContext spare = writer->sent_context;

	if (writer->nrows == 0)
		return;
	flush_earlier_writers(writer);
	caller = MemoryContextSwitchTo(writer->batch_context);
	writer_finish_sent(writer);

	/* A reservation may wait for an insert that would wait for these rows. */
	make_reservations(writer->checks->reservations);
	sync_groups(writer);
	requests_send(writer->sent = writer->requests);
	if (writer->replica_inserts != NIL)
	{
		writer_finish_sent(writer);
		requests_send(writer->sent = writer->replica_inserts);
	}

	key_checks_run_references(writer->checks);
	if (key_checks_has_unique(writer->checks))
	{
		writer_finish_sent(writer);
		key_checks_run_unique(writer->checks);
	}
	MemoryContextSwitchTo(caller);

	if (spare != NULL)
		MemoryContextReset(spare);
	writer->sent_context = writer->batch_context;
	writer->batch_context = spare ? spare : make_batch_context(writer);
	writer_begin_batch(writer);
}

static bool
batch_is_full(const Writer *writer)
{
	return writer->nrows + list_length(writer->unplaced) >= BATCH_ROWS || writer->nbytes >= BATCH_BYTES;
}

static void
hold_unplaced(Writer *writer, const RowChange *change)
{
	MemoryContext caller;
	UnplacedRow *row;

	if (writer->unplaced_context == NULL)
		writer->unplaced_context = make_batch_context(writer);
	caller = MemoryContextSwitchTo(writer->unplaced_context);
	row = palloc(sizeof(UnplacedRow));
	row->change = *change;
	row->old = copy_row(change->old);
	row->new = copy_row(change->new);
	writer->unplaced = lappend(writer->unplaced, row);
	writer->nbytes += row->new->t_len;
	writer->set->is_unsettled |= writer->places_last;
	MemoryContextSwitchTo(caller);
}

static bool
seek_address(HTAB *addresses, int site, Oid leaf, ItemPointerData tid, HASHACTION action)
{
	uint32		address[4] = {site, leaf, ItemPointerGetBlockNumber(&tid), ItemPointerGetOffsetNumber(&tid)};
	bool		found;

	(void) hash_search(addresses, address, action, &found);
	return found;
}

void
leave_out_held_rows(const WriteSet *set, Matches *children)
{
	HASHCTL		control = {.keysize = sizeof(uint32[4]),.entrysize = sizeof(uint32[4]),
	.hcxt = CurrentMemoryContext};
	HTAB	   *held = hash_create("ddb held rows", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	int			count = 0;
	ListCell   *writer;
	ListCell   *cell;

	foreach(writer, set->writers)
	{
		const Home *homes = ((Writer *) lfirst(writer))->table->homes;

		foreach(cell, ((Writer *) lfirst(writer))->unplaced)
		{
			const UnplacedRow *row = lfirst(cell);

			if (row->old != NULL)
				(void) seek_address(held, homes[row->change.old_home].primary, row->old->t_tableOid,
									row->change.tid, HASH_ENTER);
		}
	}
	for (Match *match = children->items; match < children->items + children->count; match++)
	{
		if (!seek_address(held, match->site, match->leaf, match->tid, HASH_FIND))
			children->items[count++] = *match;
	}
	children->count = count;
	hash_destroy(held);
}

/* It waits in home 0 for its parent, or for the error, which unique keys precede. */
static int
home_without_parent(Writer *writer, ForeignKey *key, const KeyBatch *keys, int i)
{
	key = key_in_force(key, writer->table->relid);
	key_batch_add_from(write_set_suspects(writer->set, NULL, key, &key->child), keys, i);
	return 0;
}

static void
place_rows(Writer *writer, List *rows, TupleTableSlot *old, TupleTableSlot *new)
{
	ForeignKey *key = table_parent_key(writer->table);
	KeyReader	reader;
	KeyBatch	keys;
	KeyBatch	slice = {0};
	int		   *homes = NULL;
	ListCell   *cell;

	key_reader_init(&reader, &key->child);
	key_batch_init(&keys, &key->child);
	foreach(cell, rows)
	{
		(void) key_read(&reader, ExecStoreHeapTuple(((UnplacedRow *) lfirst(cell))->new, new, false));
		key_batch_add(&keys, reader.values, reader.isnull, 0);
	}

	foreach(cell, rows)
	{
		UnplacedRow *row = lfirst(cell);
		int			i = foreach_current_index(cell) % KEYS_PER_REQUEST;

		if (i == 0)
		{
			slice = key_batch_slice(&keys, foreach_current_index(cell));
			homes = lock_parents(key, &slice, VISIBLE_PARENTS, writer->set->command_id);
		}
		row->change.old = row->old ? ExecStoreHeapTuple(row->old, old, false) : NULL;
		row->change.new = ExecStoreHeapTuple(row->new, new, false);
		row->change.new_home = homes[i] != NO_HOME ?
			homes[i] :
			home_without_parent(writer, key, &slice, i);
		route_change(writer, &row->change, true);
		if (writer->nrows >= BATCH_ROWS)
			send_batch(writer);
	}
}

void
writer_place_unplaced(Writer *writer)
{
	TupleDesc	desc = RelationGetDescr(writer->rel);
	List	   *rows = writer->unplaced;
	MemoryContext caller;
	TupleTableSlot *old;
	TupleTableSlot *new;

	if (rows == NIL || writer->places_last)
		return;
	caller = MemoryContextSwitchTo(writer->unplaced_context);
	old = MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple);
	new = MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple);
	writer->unplaced = NIL;
	place_rows(writer, rows, old, new);
	ExecDropSingleTupleTableSlot(old);
	ExecDropSingleTupleTableSlot(new);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(writer->unplaced_context);
}

void
writer_flush(Writer *writer)
{
	writer_place_unplaced(writer);
	send_batch(writer);
}

void
writer_sync(Writer *writer)
{
	writer_flush(writer);
	writer_finish_sent(writer);
}

/* NO_HOME if only the parent can tell. */
static int
home_of_follower(const Writer *writer, const RowChange *change)
{
	ForeignKey *key = table_parent_key(writer->table);

	if (change->old != NULL && !columns_differ(key->child.columns, change->old, change->new))
		return change->old_home;
	slot_getallattrs(change->new);
	for (int i = 0; i < key->child.ncolumns; i++)
	{
		if (change->new->tts_isnull[key->child_attnums[i] - 1])
			return 0;
	}
	return NO_HOME;
}

static int
home_of_new_row(const Writer *writer, const RowChange *change)
{
	GlobalTable *table = writer->table;
	int			home;

	if (table->follows_parent)
		return home_of_follower(writer, change);
	slot_getallattrs(change->new);
	home = home_by_predicate(table, change->new->tts_values, change->new->tts_isnull);

	/*
	 * A derived row that fits nowhere has no parent, which is the error to
	 * give.
	 */
	if (home == NO_HOME && (table->parent == NULL || key_in_force(table_parent_key(table), table->relid) == NULL))
		raise_no_fragment(writer->rel, change->new);
	return Max(home, 0);
}

static void
flush_full_batch(Writer *writer)
{
	List	   *generators = writer->checks->generators;

	writer_flush(writer);
	if (generators != NIL && ++writer->nbatches % BATCHES_PER_GENERATOR_LOCK == 0 &&
		!writer->places_last)
	{
		writer_finish_sent(writer);
		unlock_generators(generators);
		lock_generators(generators);
	}
}

/* Once a row has other values there than the defaults gave, all keys are checked. */
static void
check_generated_columns(Writer *writer, TupleTableSlot *before, TupleTableSlot *after)
{
	if (columns_differ(writer->checks->generated_columns, before, after))
		writer->checks->generated_columns = NULL;
}

static bool
sees_latest_rows(Oid function, void *context)
{
	return func_volatile(function) == PROVOLATILE_VOLATILE && function_reads_tables(function);
}

static bool
calls_watcher(Node *node, void *context)
{
	return node != NULL && (check_functions_in_node(node, sees_latest_rows, context) ||
							expression_tree_walker(node, calls_watcher, context));
}

bool
writer_is_watched(Writer *writer)
{
	const TupleConstr *constraints = RelationGetDescr(writer->rel)->constr;
	const TriggerDesc *triggers = writer->rel->trigdesc;

	if (writer->knows_if_watched)
		return writer->is_watched;
	for (int i = 0; constraints != NULL && i < constraints->num_check; i++)
		writer->is_watched |= calls_watcher(stringToNode(constraints->check[i].ccbin), NULL);
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
		writer->is_watched |= triggers->triggers[i].tgqual != NULL &&
			calls_watcher(stringToNode(triggers->triggers[i].tgqual), NULL);
	writer->knows_if_watched = true;
	return writer->is_watched;
}

bool
writer_admit(Writer *writer, Triggers *triggers, RowChange *change)
{
	TupleTableSlot *before = change->old;
	bool		is_watched = (writer->nrows > 0 || writer->unplaced != NIL) && writer_is_watched(writer);
	bool		must_settle = writer->set->is_unsettled && (is_watched || triggers_use(triggers, USES_DERIVED_ROWS));
	bool		is_wanted;

	if (must_settle || is_watched || triggers_use(triggers, USES_TABLE))
	{
		write_set_sync(writer->set);
		writer_sync(writer);
	}
	if (must_settle)
		write_set_settle(writer->set);
	if (before == NULL && writer->checks->generated_columns != NULL &&
		has_before_row_triggers(triggers))
		before = ExecCopySlot(MakeSingleTupleTableSlot(change->new->tts_tupleDescriptor,
													   &TTSOpsVirtual), change->new);
	is_wanted = writer->leaves ? leaves_admit(writer->leaves, triggers, change) :
		triggers_before_row(triggers, change->old, change->new);
	if (before != NULL && change->new != NULL && writer->checks->generated_columns != NULL)
		check_generated_columns(writer, before, change->new);
	if (before != change->old)
		ExecDropSingleTupleTableSlot(before);
	return is_wanted;
}

void
writer_write(Writer *writer, RowChange *change)
{
	bool		only_follows = change->new_home != NO_HOME;

	change->changes_leaf = writer->leaves != NULL && change->old != NULL && change->new != NULL &&
		change->old->tts_tableOid != change->new->tts_tableOid;
	if (change->new != NULL && !only_follows)
		change->new_home = home_of_new_row(writer, change);
	if (change->new != NULL && change->new_home == NO_HOME)
		hold_unplaced(writer, change);
	else if (writer->groups != NIL)
		route_to_groups(writer, change);
	else
		route_change(writer, change, only_follows);

	if (batch_is_full(writer) && !writer->is_for_group)
		flush_full_batch(writer);
}

void
writer_after_row(Writer *writer, Triggers *triggers, const RowChange *change)
{
	if (triggers != NULL && writer_is_watched(writer))
		writer_sync(writer);
	if (writer->leaves != NULL)
		leaves_after_row(writer->leaves, triggers, change);
	else
		triggers_after_row(triggers, change->old, change->new);
}

StoredVersion
writer_find_stored(Writer *writer, TupleTableSlot *row)
{
	RowChange	change = {.new = row};
	GlobalTable *leaf = writer->leaves ? table_require(row->tts_tableOid) : writer->table;
	RowConverter converter = make_converter(writer->table, leaf);
	StoredVersion version = {0};
	int			home;

	if (table_is_split(writer->table))
		return version;
	writer_flush(writer);
	home = home_of_new_row(writer, &change);
	if (home == NO_HOME)
	{
		ForeignKey *key = table_parent_key(writer->table);
		KeyReader	reader;
		KeyBatch	keys;

		key_reader_init(&reader, &key->child);
		key_batch_init(&keys, &key->child);
		(void) key_read(&reader, row);
		key_batch_add(&keys, reader.values, reader.isnull, 0);
		home = lock_parents(key, &keys, LATEST_PARENTS, writer->set->command_id)[0];
	}
	version = stored_version(leaf->relid, Max(home, 0), row_name(leaf->relid, convert_row(&converter, row)),
							 writer->encoder.command_id);
	if (converter.row != NULL)
		ExecDropSingleTupleTableSlot(converter.row);
	return version;
}

void
writer_insert(Writer *writer, TupleTableSlot *row)
{
	RowChange	change = {.new = row,.new_home = NO_HOME};

	writer_write(writer, &change);
}

void
writer_end(Writer *writer)
{
	writer->places_last = false;
	writer_sync(writer);
	group_writers_end(writer->groups);
	part_checks_end(writer->part_checks);
	writer->part_checks = NULL;
	if (writer->leaves != NULL)
		leaves_end(writer->leaves);
	writer->leaves = NULL;
	if (writer->checks->generators == NIL)
		return;
	unlock_generators(writer->checks->generators);
	if (participants_writing() != 0)
		(void) secure_issued_values(writer->checks->generators, writer->start);
}
