/*
 * ddl_rows.c
 *		Schema changes that could leave copies unlike, or rows in the wrong place.
 *
 * Beforehand each site keeps only the rows that it is the primary of, so that the
 * change is made once to each row.  Afterward they are placed like adopted ones.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/partitions.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "commands/ddl_change.h"
#include "commands/definition.h"
#include "commands/movement.h"
#include "executor/apply.h"
#include "miscadmin.h"
#include "transaction/serve.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

static void
delete_replicas(Relation rel, GlobalTable *table)
{
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row",
													  ALLOCSET_DEFAULT_SIZES);
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);
	TupleTableSlot *row = table_slot_create(rel, NULL);
	HomeFinder	finder;

	home_finder_init(&finder, table, snapshot);
	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		CHECK_FOR_INTERRUPTS();
		if (table->homes[home_of_stored_row(&finder, row)].first != local_site())
			delete_row(rel, &row->tts_tid, GetCurrentCommandId(true), true);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	home_finder_end(&finder);
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(row_context);
}

static void
handle_drop_replicas(Call *call)
{
	Relation	rel = table_open(get_relation(call, AccessExclusiveLock), NoLock);
	GlobalTable *table = table_require(RelationGetRelid(rel));
	int			nest_level = NewGUCNestLevel();

	if (has_replicas(table) && !table->is_partitioned)
		delete_replicas(rel, table);
	AtEOXact_GUC(false, nest_level);

	/* Older snapshots cannot tell where the rows are any more. */
	layout_store(table->relid, &table->layout);
	remember_old_layouts(NIL);
	table_close(rel, NoLock);
}

void
rows_init(void)
{
	serve_register(REQUEST_DROP_REPLICAS, handle_drop_replicas);
}

/* Each parent comes before its children. */
static List *
add_family(List *relids, Oid relid, bool with_children)
{
	ListCell   *member;
	ListCell   *cell;

	check_stack_depth();
	foreach(member, partition_tree(relid))
	{
		relids = lappend_oid(list_delete_oid(relids, lfirst_oid(member)), lfirst_oid(member));
		foreach(cell, with_children ?
				table_keys(table_require(lfirst_oid(member)))->referenced_by : NIL)
		{
			ForeignKey *key = lfirst(cell);

			if (key->places_child)
				relids = add_family(relids, key->child.relid, true);
		}
	}
	return relids;
}

List *
tables_to_place(List *relids, bool may_move)
{
	List	   *all = NIL;
	ListCell   *cell;

	foreach(cell, relids)
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		if (may_move && (table_is_split(table) || table->layout.method == LAYOUT_GROUP))
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot change what the predicates of vertical fragments use"),
					errhint("Give the table another layout first."));
		if (may_move || (has_replicas(table) && !table_is_split(table)))
			all = add_family(all, lfirst_oid(cell), may_move);
	}
	return all;
}

/* A child's home is told by its parent, so children go first. */
void
drop_replicas(List *relids)
{
	for (int i = list_length(relids) - 1; i >= 0; i--)
	{
		List	   *requests = NIL;

		foreach_site(site, federation_require()->sites)
		{
			Request    *request = request_new(site, REQUEST_DROP_REPLICAS, INVOLVE_WRITE);

			request->role = relation_owner(list_nth_oid(relids, i));
			put_relation(request, list_nth_oid(relids, i));
			requests = lappend(requests, request);
		}
		requests_run(requests);
	}
}

/* The stored text may mean something else by now, or nothing. */
void
recheck_predicates(List *relids)
{
	ListCell   *cell;
	ListCell   *fragment;

	foreach(cell, relids)
	{
		Relation	rel = table_open(lfirst_oid(cell), NoLock);
		Layout		layout = layout_require(lfirst_oid(cell));
		List	   *predicates = NIL;
		SavedRole	role = role_assume(rel->rd_rel->relowner);
		int			nest_level = settings_pin();

		foreach(fragment, layout.fragments)
		{
			const char *source = ((Fragment *) lfirst(fragment))->predicate;

			predicates = lappend(predicates, source ? predicate_parse(rel, source) : NULL);
		}
		if (layout.method == LAYOUT_PREDICATE)
			check_no_overlap(rel, layout.fragments, predicates, NULL);
		settings_unpin(nest_level);
		role_restore(role);
		definition_send_expression((Node *) predicates, other_sites());
		table_close(rel, NoLock);
	}
}

void
place_rows_anew(List *relids)
{
	List	   *changes = NIL;
	ListCell   *cell;

	foreach(cell, relids)
	{
		LayoutChange *change = make_layout_change(lfirst_oid(cell),
												  table_require(lfirst_oid(cell))->layout.method,
												  NIL);

		change->was_global = true;
		changes = lappend(changes, change);
	}
	if (changes != NIL)
		move_rows(changes);
}
