/*
 * farewell.h
 *		Reaching a database that lost its place while it was cut off.
 *
 * It may be running still, and have no cause to call anyone.  So the other sites
 * keep its address, and call it until it answers.  It then asks them how it stands.
 */
#ifndef DDB_FAREWELL_H
#define DDB_FAREWELL_H

#include "nodes/pg_list.h"

/* "options" lead to the database that was this site. */
extern void farewell_store(int site, List *options);

/* Has the job run, if there is anyone to call. */
extern void farewells_resume(void);

/* In a worker. */
extern bool bid_farewells(void);

#endif
