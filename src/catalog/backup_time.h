/*
 * backup_time.h
 *		The time of day as of which a fenced database has its rows.
 *
 * pg_dump writes it as an extra row of ddb.parity_catalog, with no relation.  A copy
 * of the files adds that row when it finds itself fenced.
 */
#ifndef DDB_BACKUP_TIME_H
#define DDB_BACKUP_TIME_H

#include "datatype/timestamp.h"

/* At preload, which is before recovery makes a checkpoint of its own. */
extern void backup_time_init(void);

extern TimestampTz backup_time(void);

/* So that it outlasts a restart. */
extern void backup_time_keep(void);
extern void backup_time_forget(void);

#endif
