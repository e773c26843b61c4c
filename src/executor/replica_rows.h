/*
 * replica_rows.h
 *		Finding a replica's copy of a row that is locked at its primary.
 */
#ifndef DDB_REPLICA_ROWS_H
#define DDB_REPLICA_ROWS_H

#include "catalog/keys.h"
#include "storage/itemptr.h"

typedef struct WantedRow
{
	Datum	   *values;			/* of the key, or of the whole row */
	bool	   *isnull;
	ItemPointerData tid;		/* the result */
} WantedRow;

/* "wanted" is a list of WantedRow.  Rows that "command" wrote do not count. */
extern void find_replica_rows(Relation rel, const UniqueKey *identity, List *wanted,
							  CommandId command);

#endif
