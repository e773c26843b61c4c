/*
 * upsert.c
 *		INSERT ... ON CONFLICT by the general path.
 *
 * The sites are asked for the keys of a batch of rows.  Those that they have are
 * locked and updated.  The others are inserted in a subtransaction: if a rival has
 * taken one of the keys meanwhile, that is rolled back, and the keys are sought again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/group_keys.h"
#include "catalog/namespace.h"
#include "catalog/partitions.h"
#include "compat.h"
#include "executor/arbiter.h"
#include "executor/key_checks.h"
#include "executor/modification.h"
#include "executor/nodeModifyTable.h"
#include "executor/spread.h"
#include "utils/lsyscache.h"

/* A rival's row may be gone again by the time that it is sought, or be a merged one that has half arrived. */
#define MAX_FRUITLESS_SEARCHES 10

typedef struct Proposal
{
	HeapTuple	row;
	bool		is_settled;

	/* What came of it, if anything. */
	HeapTuple	old;
	HeapTuple	written;
} Proposal;

typedef struct Upsert
{
	Modification *modification;
	List	   *arbiters;		/* UniqueKeys */
	LockRules	rules;
	bool		updates;
	TupleTableSlot *proposed;

	List	   *batch;			/* Proposals */
	List	   *inserts;		/* those of them that met no conflict */
	int			nresolved;		/* how many open ones the last search got
								 * through */
} Upsert;

/* The table's keys and exclusion constraints, and any others of the batch's partitions. */
static List *
unique_keys_of(GlobalTable *table, List *batch)
{
	List	   *keys = list_copy(table_keys(table)->exclusive);
	ListCell   *proposal;
	ListCell   *cell;

	foreach(proposal, distinctive_leaves(table) != NIL ? batch : NIL)
	{
		Oid			leaf = ((Proposal *) lfirst(proposal))->row->t_tableOid;

		foreach(cell, table_keys(table_get(leaf))->exclusive)
		{
			if (!list_member_ptr(keys, lfirst(cell)) &&
				is_partition_of(((UniqueKey *) lfirst(cell))->declared_on, table->relid))
				keys = lappend(keys, lfirst(cell));
		}
	}
	return keys;
}

static List *
arbiters_of(const Modification *modification, List *batch)
{
	List	   *indexes = modification->info->ri_onConflictArbiterIndexes;
	List	   *arbiters = NIL;
	ListCell   *cell;

	foreach(cell, unique_keys_of(modification->writer->table, batch))
	{
		UniqueKey  *unique = lfirst(cell);

		if (indexes == NIL || list_member_oid(indexes, unique->key.index))
			arbiters = lappend(arbiters, unique);
	}
	return arbiters;
}

static void
gather_proposals(Upsert *upsert)
{
	Modification *modification = upsert->modification;
	int			limit = batch_limit(modification);
	Size		bytes = 0;
	TupleTableSlot *source;

	MemoryContextReset(modification->batch_context);
	upsert->batch = NIL;
	while (list_length(upsert->batch) < limit && bytes < LOCK_BATCH_BYTES &&
		   (source = next_source_row(modification)) != NULL)
	{
		RowChange	change = {.new_home = NO_HOME};
		MemoryContext caller;
		Proposal   *proposal;

		begin_row(modification);
		change.new = inserted_row(modification, source);
		if (!prepare_change(modification, &change))
			continue;
		caller = MemoryContextSwitchTo(modification->batch_context);
		proposal = palloc0(sizeof(Proposal));
		proposal->row = copy_row(change.new);
		upsert->batch = lappend(upsert->batch, proposal);
		MemoryContextSwitchTo(caller);
		bytes += proposal->row->t_len;
	}
}

