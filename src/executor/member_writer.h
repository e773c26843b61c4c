/*
 * member_writer.h
 *		Writing rows to one linked table, or one member of a view, as plain SQL.
 *
 * Rows have the view's columns.  They are gathered into batches, and a link works
 * on one batch while the next is gathered.
 */
#ifndef DDB_MEMBER_WRITER_H
#define DDB_MEMBER_WRITER_H

#include "catalog/partitioned_view.h"
#include "executor/values.h"
#include "planner/plan_nodes.h"

typedef struct WriteOptions
{
	EState	   *estate;
	Oid			role;			/* whose user mapping reaches a lone linked
								 * table */
	OverridingKind override;
	bool		skips_conflicts;
	const MemberUpsert *upsert; /* in which it may update them instead */
	Values		upsert_values;
	Bitmapset  *updated_columns;
	bool		returns_rows;	/* see member_writer_next */
	Bitmapset  *returned_columns;
	bool		is_held;		/* send nothing before a flush */
	bool		reads_later;	/* the statement may start a scan after a
								 * write */
} WriteOptions;

/* A stored row, as a scan of its member found it. */
typedef struct OldRow
{
	Oid			home;			/* its table there */
	ItemPointerData tid;
	TupleTableSlot *values;		/* for an UPDATE, or a member with key_columns */
} OldRow;

typedef struct MemberWriter MemberWriter;

/* Raises an error unless the view's rights and the options of a linked member allow it. */
extern void require_member_writable(const PartitionedView *view, const Member *member,
									CmdType operation);

/* It lives in CurrentMemoryContext.  "role" is that of the view, or of the statement. */
extern MemberWriter *member_writer_begin(TupleDesc desc, const Member *member, Oid role,
										 const WriteOptions *options);

/* "defaults" are the columns that the member is to fill. */
extern void member_insert(MemberWriter *writer, TupleTableSlot *row, const Bitmapset *defaults);
extern void member_update(MemberWriter *writer, const OldRow *old, TupleTableSlot *row,
						  const Bitmapset *defaults);

/* A row that moves away is neither counted nor returned, and must be there to delete. */
extern void member_delete(MemberWriter *writer, const OldRow *old, bool is_move);

/* Send what is gathered.  If "last_of" allows it, commit in the same round trip. */
extern void member_writer_send(MemberWriter *writer, const PlannedStmt *last_of);

/* Wait for what was sent, and return how many rows have been written in all. */
extern uint64 member_writer_wait(MemberWriter *writer);

/* After that wait, once for each row in turn: as it was stored, or NULL if it was not. */
extern TupleTableSlot *member_writer_next(MemberWriter *writer);
extern void member_writer_end(MemberWriter *writer);

/* Those that an INSERT or COPY of the columns "given" leaves to the member. */
extern Bitmapset *omitted_columns(Relation rel, List *given);

#endif
