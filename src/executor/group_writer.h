/*
 * group_writer.h
 *		Writing the rows of a split table, through a writer for each column group.
 */
#ifndef DDB_GROUP_WRITER_H
#define DDB_GROUP_WRITER_H

#include "catalog/column_group.h"
#include "executor/writer.h"

/* Takes one group's parts out of whole rows. */
typedef struct PartMaker
{
	Relation	whole;
	const ColumnGroup *group;
	List	   *digests;
} PartMaker;

extern PartMaker part_maker(Relation whole, const ColumnGroup *group);

/* Returns the part's home. */
extern int	take_part(const PartMaker *maker, TupleTableSlot *row, TupleTableSlot *slot);

extern List *group_writers_begin(WriteSet *set, Relation rel, CommandId command_id);

/*
 * Returns whether a part of the row changed its home.  Keys need no check if they have
 * one of the "fresh" columns.
 */
extern bool group_writers_write(List *writers, const RowChange *change, const Bitmapset *fresh);

/* Of what they have gathered.  They send nothing before the next sync. */
extern Size group_writers_bytes(List *writers);
extern void group_writers_sync(List *writers);
extern void group_writers_end(List *writers);

/* Those two for the split table's own writer, with its generated keys and its errors. */
extern bool write_to_groups(Writer *whole, const RowChange *change);
extern void sync_groups(Writer *whole);

#endif
