/*
 * ddb.c
 *		Settings, and the order in which the parts start.
 */
#include "postgres.h"

#include "advisor/wishes.h"
#include "advisor/workload.h"
#include "catalog/member.h"
#include "catalog/stable_callers.h"
#include "catalog/store.h"
#include "commands/analyze.h"
#include "commands/ddl.h"
#include "commands/drop_extension.h"
#include "commands/guard.h"
#include "commands/link_checks.h"
#include "commands/locking.h"
#include "commands/move_progress.h"
#include "commands/movement.h"
#include "commands/online.h"
#include "commands/sequences.h"
#include "commands/sites.h"
#include "commands/utility.h"
#include "commands/verify.h"
#include "executor/apply.h"
#include "executor/capture.h"
#include "executor/choice.h"
#include "executor/current_row.h"
#include "executor/generated_keys.h"
#include "executor/legs.h"
#include "executor/member_moves.h"
#include "executor/part_stamps.h"
#include "executor/probe.h"
#include "executor/relay.h"
#include "executor/repeatable.h"
#include "executor/route.h"
#include "executor/row_lock.h"
#include "executor/scan.h"
#include "executor/site_cursor.h"
#include "executor/spool.h"
#include "executor/takeover.h"
#include "miscadmin.h"
#include "monitor/counters.h"
#include "planner/planner.h"
#include "planner/statistics.h"
#include "planner/strategy.h"
#include "remote/wait_events.h"
#include "replication/catch_up.h"
#include "replication/feed.h"
#include "replication/headway.h"
#include "transaction/admission.h"
#include "transaction/announcement.h"
#include "transaction/commit.h"
#include "transaction/cut.h"
#include "transaction/cut_site.h"
#include "transaction/deadlock.h"
#include "transaction/distance.h"
#include "transaction/fault.h"
#include "transaction/fence.h"
#include "transaction/horizon.h"
#include "transaction/kept_snapshots.h"
#include "transaction/link.h"
#include "transaction/news.h"
#include "transaction/pending.h"
#include "transaction/quorum.h"
#include "transaction/receipts.h"
#include "transaction/recovery.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"
#include "transaction/stamping.h"
#include "transaction/steady.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

static const struct config_enum_entry join_strategies[] = {{"auto", STRATEGY_AUTO},
{"gather", STRATEGY_GATHER},
{"colocated", STRATEGY_COLOCATED},
{"ship", STRATEGY_SHIP},
{"direct", STRATEGY_DIRECT},
{"keys", STRATEGY_KEYS},
{"bloom", STRATEGY_BLOOM},
{NULL}};

static void
define_settings(void)
{
	DefineCustomEnumVariable("ddb.join_strategy",
							 "Sets how rows of different sites are joined.", NULL,
							 &ddb_join_strategy, ddb_join_strategy, join_strategies,
							 PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomBoolVariable("ddb.decorrelate",
							 "Lets subqueries and set operations on global tables be planned as joins.", NULL,
							 &ddb_decorrelate, ddb_decorrelate, PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomBoolVariable("ddb.record_workload", "Records the statements on global tables, for advice.",
							 NULL, &ddb_record_workload, ddb_record_workload, PGC_SUSET, 0, NULL, NULL, NULL);
	if (ddb_preloaded)
		DefineCustomIntVariable("ddb.workload_size", "Sets how many different statements a server records.",
								NULL, &ddb_workload_size, ddb_workload_size, 1, 100000,
								PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("ddb.connect_timeout", "Sets how long a site has to accept a connection.",
							NULL, &ddb_connect_timeout, ddb_connect_timeout, 1, INT_MAX,
							PGC_USERSET, GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomIntVariable("ddb.idle_timeout", "Sets how long an unused connection to another site stays open.",
							"Zero keeps it for the whole session.", &ddb_idle_timeout, ddb_idle_timeout, 0, INT_MAX,
							PGC_SUSET, GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomIntVariable("ddb.link_check_interval",
							"Sets how often links are asked whether their members' CHECK constraints have changed.",
							NULL, &ddb_link_check_interval, ddb_link_check_interval, 100, INT_MAX,
							PGC_SIGHUP, GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomIntVariable("ddb.max_backlog",
							"Sets how much of the log of changes is kept for a site that does not take it.",
							NULL, &ddb_max_backlog, ddb_max_backlog, 0, INT_MAX,
							PGC_SIGHUP, GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomIntVariable("ddb.online_threshold",
							"Sets the size from which tables stay in use while their layout changes.",
							"-1 locks them whatever their size.", &ddb_online_threshold, ddb_online_threshold, -1, INT_MAX,
							PGC_USERSET, GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomStringVariable("ddb.crash_at", "Names the fault point at which the server crashes, for tests.",
							   NULL, &ddb_crash_at, "", PGC_SUSET, GUC_NOT_IN_SAMPLE, NULL, NULL, NULL);
	DefineCustomStringVariable("ddb.switch_off", "Names a safeguard to do without, for tests.",
							   NULL, &ddb_switch_off, "", PGC_SUSET, GUC_NOT_IN_SAMPLE, NULL,
							   NULL, NULL);
	DefineCustomIntVariable("ddb.clock_skew", "Sets how far wrong the time of day is taken to be, for tests.",
							NULL, &ddb_clock_skew, 0, INT_MIN, INT_MAX,
							PGC_SUSET, GUC_UNIT_MS | GUC_NOT_IN_SAMPLE, NULL, NULL, NULL);
	MarkGUCPrefixReserved("ddb");
}

static void
start_transactions(void)
{
	steady_init();
	clock_init();
	history_init();
	pending_init();
	kept_snapshots_init();
	announcement_init();
	horizon_init();
	distance_init();
	fence_init();
	receipts_init();
	news_init();

	/* At the end of a transaction, the last of these acts first. */
	replication_init();
	quorum_init();
	stamping_init();
	cut_init();
	commit_init();
	link_init();
	link_checks_init();
	serve_init();
	cut_site_init();
	site_sql_init();
	recovery_init();
	deadlock_init();
	admission_init();
}

static void
start_executor(void)
{
	executor_init();
	choice_init();
	repeatable_init();
	capture_init();
	route_init();
	scan_init();
	relay_init();
	spool_init();
	legs_init();
	site_cursor_init();
	row_lock_init();
	current_row_init();
	apply_init();
	part_stamps_init();
	probe_site_init();
	generated_keys_init();
	member_moves_init();
	deferral_init();
}

static void
start_replication(void)
{
	receive_init();
	feed_init();
	compare_site_init();
	catch_up_init();
	upkeep_init();
	readmission_init();
	headway_init();
}

static void
start_commands(void)
{
	utility_init();
	ddl_init();
	drop_extension_init();
	locking_init();
	sites_init();
	layout_init();
	movement_init();
	online_site_init();
	move_progress_init();
	sequences_init();
	verify_init();
	analyze_init();
}

void
_PG_init(void)
{
	ddb_preloaded = process_shared_preload_libraries_in_progress;
	define_settings();
	catalog_init();
	table_cache_init();
	member_cache_init();
	stable_callers_init();
	guard_init();
	if (!ddb_preloaded)
		return;

	wait_events_init();
	counters_init();
	start_transactions();
	planner_init();
	global_statistics_init();
	start_executor();
	start_replication();
	start_commands();
	workload_init();
	wishes_init();
	recorder_init();
}
