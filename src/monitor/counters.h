/*
 * counters.h
 *		The totals of traffic with each site, in shared memory.
 */
#ifndef DDB_COUNTERS_H
#define DDB_COUNTERS_H

extern void counters_init(void);

#endif
