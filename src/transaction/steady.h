/*
 * steady.h
 *		Time that nobody can set, and telling it from another site's.
 */
#ifndef DDB_STEADY_H
#define DDB_STEADY_H

/* In microseconds; the same in all processes of a machine. */
typedef int64 SteadyTime;

extern SteadyTime steady_now(void);

/* A message has come from the site that this backend serves, sent at its own "sent_at". */
extern void steady_note_message(SteadyTime sent_at);

/* What the time was here at that site's "then", given its shortest round trip.  It errs late. */
extern SteadyTime steady_translate(SteadyTime then, int64 round_trip);

#endif
