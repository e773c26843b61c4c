/*
 * ddl.c
 *		Schema changes that touch global objects.
 *
 * A statement that names a shared object runs here first, which checks rights
 * and shows what else it needs.  That is sent ahead, and then the other sites
 * run the statement.  Last, every site compares its definitions with ours, so
 * that a statement which meant something else there fails instead of leaving
 * the sites different.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dump_session.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "catalog/table.h"
#include "commands/ddl.h"
#include "commands/ddl_change.h"
#include "commands/definition.h"
#include "commands/extension.h"
#include "commands/group_schema.h"
#include "commands/locking.h"
#include "commands/partitions.h"
#include "commands/replicas.h"
#include "commands/site_session.h"
#include "commands/truncate.h"
#include "commands/unlogged.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "replication/batch.h"
#include "tcop/utility.h"
#include "transaction/site_sql.h"
#include "utils/lsyscache.h"

static ProcessUtility_hook_type next_utility_hook = NULL;

void
run_next_hook(const Utility *utility)
{
	(next_utility_hook ? next_utility_hook : standard_ProcessUtility)
		(utility->plan, utility->source, utility->is_read_only, utility->context,
		 utility->params, utility->environment, utility->dest, utility->completion);
}

/* The caller restores current_watch after an error. */
void
run_watched(Utility *utility, bool may_change_shared)
{
	DdlWatch	watch = {&utility->effects, utility->statement, may_change_shared,
	utility->is_replayed, CurrentMemoryContext};
	Utility		call = *utility;

	/* Running a statement scribbles on it, and we read it afterward. */
	call.is_read_only = true;
	current_watch = &watch;
	if (IsA(call.statement, DropOwnedStmt) && site_sql_in_progress())
		drop_shared_owned((DropOwnedStmt *) call.statement);
	else
		run_with_sequences(&call);
	current_watch = NULL;
	CommandCounterIncrement();
}

static void
postpone_validation(Utility *utility)
{
	utility->plan = copyObject(utility->plan);
	utility->statement = utility->plan->utilityStmt;
	utility->unchecked_keys = postpone_key_validation(utility->statement);

	/* It could not be one transaction. */
	if (partition_command(utility->statement) != NULL)
		castNode(PartitionCmd, partition_command(utility->statement)->def)->concurrent = false;
}

static void
run_with_fixed_values(Utility *utility)
{
	Node	   *statement = utility->statement;
	Node	   *sequel = utility->values == NULL || *utility->values == '\0' ? NULL :
		(Node *) use_fixed_values((AlterTableStmt *) statement, utility->values);

	run_watched(utility, true);
	if (sequel == NULL)
		return;
	utility->plan->utilityStmt = sequel;
	run_watched(utility, true);
	utility->plan->utilityStmt = statement;
}

/* This site's share of a change that all sites make. */
static void
apply_here(Utility *utility)
{
	StoredNames *names = NULL;

	if (IsA(utility->statement, RenameStmt) || IsA(utility->statement, AlterObjectSchemaStmt) ||
		IsA(utility->statement, AlterEnumStmt))
		names = names_resolve();
	postpone_validation(utility);
	run_with_fixed_values(utility);
	if (names != NULL)
		names_rewrite(names);
	effects_forget_dropped(&utility->effects);
	bar_earlier_batches();
	catalog_changed();
}

static List *
shared_among(List *objects)
{
	List	   *shared = NIL;
	ListCell   *cell;

	foreach(cell, objects)
	{
		if (object_is_shared(lfirst_object(cell)))
			shared = lappend(shared, lfirst(cell));
	}
	return shared;
}

/* A superuser makes it, from the text of the owner's index. */
static bool
is_index_of_group(Node *statement)
{
	const char *schema = IsA(statement, IndexStmt) ?
		((IndexStmt *) statement)->relation->schemaname : NULL;

	return schema != NULL && strcmp(schema, "ddb") == 0 && superuser();
}

static void
apply_for_origin(Utility *utility)
{
	int			nest_level = NewGUCNestLevel();

	utility->values = values_sent_with(utility->source);
	utility->is_replayed = utility->values != NULL;
	if (utility->is_replayed && shared_among(statement_targets(utility->statement)) == NIL)
		ereport(ERROR,
				errcode(ERRCODE_AMBIGUOUS_ALIAS),
				errmsg("the statement does not name a global object at site \"%s\"",
					   site_name(local_site())),
				errhint("A local object there may hide it.  Qualify the name with its schema."));

	/* A function's body may name tables that only the origin has. */
	(void) set_config_option("check_function_bodies", "off", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	if (IsA(utility->statement, TruncateStmt))
		silence_truncate_triggers(statement_targets(utility->statement));
	if (is_index_of_group(utility->statement))
		read_index_as_owner(utility, ShareLock);
	apply_here(utility);
	AtEOXact_GUC(true, nest_level);
}

static List *
wholes_of(List *objects)
{
	List	   *wholes = NIL;
	ListCell   *cell;

	foreach(cell, objects)
		wholes = objects_add(wholes, object_whole(lfirst_object(cell)));
	return wholes;
}

static List *
global_tables_among(List *objects)
{
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, objects)
	{
		ObjectAddress object = lfirst_object(cell);

		if (object.classId == RelationRelationId && table_is_global(object.objectId))
			relids = lappend_oid(relids, object.objectId);
	}
	return relids;
}

