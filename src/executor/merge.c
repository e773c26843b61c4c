/*
 * merge.c
 *		MERGE by the general path.
 *
 * The plan joins the source to the table.  An action is chosen for each of its
 * rows, and the old rows that need it are then locked together.  The choice is
 * made again only for a row that has changed meanwhile.
 */
#include "postgres.h"

#include "compat.h"
#include "executor/modification.h"

static ExprContext *
context_for(Modification *modification, TupleTableSlot *source, TupleTableSlot *old)
{
	ExprContext *econtext = modification->node->ps.ps_ExprContext;

	econtext->ecxt_scantuple = old;
	econtext->ecxt_innertuple = source;
	econtext->ecxt_outertuple = NULL;
	return econtext;
}

/* NULL if nothing is to be done. */
static MergeActionState *
first_that_applies(List *actions, ExprContext *econtext)
{
	ListCell   *cell;

	foreach(cell, actions)
	{
		MergeActionState *action = lfirst(cell);

		if (ExecQual(action->mas_whenqual, econtext))
			return action->mas_action->commandType == CMD_NOTHING ? NULL : action;
	}
	return NULL;
}

static MergeActionState *
choose_for_source_alone(Modification *modification, TupleTableSlot *source)
{
	return first_that_applies(merge_actions_without_target(modification->info),
							  context_for(modification, source, NULL));
}

static void *
choose_action(Modification *modification, TupleTableSlot *source)
{
	ResultRelInfo *info = modification->info;
	ExprContext *econtext;
	RowChange	change;

	begin_row(modification);
	if (!has_old_row(modification, source))
		return choose_for_source_alone(modification, source);
	read_old_row(modification, source, &change);
	econtext = context_for(modification, source, change.old);
	return first_that_applies(merge_has_source(info, econtext) ? merge_actions_with_both(info) :
							  merge_actions_without_source(info), econtext);
}

/* "change" has the old row, if there is one. */
static void
run_action(Modification *modification, MergeActionState *action, RowChange *change)
{
	ModifyTableState *node = modification->node;
	TupleTableSlot *source = modification->batch_slot;
	CmdType		operation;

	if (action == NULL)
		return;
	operation = action->mas_action->commandType;
	if (operation != CMD_INSERT && modification->info->ri_WithCheckOptions != NIL)
		ExecWithCheckOptions(operation == CMD_UPDATE ? WCO_RLS_MERGE_UPDATE_CHECK :
							 WCO_RLS_MERGE_DELETE_CHECK,
							 modification->info, change->old, node->ps.state);
	(void) context_for(modification, source, change->old);
	if (operation != CMD_DELETE)
		change->new = inserted_row(modification, ExecProject(action->mas_proj));
	if (!write_change(modification, change))
		return;

	*(operation == CMD_INSERT ? &node->mt_merge_inserted :
	  operation == CMD_UPDATE ? &node->mt_merge_updated : &node->mt_merge_deleted) += 1;
	merge_set_action(node, action);
	(void) report_change(modification, change, source);
}

/* Returns whether the source's row, if there is one, still has its match. */
static bool
merge_newer_version(Modification *modification, const SourceRow *row, RowChange *change,
					bool had_source)
{
	ResultRelInfo *info = modification->info;
	TupleTableSlot *joined = recheck_source_row(modification, row, change);
	ExprContext *econtext = context_for(modification, modification->batch_slot, change->old);
	bool		has_source = had_source && joined != NULL && has_old_row(modification, joined) &&
		merge_has_source(info, econtext);

	/* Only an inner join gives nothing, and then there are no other actions. */
	if (had_source && joined == NULL)
		return true;
	run_action(modification,
			   first_that_applies(has_source ? merge_actions_with_both(info) :
								  merge_actions_without_source(info), econtext), change);
	return has_source || !had_source;
}

static void
merge_row(Modification *modification, const SourceRow *row)
{
	TupleTableSlot *source = modification->batch_slot;
	RowChange	change = {.new_home = NO_HOME};
	RowChange	insertion = {.new_home = NO_HOME};
	bool		had_source;

	begin_row(modification);
	if (row->lock != NULL)
		read_old_row(modification, source, &change);
	if (row->lock == NULL || row->lock->outcome == ROW_LOCKED)
	{
		run_action(modification, row->action, &change);
		return;
	}

	had_source = list_member_ptr(merge_actions_with_both(modification->info), row->action);
	if (row->lock->outcome == ROW_SKIPPED ? had_source :
		!merge_newer_version(modification, row, &change, had_source))
		run_action(modification, choose_for_source_alone(modification, source), &insertion);
}

void
run_merge(Modification *modification)
{
	SourceRow  *row;

	while ((row = next_locked_row(modification, choose_action)) != NULL)
		merge_row(modification, row);
}
