/*
 * modification.h
 *		A ModifyTable node on the general path; shared by modify.c, upsert.c and merge.c.
 */
#ifndef DDB_MODIFICATION_H
#define DDB_MODIFICATION_H

#include "executor/row_lock.h"
#include "executor/takeover.h"
#include "executor/writer.h"

typedef struct Modification
{
	ModifyTableState *node;
	WritePlan  *plan;
	ResultRelInfo *info;
	Takeover   *takeover;
	Writer	   *writer;			/* NULL before the first row */
	Triggers   *triggers[CMD_DELETE + 1];	/* by operation */
	bool		source_is_done;
	bool		feeds_trigger;	/* of another part of the statement */

	TupleTableSlot *new_row;
	TupleTableSlot *old_row;
	ProjectionInfo *project_new;	/* of an UPDATE */
	AttrNumber	home_column;
	AttrNumber	leaf_column;	/* if the table is partitioned */
	AttrNumber	old_row_column;
	HeapTupleData old_tuple;

	/* For rows of the source that are locked together. */
	MemoryContext batch_context;
	TupleTableSlot *batch_slot;
	List	   *batch;			/* SourceRows */
	int			batch_next;
	bool		has_skipped_row;	/* a trigger has, in this batch */

	/* What RETURNING reads. */
	Bitmapset  *returned_columns;	/* as pull_varattnos numbers them */
	TupleTableSlot *reported_old;
	TupleTableSlot *reported_new;

	/*
	 * An upsert or a MERGE runs to its end at once, and these are its
	 * results.
	 */
	Tuplestorestate *returned;
	TupleTableSlot *returned_row;
} Modification;

typedef struct SourceRow
{
	MinimalTuple row;
	void	   *action;			/* what a MERGE has chosen for it */
	RowLock    *lock;			/* NULL if it has no old row */
} SourceRow;

/* source_rows.c */

/* NULL at the end. */
extern TupleTableSlot *next_source_row(Modification *modification);
extern bool has_old_row(const Modification *modification, TupleTableSlot *source);

/* Set the old side of "change", and the old_row slot, from a row of the source. */
extern void read_old_row(Modification *modification, TupleTableSlot *source, RowChange *change);

/* Returns NULL if nothing is to be done for the row. */
typedef void *(*ActionChooser) (Modification *modification, TupleTableSlot *source);

/*
 * The source's next row, which is then in batch_slot; NULL at the end.  Old rows are
 * locked a batch at a time.  "choose" may be NULL.
 */
extern SourceRow *next_locked_row(Modification *modification, ActionChooser choose);

/* Turn to the version that was locked.  Returns the source's row for that, if it has one. */
extern TupleTableSlot *recheck_source_row(Modification *modification, const SourceRow *row,
										  RowChange *change);

/* Just one, if a function may look at the table meanwhile. */
extern int	batch_limit(const Modification *modification);

/* modify.c */

/* Release the memory of the last row. */
extern void begin_row(Modification *modification);

/* In the new_row slot. */
extern TupleTableSlot *inserted_row(Modification *modification, TupleTableSlot *source);

/* These return false if a trigger skips the row. */
extern bool prepare_change(Modification *modification, RowChange *change);
extern bool write_change(Modification *modification, RowChange *change);

/* Count a row that was written, and do what follows it.  Returns RETURNING's row, if any. */
extern TupleTableSlot *report_change(Modification *modification, const RowChange *change,
									 TupleTableSlot *source);

/* upsert.c and merge.c */
extern void run_upsert(Modification *modification);
extern void run_merge(Modification *modification);

#endif