/* Returns whether that changes an arbiter's key, which later rows may then meet or miss. */
static bool
update_stored_row(Upsert *upsert, Proposal *proposal, Conflict *conflict)
{
	Modification *modification = upsert->modification;
	ResultRelInfo *info = modification->info;
	ExprContext *econtext = modification->node->ps.ps_ExprContext;
	RowChange	change = {.old_home = conflict->home,.tid = conflict->lock.tid,.new_home = NO_HOME};
	ListCell   *cell;

	if (conflict->is_written)
		raise_second_write(CMD_INSERT);
	begin_row(modification);
	change.old = ExecStoreHeapTuple(conflict->lock.row, modification->old_row, false);
	econtext->ecxt_scantuple = change.old;
	econtext->ecxt_innertuple = ExecStoreHeapTuple(proposal->row, upsert->proposed, false);
	econtext->ecxt_outertuple = NULL;

	/* The user's condition must not see a row that is hidden. */
	if (info->ri_WithCheckOptions != NIL)
	{
		ExecWithCheckOptions(WCO_RLS_CONFLICT_CHECK, info, change.old, modification->node->ps.state);
		ExecWithCheckOptions(VIEW_CONFLICT_CHECK, info, change.old, modification->node->ps.state);
	}
	if (!ExecQual(info->ri_onConflict->oc_WhereClause, econtext))
		return false;
	change.new = inserted_row(modification, ExecProject(info->ri_onConflict->oc_ProjInfo));
	if (!write_change(modification, &change))
		return false;

	conflict->is_written = true;
	proposal->old = conflict->lock.row;
	proposal->written = copy_row(change.new);
	foreach(cell, upsert->arbiters)
	{
		if (columns_differ(((UniqueKey *) lfirst(cell))->columns, change.old, change.new))
			return true;
	}
	return false;
}

/* Returns the conflict that row "i" has, or else takes its keys for it. */
static Conflict *
claim_keys(const Upsert *upsert, List *searches, int i, Oid leaf)
{
	ListCell   *cell;

	foreach(cell, searches)
	{
		UniqueKey  *unique = list_nth(upsert->arbiters, foreach_current_index(cell));
		Conflict   *conflict = ((Conflict **) lfirst(cell))[i];

		if (unique->deferral.is_deferrable &&
			(unique->key.relid == upsert->modification->writer->table->relid ||
			 unique->key.relid == leaf))
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("ON CONFLICT does not support deferrable unique constraints/exclusion constraints as arbiters"),
					errtableconstraint(upsert->modification->info->ri_RelationDesc,
									   get_rel_name(unique->key.index)));
		if (conflict != NULL && key_is_taken(conflict))
			return conflict;
	}
	foreach(cell, searches)
	{
		if (((Conflict **) lfirst(cell))[i] != NULL)
			((Conflict **) lfirst(cell))[i]->is_written = true;
	}
	return NULL;
}

/* Another part of the statement may hold rows of the table that have no home yet. */
static void
store_earlier_rows(const Writer *own)
{
	ListCell   *cell;

	write_set_flush(own->set);
	foreach(cell, own->set->writers)
	{
		const Writer *other = lfirst(cell);

		if (other != own && other->unplaced != NIL &&
			partition_root(other->table->relid) == partition_root(own->table->relid))
			write_set_settle(own->set);
	}
}

/* Settles the proposals that conflict, and sets "inserts".  Returns whether any did. */
static bool
resolve_conflicts(Upsert *upsert, List *open, bool trusts_generated_keys)
{
	Modification *modification = upsert->modification;
	const Bitmapset *generated = modification->writer->checks->generated_columns;
	bool		locks = upsert->updates || IsolationUsesXactSnapshot();
	List	   *searches = NIL;
	List	   *rows = NIL;
	bool		found = false;
	ListCell   *cell;

	store_earlier_rows(modification->writer);
	foreach(cell, open)
		rows = lappend(rows, ((Proposal *) lfirst(cell))->row);
	foreach(cell, upsert->arbiters)
		searches = lappend(searches,
						   find_conflicts(modification->info->ri_RelationDesc, lfirst(cell), rows,
										  trusts_generated_keys ? generated : NULL,
										  locks ? &upsert->rules : NULL));
	upsert->inserts = NIL;
	upsert->nresolved = 0;
	foreach(cell, open)
	{
		Proposal   *proposal = lfirst(cell);
		Conflict   *conflict = claim_keys(upsert, searches, upsert->nresolved++,
										  proposal->row->t_tableOid);

		if (conflict == NULL)
			upsert->inserts = lappend(upsert->inserts, proposal);

		/* One that repeats an insert's key is open until that has succeeded. */
		proposal->is_settled = conflict != NULL && conflict->is_stored;
		found |= proposal->is_settled;
		if (conflict != NULL && upsert->updates && update_stored_row(upsert, proposal, conflict))
			break;
	}
	return found;
}

static bool
insert_proposals(void *arg)
{
	Upsert	   *upsert = arg;
	Writer	   *own = upsert->modification->writer;
	Writer	   *writer = writer_begin(own->set, own->rel, own->encoder.command_id,
									  own->checks->generated_columns);
	ListCell   *cell;

	foreach(cell, upsert->inserts)
		writer_insert(writer, ExecStoreHeapTuple(((Proposal *) lfirst(cell))->row,
												 upsert->proposed, false));
	writer_end(writer);
	return true;
}

