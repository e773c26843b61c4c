/*
 * traffic.h
 *		Counting what passes between this site and each other.
 */
#ifndef DDB_TRAFFIC_H
#define DDB_TRAFFIC_H

#include "port/atomics.h"

/* In the order of the columns of ddb.traffic. */
typedef enum TrafficCounter
{
	TRAFFIC_CONNECTIONS,
	TRAFFIC_STATEMENTS,
	TRAFFIC_ROUND_TRIPS,
	TRAFFIC_BYTES_SENT,
	TRAFFIC_BYTES_RECEIVED,
	TRAFFIC_ERRORS,
	TRAFFIC_COUNTERS
} TrafficCounter;

typedef struct Traffic
{
	pg_atomic_uint64 counts[TRAFFIC_COUNTERS];
} Traffic;

/* Gives each new connection to a site its counters, or NULL. */
extern Traffic *(*traffic_hook) (const char *site);

static inline void
traffic_add(Traffic *traffic, TrafficCounter counter, int64 amount)
{
	if (traffic != NULL)
		(void) pg_atomic_fetch_add_u64(&traffic->counts[counter], amount);
}

#endif
