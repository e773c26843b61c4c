/*
 * participant.h
 *		The parts of other sites, and of links, in this session's transaction.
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
	int			site;			/* NO_SITE for a link */
	Oid			mapping;		/* the user mapping of a link */
	Connection *connection;
	char	   *address;		/* the options that it was opened with */
	uint64		checked_generation; /* of the catalog, when they were current */
	TimestampTz looked_at;		/* when it was last seen alive */
	TimestampTz failed_at;		/* when it last could not be reached */
	uint64		logged_xid;		/* the session's last transaction there that
								 * replicas are to follow, or 0 */
	char	   *settings;		/* as the other end has them */
	int			settings_length;	/* 0 if that is not known */

	int			depth;			/* savepoints there plus one; 0 if not begun */
	int			write_depth;	/* outermost level that wrote, or 0 */
	int			unheard_writes; /* requests whose replies have not been read */
	bool		has_async_writes;	/* as a reply has told; see serve.h */
	bool		is_ending;		/* see participant_begin_last_flight */
	bool		is_prepared;	/* or may be */
	bool		is_joined;
	bool		is_vouched;		/* it is not fenced, or has work already */
	bool		is_outdated;	/* close it when the transaction ends */
	bool		has_fixed_snapshot; /* which is snapshot_statement's alone */
	Command    *vote;			/* of the commit's current phase */

	/* See link.c. */
	Oid			server;
	uint32		server_hash;	/* as invalidations name them */
	uint32		mapping_hash;
	uint32		snapshot_statement; /* that its transaction was begun for, or
									 * 0 */
	List	   *cursors;		/* the number of each that is open */
	List	   *cursor_levels;	/* and its nesting level there */
} Participant;

extern Participant participants[MAX_SITES];

/* Those that this transaction has sent anything to, and the sites among them. */
extern List *joined_participants;
extern SiteSet joined_sites;

/* Set while this backend serves another site; it then calls no third. */
extern bool serving_remote_call;

/* Connect to "sites" at once, and return those that answered. */
extern SiteSet participants_reach(SiteSet sites);

/*
 * The same where another copy would do, so that a site that is fenced or being
 * restored counts as down.  That takes one round trip on a new connection.
 */
extern SiteSet participants_reach_working(SiteSet sites);

/* Those that failed to answer a moment ago, and are best tried last. */
extern SiteSet participants_suspected(void);

/* Raise class 08 unless all "sites" answer. */
extern void participants_require(SiteSet sites);

/* Say why participants_reach left a site out. */
DDB_NORETURN extern void participant_raise_unreachable(int site);

/* Bring a site into the current subtransaction. */
extern Participant *participant_join(int site, Involvement involvement);

/*
 * What a site that has been reached is sent from now on ends with its vote or its
 * commit.  So that all travels together, and a failure undoes its whole transaction.
 */
extern void participant_begin_last_flight(int site);

/* The steps of joining, for links.  "begin" is the SQL that starts a transaction there. */
extern void check_may_call_out(void);
extern bool participant_seems_alive(Participant *participant);
extern void participant_disconnect(Participant *participant);
extern void participant_enlist(Participant *participant);
extern const char *begin_statement(void);
extern void participant_enter(Participant *participant, const char *begin, int level, bool writes);

/* Note a transaction that the site began by itself. */
extern void participant_adopt_transaction(int site);

extern SiteSet participants_writing(void);

/* Undo a site's work from nesting level "level" in.  Never raises an error. */
extern void participant_roll_back(Participant *participant, int level);

/* Hand a site's work at nesting level "level" to the level outside it. */
extern void participant_release_savepoint(Participant *participant, int level);

/* End every participant's part in the transaction, without waiting for them. */
extern void participants_release(void);

#endif
