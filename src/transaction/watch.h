/*
 * watch.h
 *		Remembering where this database may have left transactions prepared.
 *
 * A link never asks for an outcome, so the origin has to know where to look.  A
 * watch is a row of ddb.watch_catalog, on disk before anything is prepared under
 * it.  It serves all commits through one user mapping for a few seconds, and is
 * deleted, with their decisions, when none of them can be prepared any more.
 */
#ifndef DDB_WATCH_H
#define DDB_WATCH_H

#include "access/xact.h"
#include "transaction/link_place.h"

/* A row of ddb.watch_catalog. */
typedef struct WatchRow
{
	uint64		id;				/* random; part of each gid */
	uint64		address;		/* of the Place */
	uint64		identity;
	uint64		maker;			/* see residence_digest */
	TimestampTz since;
	uint32		timeline;		/* this server's */
	Oid			mapping;
	NameData	link;
} WatchRow;

typedef struct Watch
{
	WatchRow	row;
	ItemPointerData tid;

	/* When its last commit ended here, or 0 if one is still running. */
	TimestampTz unused_since;
} Watch;

/* Why a transaction stays prepared at a link. */
typedef struct LinkDoubt
{
	Oid			database;
	uint64		watch;
	char		gid[GIDSIZE];	/* empty for all that the link may hold */
	TimestampTz since;
	char		reason[256];
} LinkDoubt;

extern void watch_init(void);

/* This transaction is about to prepare at a link. */
extern void watch_enter(const Participant *participant);

/* The watch that this transaction has entered for a user mapping. */
extern uint64 watch_entered(Oid mapping);

/* The link has not confirmed the outcome, so recovery must look.  Raises no error. */
extern void watch_spoil(Oid mapping);

/* All the Watches of this database, without their unused_since. */
extern List *watches_read(void);
extern const Watch *find_watch(List *watches, uint64 id);

/*
 * In a worker: delete the watches that have ended well, and return those whose
 * links must be asked.  Sets "is_early" if some have yet to end.
 */
extern List *watches_review(bool *is_early);

extern void watch_delete(const Watch *watch);

/* Store a watch in place of "old", which may be NULL. */
extern void watch_store(const WatchRow *row, const Watch *old);

/* Delete the decisions whose watches are gone. */
extern void watches_sweep_decisions(void);

/* Replace its LinkDoubts.  Returns whether the first reason is a new one. */
extern bool watch_set_doubts(const Watch *watch, List *doubts);

/* The LinkDoubts of this database. */
extern List *watches_list_doubts(void);

/* The database, or its extension, has been dropped. */
extern void watches_forget(Oid database);

#endif
