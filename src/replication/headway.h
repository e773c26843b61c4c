/*
 * headway.h
 *		How far another site's async replicas have followed a primary that is lost or restored.
 */
#ifndef DDB_HEADWAY_H
#define DDB_HEADWAY_H

#include "catalog/intake.h"

typedef struct Headway
{
	Progress   *applied;		/* empty until a batch has come */
	Currency	currency;		/* zero if nothing is known */
} Headway;

extern void headway_init(void);

extern Headway headway_at(int site, int source);

/* Do those replicas show a transaction of the source's, which logged a change at that time? */
extern bool headway_includes(const Headway *headway, uint64 xid, TimestampTz logged_at);

/* They have been made equal to the source, no earlier than "as_of" by its time of day. */
extern void headway_restart(int site, int source, TimestampTz as_of);

#endif
