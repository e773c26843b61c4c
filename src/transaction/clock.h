/*
 * clock.h
 *		This server's hybrid logical clock.
 *
 * It follows the time of day, but never goes back, and runs on from any later stamp
 * that another site has shown it.  No result depends on the clocks agreeing.
 */
#ifndef DDB_CLOCK_H
#define DDB_CLOCK_H

#include "lib/stringinfo.h"

#include "datatype/timestamp.h"

typedef uint64 Stamp;

/* The value of ddb.clock_skew, in ms. */
extern int	ddb_clock_skew;

extern void clock_init(void);

/* Later than any that this server has given out or seen. */
extern Stamp clock_tick(void);
extern Stamp clock_read(void);
extern void clock_observe(Stamp stamp);

/* Read one from another site's message. */
extern Stamp get_stamp(StringInfo in);

/* Make sure that the clock is past "stamp" after a crash.  Seldom has to write. */
extern void clock_secure(Stamp stamp);

/* Once the server has no site.  It raises no error. */
extern void clock_remove_file(void);

/* No commit from before the server started has a later stamp. */
extern Stamp clock_at_startup(void);

#endif
