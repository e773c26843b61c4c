/*
 * leaf_writer.h
 *		The part of a writer that deals with the leaves of a partitioned table.
 *
 * Rows stay in the table's column order, and their tts_tableOid names a leaf.
 */
#ifndef DDB_LEAF_WRITER_H
#define DDB_LEAF_WRITER_H

#include "catalog/partitions.h"
#include "executor/writer.h"

typedef struct LeafWriter
{
	GlobalTable *table;
	ResultRelInfo *info;
	Triggers   *triggers[CMD_DELETE + 1];
	bool		has_own_keys;

	/* Rows are sent in the leaf's own column order. */
	RowConverter old;
	RowConverter new;
	RowConverter back;
	ChangeEncoder encoder;
	List	   *requests;		/* its share of the writer's two lists */
	List	   *replica_inserts;
} LeafWriter;

typedef struct LeafWriters LeafWriters;

extern LeafWriters *leaves_begin(Writer *writer);
extern void leaves_begin_batch(LeafWriters *leaves);
extern void leaves_end(LeafWriters *leaves);
extern LeafWriter *leaf_of(LeafWriters *leaves, const TupleTableSlot *row);

/* Choose the new row's leaf, and fire BEFORE triggers.  False if one of them skips the row. */
extern bool leaves_admit(LeafWriters *leaves, Triggers *triggers, RowChange *change);
extern void leaves_compute_generated(LeafWriters *leaves, TupleTableSlot *row);
extern void leaves_check_constraints(LeafWriters *leaves, TupleTableSlot *row);

/* For the keys that leaves have, and the table does not. */
extern void leaves_note_keys(LeafWriters *leaves, const RowChange *change);
extern void leaves_after_row(LeafWriters *leaves, Triggers *triggers, const RowChange *change);

#endif
