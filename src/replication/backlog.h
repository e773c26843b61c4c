/*
 * backlog.h
 *		What copies have yet to be sent.
 */
#ifndef DDB_BACKLOG_H
#define DDB_BACKLOG_H

#include "catalog/table.h"
#include "transaction/poll.h"

/* The letters go between sites. */
typedef enum BacklogKind
{
	BACKLOG_CLOCK = 't',		/* the reporting site's time */
	BACKLOG_CHANGES = 'c',		/* since when a site lacks some, of a table */
	BACKLOG_STALE = 's',		/* it has given up on a site */
	BACKLOG_UNREAD = 'u',		/* its replicas of a site are not read, as
								 * they were stale */
	BACKLOG_HALF = 'h',			/* it awaits a site's half of a transaction */
	BACKLOG_REFRESHED = 'r'		/* when its own replica of a table last was */
} BacklogKind;

typedef struct Backlog
{
	BacklogKind kind;
	int			site;
	Oid			relid;
	TimestampTz since;
} Backlog;

/* The Backlogs of each site that has answered. */
typedef struct Survey
{
	SiteSet		heard;
	List	   *backlogs[MAX_SITES];
} Survey;

extern void survey_backlogs(Survey *survey, Poll *poll, SiteSet sites);

/* NULL if the reporter has none of that kind.  InvalidOid and NO_SITE match any. */
extern Backlog *oldest_backlog(const Survey *survey, int reporter, BacklogKind kind, int site, Oid relid);

/* Mark in "ranges" those of the keys that this site has logged and not sent everywhere. */
#define KEY_RANGES 65536
extern void mark_unsent_keys(GlobalTable *table, bool *ranges);

#endif
