/*
 * view_writer.h
 *		Routing a partitioned view's rows to the writers of its members.
 */
#ifndef DDB_VIEW_WRITER_H
#define DDB_VIEW_WRITER_H

#include "executor/member_writer.h"

typedef struct ViewWriter ViewWriter;

extern ViewWriter *view_writer_begin(PartitionedView *view, const WriteOptions *options);

/* Each returns the writer that will answer for the row. */
extern MemberWriter *view_writer_insert(ViewWriter *writer, TupleTableSlot *row,
										const Bitmapset *defaults);
extern MemberWriter *view_writer_update(ViewWriter *writer, int member, const OldRow *old,
										TupleTableSlot *row, const Bitmapset *defaults);
extern MemberWriter *view_writer_delete(ViewWriter *writer, int member, const OldRow *old);

/* Make the rows so far visible, but for those of other wrappers. */
extern void view_writer_flush(ViewWriter *writer);

/* Returns the row count.  "last_of" is as for member_writer_send. */
extern uint64 view_writer_finish(ViewWriter *writer, const PlannedStmt *last_of);
extern void view_writer_end(ViewWriter *writer);

/* The view's rows go past its triggers, so it must have only its mark. */
extern void require_no_row_triggers(Relation view);

#endif
