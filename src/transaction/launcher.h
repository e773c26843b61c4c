/*
 * launcher.h
 *		Background jobs, each run by a short-lived worker in its database.
 *
 * No worker stays behind in an idle database, so any number of databases share
 * a few worker slots, and can be dropped or copied.
 */
#ifndef DDB_LAUNCHER_H
#define DDB_LAUNCHER_H

#include "datatype/timestamp.h"

/* Of max_worker_processes: the lasting workers, PostgreSQL's own launcher, and two jobs. */
#define RESERVED_WORKER_SLOTS 5

typedef enum Job
{
	JOB_DEADLOCK,				/* deadlock_check */
	JOB_SETTLE,					/* recovery_settle */
	JOB_SWEEP,					/* sweep_decisions */
	JOB_LINKS,					/* link_recovery_settle */
	JOB_SEARCH,					/* link_recovery_search */
	JOB_RESUME,					/* recovery_resume */
	JOB_FENCE,					/* fence_review */
	JOB_FAREWELL,				/* bid_farewells */
	JOB_ANNOUNCE,				/* announce_snapshots */
	JOB_STATISTICS,				/* see launcher_define */
	JOB_FEED,					/* and so are the rest */
	JOB_CHECKS,
	JOB_REBUILD,
	JOB_REFRESH,
	JOB_QUORUM,
	JOB_COUNT
} Job;

extern void launcher_init(void);

/* At preload: one that runs as long as the server does. */
extern void register_lasting_worker(const char *name, const char *function);

/* At preload: the code of a job that belongs to a later part. */
extern void launcher_define(Job job, bool (*run) (void));

/*
 * Have "job" run at "due" or sooner, and until it succeeds.  Returns when it is
 * next to run.  Raises no error.
 */
extern TimestampTz launcher_request(Oid database, Job job, TimestampTz due);

/* Have it look at once for what has come due. */
extern void launcher_wake(void);

/* Is this process such a worker? */
extern bool worker_has_job(void);

/* In a worker: has its job come due again?  If so, this worker takes it on. */
extern bool worker_renew(void);

/* In a worker: has its job been asked for since it began, or last asked this? */
extern bool worker_has_news(void);

/* In one that could go on for ever: are other jobs waiting for its slot? */
extern bool worker_must_give_way(void);

/* In a worker: commit its work so far, and go on in a new transaction. */
extern void worker_commit(void);

/* The same after an error, which undoes that work. */
extern void worker_roll_back(void);

/* In a worker: is it time to stop waiting for silent sites and links? */
extern bool worker_is_out_of_time(void);

#endif