/* As pg_restore --clean does, before it loads what may be one site's rows. */
static bool
is_cleaning_for_restore(Node *statement)
{
	AlterTableCmd *first = IsA(statement, AlterTableStmt) ? linitial(((AlterTableStmt *) statement)->cmds) : NULL;

	return session_is_restore() &&
		(IsA(statement, DropStmt) ||
		 (first != NULL && (first->subtype == AT_DropConstraint ||
							(first->subtype == AT_ColumnDefault && first->def == NULL))));
}

static const char *
statement_obstacle(Node *statement, List *shared)
{
	if (is_cleaning_for_restore(statement))
		return "A restore would drop it at every site.  Restore into an empty database.";
	if (IsA(statement, AlterExtensionContentsStmt))
		return "An extension must have the same members at all sites.";
	if (is_schema_revoke(statement) &&
		list_length(shared) < list_length(statement_targets(statement)))
		return "Name global and local schemas in separate statements.";
	return NULL;
}

static void
check_statement(Node *statement, List *shared)
{
	ObjectAddress first = lfirst_object(list_head(shared));
	const char *obstacle = statement_obstacle(statement, shared);

	if (obstacle != NULL)
		refuse_change(statement, object_whole(first), obstacle);
	if (IsA(statement, AlterTableStmt))
		check_alter_table((AlterTableStmt *) statement, first.objectId);
}

static List *
changed_objects(List *wholes, const Effects *effects)
{
	List	   *changed = NIL;
	ListCell   *cell;

	foreach(cell, with_partitions(list_concat_copy(wholes, effects->touched)))
	{
		if (!effects_dropped(effects, lfirst_object(cell)))
			changed = objects_add(changed, lfirst_object(cell));
	}
	return changed;
}

/* Settle what the statement is to store, and leave each row that it may change at one site. */
static void
prepare_rows(Utility *utility, List *shared)
{
	Node	   *statement = utility->statement;
	List	   *tables = global_tables_among(shared);
	List	   *moved = tables_moved_by(statement, shared);
	bool		may_differ = false;

	if (IsA(statement, AlterTableStmt) && tables != NIL)
		utility->values = fix_values((AlterTableStmt *) statement, linitial_oid(tables),
									 &may_differ);
	if (moved != NIL)
		require_read_committed("change what places the rows of a table");
	utility->tables_to_place = tables_to_place(moved ? moved : may_differ ?
											   tables : NIL, moved != NIL);
	copies_before_change(statement, global_tables_among(wholes_of(shared)), utility->tables_to_place);
	drop_replicas(utility->tables_to_place);
}

/* Run the statement here, and refuse it if the result could not be global. */
static void
apply_and_check(Utility *utility, List *wholes)
{
	Node	   *statement = utility->statement;
	bool		is_alter = IsA(statement, AlterTableStmt);
	List	   *uses = is_alter || IsA(statement, DropStmt) || IsA(statement, DropOwnedStmt) ?
		layout_uses() : NIL;
	List	   *tables = is_alter || IsA(statement, RuleStmt) ? global_tables_among(wholes) : NIL;
	List	   *invalid = tables ? invalid_unique_indexes(linitial_oid(tables)) : NIL;

	utility->is_replayed = true;
	apply_here(utility);
	check_layouts_survive(uses, &utility->effects, utility->tables_to_place);
	recheck_predicates(utility->tables_to_place);
	if (tables == NIL)
		return;
	definition_check_supported(linitial_oid(tables));

	/* A rewrite builds them as if they were new. */
	utility->unchecked_indexes = list_difference_oid(invalid,
													 invalid_unique_indexes(linitial_oid(tables)));
}

static void
send_change(const Utility *utility, List *changed, const char *sql)
{
	Node	   *statement = utility->statement;
	int			flags = SQL_WRITES | SQL_USER_SETTINGS;

	/* An index's text is written anew. */
	if (!standard_conforming_strings && !IsA(statement, IndexStmt))
		flags |= SQL_OLD_STRINGS;
	tie_needed_tables(changed);
	definition_send_dependencies(changed, is_schema_revoke(statement) ?
								 role_oids(((GrantStmt *) statement)->grantees) : NIL);
	if (IsA(statement, AlterTableStmt))
		deal_adopted_sequences(global_tables_among(changed));
	if (sql != NULL)
		site_sql_all(other_sites(), IsA(statement, ReassignOwnedStmt) ? AS_SUPERUSER : GetUserId(), flags, sql);
	definition_reconcile(changed);
}

