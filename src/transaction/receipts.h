/*
 * receipts.h
 *		The latest transactions that this server committed for each origin.
 *
 * If an origin is lost while it tells its participants, these are all that is left
 * of its decision.  It sends no more by then, so a few for each are enough.
 */
#ifndef DDB_RECEIPTS_H
#define DDB_RECEIPTS_H

#include "transaction/decision.h"

extern void receipts_init(void);

/* Before the prepared transaction is committed here. */
extern void receipt_note(const CommitId *id, Stamp stamp);

#endif
