/*
 * rejoin_rows.c
 *		The rows of a backup that have since left its site, and the keys that it breaks.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/keys.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "commands/ddl_change.h"
#include "commands/duplicates.h"
#include "commands/local_sql.h"
#include "commands/rejoin_rows.h"
#include "commands/waiting_site.h"
#include "compat.h"
#include "executor/apply.h"
#include "miscadmin.h"
#include "replication/restored.h"
#include "transaction/attempt.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#define KEYS_PER_QUERY 1000

/* A pass over one table's rows here. */
typedef struct Pass
{
	GlobalTable *table;
	Relation	rel;
	int64		deleted;

	/* Only in a search for superseded rows. */
	const int  *sources;		/* of a RestoredTable */
	SiteSet		witnesses;		/* those of them that may have its rows in
								 * other homes */
	Connection *waiting;		/* to the only one; rows are then just counted */
	int			homes[KEYS_PER_QUERY];
	List	   *keys;			/* rows of VALUES */
	ItemPointerData tids[KEYS_PER_QUERY];
} Pass;

static void
delete_at(Pass *pass, ItemPointer tid)
{
	if (pass->waiting == NULL)
		delete_row(pass->rel, tid, GetCurrentCommandId(true), true);
	pass->deleted++;
}

static List *
key_column_names(const Pass *pass)
{
	const KeyColumns *key = &table_primary_key(pass->table)->key;
	List	   *names = NIL;

	for (int i = 0; i < key->ncolumns; i++)
		names = lappend(names, pstrdup(quote_identifier(get_attname(key->relid, key->attnums[i], false))));
	return names;
}

char *
home_sql(const GlobalTable *table)
{
	List	   *arguments = list_make1(psprintf("%s::regclass", quote_literal_cstr(qualified_relation_name(table->relid))));

	if (table->follows_parent)
		arguments = lappend(arguments, "stored.ctid");
	for (int attnum = -1; !table->follows_parent && (attnum = bms_next_member(table->placement_columns, attnum)) >= 0;)
		arguments = lappend(arguments, psprintf("stored.%s", quote_identifier(get_attname(table->relid, attnum, false))));
	return psprintf("ddb.known_home(%s)", join_strings(arguments, ", "));
}

/* A site is believed only about the homes that it is the source of, as its other copies may lag. */
static void
ask_about_keys(Pass *pass)
{
	char	   *columns = join_strings(key_column_names(pass), ", ");
	char	   *sql = psprintf("SELECT keys.ddb_place, %s FROM (VALUES %s) keys (ddb_place, %s) JOIN %s stored USING (%s)",
							   home_sql(pass->table), join_strings(pass->keys, ", "), columns,
							   qualified_relation_name(pass->table->relid), columns);
	Bitmapset  *found = NULL;
	ListCell   *cell;

	foreach_site(site, pass->witnesses)
	{
		foreach(cell, pass->waiting != NULL ? waiting_site_sql(pass->waiting, pass->table->relid, sql, 2) :
				checked_rows(site_sql(site, pass->rel->rd_rel->relowner, SQL_AS_OWNER | SQL_MAY_LAG, sql), 2, 2))
		{
			int			place = pg_strtoint32(linitial(lfirst(cell)));
			int			home = pg_strtoint32(lsecond(lfirst(cell)));

			require_well_formed(place >= 0 && place < list_length(pass->keys) && home < pass->table->nhomes, "row");
			if (home >= 0 && home != pass->homes[place] && pass->sources[home] == site)
				found = bms_add_member(found, place);
		}
	}
	for (int place = -1; (place = bms_next_member(found, place)) >= 0;)
		delete_at(pass, &pass->tids[place]);
	pass->keys = NIL;
}

static void
add_key(Pass *pass, TupleTableSlot *row, int home)
{
	const KeyColumns *key = &table_primary_key(pass->table)->key;
	List	   *values = list_make1(psprintf("%d", list_length(pass->keys)));

	for (int i = 0; i < key->ncolumns; i++)
	{
		Oid			type = TupleDescAttr(key->desc, i)->atttypid;
		Oid			output;
		bool		is_varlena;
		bool		isnull;

		getTypeOutputInfo(type, &output, &is_varlena);
		values = lappend(values,
						 psprintf("%s::%s",
								  quote_literal_cstr(OidOutputFunctionCall(output, slot_getattr(row, key->attnums[i], &isnull))),
								  format_type_with_typemod(getBaseType(type), -1)));
	}
	pass->tids[list_length(pass->keys)] = row->tts_tid;
	pass->homes[list_length(pass->keys)] = home;
	pass->keys = lappend(pass->keys, psprintf("(%s)", join_strings(values, ", ")));
	if (list_length(pass->keys) == KEYS_PER_QUERY)
		ask_about_keys(pass);
}

/* Visit the rows that are in "homes", or else those that are not.  Returns whether it deleted any. */
static bool
pass_over_rows(Pass *pass, Snapshot snapshot, const Bitmapset *homes, bool are_in,
			   void (*visit) (Pass *, TupleTableSlot *, int))
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb rows", ALLOCSET_DEFAULT_SIZES);
	SavedRole	saved = role_assume_owner(pass->table->relid);
	int			nest_level = settings_pin();
	TableScanDesc scan;
	TupleTableSlot *row;
	HomeFinder	finder;

	pass->rel = table_open(pass->table->relid, pass->waiting != NULL ? AccessShareLock : ExclusiveLock);
	scan = table_beginscan(pass->rel, snapshot, 0, NULL);
	row = table_slot_create(pass->rel, NULL);
	home_finder_init(&finder, pass->table, snapshot);
	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		int			home = home_of_row(&finder, row);

		CHECK_FOR_INTERRUPTS();
		if ((home != NO_HOME && bms_is_member(home, homes)) == are_in)
			visit(pass, row, home);
		MemoryContextSwitchTo(caller);
		if (pass->keys == NIL)
			MemoryContextReset(context);
	}
	if (pass->keys != NIL)
		ask_about_keys(pass);
	home_finder_end(&finder);
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	table_close(pass->rel, NoLock);
	settings_unpin(nest_level);
	role_restore(saved);
	if (pass->deleted > 0 && pass->waiting == NULL)
		ereport(NOTICE,
				errmsg("caught up: %lld rows of table \"%s\" have left this site",
					   (long long) pass->deleted, get_rel_name(pass->table->relid)));
	return pass->deleted > 0;
}