/* What is left when every site has run the statement. */
static void
settle_rows(void *arg)
{
	Utility    *utility = arg;
	ListCell   *cell;

	foreach(cell, utility->changed_tables)
		groups_follow_statement(lfirst_oid(cell), utility->statement, &utility->effects);
	place_rows_anew(utility->tables_to_place);
	settle_sequences(utility->statement, &utility->effects);
	tie_tables(&utility->effects);
	validate_keys(&utility->effects, utility->unchecked_keys, utility->unchecked_indexes);
}

/* The caller has locked what it needs. */
static void
change_everywhere(Utility *utility, List *shared)
{
	Node	   *statement = utility->statement;
	List	   *wholes = wholes_of(shared);
	List	   *changed;
	char	   *sql;
	AlterTableCmd *partitioning = partition_command(statement);

	refuse_naming_groups(statement, global_tables_among(wholes));
	if (partitioning != NULL)
		prepare_partition_command(partitioning, lfirst_object(list_head(wholes)).objectId);
	check_statement(statement, shared);
	prepare_rows(utility, shared);

	sql = sql_for_others(utility, shared);
	apply_and_check(utility, wholes);
	if (IsA(statement, IndexStmt))
		sql = new_index_sql((IndexStmt *) statement, &utility->effects);
	changed = IsA(statement, TruncateStmt) ? NIL : changed_objects(wholes, &utility->effects);

	send_change(utility, changed, sql);
	utility->changed_tables = global_tables_among(changed_objects(wholes, &utility->effects));
	with_latest_rows(settle_rows, utility);
	if (partitioning != NULL)
		finish_partition_command(partitioning, lfirst_object(list_head(wholes)).objectId);
	copies_after_change(statement, global_tables_among(wholes));
	if (IsA(statement, AlterTableStmt))
		secure_unlogged_tables(global_tables_among(changed));
	if (IsA(statement, AlterObjectSchemaStmt) && global_tables_among(changed) != NIL)
		definition_send_functions(get_rel_namespace(lfirst_object(list_head(changed)).objectId));
}

static void
change_shared_objects(Utility *utility, List *shared)
{
	Oid			first = lfirst_object(list_head(shared)).objectId;

	if (retire_parent_key(utility->statement, first))
		return;
	change_everywhere(utility, shared);
	if (IsA(utility->statement, AlterTableStmt))
		replace_retired_key(first);
}

static void
truncate_everywhere(void *arg)
{
	Utility    *utility = arg;

	change_everywhere(utility, shared_among(statement_targets(utility->statement)));
}

static void
run_locally(Utility *utility, List *targets)
{
	run_watched(utility, false);
	if (shared_among(targets) != NIL)
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("an object became global while this statement waited for it"),
				errhint("The statement might succeed if retried."));
	effects_check_local(utility->statement, &utility->effects);
}

static void
settle_new_keys(void *arg)
{
	Utility    *utility = arg;

	tie_tables(&utility->effects);
	if (IsA(utility->statement, AlterTableStmt) &&
		referenced_global_tables(utility->statement) != NIL)
		validate_keys(&utility->effects, NIL, NIL);
}

/* New objects, and tables with new foreign keys, may have to become global. */
static void
change_local_objects(Utility *utility, List *targets)
{
	Node	   *statement = utility->statement;
	List	   *role_changes = begin_role_change(statement);

	if (referenced_global_tables(statement) != NIL)
		postpone_validation(utility);
	run_locally(utility, targets);

	finish_role_change(role_changes);
	with_latest_rows(settle_new_keys, utility);
	adopt_owned_sequences(&utility->effects);
	definition_offer(wholes_of(utility->effects.created));
	if (IsA(statement, AlterObjectSchemaStmt))
		definition_offer(targets);
	if (IsA(statement, GrantRoleStmt))
		send_membership_change((GrantRoleStmt *) statement);
	if (IsA(statement, AlterRoleStmt))
		send_group_change((AlterRoleStmt *) statement);
	if (IsA(statement, CreateRoleStmt))
		send_new_member((CreateRoleStmt *) statement);
}

static void
create_partition(void *arg)
{
	Utility    *utility = arg;
	Oid			parent = parent_of_new_partition(utility->statement);

	(void) layout_lock(parent);

	/* The default partition is searched for rows that belong in the new one. */
	if (OidIsValid(get_default_partition_oid(parent)))
		settle_copies(list_make1_oid(parent), MODES_NOT_SYNC);
	run_watched(utility, true);
	catalog_changed();
	layout_tie_tables(parent);
}

