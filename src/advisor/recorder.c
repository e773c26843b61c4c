/*
 * recorder.c
 *		Counting the statements that this site's clients run on global tables.
 *
 * The planner's hook finds a statement's shape, makes sure that shared memory has a
 * record for it, and marks the plan.  The executor's hook counts the call with no
 * lock.  Ever more rarely it also keeps the call's values, so that the samples stay a
 * fair draw from all calls.
 *
 * A record belongs to an epoch, which is stored in the catalog.  A reset only starts
 * another, and so can be rolled back.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "advisor/recorder.h"
#include "catalog/store.h"
#include "common/hashfn.h"
#include "executor/takeover.h"
#include "miscadmin.h"
#include "optimizer/planner.h"
#include "transaction/decision.h"
#include "transaction/serve.h"
#include "transaction/shared_area.h"
#include "transaction/site_sql.h"
#include "utils/plancache.h"
#include "utils/timestamp.h"

/* A statement can be in so many records, from the one that its key gives. */
#define WAYS 16

#define TEXT_BYTES 512
#define MAX_FACTS 160
#define SAMPLE_BYTES 6144
#define BYTES_PER_VALUE 24
#define SPARE_BYTES 40
#define MAX_SAMPLE_BYTES 768

/* Where there is no room, one in so many newcomers takes the place of another. */
#define ADMISSION_ODDS 32

/* A plan that has lost its record gets one only by being made again. */
#define REPLAN_AFTER_MISSES 10000

/* Keeps a young record from looking busier than it is. */
#define GRACE_MS 60000

typedef struct Record
{
	pg_atomic_uint64 key;		/* 0 if it is free */
	pg_atomic_uint64 calls;
	int			max_samples;
	int			sample_size;
	Oid			database;
	uint64		epoch;
	TimestampTz since;
	int			nfacts;
	int			nsamples;
	Fact		facts[MAX_FACTS];
	char text[	TEXT_BYTES];
	char		samples[SAMPLE_BYTES];
} Record;

bool		ddb_record_workload = true;
int			ddb_workload_size = 1000;

static planner_hook_type next_planner;
static ExecutorStart_hook_type next_start;

/* The last few are reached only from those before them. */
static int
record_count(void)
{
	return ddb_workload_size + WAYS - 1;
}

static Size
area_size(void)
{
	return mul_size(record_count(), sizeof(Record));
}

static void
start_area(void *memory)
{
	for (Record *record = memory; record < (Record *) memory + record_count(); record++)
	{
		pg_atomic_init_u64(&record->key, 0);
		pg_atomic_init_u64(&record->calls, 0);
	}
}

static SharedArea area = {"ddb workload", area_size, start_area};

static uint64
current_epoch(void)
{
	static uint64 generation = 0;
	static uint64 epoch;

	if (generation != catalog_generation)
	{
		uint64		now = catalog_generation;
		List	   *rows = catalog_read_all(CATALOG_EPOCH);

		epoch = (rows ? DatumGetInt64(((CatalogRow *) linitial(rows))->values[0]) :
				 federation_require()->id) + MyDatabaseId;
		generation = now;
	}
	return epoch;
}

void
recorder_reset(void)
{
	Datum		epoch = Int64GetDatum((int64) random_token());

	catalog_delete(CATALOG_EPOCH, catalog_read_all(CATALOG_EPOCH));
	catalog_insert(CATALOG_EPOCH, &epoch, NULL);
	catalog_changed();
}

static inline Record *
first_way(uint64 key)
{
	return (Record *) area.memory + (((key >> 32) * ddb_workload_size) >> 32);
}

static inline Record *
find_record(uint64 key)
{
	Record	   *first = first_way(key);

	for (Record *record = first; record < first + WAYS; record++)
	{
		if (pg_atomic_read_u64(&record->key) == key)
			return record;
	}
	return NULL;
}

/* One that is free or outdated, or else the least busy; NULL to do without. */
static Record *
choose_record(uint64 key, uint64 epoch)
{
	static uint32 turned_away = 0;
	TimestampTz now = GetCurrentStatementStartTimestamp();
	Record	   *first = first_way(key);
	Record	   *chosen = NULL;
	double		lowest = 0;

	for (Record *record = first; record < first + WAYS; record++)
	{
		double		rate;

		if (pg_atomic_read_u64(&record->key) == 0)
			return record;
		rate = record->database == MyDatabaseId && record->epoch != epoch ? -1 :
			(double) pg_atomic_read_u64(&record->calls) /
			((double) Max(now - record->since, 0) / 1000 + GRACE_MS);
		if (chosen == NULL || rate < lowest)
		{
			chosen = record;
			lowest = rate;
		}
	}
	return lowest < 0 || (++turned_away + MyProcPid) % ADMISSION_ODDS == 0 ? chosen : NULL;
}

static int
sample_size_for(const Record *record)
{
	int			size = 0;

	for (const Fact *fact = record->facts; fact < record->facts + record->nfacts; fact++)
		size += fact->kind == FACT_COMPARISON || fact->kind == FACT_ALTERNATIVE ? BYTES_PER_VALUE : 0;
	return size == 0 ? 0 : Min(size + SPARE_BYTES, MAX_SAMPLE_BYTES);
}

