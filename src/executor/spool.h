/*
 * spool.h
 *		The rows of a plan, read to their end and kept.
 */
#ifndef DDB_SPOOL_H
#define DDB_SPOOL_H

#include "nodes/execnodes.h"

typedef struct Spool
{
	PlanState  *input;
	Tuplestorestate *rows;		/* NULL until it is filled */
	TupleTableSlot *row;
	double		count;
	double		bytes;
	double		stocked;		/* of that count, the rows that other sites
								 * kept */

	/* If it belongs to a keys node. */
	int			filter_id;
	List	   *keys;			/* ExprStates over a row */
	ExprContext *key_context;
} Spool;

extern void spool_init(void);
extern bool is_keys_node(const PlanState *node);

extern Spool *spool_create(PlanState *input);
extern void spool_fill(Spool *spool);

/* One reader at a time can go through it, besides its keys node and any query that is given it. */
extern void spool_rewind(Spool *spool);
extern TupleTableSlot *spool_next(Spool *spool);

/* Its input will be read again. */
extern void spool_clear(Spool *spool);
extern void spool_end(Spool *spool);

/* Clear it if these parameters change its rows. */
extern void spool_notice_change(Spool *spool, Bitmapset *changed);

/* Would reading its input again, with a later snapshot, be as if it had never been read? */
extern bool spool_is_replayable(const Spool *spool);

#endif
