/*
 * member_moves.c
 *		Noticing that a write to a partitioned view has raced with a row's move.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/member.h"
#include "executor/cover.h"
#include "executor/executor.h"
#include "executor/member_moves.h"
#include "executor/stream.h"
#include "miscadmin.h"
#include "optimizer/clauses.h"
#include "planner/restriction.h"
#include "planner/values.h"
#include "transaction/shared_area.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#define POSTS 256
#define POST_BYTES 4096
#define POST_MEMBERS 32
#define VIEW_BUCKETS 64

#define STILL_COMMITTING PG_UINT64_MAX

/* The moves of one transaction in one view. */
typedef struct Moves
{
	Oid			database;
	Oid			view;
	FullTransactionId xid;
	bool		has_overflowed; /* so they may be of any row */
	int			nmembers;		/* that rows left or reached; if the array is
								 * full, maybe more */
	Oid			members[POST_MEMBERS];
	Size		length;
	char		rows[POST_BYTES];	/* composite datums, old and new in turn */
} Moves;

typedef struct Board
{
	MoveCount	count;
	MoveCount	forgotten[VIEW_BUCKETS];	/* the last post to be overwritten */
	MoveCount	ended_at[POSTS];	/* 0 if it is unused */
	Moves		posts[POSTS];
} Board;

static Size
board_size(void)
{
	return sizeof(Board);
}

static SharedArea area = {.name = "ddb member moves",.size = board_size};

/* Both are in TopTransactionContext. */
static List *own_moves = NIL;
static List *own_posts = NIL;

/* By now every member has been told the outcome. */
static void
end_posts(void *arg)
{
	Board	   *board = area.memory;
	ListCell   *cell;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	foreach(cell, own_posts)
		board->ended_at[lfirst_int(cell)] = ++board->count;
	LWLockRelease(area.lock);
	own_moves = own_posts = NIL;
}

static Moves *
own_moves_in(Oid view)
{
	static MemoryContextCallback at_end = {.func = end_posts};
	MemoryContext caller;
	Moves	   *moves;
	ListCell   *cell;

	foreach(cell, own_moves)
	{
		if (((Moves *) lfirst(cell))->view == view)
			return lfirst(cell);
	}
	caller = MemoryContextSwitchTo(TopTransactionContext);
	moves = palloc0(sizeof(Moves));
	moves->database = MyDatabaseId;
	moves->view = view;
	own_moves = lappend(own_moves, moves);
	if (list_length(own_moves) == 1)
		MemoryContextRegisterResetCallback(TopTransactionContext, &at_end);
	MemoryContextSwitchTo(caller);
	return moves;
}

static void
add_row(Moves *moves, TupleTableSlot *row)
{
	Pointer		datum = DatumGetPointer(ExecFetchSlotHeapTupleDatum(row));

	moves->has_overflowed |= moves->length + VARSIZE(datum) > POST_BYTES;
	if (moves->has_overflowed)
		return;
	memcpy(moves->rows + moves->length, datum, VARSIZE(datum));
	moves->length += MAXALIGN(VARSIZE(datum));
}

static bool
has_member(const Moves *moves, Oid relid)
{
	for (int i = 0; i < moves->nmembers; i++)
	{
		if (moves->members[i] == relid)
			return true;
	}
	return moves->nmembers == POST_MEMBERS;
}

static void
add_member(Moves *moves, Oid relid)
{
	if (!has_member(moves, relid))
		moves->members[moves->nmembers++] = relid;
}

void
note_member_move(Oid view, Oid from, Oid to, TupleTableSlot *old, TupleTableSlot *new)
{
	Moves	   *moves = own_moves_in(view);

	add_member(moves, from);
	add_member(moves, to);
	if (moves->has_overflowed)
		return;
	add_row(moves, old);
	add_row(moves, new);
}

static void
post_moves(Moves *moves)
{
	Board	   *board = area.memory;
	int			oldest = 0;

	moves->xid = GetTopFullTransactionIdIfAny();
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	for (int i = 1; i < POSTS; i++)
		oldest = board->ended_at[i] < board->ended_at[oldest] ? i : oldest;
	if (board->ended_at[oldest] == STILL_COMMITTING)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("cannot commit more than %d moves of rows between members at once", POSTS));
	own_posts = lappend_int(own_posts, oldest);
	if (board->ended_at[oldest] != 0)
		board->forgotten[board->posts[oldest].view % VIEW_BUCKETS] = board->ended_at[oldest];
	board->ended_at[oldest] = STILL_COMMITTING;
	board->count++;
	board->posts[oldest] = *moves;
	LWLockRelease(area.lock);
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	MemoryContext caller;
	ListCell   *cell;

	if (own_moves == NIL || event != XACT_EVENT_PRE_COMMIT)
		return;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	foreach(cell, own_moves)
		post_moves(lfirst(cell));
	MemoryContextSwitchTo(caller);
}

/* Its callback is to run after the deferred triggers, and before any member commits. */
void
member_moves_init(void)
{
	shared_area_reserve(&area);
	RegisterXactCallback(on_transaction_event, NULL);
}

MoveCount
member_moves_so_far(void)
{
	MoveCount	count;

	LWLockAcquire(area.lock, LW_SHARED);
	count = ((Board *) area.memory)->count;
	LWLockRelease(area.lock);
	return count;
}

