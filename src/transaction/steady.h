/*
 * steady.h
 *		Time that nobody can set, and telling it from another site's.
 */
#ifndef DDB_STEADY_H
#define DDB_STEADY_H

/* In microseconds; the same in all processes of a machine. */
typedef int64 SteadyTime;

extern void steady_init(void);

extern SteadyTime steady_now(void);

/* Names this server's steady time, which another machine, or this one after a boot, does not share. */
extern int64 steady_source(void);

/* A message has come from the site that this backend serves, sent at "sent_at" by its "source". */
extern void steady_note_message(int64 source, SteadyTime sent_at);

/* What the time was here at that site's "then".  It errs late, by the time that a message travels. */
extern SteadyTime steady_translate(SteadyTime then);

#endif
