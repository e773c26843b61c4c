/*
 * distance.h
 *		How far away, and how fast, the other sites are.
 *
 * All of it is learnt from work that was done anyway.  Reading it takes no lock
 * and no network, and gives a default until something has been measured.
 */
#ifndef DDB_DISTANCE_H
#define DDB_DISTANCE_H

extern void distance_init(void);

/* Has a round trip to it been timed? */
extern bool site_is_measured(int site);

/* 0 for this site. */
extern double site_round_trip_ms(int site);
extern double site_bytes_per_ms(int site);

/* The time that it takes for work that takes this site 1. */
extern double site_slowness(int site);

/* A request and its reply, of "bytes" in all, spent so long between the sites. */
extern void distance_note_exchange(int site, double bytes, int64 microseconds);

/* A site, which may be this one, took so long for a step of work that all do alike. */
extern void distance_note_pace(int site, double nanoseconds);
extern double site_pace(int site);

#endif
