/*
 * merge.c
 *		Merging another copy's version of a row into this one's.
 *
 * Each column goes to the later write, so copies that have seen the same writes are
 * equal, in whatever order those came.  Two writes conflict if neither site had seen
 * the other's.  If the table's policy then prefers another value, this site writes
 * that anew, and it spreads like any later write.
 *
 * A part of a split row exists if its last insert or delete says so, whatever the policy
 * and any update; see part_stamps.h.
 *
 * An error would hold up all that the other site sends, for good.  So a resolver that
 * fails is passed over, and columns that do not fit together give way to a whole row.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/partitions.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "common/hashfn.h"
#include "compat.h"
#include "executor/apply.h"
#include "executor/capture.h"
#include "executor/part_checks.h"
#include "executor/versions.h"
#include "replication/batch.h"
#include "replication/conflicts.h"
#include "replication/policy.h"
#include "transaction/attempt.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

struct Merger
{
	GlobalTable *table;
	Relation	rel;
	Applier    *applier;
	VersionStore *store;
	KeySearch  *search;
	Capture    *rewritten;
	TupleTableSlot *locked;
	TupleTableSlot *deleted;	/* this copy's last values of such a row */
	TupleTableSlot *theirs;
	PartChecks *part;			/* NULL unless the table stores a group */

	Policy		policy;
	FmgrInfo	resolver;
	GlobalTable *root;			/* whose rows that takes */
	RowConverter to_root;
	RowConverter from_root;
	TupleTableSlot *root_row;
};

typedef struct Side
{
	RowVersions *versions;
	TupleTableSlot *row;
} Side;

typedef struct Meeting
{
	Merger	   *merger;
	Side		mine;
	Side		theirs;
	RowVersions *versions;		/* of the result */
	TupleTableSlot *row;
	bool		is_changed;
	bool		is_rewritten;
	bool		has_asked_resolver;
	TupleTableSlot *resolved;	/* its answer, or NULL */
} Meeting;

/* Columns that the other table lacks are null. */
static RowConverter
converter_by_map(AttrMap *map, const GlobalTable *to)
{
	RowConverter converter = {palloc0(sizeof(TupleConversionMap)), MakeSingleTupleTableSlot(to->desc, &TTSOpsVirtual)};

	converter.map->attrMap = map;
	return converter;
}

Merger *
merger_begin(GlobalTable *table, Relation rel, Applier *applier)
{
	Merger	   *merger = palloc0(sizeof(Merger));
	const KeyColumns *key = &table_primary_key(table)->key;

	merger->table = table;
	merger->rel = rel;
	merger->applier = applier;
	merger->store = version_store_begin(table, NULL);
	merger->search = key_search_begin(key, key->operand_types, SnapshotSelf);
	merger->rewritten = capture_begin(table, CHANGED_KEYS);
	merger->locked = table_slot_create(rel, NULL);
	merger->deleted = MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual);
	merger->theirs = MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual);
	merger->policy = policy_read(table->relid);
	merger->part = part_checks_begin(table);
	if (merger->policy.resolver != NULL)
		fmgr_info(policy_resolver(&merger->policy), &merger->resolver);
	else if (merger->part == NULL)
		return merger;
	merger->root = table_require(merger->part ? RelationGetRelid(merger->part->whole) : partition_root(table->relid));
	merger->to_root = merger->part ? converter_by_map(merger->part->group->places, merger->root) :
		make_converter(table, merger->root);
	merger->from_root = merger->part ? converter_by_map(merger->part->origins, table) : make_converter(merger->root, table);
	merger->root_row = MakeSingleTupleTableSlot(merger->root->desc, &TTSOpsVirtual);
	return merger;
}

void
merger_end(Merger *merger)
{
	capture_flush(merger->rewritten);
	ExecDropSingleTupleTableSlot(merger->locked);
	key_search_end(merger->search);
	version_store_end(merger->store);
	part_checks_end(merger->part);
}

