/*
 * poll.h
 *		Asking sites at once, outside the transaction, where some may be down.
 *
 * A poll has connections of its own, also to this site, so each question commits by
 * itself.  They close with the memory context that it began in.
 */
#ifndef DDB_POLL_H
#define DDB_POLL_H

#include "catalog/federation.h"
#include "remote/connection.h"

typedef struct Poll
{
	MemoryContextCallback cleanup;
	Connection *connections[MAX_SITES];
	Command    *commands[MAX_SITES];
	int			patience;		/* in ms; 0 to wait while the sites are alive */
} Poll;

extern Poll *poll_begin(void);

/*
 * Returns the sites that have answered "sql", once all the "awaited" have or have
 * failed, and "enough" have in all; or when no more will.
 */
extern SiteSet poll_ask(Poll *poll, SiteSet sites, const char *sql, SiteSet awaited, int enough);

static inline PGresult *
poll_rows(const Poll *poll, int site)
{
	return poll->commands[site]->result;
}

/* Those that it has failed to reach, and would try again. */
extern SiteSet poll_lost_sites(const Poll *poll);

/* A bigint among those rows; 0 for a null. */
extern int64 result_number(const PGresult *rows, int row, int column);

/* Why the site did not answer, as one line. */
extern const char *poll_failure(const Poll *poll, int site);

/* Sleep, accepting interrupts. */
extern void pause_for(long microseconds);

#endif
