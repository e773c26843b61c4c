/*
 * row_version.h
 *		Asking a site what has become of a row.
 */
#ifndef DDB_ROW_VERSION_H
#define DDB_ROW_VERSION_H

#include "catalog/table.h"
#include "lib/stringinfo.h"
#include "nodes/execnodes.h"

typedef struct RowAddress
{
	int			site;
	Oid			leaf;			/* the table, or its partition */
	ItemPointerData tid;
} RowAddress;

typedef enum RowFate
{
	ROW_IS_THERE,
	ROW_HAS_MOVED,				/* by this transaction; by another is 40001 */
	ROW_IS_GONE
} RowFate;

typedef struct RowVersion
{
	RowFate		fate;
	RowAddress	address;
	TupleTableSlot *row;		/* the last version in that leaf */
	int			home;			/* if it is there */
	CommandId	moved_by;		/* if it has moved */
} RowVersion;

typedef struct StoredVersion
{
	RowAddress	address;
	TransactionId xmin;			/* invalid if there is none */
} StoredVersion;

extern void row_version_init(void);

/* What all copies know a row by: its key, or else all its values. */
extern StringInfo row_name(Oid leaf, TupleTableSlot *row);
extern bool names_are_equal(const StringInfoData *a, const StringInfoData *b);

/* Both follow the row to the version that the statement of "estate" sees. */
extern RowVersion version_by_address(EState *estate, const RowAddress *address);

/* At the home's primary, as that command of ours stored it; or, if it is invalid, as it is now. */
extern RowVersion version_by_name(EState *estate, Oid leaf, int home, const StringInfoData *name,
								  CommandId stored_by);

/* The very version that that command stored there. */
extern StoredVersion stored_version(Oid leaf, int home, const StringInfoData *name, CommandId stored_by);

#endif