static bool
find_own_row(Merger *merger)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(merger));
	bool		found;

	key_search_start(merger->search, merger->store->key.values, merger->store->key.isnull);
	found = key_search_next(merger->search);
	MemoryContextSwitchTo(caller);
	return found;
}

/* The row and then its entry, as a writer takes them.  Returns whether there is a row. */
static bool
claim_row(Merger *merger)
{
	for (;;)
	{
		bool		exists = find_own_row(merger);
		TM_FailureData failure;

		if (exists && table_tuple_lock(merger->rel, &merger->search->row->tts_tid, SnapshotSelf,
									   merger->locked, GetCurrentCommandId(true), LockTupleNoKeyExclusive,
									   LockWaitBlock, 0, &failure) != TM_Ok)
			continue;
		versions_claim(merger->store, exists);
		if (exists || !find_own_row(merger))
			return exists;
		versions_release(merger->store);
	}
}

static bool
is_later(Stamp a, int a_site, Stamp b, int b_site)
{
	return a != b ? a > b : a_site > b_site;
}

static bool
was_written_later(const Version *a, const Version *b)
{
	return is_later(a->written_at, a->author, b->written_at, b->author);
}

/* An update of a part leaves its EXISTENCE alone. */
static const Version *
last_write(const Merger *merger, const Side *side)
{
	const Version *last = &side->versions->columns[EXISTENCE];

	for (int column = 1; merger->part != NULL && side->versions->exists && column <= merger->table->desc->natts; column++)
	{
		if (was_written_later(&side->versions->columns[column], last))
			last = &side->versions->columns[column];
	}
	return last;
}

static const Side *
last_written(const Meeting *meeting)
{
	return was_written_later(last_write(meeting->merger, &meeting->mine),
							 last_write(meeting->merger, &meeting->theirs)) ? &meeting->mine : &meeting->theirs;
}

static const char *
author_name(const Version *version)
{
	return SITE_IN(version->author, federation_require()->sites) ? site_name(version->author) : NULL;
}

static int
rank_of(const Merger *merger, const Version *version)
{
	const char *author = author_name(version);
	ListCell   *cell;

	foreach(cell, author ? merger->policy.priority : NIL)
	{
		if (strcmp(lfirst(cell), author) == 0)
			return foreach_current_index(cell);
	}
	return MAX_SITES;
}

static Datum
as_root_row(Merger *merger, TupleTableSlot *row)
{
	return heap_copy_tuple_as_datum(ExecCopySlotHeapTuple(convert_row(&merger->to_root, row)),
									merger->root->desc);
}

static void
call_resolver(void *arg)
{
	Meeting    *meeting = arg;
	Merger	   *merger = meeting->merger;
	bool		mine_is_later = last_written(meeting) == &meeting->mine;
	Datum		result;

	LOCAL_FCINFO(call, 2);
	InitFunctionCallInfoData(*call, &merger->resolver, 2, InvalidOid, NULL, NULL);
	call->args[mine_is_later] = (NullableDatum)
	{
		as_root_row(merger, meeting->mine.row)
	};
	call->args[!mine_is_later] = (NullableDatum)
	{
		as_root_row(merger, meeting->theirs.row)
	};
	result = FunctionCallInvoke(call);
	if (call->isnull)
		return;
	ExecStoreHeapTupleDatum(result, merger->root_row);
	meeting->resolved = convert_row(&merger->from_root, merger->root_row);
	slot_getallattrs(meeting->resolved);
}

static bool
try_or_warn(void (*function) (void *), Meeting *meeting)
{
	ErrorData  *error = try_call(function, meeting);

	if (error != NULL)
		ereport(WARNING,
				errcode(error->sqlerrcode),
				errmsg("could not merge two versions of a row of table \"%s\": %s",
					   RelationGetRelationName(meeting->merger->part ? meeting->merger->part->whole : meeting->merger->rel),
					   error->message),
				errdetail("One of them stands, and ddb.conflicts shows what was lost."));
	return error == NULL;
}

