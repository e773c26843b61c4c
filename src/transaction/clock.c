/*
 * clock.c
 *		This server's hybrid logical clock.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "libpq/pqformat.h"
#include "port/atomics.h"
#include "remote/codec.h"
#include "storage/fd.h"
#include "transaction/clock.h"
#include "transaction/shared_area.h"
#include "transaction/steady.h"
#include "utils/timestamp.h"

/* It holds a ceiling on the stamps of commits, raised this far at a time. */
#define CEILING_FILE "ddb_clock"
#define CEILING_STEP (2 * USECS_PER_SEC)

/* A clock never goes back, so it must not be led to where it would overflow.  No real one is this far ahead. */
#define MAX_LEAD (INT64CONST(1000) * 365 * USECS_PER_DAY)

typedef struct Clock
{
	pg_atomic_uint64 now;
	pg_atomic_uint64 lead;		/* of the foremost stamp seen, over slow_time */
	pg_atomic_uint64 ceiling;
	Stamp		at_startup;
} Clock;

int			ddb_clock_skew = 0;

static Size
clock_size(void)
{
	return sizeof(Clock);
}

static void
start_clock(void *memory)
{
	Clock	   *clock = memory;
	int			file = BasicOpenFile(CEILING_FILE, O_RDONLY | PG_BINARY);

	if (file < 0 ? errno != ENOENT : read(file, &clock->at_startup, sizeof(Stamp)) < 0)
		ereport(FATAL, errcode_for_file_access(),
				errmsg("could not read file \"%s\": %m", CEILING_FILE));
	if (file >= 0)
		close(file);
	pg_atomic_init_u64(&clock->now, clock->at_startup);
	pg_atomic_init_u64(&clock->lead, 0);
	pg_atomic_init_u64(&clock->ceiling, clock->at_startup);
}

static SharedArea area = {"ddb clock", clock_size, start_clock};

void
clock_init(void)
{
	shared_area_reserve(&area);
}

Stamp
clock_read(void)
{
	return pg_atomic_read_u64(&((Clock *) area.memory)->now);
}

/* A little slow, so that the time of day catches up with a lead that nothing renews. */
static uint64
slow_time(void)
{
	SteadyTime	now = steady_now();

	return now - now / 1024;
}

static void
raise_to(pg_atomic_uint64 *value, uint64 wanted)
{
	uint64		last = pg_atomic_read_u64(value);

	while (last < wanted && !pg_atomic_compare_exchange_u64(value, &last, wanted))
		;
}

Stamp
clock_tick(void)
{
	Clock	   *clock = area.memory;
	Stamp		wall = (Stamp) TimestampTzPlusMilliseconds(GetCurrentTimestamp(), ddb_clock_skew);
	Stamp		followed = slow_time() + pg_atomic_read_u64(&clock->lead);

	raise_to(&clock->now, Max(wall, followed));
	return pg_atomic_add_fetch_u64(&clock->now, 1);
}

void
clock_observe(Stamp stamp)
{
	Clock	   *clock = area.memory;
	uint64		steady;

	if (stamp <= clock_read())
		return;
	steady = slow_time();
	raise_to(&clock->now, stamp);
	raise_to(&clock->lead, Max(stamp, steady) - steady);
}

Stamp
get_stamp(StringInfo in)
{
	Stamp		stamp = pq_getmsgint64(in);

	require_well_formed(stamp <= clock_read() || stamp <= (Stamp) GetCurrentTimestamp() + MAX_LEAD, "time");
	return stamp;
}

static void
write_ceiling(Stamp ceiling, bool is_first)
{
	int			file = OpenTransientFile(CEILING_FILE, O_WRONLY | O_CREAT | PG_BINARY);

	if (file < 0 || write(file, &ceiling, sizeof(ceiling)) != sizeof(ceiling) || pg_fsync(file) != 0)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not write file \"%s\": %m", CEILING_FILE));
	(void) CloseTransientFile(file);
	if (is_first)
		fsync_fname(".", true);
}

void
clock_secure(Stamp stamp)
{
	pg_atomic_uint64 *ceiling = &((Clock *) area.memory)->ceiling;

	if (stamp <= pg_atomic_read_u64(ceiling))
		return;
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	if (stamp > pg_atomic_read_u64(ceiling))
	{
		write_ceiling(stamp + CEILING_STEP, pg_atomic_read_u64(ceiling) == 0);
		pg_atomic_write_u64(ceiling, stamp + CEILING_STEP);
	}
	LWLockRelease(area.lock);
}

Stamp
clock_at_startup(void)
{
	return ((Clock *) area.memory)->at_startup;
}

void
clock_remove_file(void)
{
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	pg_atomic_write_u64(&((Clock *) area.memory)->ceiling, 0);
	(void) unlink(CEILING_FILE);
	LWLockRelease(area.lock);
}