/* Returns the error, if one of the rows had a key that is taken. */
static ErrorData *
try_inserts(Upsert *upsert)
{
	WriteSet   *writes = upsert->modification->takeover->writes;
	ErrorData  *error = NULL;
	ListCell   *cell;

	if (upsert->inserts == NIL)
		return NULL;
	write_set_sync(writes);
	if (!try_in_subtransaction(insert_proposals, upsert, ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION,
							   &error))
	{
		if (error->sqlerrcode != ERRCODE_UNIQUE_VIOLATION &&
			error->sqlerrcode != ERRCODE_EXCLUSION_VIOLATION)
			ReThrowError(error);
		writes->has_undone_rows = true;
		return error;
	}
	foreach(cell, upsert->inserts)
		((Proposal *) lfirst(cell))->written = ((Proposal *) lfirst(cell))->row;
	return NULL;
}

static bool
violates_arbiter(const Upsert *upsert, const ErrorData *error)
{
	Oid			index = error->constraint_name == NULL || error->schema_name == NULL ? InvalidOid :
		get_relname_relid(error->constraint_name, get_namespace_oid(error->schema_name, true));
	ListCell   *cell;

	foreach(cell, upsert->arbiters)
	{
		Oid			arbiter = ((UniqueKey *) lfirst(cell))->key.index;

		if (index == arbiter || is_partition_of(index, arbiter))
			return true;
	}
	return false;
}

static List *
open_among(List *proposals)
{
	List	   *open = NIL;
	ListCell   *cell;

	foreach(cell, proposals)
	{
		if (!((Proposal *) lfirst(cell))->is_settled)
			open = lappend(open, lfirst(cell));
	}
	return open;
}

static void
settle_batch(Upsert *upsert)
{
	ErrorData  *error = NULL;
	int			misses = 0;

	for (List *open = upsert->batch; open != NIL; open = open_among(open))
	{
		if (!resolve_conflicts(upsert, open, error == NULL) && error != NULL)
		{
			if (!violates_arbiter(upsert, error))
				ReThrowError(error);
			if (++misses == MAX_FRUITLESS_SEARCHES)
				raise_write_conflict(TM_Updated);
		}
		error = try_inserts(upsert);
		for (int i = 0; i < upsert->nresolved && error == NULL; i++)
			((Proposal *) list_nth(open, i))->is_settled = true;
	}
}

static void
report_batch(Upsert *upsert)
{
	Modification *modification = upsert->modification;
	ListCell   *cell;

	foreach(cell, upsert->batch)
	{
		Proposal   *proposal = lfirst(cell);
		RowChange	change = {0};

		if (proposal->written == NULL)
			continue;
		begin_row(modification);
		change.new = ExecStoreHeapTuple(proposal->written, upsert->proposed, false);
		if (proposal->old != NULL)
			change.old = ExecStoreHeapTuple(proposal->old, modification->old_row, false);
		(void) report_change(modification, &change, NULL);
	}
}

void
run_upsert(Modification *modification)
{
	EState	   *estate = modification->node->ps.state;
	Upsert		upsert = {modification};

	upsert.updates = modification->info->ri_onConflict != NULL;
	upsert.proposed = ExecInitExtraTupleSlot(estate, modification->new_row->tts_tupleDescriptor,
											 &TTSOpsHeapTuple);

	/*
	 * DO NOTHING locks a row only to learn whether the transaction's snapshot
	 * has it.
	 */
	upsert.rules.mode = upsert.updates ? LockTupleNoKeyExclusive : LockTupleKeyShare;
	upsert.rules.statement = upsert.updates ? CMD_INSERT : CMD_NOTHING;
	upsert.rules.wait_policy = LockWaitBlock;
	upsert.rules.command_id = estate->es_output_cid;
	upsert.rules.returns_rows = upsert.updates;
	upsert.rules.snapshot = IsolationUsesXactSnapshot() ? estate->es_snapshot : NULL;

	for (gather_proposals(&upsert); upsert.batch != NIL; gather_proposals(&upsert))
	{
		MemoryContext caller = MemoryContextSwitchTo(modification->batch_context);

		upsert.arbiters = arbiters_of(modification, upsert.batch);
		settle_batch(&upsert);
		report_batch(&upsert);
		MemoryContextSwitchTo(caller);
	}
}
