/*
 * residence.h
 *		Which database is the site, as opposed to a copy of it.
 *
 * A site notes where it lives.  A physical copy finds that the note does not fit,
 * and a restored dump has none.  Each database that takes a site's place has a
 * higher tenure than the one before, and the other sites remember the highest.
 */
#ifndef DDB_RESIDENCE_H
#define DDB_RESIDENCE_H

/* Of a site that has left the federation. */
#define TENURE_ENDED PG_INT64_MAX

/* Why a database may not act as the site. */
typedef enum Fence
{
	FENCE_NONE = 'n',
	FENCE_RESTORED = 'd',		/* from a dump */
	FENCE_COPY = 'c',
	FENCE_UNCONFIRMED = 'u',	/* the site's address may yet come to lead
								 * here */
	FENCE_GONE_BACK = 'b',		/* see witness.h */
	FENCE_REPLACED = 'p',
	FENCE_REMOVED = 'r'
} Fence;

typedef struct Residence
{
	uint64		lineage;		/* shared only with its standbys and plain
								 * copies of its files */
	uint64		files;			/* differs for those too */
	uint64		place;			/* machine and directory */
	uint32		timeline;		/* 0 on a standby */
	int64		tenure;
	Fence		fence;			/* once it has found out */
	int64		era;			/* the tenure that it last joined or rejoined
								 * with */
} Residence;

/* At preload, which is before PostgreSQL removes the signs of a restore. */
extern void residence_init(void);

/* This database as it is now, with a tenure later than "last_tenure". */
extern Residence residence_here(int64 last_tenure);
extern bool residence_has_moved(const Residence *noted);

/* The same only for this database in these files, on this machine. */
extern uint64 residence_digest(void);

extern bool residence_read(Residence *residence);
extern void residence_store(const Residence *residence);

/* The highest known for the site with this token, or 0. */
extern int64 tenure_read(uint64 token);
extern void tenure_store(uint64 token, int64 tenure);

#endif