static void
refuse_shared_targets(Node *statement)
{
	List	   *shared = shared_among(statement_targets(statement));

	if (shared != NIL)
		refuse_change(statement, object_whole(lfirst_object(list_head(shared))),
					  "It cannot reach other sites from within another schema change.");
}

static void
change_schema(Utility *utility, const DdlWatch *outer)
{
	Node	   *statement = utility->statement;
	List	   *targets;

	if (came_by_session(utility->source) && utility->context == PROCESS_UTILITY_TOPLEVEL)
	{
		if (IsA(statement, IndexStmt))
			build_index_for_origin(utility);
		else
			run_next_hook(utility);
		return;
	}

	/* ddb's own SQL, and not some user's function that it happens to call. */
	if (outer == NULL && site_sql_in_progress() &&
		(site_sql_is_running(utility->source) || superuser()))
	{
		apply_for_origin(utility);
		return;
	}

	if (site_sql_in_progress() || (outer != NULL && outer->may_change_shared))
	{
		refuse_shared_targets(statement);
		run_locally(utility, NIL);
		refuse_owned_sequences(statement, &utility->effects);
		return;
	}

	targets = statement_targets(statement);
	if (shared_among(targets) != NIL &&
		change_index_concurrently(utility, lfirst_object(list_head(shared_among(targets)))))
		return;
	statement = utility->statement;
	if (shared_among(targets) != NIL || referenced_global_tables(statement) != NIL ||
		OidIsValid(parent_of_new_partition(statement)))
	{
		PreventCommandIfReadOnly(CreateCommandName(statement));
		targets = lock_for_change(statement);
	}
	if (shared_among(targets) != NIL && IsA(statement, TruncateStmt))
		truncate_with_triggers(targets, truncate_everywhere, utility);
	else if (shared_among(targets) != NIL)
		change_shared_objects(utility, shared_among(targets));
	else if (OidIsValid(parent_of_new_partition(statement)))
		with_latest_rows(create_partition, utility);
	else
		change_local_objects(utility, targets);
}

static bool
only_moves_storage(const AlterTableStmt *statement)
{
	return list_length(statement->cmds) == 1 &&
		linitial_node(AlterTableCmd, statement->cmds)->subtype == AT_SetTableSpace;
}

/* Leaves out what is each site's own affair, and what merely runs queries. */
static bool
is_schema_change(Node *statement)
{
	switch (nodeTag(statement))
	{
		case T_AlterCollationStmt:
		case T_AlterSystemStmt:
		case T_AlterTableMoveAllStmt:
		case T_ClusterStmt:
		case T_ExecuteStmt:
		case T_ExplainStmt:
		case T_PrepareStmt:
		case T_RefreshMatViewStmt:
			return false;
		case T_AlterTableStmt:
			return !only_moves_storage((AlterTableStmt *) statement);
		case T_CreateTableAsStmt:
			return ((CreateTableAsStmt *) statement)->objtype == OBJECT_MATVIEW;
		case T_TruncateStmt:
			return true;
		default:
			return GetCommandLogLevel(statement) == LOGSTMT_DDL;
	}
}

static void
process_utility(PlannedStmt *plan, const char *source, bool is_read_only,
				ProcessUtilityContext context, ParamListInfo params,
				QueryEnvironment *environment, DestReceiver *dest, QueryCompletion *completion)
{
	Utility		utility = {plan, source, is_read_only, context, params, environment, dest,
	completion, plan->utilityStmt};
	DdlWatch   *outer = current_watch;

	if (came_by_session(source) &&
		command_tag_event_trigger_ok(CreateCommandTag(utility.statement)))
		shield_event_triggers(true);
	if (IsA(utility.statement, RefreshMatViewStmt) && !site_sql_in_progress() &&
		federation_get() != NULL)
	{
		refresh_view(&utility);
		return;
	}
	if (!is_schema_change(utility.statement) || federation_get() == NULL)
	{
		run_next_hook(&utility);
		return;
	}

	/* These are part of the outer statement, which answers for their effects. */
	if (outer != NULL && (context == PROCESS_UTILITY_SUBCOMMAND || creating_extension))
	{
		if (!outer->may_change_shared)
			refuse_shared_targets(utility.statement);
		run_with_sequences(&utility);
		return;
	}

	current_watch = NULL;
	PG_TRY();
	{
		change_schema(&utility, outer);
	}
	PG_FINALLY();
	{
		current_watch = outer;
	}
	PG_END_TRY();
}

void
ddl_init(void)
{
	next_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
	effects_init();
	validation_init();
	rows_init();
	parent_key_init();
	indexes_init();
	materialized_init();
}