static void
delete_stray(Pass *pass, TupleTableSlot *row, int home)
{
	delete_at(pass, &row->tts_tid);
}

/* Even a home that is to be compared must first give up the keys that another home here will take. */
static bool
find_superseded(GlobalTable *table, const int *sources, Connection *waiting, Snapshot snapshot)
{
	Pass		pass = {.table = table,.sources = sources,.waiting = waiting};
	Bitmapset  *kept = NULL;

	if (table_primary_key(table) == NULL || table_primary_key(table)->is_implied)
		return false;
	for (int i = 0; i < table->nhomes; i++)
	{
		const Home *home = &table->homes[i];

		if (SITE_IN(local_site(), sites_showing(home, false)))
			kept = bms_add_member(kept, i);
		if (sources[i] != NO_SITE)
			pass.witnesses |= SITE_BIT(sources[i]);
	}
	return kept != NULL && pass.witnesses != 0 && pass_over_rows(&pass, snapshot, kept, true, add_key);
}

bool
has_rows_that_moved(GlobalTable *table, const int *sources, Connection *waiting)
{
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	bool		has_any = find_superseded(table, sources, waiting, snapshot);

	UnregisterSnapshot(snapshot);
	return has_any;
}

static bool
descends_from(const GlobalTable *table, List *relids)
{
	return table != NULL && (list_member_oid(relids, table->relid) ||
							 list_length(list_difference_oid(table->leaves, relids)) < list_length(table->leaves) ||
							 descends_from(table->parent, relids));
}

/* The one snapshot goes on showing the parents that tell where their rows belong. */
List *
delete_strays_under(List *relids)
{
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	List	   *visited = NIL;
	ListCell   *cell;

	foreach(cell, relids != NIL ? lock_storing_tables() : NIL)
	{
		GlobalTable *table = lfirst(cell);
		Pass		pass = {table};

		if (!descends_from(table, relids))
			continue;
		(void) pass_over_rows(&pass, snapshot, table->stored_homes, false, delete_stray);
		visited = lappend_oid(visited, table->relid);
	}
	UnregisterSnapshot(snapshot);
	CommandCounterIncrement();
	return visited;
}

void
delete_superseded_rows(List *tables)
{
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	List	   *thinned = NIL;
	ListCell   *cell;

	foreach(cell, tables)
	{
		RestoredTable *restored = lfirst(cell);

		if (find_superseded(restored->table, restored->sources, NULL, snapshot))
			thinned = lappend_oid(thinned, restored->table->relid);
	}
	UnregisterSnapshot(snapshot);
	CommandCounterIncrement();
	(void) delete_strays_under(thinned);
}

static void
check_unique_key(Relation rel, const UniqueKey *unique, bool force)
{
	Relation	index = index_open(unique->key.index, AccessShareLock);
	List	   *keys = duplicate_keys(rel, index, 1);

	if (keys != NIL)
		ereport(force ? WARNING : ERROR,
				errcode(index->rd_index->indisexclusion ? ERRCODE_EXCLUSION_VIOLATION : ERRCODE_UNIQUE_VIOLATION),
				errmsg("the restored rows of table \"%s\" break constraint \"%s\"", RelationGetRelationName(rel),
					   RelationGetRelationName(index)),
				errdetail("Another site has a rival to key %s.", (char *) linitial(keys)),
				errhint("Update or delete the older rows, with ddb.rejoin(changes => ...). With force => true, ddb.verify() lists the keys afterward."));
	index_close(index, AccessShareLock);
}

static void
check_foreign_key(void *constraint)
{
	Effects		none = {0};

	validate_keys(&none, list_make1_oid(atooid(constraint)), NIL);
}

void
check_keys_of_all(bool force)
{
	ListCell   *cell;
	ListCell   *key;

	foreach(cell, lock_storing_tables())
	{
		Relation	rel = table_open(((GlobalTable *) lfirst(cell))->relid, NoLock);

		foreach(key, table_keys(lfirst(cell))->exclusive)
		{
			if (!((UniqueKey *) lfirst(key))->is_implied)
				check_unique_key(rel, lfirst(key), force);
		}
		table_close(rel, NoLock);
	}
	foreach(cell, local_sql("SELECT oid FROM pg_constraint JOIN ddb.layout_catalog ON conrelid = relation"
							" WHERE contype = 'f' AND convalidated AND conparentid = 0"))
	{
		ErrorData  *error = try_call(check_foreign_key, lfirst(cell));

		if (error != NULL && error->sqlerrcode != ERRCODE_FOREIGN_KEY_VIOLATION)
			ReThrowError(error);
		if (error != NULL)
			ereport(WARNING,
					errcode(ERRCODE_FOREIGN_KEY_VIOLATION),
					errmsg("rows of table \"%s\" break foreign key \"%s\"", error->table_name, error->constraint_name),
					error->detail ? errdetail_internal("%s", error->detail) : 0,
					errhint("Insert the rows that they reference again, or delete them."));
	}
}
