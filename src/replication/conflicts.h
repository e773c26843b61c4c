/*
 * conflicts.h
 *		The values that lost a conflict, which every merged copy keeps.
 */
#ifndef DDB_CONFLICTS_H
#define DDB_CONFLICTS_H

#include "catalog/search.h"
#include "catalog/table.h"
#include "datatype/timestamp.h"
#include "lib/stringinfo.h"

/* The texts of a row of ddb.conflict_catalog, in its order. */
typedef enum ConflictText
{
	CONFLICT_KEY,
	CONFLICT_COLUMN,			/* NULL for a delete against another change */
	CONFLICT_WINNER,
	CONFLICT_LOSER,
	CONFLICT_WINNING_SITE,
	CONFLICT_LOSING_SITE,
	CONFLICT_TEXTS
} ConflictText;

typedef struct Loser
{
	uint64		id;				/* the same wherever that loser is found */
	TimestampTz found_at;
	const char *texts[CONFLICT_TEXTS];
} Loser;

/* For CONFLICT_KEY; "desc" is the table's. */
extern char *key_as_text(const KeyReader *key, TupleDesc desc);
extern char *row_as_text(TupleTableSlot *row, const GlobalTable *table);

/* Keep it here, and have it sent to the other copies. */
extern void conflict_report(GlobalTable *table, const Loser *conflict);
extern void conflict_receive(GlobalTable *table, StringInfo in);

#endif
