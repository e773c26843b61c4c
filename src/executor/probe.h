/*
 * probe.h
 *		Asking sites for rows by key, on behalf of a constraint.
 */
#ifndef DDB_PROBE_H
#define DDB_PROBE_H

#include "executor/key_batch.h"
#include "transaction/request.h"

typedef enum ProbeKind
{
	PROBE_RIVALS,				/* rows whose key is equal, or conflicts */
	PROBE_PARENTS,				/* referenced rows, which it locks */
	PROBE_CHILDREN				/* referencing rows */
} ProbeKind;

typedef enum ProbeFlags
{
	PROBE_ALL_ROWS = 1 << 0,	/* not only the first for each key */
	PROBE_PRIMARIES = 1 << 1,	/* only those whose primary is that site */
	PROBE_REQUIRED = 1 << 2,	/* the site raises the error for a missing
								 * parent */
	PROBE_OPPOSITE = 1 << 3,	/* the keys are of the foreign key's other
								 * side */
	PROBE_HOMES = 1 << 4,		/* tell each match's home */
	PROBE_YIELDS = 1 << 5,		/* for REQUEST_YIELD: begin, not end */

	/* For an exclusion constraint. */
	PROBE_REFUSED = 1 << 6,		/* the site raises the error for a rival whose
								 * key is not the very same */
	PROBE_OWN_ROWS = 1 << 7,	/* not rivals, but this transaction's rows
								 * with the very same key */

	PROBE_LAGGING = 1 << 8,		/* also the rows of copies that lag */
	PROBE_IN_SNAPSHOT = 1 << 9, /* only parents that the pin's snapshot shows */
	PROBE_EXCLUSIVE = 1 << 10	/* lock parents FOR UPDATE; without patience,
								 * a busy one is pending */
} ProbeFlags;

#define WAIT_FOR_EVER (-1)

typedef struct Probe
{
	ProbeKind	kind;
	int			flags;
	UniqueKey  *unique;			/* one of these two is set */
	ForeignKey *reference;
	const KeyBatch *keys;
	int			patience;		/* how long to wait for rivals, in ms */
	CommandId	command_id;		/* of the statement that the check is for */
	Statement  *pin;			/* keeps the addresses of matches valid; may
								 * be NULL */
} Probe;

typedef struct Match
{
	int			key;			/* its place in the batch */
	int			site;
	int			home;			/* under PROBE_HOMES or PROBE_PRIMARIES */
	bool		is_pending;		/* a rival whose transaction is still running */
	Oid			leaf;
	ItemPointerData tid;
} Match;

typedef struct Matches
{
	int			count;
	Match	   *items;
} Matches;

/* Ask the sites in sites[i] for key i. */
extern List *probe_send(const Probe *probe, const SiteSet *sites);
extern Matches probe_collect(const Probe *probe, List *requests);

/* The key in the table that is asked about, and in the one that stores its values. */
extern KeyColumns *probed_key(const Probe *probe);
extern KeyColumns *searched_key(const Probe *probe);

/* Lay the key open to rivals, or stop doing so; see unique.c. */
extern List *probe_yield(const Probe *probe, const SiteSet *sites, bool yields);

extern void probe_site_init(void);

#endif
