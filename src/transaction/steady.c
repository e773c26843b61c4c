/*
 * steady.c
 *		Time that nobody can set, and telling it from another site's.
 *
 * Every message arrives after it was sent, and so bounds the difference between
 * the two clocks.  The fastest recent one gives the best bound.
 */
#include "postgres.h"

#include "portability/instr_time.h"
#include "transaction/steady.h"

/* Two clocks drift apart by less than one part in this. */
#define DRIFT_DIVISOR 4096

/* The part of half a round trip that may have been work, in microseconds. */
#define TRAVEL_MARGIN 1000

static SteadyTime best_sent_at = 0;
static int64 best_difference = 0;

SteadyTime
steady_now(void)
{
	instr_time	now;

	INSTR_TIME_SET_CURRENT(now);
	return (SteadyTime) INSTR_TIME_GET_MICROSEC(now);
}

static int64
difference_at(SteadyTime then)
{
	return best_difference + Max(then - best_sent_at, best_sent_at - then) / DRIFT_DIVISOR;
}

void
steady_note_message(SteadyTime sent_at)
{
	int64		difference = steady_now() - sent_at;

	if (best_sent_at != 0 && difference >= difference_at(sent_at))
		return;
	best_sent_at = sent_at;
	best_difference = difference;
}

SteadyTime
steady_translate(SteadyTime then, int64 round_trip)
{
	return then + difference_at(then) - Max(round_trip / 2 - TRAVEL_MARGIN, 0);
}
