/*
 * reach.h
 *		The tables that a call of a trigger's function may come to use.
 */
#ifndef DDB_REACH_H
#define DDB_REACH_H

#include "nodes/pg_list.h"

typedef struct TriggerReach
{
	Oid			function;
	bool		is_unknown;		/* it may do anything */
	bool		writes;
	List	   *tables;			/* OIDs */
} TriggerReach;

/* Valid until the next call. */
extern const TriggerReach *trigger_reach(Oid function);

#endif
