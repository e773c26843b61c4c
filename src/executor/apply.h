/*
 * apply.h
 *		Storing finished rows at a site.
 *
 * The origin has computed and checked the rows, and sees to their foreign keys.
 * A site only changes its heap and indexes, and fires no trigger.
 */
#ifndef DDB_APPLY_H
#define DDB_APPLY_H

#include "catalog/search.h"
#include "transaction/request.h"

typedef enum ApplyAction
{
	APPLY_INSERT,
	APPLY_UPDATE,
	APPLY_DELETE,
	APPLY_MOVE_AWAY				/* a delete that rivals are told was a move */
} ApplyAction;

/* Encodes changes to one table, for any site. */
typedef struct ChangeEncoder
{
	Relation	rel;
	CommandId	command_id;
	const UniqueKey *identity;
	MemoryContext context;
	RowCodec   *row_codecs[2];	/* for other sites, and for this one */
	RowCodec   *identity_codecs[2];
} ChangeEncoder;

/* Set at the origin while a layout change moves rows, which go to all their copies at once. */
extern bool is_placing_rows;

/* Without an "identity", a replica knows a row by all its values. */
extern void change_encoder_init(ChangeEncoder *encoder, Relation rel, const UniqueKey *identity,
								CommandId command_id);
extern Request *apply_request(ChangeEncoder *encoder, int site);

/* "tid" is the old row's address at a primary, and NULL at a replica. */
extern void put_change(ChangeEncoder *encoder, Request *request, ApplyAction action,
					   const ItemPointerData *tid, TupleTableSlot *old, TupleTableSlot *new);

/* Into the table and indexes of "info", which are open.  "fires_triggers" is for AFTER ones. */
extern void insert_rows(ResultRelInfo *info, EState *estate, TupleTableSlot **rows, int count,
						CommandId command_id, bool fires_triggers);

/* Of a row at this site that is locked, or that nobody else can change. */
extern void delete_row(Relation rel, ItemPointer tid, CommandId command_id, bool is_move);

/* Changes one table here. */
typedef struct Applier Applier;

/* For rows that are to bring the copies of "filled" homes in line with others. */
extern Applier *applier_begin(Relation rel, const Bitmapset *filled);

/* Read the next new row. */
extern TupleTableSlot *applier_read_row(Applier *applier, StringInfo in);

/* These two take that row.  An insert may wait until the applier is flushed. */
extern void applier_insert(Applier *applier);
extern void applier_update(Applier *applier, ItemPointer tid);
extern void applier_delete(Applier *applier, ItemPointer tid, bool is_move);

/* Raise PostgreSQL's error if subscribers could not be told which row an UPDATE or a DELETE changes. */
extern void require_publishable(Relation rel, CmdType operation);

/* Compute the generated columns of that row, and check its constraints. */
extern void applier_complete_row(Applier *applier);

/* Likewise, and raise any error that the expressions of its indexes would. */
extern void applier_check_row(Applier *applier);

/* Afterward, rows that it has written can be found and changed again. */
extern void applier_flush(Applier *applier);
extern void applier_end(Applier *applier);

extern void apply_init(void);

#endif
