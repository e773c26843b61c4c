/*
 * participant.h
 *		The other sites' parts in this session's transaction.
 */
#ifndef DDB_PARTICIPANT_H
#define DDB_PARTICIPANT_H

#include "catalog/federation.h"
#include "remote/connection.h"

typedef enum Involvement
{
	INVOLVE_ONCE,				/* needs no transaction beyond the request */
	INVOLVE_READ,
	INVOLVE_WRITE				/* or holds locks that must last to the commit */
} Involvement;

typedef struct Participant
{
	int			site;
	Connection *connection;
	char	   *address;		/* the options that it was opened with */
	uint64		checked_generation; /* of the catalog, when they were current */
	TimestampTz looked_at;		/* the statement that last saw it alive */
	TimestampTz failed_at;		/* when it last could not be reached */
	char	   *settings;		/* as the other end has them */
	int			settings_length;	/* 0 if that is not known */

	int			depth;			/* savepoints there plus one; 0 if not begun */
	int			write_depth;	/* outermost level that wrote, or 0 */
	bool		is_prepared;	/* or may be */
} Participant;

extern Participant participants[MAX_SITES];

/* The sites that this transaction has sent anything to. */
extern SiteSet joined_sites;

/* Set while this backend serves another site; it then calls no third. */
extern bool serving_remote_call;

/* Connect to "sites" at once, and return those that answered. */
extern SiteSet participants_reach(SiteSet sites);

/* Those that failed to answer a moment ago, and are best tried last. */
extern SiteSet participants_suspected(void);

/* Raise class 08 unless all "sites" answer. */
extern void participants_require(SiteSet sites);

/* Say why participants_reach left a site out. */
DDB_NORETURN extern void participant_raise_unreachable(int site);

/* Bring a site into the current subtransaction. */
extern Participant *participant_join(int site, Involvement involvement);

/* Note a transaction that the site began by itself. */
extern void participant_adopt_transaction(int site);

extern SiteSet participants_writing(void);

/* Undo a site's work from nesting level "level" in.  Never raises an error. */
extern void participant_roll_back(Participant *participant, int level);

/* Hand a site's work at nesting level "level" to the level outside it. */
extern void participant_release_savepoint(Participant *participant, int level);

/* End a site's part in the transaction, without waiting for it. */
extern void participant_release(Participant *participant);

#endif
