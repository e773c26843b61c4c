/*
 * recorder.h
 *		Counting the statements that this site's clients run on global tables.
 */
#ifndef DDB_RECORDER_H
#define DDB_RECORDER_H

#include "advisor/profile.h"

/* A statement as the site that recorded it, or had it declared, keeps it. */
typedef struct KeptStatement
{
	int			site;			/* that runs it */
	const char *query;
	int64		calls;
	bool		is_declared;
	Profile		profile;
	List	   *samples;		/* StringInfos; at least one */
} KeptStatement;

extern bool ddb_record_workload;
extern int	ddb_workload_size;

/* Call it after all else that hooks the planner or the executor. */
extern void recorder_init(void);

extern List *recorded_statements(void);

/* Forget them, if the transaction commits. */
extern void recorder_reset(void);

#endif
