/*
 * reshape.h
 *		Turning what an old layout stores into what a new one does, where either is split.
 */
#ifndef DDB_RESHAPE_H
#define DDB_RESHAPE_H

#include "executor/group_writer.h"

/* How one table that stores rows under the new layout is filled. */
typedef struct Transfer
{
	Oid			whole;			/* whose layout changes */
	Oid			target;			/* that, or one of its new groups */
	Oid			source;			/* that, or one of its old groups */
	bool		is_assembled;	/* other groups than the source have columns
								 * too */
} Transfer;

/* Both layouts must be known; see old_table. */
extern Transfer plan_transfer(Oid whole, Oid target);

/* The old groups besides its source that an assembled one reads. */
extern List *further_groups(const Transfer *transfer);

/* Is that one of those, and can its parts change without the source's? */
extern bool watches_group(const Transfer *transfer, Oid relid);

/* The key by which the source's rows refer to the target's parent. */
extern KeyColumns *reference_in_source(const Transfer *transfer);

/* NULL if the source is the whole table. */
extern ColumnGroup *source_group(const Transfer *transfer);

/* A whole row of nulls, and how a part of it is filled in. */
extern TupleTableSlot *empty_row(const GlobalTable *table);
extern void add_part(TupleTableSlot *row, const ColumnGroup *group, TupleTableSlot *part);

/* Makes the target's rows of whole ones. */
typedef struct Reshaper
{
	GlobalTable *table;
	PartMaker	maker;			/* its group is NULL if the target is whole */
	HomeFinder	homes;			/* of such a target */
	TupleTableSlot *result;
} Reshaper;

extern Reshaper *reshaper_begin(const Transfer *transfer);

/* Returns the home of "result", which shares the row's values. */
extern int	reshape(Reshaper *reshaper, TupleTableSlot *row);
extern void reshaper_end(Reshaper *reshaper);

#endif
