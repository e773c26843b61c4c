/*
 * view_writer.c
 *		Routing a partitioned view's rows to the writers of its members.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_trigger.h"
#include "catalog/stale.h"
#include "executor/member_moves.h"
#include "executor/view_writer.h"
#include "planner/far_sql.h"
#include "rewrite/rewriteHandler.h"
#include "utils/rel.h"

struct ViewWriter
{
	PartitionedView *view;
	WriteOptions options;
	MemoryContext context;
	MemberWriter **members;		/* NULL until they get a row */
};

void
require_no_row_triggers(Relation view)
{
	int			count = 0;

	for (int i = 0; view->trigdesc != NULL && i < view->trigdesc->numtriggers; i++)
		count += TRIGGER_FOR_ROW(view->trigdesc->triggers[i].tgtype) != 0;
	if (count > 1)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("partitioned view \"%s\" cannot have INSTEAD OF triggers of its own",
					   RelationGetRelationName(view)),
				errhint("Put triggers on its members."));
}

ViewWriter *
view_writer_begin(PartitionedView *view, const WriteOptions *options)
{
	ViewWriter *writer = palloc0(sizeof(ViewWriter));

	writer->view = view;
	writer->options = *options;
	writer->context = CurrentMemoryContext;
	writer->members = palloc0(view->nmembers * sizeof(MemberWriter *));
	return writer;
}

static MemberWriter *
writer_of(ViewWriter *writer, int number, CmdType operation)
{
	PartitionedView *view = writer->view;
	MemoryContext caller;

	if (writer->members[number] != NULL)
		return writer->members[number];
	require_member_writable(view, &view->members[number], operation);
	if (writer->options.upsert != NULL && writer->options.upsert->columns != NIL)
		require_member_writable(view, &view->members[number], CMD_UPDATE);
	caller = MemoryContextSwitchTo(writer->context);
	writer->members[number] = member_writer_begin(view->desc, &view->members[number],
												  view->members[number].relid == view->relid ?
												  writer->options.role :
												  view->check_as,
												  &writer->options);
	MemoryContextSwitchTo(caller);
	return writer->members[number];
}

/* Such a column is null so far, which passes the CHECKs of several members. */
static void
refuse_member_default(const PartitionedView *view, const Bitmapset *defaults)
{
	Relation	rel = relation_open(view->relid, NoLock);

	for (int attnum = -1; (attnum = bms_next_member(view->placement_columns, attnum)) >= 0;)
	{
		if (bms_is_member(attnum, defaults) && is_table_default(build_column_default(rel, attnum)))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot choose a member of view \"%s\" by a member's default for column \"%s\"",
						   RelationGetRelationName(rel), NameStr(TupleDescAttr(view->desc, attnum - 1)->attname)),
					errhint("Give the column a value, or a default on the view with ALTER VIEW."));
	}
	relation_close(rel, NoLock);
}

static int
member_for(const ViewWriter *writer, TupleTableSlot *row, const Bitmapset *defaults)
{
	const PartitionedView *view = writer->view;
	int			second = PREDICATE_NONE;

	slot_getallattrs(row);
	if (bms_overlap(defaults, view->placement_columns))
		(void) predicate_set_match(view->predicates, row->tts_values, row->tts_isnull, &second);
	if (second != PREDICATE_NONE)
		refuse_member_default(view, defaults);
	return member_of_row(view, row->tts_values, row->tts_isnull);
}

MemberWriter *
view_writer_insert(ViewWriter *writer, TupleTableSlot *row, const Bitmapset *defaults)
{
	MemberWriter *member = writer_of(writer, member_for(writer, row, defaults), CMD_INSERT);

	member_insert(member, row, defaults);
	return member;
}

static MemberWriter *
move_row(ViewWriter *writer, int from, int to, const OldRow *old, TupleTableSlot *row,
		 const Bitmapset *defaults)
{
	const Member *members = writer->view->members;
	MemberWriter *target;

	if (OidIsValid(members[from].other_server) || OidIsValid(members[to].other_server))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot move a row from %s to %s", describe_member(members[from].relid),
					   describe_member(members[to].relid)),
				errdetail("Another foreign-data wrapper cannot prepare transactions."));
	if (members[from].has_hidden_columns)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot move a row out of %s, which has columns that the view lacks", describe_member(members[from].relid)),
				errhint("Call ddb.create_partitioned_view() again."));
	note_member_move(writer->view->relid, members[from].relid, members[to].relid, old->values, row);
	member_delete(writer_of(writer, from, CMD_UPDATE), old, true);
	target = writer_of(writer, to, CMD_UPDATE);
	member_insert(target, row,
				  bms_union(defaults,
							bms_difference(members[to].generated_columns,
										   writer->options.updated_columns)));
	return target;
}

MemberWriter *
view_writer_update(ViewWriter *writer, int member, const OldRow *old, TupleTableSlot *row,
				   const Bitmapset *defaults)
{
	int			target = bms_overlap(writer->options.updated_columns, writer->view->placement_columns) ?
		member_for(writer, row, defaults) : member;

	if (target != member)
		return move_row(writer, member, target, old, row, defaults);
	member_update(writer_of(writer, member, CMD_UPDATE), old, row, defaults);
	return writer->members[member];
}

MemberWriter *
view_writer_delete(ViewWriter *writer, int member, const OldRow *old)
{
	member_delete(writer_of(writer, member, CMD_DELETE), old, false);
	return writer->members[member];
}

/* In this order: links work while this server does, and other wrappers cannot undo. */
typedef enum MemberKind
{
	MEMBER_LINKED,
	MEMBER_LOCAL,
	MEMBER_OTHER
} MemberKind;

static void
send_to(ViewWriter *writer, MemberKind kind, const PlannedStmt *last_of)
{
	for (int i = 0; i < writer->view->nmembers; i++)
	{
		const Member *member = &writer->view->members[i];

		if (writer->members[i] != NULL &&
			kind ==
			(member->linked ? MEMBER_LINKED :
			 OidIsValid(member->other_server) ? MEMBER_OTHER :
			 MEMBER_LOCAL))
			member_writer_send(writer->members[i], last_of);
	}
}

static uint64
wait_for_members(ViewWriter *writer)
{
	uint64		processed = 0;

	for (int i = 0; i < writer->view->nmembers; i++)
		processed += writer->members[i] ? member_writer_wait(writer->members[i]) : 0;
	return processed;
}

void
view_writer_flush(ViewWriter *writer)
{
	send_to(writer, MEMBER_LINKED, NULL);
	send_to(writer, MEMBER_LOCAL, NULL);
	(void) wait_for_members(writer);
}

uint64
view_writer_finish(ViewWriter *writer, const PlannedStmt *last_of)
{
	int			used = 0;

	for (int i = 0; i < writer->view->nmembers; i++)
		used += writer->members[i] != NULL;
	if (used == 1)
		send_to(writer, MEMBER_LINKED, last_of);
	view_writer_flush(writer);
	send_to(writer, MEMBER_OTHER, NULL);
	return wait_for_members(writer);
}

void
view_writer_end(ViewWriter *writer)
{
	for (int i = 0; i < writer->view->nmembers; i++)
	{
		if (writer->members[i] != NULL)
			member_writer_end(writer->members[i]);
	}
}
