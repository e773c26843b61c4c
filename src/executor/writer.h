/*
 * writer.h
 *		The general write path: routing changed rows to their sites in batches.
 */
#ifndef DDB_WRITER_H
#define DDB_WRITER_H

#include "executor/apply.h"
#include "executor/generated_keys.h"
#include "executor/probe.h"
#include "executor/row_version.h"
#include "executor/write_set.h"

typedef struct RowChange
{
	TupleTableSlot *old;		/* locked at its primary; NULL for an insert */
	int			old_home;
	ItemPointerData tid;

	TupleTableSlot *new;		/* NULL for a delete */
	int			new_home;		/* NO_HOME unless it is only following its
								 * parent */
	bool		changes_leaf;	/* set by the writer */
} RowChange;

static inline bool
row_moves(const RowChange *change)
{
	return change->new_home != change->old_home || change->changes_leaf;
}

typedef struct Writer
{
	WriteSet   *set;
	GlobalTable *table;
	Relation	rel;
	MemoryContext context;
	ChangeEncoder encoder;
	struct KeyChecks *checks;
	struct LeafWriters *leaves; /* NULL unless the table is partitioned */
	WorkMark	start;
	int			rank;			/* its batches follow those of lower rank */
	bool		is_upsert;
	bool		is_for_group;
	bool		knows_if_watched;	/* see writer_is_watched */
	bool		is_watched;

	/* A split table's rows go through further writers; see group_writer.h. */
	List	   *groups;
	HeapTuple	only_row;		/* of its batch, for errors; may be NULL */
	struct PartChecks *part_checks; /* if it updates a merged group alone */

	/* If set, the next row may be stored through these, with no request. */
	ResultRelInfo *direct_info;
	EState	   *direct_estate;

	/* The batch that is being gathered. */
	MemoryContext batch_context;
	List	   *requests;
	List	   *replica_inserts;	/* requests that wait for the others */
	int			nrows;
	Size		nbytes;

	/* The batch that the sites are working on. */
	MemoryContext sent_context;
	List	   *sent;
	int			nbatches;

	/* Rows whose home only their parent can tell. */
	MemoryContext unplaced_context;
	List	   *unplaced;
	bool		places_last;	/* the statement may yet write their parents */
} Writer;

/*
 * Compute generated columns, and check row security and the row's constraints.
 * "writer" may be NULL, and otherwise has admitted the row.
 */
extern void complete_row(Writer *writer, ResultRelInfo *info, EState *estate, TupleTableSlot *row,
						 CmdType operation);

/* Call it before any default of "generated_columns" is evaluated. */
extern Writer *writer_begin(WriteSet *set, Relation rel, CommandId command_id,
							const Bitmapset *generated_columns);

/* Does a CHECK or a trigger's WHEN call a function that expects the table's rows so far? */
extern bool writer_is_watched(Writer *writer);

/* Fire the BEFORE ROW triggers, in memory that lasts as long as the row.  False if they skip it. */
extern bool writer_admit(Writer *writer, Triggers *triggers, RowChange *change);
extern void writer_write(Writer *writer, RowChange *change);
extern void writer_insert(Writer *writer, TupleTableSlot *row);

/* Queue the AFTER triggers of a change that was written. */
extern void writer_after_row(Writer *writer, Triggers *triggers, const RowChange *change);

/* Send a row that it has been given, and find it at its primary. */
extern StoredVersion writer_find_stored(Writer *writer, TupleTableSlot *row);

/* A row that a writer is holding, with a new reference, does not follow its old parent. */
extern void leave_out_held_rows(const WriteSet *set, Matches *children);

/* A copy that knows its table, or its partition; NULL for NULL. */
extern HeapTuple copy_row(TupleTableSlot *row);

/* Send what is gathered; later requests see it.  "sync" also waits for it. */
extern void writer_flush(Writer *writer);
extern void writer_sync(Writer *writer);

/* Commit or prepare along with the last batch, if "stmt" and the batch allow it. */
extern void writer_try_commit(Writer *writer, const PlannedStmt *stmt);
extern void writer_end(Writer *writer);

/* For writer_commit.c. */
extern void writer_begin_batch(Writer *writer);
extern void writer_place_unplaced(Writer *writer);
extern void writer_finish_sent(Writer *writer);

#endif
