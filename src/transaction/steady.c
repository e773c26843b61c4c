/*
 * steady.c
 *		Time that nobody can set, and telling it from another site's.
 *
 * Every message arrives after it was sent, and so bounds the difference between
 * the two clocks.  How long it travelled cannot be known, as a round trip may have
 * spent all its time on the way back.  Allowing for any of it could put a time too
 * early, and so hide a commit that had returned.
 *
 * Backends share the fastest message of each period.  So whatever a site asks for
 * after some time, through any of its sessions, is known here to be after it.
 */
#include "postgres.h"

#include <time.h>

#include "common/hashfn.h"
#include "transaction/shared_area.h"
#include "transaction/steady.h"
#include "utils/timestamp.h"

/* A time service may slew the other by a twelfth. */
#ifdef CLOCK_MONOTONIC_RAW
#define STEADY_CLOCK CLOCK_MONOTONIC_RAW
#else
#define STEADY_CLOCK CLOCK_MONOTONIC
#endif

/* Two clocks drift apart by less than one part in this. */
#define DRIFT_DIVISOR 4096

#define PERIOD (USECS_PER_SEC / 4)
#define PERIODS_AROUND 8
#define SLOTS 4096

typedef struct Message
{
	int64		source;
	SteadyTime	sent_at;
	SteadyTime	arrived_at;
} Message;

static Message latest;

static Size
area_size(void)
{
	return SLOTS * sizeof(Message);
}

static SharedArea area = {"ddb fastest messages", area_size};

void
steady_init(void)
{
	shared_area_reserve(&area);
}

SteadyTime
steady_now(void)
{
	struct timespec now;

	clock_gettime(STEADY_CLOCK, &now);
	return now.tv_sec * USECS_PER_SEC + now.tv_nsec / 1000;
}

int64
steady_source(void)
{
	return PgStartTime;
}

/* It may hold a message of another period or source. */
static Message *
slot_for(int64 source, int64 period)
{
	return (Message *) area.memory + (murmurhash32((uint32) source) + (uint64) period) % SLOTS;
}

static SteadyTime
bound_from(const Message *message, SteadyTime then)
{
	int64		distance = then - message->sent_at;

	return message->arrived_at + distance + Max(distance, -distance) / DRIFT_DIVISOR;
}

static bool
latest_is_faster(const Message *known)
{
	return known->source != latest.source || known->sent_at / PERIOD != latest.sent_at / PERIOD ||
		latest.arrived_at - latest.sent_at < known->arrived_at - known->sent_at;
}

/* A look without the lock can only cost this message its place. */
void
steady_note_message(int64 source, SteadyTime sent_at)
{
	Message    *slot = slot_for(source, sent_at / PERIOD);

	latest.source = source;
	latest.sent_at = sent_at;
	latest.arrived_at = steady_now();
	if (!latest_is_faster(slot))
		return;
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	if (latest_is_faster(slot))
		*slot = latest;
	LWLockRelease(area.lock);
}

SteadyTime
steady_translate(SteadyTime then)
{
	SteadyTime	bound = bound_from(&latest, then);

	LWLockAcquire(area.lock, LW_SHARED);
	for (int64 period = then / PERIOD - PERIODS_AROUND; period <= then / PERIOD + PERIODS_AROUND; period++)
	{
		const Message *message = slot_for(latest.source, period);

		if (message->source == latest.source && message->sent_at / PERIOD == period)
			bound = Min(bound, bound_from(message, then));
	}
	LWLockRelease(area.lock);
	return bound;
}