/* NULL if the function gives null, or fails. */
static TupleTableSlot *
ask_resolver(Meeting *meeting)
{
	if (!meeting->has_asked_resolver)
		(void) try_or_warn(call_resolver, meeting);
	meeting->has_asked_resolver = true;
	return meeting->resolved;
}

static const char *
value_as_text(Merger *merger, const Side *side, int column)
{
	TupleTableSlot *row = side->row;
	TupleDesc	desc = row->tts_tupleDescriptor;

	if (column == EXISTENCE && merger->part != NULL && side->versions->exists)
		return value_text(as_root_row(merger, row), false, merger->root->desc->tdtypeid);
	if (column == EXISTENCE)
		return side->versions->exists ? row_as_text(row, merger->table) : NULL;
	return row->tts_isnull[column - 1] ? NULL :
		value_text(row->tts_values[column - 1], false, TupleDescAttr(desc, column - 1)->atttypid);
}

/* "winner" has no versions if it is the resolver's. */
static void
report_loser(Merger *merger, int column, const Side *winner, const Side *loser)
{
	const Version *lost = column == EXISTENCE ? last_write(merger, loser) : &loser->versions->columns[column];
	TupleDesc	desc = merger->table->desc;
	Loser		conflict = {.found_at = GetCurrentTimestamp()};
	int			nest_level = settings_pin();
	const char *name = column == EXISTENCE ? "" : NameStr(TupleDescAttr(desc, column - 1)->attname);
	const char *key = key_as_text(&merger->store->key, desc);

	/* Many parts may share one stamp. */
	const char *subject = merger->part ? psprintf("%s %s %s", RelationGetRelationName(merger->rel), key, name) : name;

	conflict.id = hash_bytes_extended((const unsigned char *) subject, (int) strlen(subject),
									  lost->written_at * MAX_SITES + lost->author);
	conflict.texts[CONFLICT_KEY] = key;
	conflict.texts[CONFLICT_COLUMN] = column == EXISTENCE ? NULL : name;
	conflict.texts[CONFLICT_WINNER] = value_as_text(merger, winner, column);
	conflict.texts[CONFLICT_LOSER] = value_as_text(merger, loser, column);
	conflict.texts[CONFLICT_WINNING_SITE] = winner->versions ? author_name(&winner->versions->columns[column]) : NULL;
	conflict.texts[CONFLICT_LOSING_SITE] = author_name(lost);
	settings_unpin(nest_level);
	conflict_report(merger->table, &conflict);
}

static bool
sides_differ(const Side *a, const Side *b, int column)
{
	return column == EXISTENCE ? a->versions->exists != b->versions->exists :
		column_differs(a->row, b->row, column);
}

static void
take_value(Meeting *meeting, const Side *side, int column)
{
	meeting->is_changed |= sides_differ(side, &meeting->mine, column);
	if (column == EXISTENCE)
		meeting->versions->exists = side->versions->exists;
	else
	{
		meeting->row->tts_values[column - 1] = side->row->tts_values[column - 1];
		meeting->row->tts_isnull[column - 1] = side->row->tts_isnull[column - 1];
	}
}

/* The one that the policy prefers.  "resolved" is room for the resolver's. */
static const Side *
choose_winner(Merger *merger, Meeting *meeting, int column, Side *resolved)
{
	const Version *mine = &meeting->mine.versions->columns[column];
	const Version *theirs = &meeting->theirs.versions->columns[column];

	if (column != EXISTENCE && merger->policy.resolver != NULL &&
		(resolved->row = ask_resolver(meeting)) != NULL)
		return !sides_differ(resolved, &meeting->mine, column) ? &meeting->mine :
			!sides_differ(resolved, &meeting->theirs, column) ? &meeting->theirs : resolved;
	if (rank_of(merger, mine) != rank_of(merger, theirs))
		return rank_of(merger, mine) < rank_of(merger, theirs) ? &meeting->mine : &meeting->theirs;
	return was_written_later(mine, theirs) ? &meeting->mine : &meeting->theirs;
}