/* Local members are read with a snapshot that is older than the write's start. */
static bool
is_hidden_by(Snapshot snapshot, FullTransactionId xid, FullTransactionId next)
{
	return FullTransactionIdIsValid(xid) &&
		U64FromFullTransactionId(next) - U64FromFullTransactionId(xid) < PG_INT32_MAX &&
		XidInMVCCSnapshot(XidFromFullTransactionId(xid), snapshot);
}

/* Another view may have the same members. */
static bool
may_be_within(const Moves *moves, const PartitionedView *view)
{
	int			shared = 0;

	for (int i = 0; i < view->nmembers && shared < 2; i++)
		shared += has_member(moves, view->members[i].relid);
	return shared == 2;
}

/* Copies of the posts.  Those that are gone, or have another view's columns, count as overflowed. */
static List *
concurrent_moves(const PartitionedView *view, MoveCount start, Snapshot snapshot)
{
	Board	   *board = area.memory;
	FullTransactionId next = ReadNextFullTransactionId();
	List	   *found = NIL;

	LWLockAcquire(area.lock, LW_SHARED);
	if (board->forgotten[view->relid % VIEW_BUCKETS] > start)
	{
		found = list_make1(palloc0(sizeof(Moves)));
		((Moves *) linitial(found))->has_overflowed = true;
	}
	for (int i = 0; i < POSTS && board->ended_at[i] != 0; i++)
	{
		const Moves *post = &board->posts[i];

		if (post->database != MyDatabaseId ||
			!(board->ended_at[i] > start || is_hidden_by(snapshot, post->xid, next)) || !may_be_within(post, view))
			continue;
		found = lappend(found, memcpy(palloc(sizeof(Moves)), post, sizeof(Moves)));
		((Moves *) llast(found))->has_overflowed |= post->view != view->relid;
	}
	LWLockRelease(area.lock);
	return found;
}

static bool
needs_several_members(const PartitionedView *view, List *conditions, ParamListInfo params)
{
	List	   *exprs = NIL;
	Restriction *restriction;
	Values		values;
	ListCell   *cell;

	conditions = list_copy(conditions);
	foreach(cell, conditions)
	{
		if (uses_executor_params(lfirst(cell)))
			conditions = foreach_delete_current(conditions, cell);
	}
	restriction = restrict_members(view->relid, view->predicates, conditions, &exprs, true);
	values_evaluate(&values, exprs, params);
	return bms_membership(restriction_members(restriction, view->predicates, &values)) == BMS_MULTIPLE;
}

/* A posted row may be one that the user cannot see, or that nobody ever will. */
static List *
leakproof_among(List *conditions)
{
	List	   *leakproof = NIL;
	ListCell   *cell;

	foreach(cell, conditions)
	{
		if (!contain_leaked_vars(lfirst(cell)))
			leakproof = lappend(leakproof, lfirst(cell));
	}
	return leakproof;
}

/* One server would follow such a row, and write it. */
static bool
has_wanted_row(Moves *moves, ExprState *condition, ExprContext *econtext)
{
	for (char *old = moves->rows; !moves->has_overflowed && old < moves->rows + moves->length;)
	{
		char	   *new = old + MAXALIGN(VARSIZE(old));

		ExecStoreHeapTupleDatum(PointerGetDatum(old), econtext->ecxt_scantuple);
		old = new + MAXALIGN(VARSIZE(new));
		if (!ExecQual(condition, econtext))
			continue;
		ExecStoreHeapTupleDatum(PointerGetDatum(new), econtext->ecxt_scantuple);
		if (ExecQual(condition, econtext))
			return true;
	}
	return moves->has_overflowed;
}

void
require_no_missed_move(const PartitionedView *view, List *conditions, MoveCount start, EState *estate)
{
	List	   *concurrent = view->nmembers > 1 ? concurrent_moves(view, start, estate->es_snapshot) : NIL;
	ExprContext *econtext;
	ExprState  *condition;
	ListCell   *cell;

	if (concurrent == NIL ||
		!needs_several_members(partitioned_view_get(view->relid), conditions, estate->es_param_list_info))
	{
		list_free_deep(concurrent);
		return;
	}
	econtext = CreateExprContext(estate);
	econtext->ecxt_scantuple = ExecInitExtraTupleSlot(estate, view->desc, &TTSOpsVirtual);
	condition = ExecPrepareQual(leakproof_among(conditions), estate);
	foreach(cell, concurrent)
	{
		if (has_wanted_row(lfirst(cell), condition, econtext))
			ereport(ERROR,
					errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("could not serialize access due to a concurrent move of a row between members of \"%s\"",
						   get_rel_name(view->relid)),
					errhint("The transaction might succeed if retried."));
	}
	list_free_deep(concurrent);
}

void
require_no_missed_lock(EState *estate)
{
	Statement  *statement = statement_of(estate);
	MoveCount	now = member_moves_so_far();
	MemoryContext caller;
	ListCell   *cell;

	/* A cursor comes here for each fetch. */
	if (statement->has_checked_moves && now == statement->moves_checked)
		return;
	caller = MemoryContextSwitchTo(estate->es_query_cxt);
	foreach(cell, view_locks_of(estate->es_plannedstmt))
	{
		ViewLock   *lock = lfirst(cell);

		require_no_missed_move(partitioned_view_get(lock->relid), lock->conditions, statement->moves_checked, estate);
	}
	MemoryContextSwitchTo(caller);
	statement->moves_checked = now;
	statement->has_checked_moves = true;
}
