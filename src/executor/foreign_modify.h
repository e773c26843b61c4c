/*
 * foreign_modify.h
 *		The wrapper's callbacks for writes that PostgreSQL's executor runs.
 */
#ifndef DDB_FOREIGN_MODIFY_H
#define DDB_FOREIGN_MODIFY_H

#include "foreign/fdwapi.h"

/* That the running COPY has counted, and links have not stored.  It sets this to 0 first. */
extern uint64 rows_skipped_in_copy;

extern void set_link_executor_callbacks(FdwRoutine *routine);

/* Send what they have gathered for this statement, and correct its row count. */
extern void finish_foreign_writes(EState *estate);

#endif