static Version
rewrite(Meeting *meeting, const Version *kept, int rewrites)
{
	Version		version = next_version(meeting->versions);

	version.written_at = kept->written_at;
	version.author = kept->author;
	version.rewrites = rewrites;
	meeting->is_rewritten = true;
	return version;
}

/* Returns the side whose value stands.  A resolver that never agrees with itself is overruled in the end. */
static const Side *
settle_conflict(Merger *merger, Meeting *meeting, int column, const Side *later, Side *resolved)
{
	int			rewrites = 1 + Max(meeting->mine.versions->columns[column].rewrites,
								   meeting->theirs.versions->columns[column].rewrites);
	const Side *winner = rewrites > pg_popcount64(merger->table->holders) ? later :
		choose_winner(merger, meeting, column, resolved);
	Version		kept = (winner->versions ? winner : later)->versions->columns[column];

	if (winner != &meeting->mine)
		report_loser(merger, column, winner, &meeting->mine);
	if (winner != &meeting->theirs)
		report_loser(merger, column, winner, &meeting->theirs);
	if (winner == later)
		return winner;
	meeting->versions->columns[column] = rewrite(meeting, &kept, rewrites);
	return winner;
}

static bool
is_unseen(const Version *version, const RowVersions *by)
{
	return version->stamp > by->seen[version->site];
}

/* Equal keys may be written differently, and a generated value follows from the others. */
static bool
can_conflict(const Merger *merger, int column)
{
	return column == EXISTENCE || (!TupleDescAttr(merger->table->desc, column - 1)->attgenerated &&
								   !(merger->part != NULL && bms_is_member(column, merger->part->generated)) &&
								   !bms_is_member(column, merger->store->key.key->columns));
}

static void
merge_part_existence(Merger *merger, Meeting *meeting)
{
	const Side *winner = was_written_later(&meeting->theirs.versions->columns[EXISTENCE],
										   &meeting->mine.versions->columns[EXISTENCE]) ? &meeting->theirs : &meeting->mine;
	const Side *loser = winner == &meeting->mine ? &meeting->theirs : &meeting->mine;

	meeting->versions->columns[EXISTENCE] = winner->versions->columns[EXISTENCE];
	if (sides_differ(winner, loser, EXISTENCE) && is_unseen(last_write(merger, loser), winner->versions))
		report_loser(merger, EXISTENCE, winner, loser);
	take_value(meeting, winner, EXISTENCE);
}

static void
merge_column(Merger *merger, Meeting *meeting, int column)
{
	const Version *mine = &meeting->mine.versions->columns[column];
	const Version *theirs = &meeting->theirs.versions->columns[column];
	const Side *side = is_later(theirs->stamp, theirs->site, mine->stamp, mine->site) ?
		&meeting->theirs : &meeting->mine;
	Side		resolved = {0};

	meeting->versions->columns[column] = side->versions->columns[column];
	if (is_unseen(mine, meeting->theirs.versions) && is_unseen(theirs, meeting->mine.versions) &&
		can_conflict(merger, column) && sides_differ(&meeting->mine, &meeting->theirs, column))
		side = settle_conflict(merger, meeting, column, side, &resolved);
	take_value(meeting, side, column);
}

/* Its row is NULL if this copy has never had one. */
static Side
read_own_side(Merger *merger, bool exists)
{
	VersionStore *store = merger->store;
	Side		mine = {get_versions(store, store->is_found ? &store->data : NULL),
	exists ? merger->locked : NULL};

	if (!exists && !mine.versions->exists)
		codec_get_row(store->row_codec, &store->data, mine.row = merger->deleted);
	mine.versions->exists = exists;
	if (mine.row != NULL)
		slot_getallattrs(mine.row);
	return mine;
}

