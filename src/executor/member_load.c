/*
 * member_load.c
 *		Loading many rows straight into a member that is stored here.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "compat.h"
#include "executor/member_load.h"
#include "executor/writer.h"
#include "planner/containment.h"

#define ROWS_PER_INSERT 256
#define BYTES_PER_INSERT ((Size) 256 * 1024)

struct MemberLoad
{
	EState	   *estate;
	ResultRelInfo *info;
	int		   *sources;		/* for each column, the view's, or 0 */
	ExprState **defaults;
	TupleTableSlot *rows[ROWS_PER_INSERT];
	int			nrows;
	Size		nbytes;
	uint64		processed;
};

static bool
is_plain_table(Relation rel)
{
	TriggerDesc *triggers = rel->trigdesc;

	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
	{
		if (TupleDescAttr(RelationGetDescr(rel), attnum - 1)->atthasdef &&
			calls_volatile_user_function(build_column_default(rel, attnum)))
			return false;
	}
	return rel->rd_rel->relkind == RELKIND_RELATION && !rel->rd_rel->relispartition &&
		!rel->rd_rel->relrowsecurity && rel->rd_rules == NULL &&
		(triggers == NULL ||
		 !(triggers->trig_insert_before_row || triggers->trig_insert_new_table));
}

MemberLoad *
member_load_begin(const Member *member, const Bitmapset *columns)
{
	Relation	rel = table_open(member->relid, RowExclusiveLock);
	TupleDesc	desc = RelationGetDescr(rel);
	MemberLoad *load;

	if (!is_plain_table(rel))
	{
		table_close(rel, NoLock);
		return NULL;
	}
	load = palloc0(sizeof(MemberLoad));
	load->estate = CreateExecutorState();
	load->info = makeNode(ResultRelInfo);
	InitResultRelInfo(load->info, rel, 0, NULL, 0);
	ExecOpenIndices(load->info, false);
	load->sources = palloc0(desc->natts * sizeof(int));
	load->defaults = palloc0(desc->natts * sizeof(ExprState *));
	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
		load->sources[member->attnums[attnum - 1] - 1] = attnum;
	for (int i = 0; i < desc->natts; i++)
	{
		if (load->sources[i] == 0 && !TupleDescAttr(desc, i)->attisdropped &&
			!TupleDescAttr(desc, i)->attgenerated)
			load->defaults[i] = ExecPrepareExpr((Expr *) build_column_default(rel, i + 1),
												load->estate);
	}
	return load;
}

static void
store_rows(MemberLoad *load)
{
	if (load->nrows > 0)
		insert_rows(load->info, load->estate, load->rows, load->nrows, GetCurrentCommandId(true), true);
	load->processed += load->nrows;
	load->nrows = 0;
	load->nbytes = 0;
	ResetPerTupleExprContext(load->estate);
}

void
member_load_row(MemberLoad *load, TupleTableSlot *source)
{
	ExprContext *econtext = GetPerTupleExprContext(load->estate);
	MemoryContext caller = MemoryContextSwitchTo(load->estate->es_query_cxt);
	TupleTableSlot *row;

	if (load->rows[load->nrows] == NULL)
		load->rows[load->nrows] = table_slot_create(load->info->ri_RelationDesc,
													&load->estate->es_tupleTable);
	row = ExecClearTuple(load->rows[load->nrows++]);
	slot_getallattrs(source);
	for (int i = 0; i < row->tts_tupleDescriptor->natts; i++)
	{
		int			from = load->sources[i] - 1;

		row->tts_isnull[i] = from < 0 || source->tts_isnull[from];
		row->tts_values[i] = from >= 0 ?
			source->tts_values[from] :
			load->defaults[i] ?
			ExecEvalExprSwitchContext(load->defaults[i], econtext, &row->tts_isnull[i]) :
			(Datum) 0;
	}
	complete_row(NULL, load->info, load->estate, ExecStoreVirtualTuple(row), CMD_INSERT);
	load->nbytes += ExecFetchSlotHeapTuple(row, true, NULL)->t_len;
	MemoryContextSwitchTo(caller);
	if (load->nrows == ROWS_PER_INSERT || load->nbytes >= BYTES_PER_INSERT)
		store_rows(load);
}

uint64
member_load_end(MemberLoad *load)
{
	store_rows(load);
	ExecCloseIndices(load->info);
	ExecResetTupleTable(load->estate->es_tupleTable, false);
	FreeExecutorState(load->estate);
	table_close(load->info->ri_RelationDesc, NoLock);
	return load->processed;
}