static void
add_record(uint64 key, uint64 epoch, Query *query, const Shape *shape, const char *sql)
{
	Record	   *record = choose_record(key, epoch);
	Profile		profile;
	char	   *text;

	if (record == NULL)
		return;
	profile = profile_of(query, shape);
	text = text_without_constants(query, sql, TEXT_BYTES);

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	if (find_record(key) == NULL)
	{
		pg_atomic_write_u64(&record->key, key);
		pg_atomic_write_u64(&record->calls, 0);
		record->database = MyDatabaseId;
		record->epoch = epoch;
		record->since = GetCurrentStatementStartTimestamp();
		record->nfacts = Min(profile.count, MAX_FACTS);
		memcpy(record->facts, profile.facts, record->nfacts * sizeof(Fact));
		strlcpy(record->text, text, TEXT_BYTES);
		record->sample_size = sample_size_for(record);
		record->max_samples = record->sample_size == 0 ? 1 : SAMPLE_BYTES / record->sample_size;
		record->nsamples = 0;
	}
	LWLockRelease(area.lock);
}

/* Foreign keys' queries, and ddb's own, run with row security lifted. */
static bool
is_clients_work(void)
{
	return !InNoForceRLSOperation() && !IsParallelWorker() && !site_sql_in_progress() &&
		!is_site_connection();
}

static WorkloadMark *
note_statement(Query *query, const char *sql)
{
	WorkloadMark *mark;
	uint64		epoch;
	Shape		shape;

	if (federation_get() == NULL || !may_use_global_tables(query) || !is_clients_work())
		return NULL;
	shape = shape_of(query);
	if (!shape.uses_global_tables)
		return NULL;

	epoch = current_epoch();
	mark = make_workload_mark();
	mark->key = (shape.hash ^ epoch) | 1;
	mark->operands = shape.operands;
	if (find_record(mark->key) == NULL)
		add_record(mark->key, epoch, query, &shape, sql);
	return mark;
}

static PlannedStmt *
on_plan(Query *query, const char *sql, int options, ParamListInfo params)
{
	WorkloadMark *mark = ddb_record_workload ? note_statement(query, sql) : NULL;
	PlannedStmt *stmt = next_planner(query, sql, options, params);

	/* A route's local plan shares the list, and must not be counted again. */
	if (mark != NULL)
		stmt->invalItems = lcons(mark, list_copy(stmt->invalItems));
	return stmt;
}

/* Fetching values may read catalogs, so it is done without the lock. */
static pg_noinline void
keep_sample(Record *record, uint64 place, const WorkloadMark *mark, ParamListInfo params)
{
	Fact		facts[MAX_FACTS];
	Profile		profile = {facts};
	char		sample[MAX_SAMPLE_BYTES] = {0};
	int			size;

	LWLockAcquire(area.lock, LW_SHARED);
	profile.count = record->nfacts;
	memcpy(facts, record->facts, profile.count * sizeof(Fact));
	size = record->sample_size;
	LWLockRelease(area.lock);

	(void) sample_take(profile, mark->operands, params, sample, size);

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	if (pg_atomic_read_u64(&record->key) == mark->key && size == record->sample_size)
	{
		if (record->nsamples < record->max_samples)
			place = record->nsamples++;
		memcpy(record->samples + place % record->max_samples * size, sample, size);
	}
	LWLockRelease(area.lock);
}

static void
count_call(const WorkloadMark *mark, ParamListInfo params)
{
	static uint32 misses = 0;
	Record	   *record = find_record(mark->key);
	uint64		calls;
	uint64		place;

	if (record == NULL)
	{
		if (++misses % REPLAN_AFTER_MISSES == 0)
			ResetPlanCache();
		return;
	}
	calls = pg_atomic_add_fetch_u64(&record->calls, 1);
	place = murmurhash32((uint32) (calls + mark->key)) % calls;
	if (place < (uint64) record->max_samples)
		keep_sample(record, place, mark, params);
}

static void
on_start(QueryDesc *query, int eflags)
{
	List	   *items = query->plannedstmt->invalItems;

	next_start(query, eflags);
	if (items != NIL && is_workload_mark(linitial(items)) && ddb_record_workload &&
		(eflags & (EXEC_FLAG_EXPLAIN_ONLY | EXEC_FLAGS_ATTEMPT)) == 0)
		count_call(linitial(items), query->params);
}

static KeptStatement *
statement_of_record(Record *record)
{
	KeptStatement *statement = palloc0(sizeof(KeptStatement));

	statement->query = record->text;
	statement->calls = (int64) pg_atomic_read_u64(&record->calls);
	statement->profile.facts = record->facts;
	statement->profile.count = record->nfacts;
	for (int i = 0; i < record->nsamples; i++)
	{
		StringInfo	sample = palloc(sizeof(StringInfoData));

		*sample = reading_buffer(record->samples + i * record->sample_size, record->sample_size);
		statement->samples = lappend(statement->samples, sample);
	}
	return statement;
}

List *
recorded_statements(void)
{
	uint64		epoch = current_epoch();
	int			here = local_site();
	Record	   *records = area.memory;
	List	   *statements = NIL;

	LWLockAcquire(area.lock, LW_SHARED);
	for (Record *record = records; record < records + record_count(); record++)
	{
		if (record->database != MyDatabaseId || record->epoch != epoch || record->nsamples == 0)
			continue;
		statements = lappend(statements,
							 statement_of_record(memcpy(palloc(sizeof(Record)), record, sizeof(Record))));
		((KeptStatement *) llast(statements))->site = here;
	}
	LWLockRelease(area.lock);
	return statements;
}

void
recorder_init(void)
{
	shared_area_reserve(&area);
	next_planner = planner_hook;
	planner_hook = on_plan;
	next_start = ExecutorStart_hook;
	ExecutorStart_hook = on_start;
}