/* Has the other site never stored the row that came of it? */
static bool
is_mixture(const Meeting *meeting)
{
	TupleDesc	desc = meeting->merger->table->desc;

	for (int column = 1; column <= desc->natts; column++)
	{
		if (!TupleDescAttr(desc, column - 1)->attisdropped &&
			column_differs(meeting->row, meeting->theirs.row, column))
			return true;
	}
	return !meeting->theirs.versions->exists;
}

static void
check_row(void *arg)
{
	Meeting    *meeting = arg;

	if (meeting->merger->part != NULL)
		complete_part(meeting->merger->part, meeting->row);
	applier_check_row(meeting->merger->applier);
}

/* All columns are written anew, so that no other copy mixes them again. */
static void
keep_whole_row(Merger *merger, Meeting *meeting)
{
	const Side *winner = !meeting->mine.versions->exists ? &meeting->theirs :
		!meeting->theirs.versions->exists ? &meeting->mine : last_written(meeting);
	const Side *loser = winner == &meeting->mine ? &meeting->theirs : &meeting->mine;
	Version		version = rewrite(meeting, last_write(merger, winner), 1);

	for (int column = merger->part ? 1 : EXISTENCE; column <= merger->table->desc->natts; column++)
	{
		if (is_unseen(&loser->versions->columns[column], winner->versions) && can_conflict(merger, column) &&
			sides_differ(winner, loser, column))
			report_loser(merger, column, winner, loser);
		meeting->versions->columns[column] = version;
	}
	ExecCopySlot(meeting->row, winner->row);
	slot_getallattrs(meeting->row);
}

static void
complete_result(Merger *merger, Meeting *meeting)
{
	if (!is_mixture(meeting))
		applier_complete_row(merger->applier);
	else if (!try_or_warn(check_row, meeting))
		keep_whole_row(merger, meeting);
}

static void
store_result(Merger *merger, Meeting *meeting, bool existed)
{
	versions_save(merger->store, meeting->versions, meeting->row);
	if (meeting->is_rewritten)
		capture_row(merger->rewritten, meeting->row);
	if (!meeting->is_changed)
		return;
	if (meeting->versions->exists && existed)
		applier_update(merger->applier, &merger->locked->tts_tid);
	else if (meeting->versions->exists)
		applier_insert(merger->applier);
	else if (existed)
		applier_delete(merger->applier, &merger->locked->tts_tid, false);

	/* The row refers to values that do not last. */
	applier_flush(merger->applier);
}

void
merge_item(Merger *merger, StringInfo in)
{
	Meeting		meeting = {merger,.theirs = {get_versions(merger->store, in), merger->theirs}};
	StringInfoData again = *in;
	bool		exists;

	codec_get_row(merger->store->row_codec, in, merger->theirs);
	meeting.row = applier_read_row(merger->applier, &again);
	if (key_read(&merger->store->key, merger->theirs) > 0)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION), errmsg("a row to merge has no key"));
	exists = claim_row(merger);
	meeting.mine = read_own_side(merger, exists);
	meeting.versions = meeting.mine.row ? get_versions(merger->store, NULL) : meeting.theirs.versions;
	meeting.is_changed = meeting.mine.row == NULL;

	foreach_site(site, meeting.mine.versions->writers | meeting.theirs.versions->writers)
		versions_see(meeting.versions, site, Max(meeting.mine.versions->seen[site], meeting.theirs.versions->seen[site]));
	for (int column = 0; meeting.mine.row != NULL && column <= merger->table->desc->natts; column++)
	{
		if (column == EXISTENCE && merger->part != NULL)
			merge_part_existence(merger, &meeting);
		else if (column == EXISTENCE || !TupleDescAttr(merger->table->desc, column - 1)->attisdropped)
			merge_column(merger, &meeting, column);
	}
	if (meeting.is_changed && meeting.versions->exists)
		complete_result(merger, &meeting);
	store_result(merger, &meeting, exists);
}
