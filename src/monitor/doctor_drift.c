/*
 * doctor_drift.c
 *		Differences between sites in what they should all have alike.
 */
#include "postgres.h"

#include "catalog/table.h"
#include "commands/definition_parts.h"
#include "monitor/doctor.h"
#include "monitor/rows.h"
#include "transaction/site_sql.h"
#include "utils/guc.h"

#define COLLATIONS "the collations"

/* An object, and the kind, name and text of a part of it.  The first row is the server's version. */
static const char *const inventory_sql =
"SELECT * FROM ("
" SELECT '', 'm', '', (current_setting('server_version_num')::int / 10000)::text"
" UNION ALL SELECT * FROM ddb.shared_definitions()"
" UNION ALL SELECT 'the federation', 'm', 'site ' || name, format('number %s, token %s', site, token) FROM ddb.site_catalog"
" UNION ALL SELECT 'TABLE ' || relation, 'm', 'fragment ' || name, concat_ws(' ', predicate, 'at sites', sites)"
"  FROM ddb.fragment_catalog"
" UNION ALL SELECT '" COLLATIONS "', 'm', 'version of the database''s collation',"
"  coalesce(pg_database_collation_actual_version(oid), '') FROM pg_database WHERE datname = current_database()"
" UNION ALL SELECT '" COLLATIONS "', 'm', 'version of ' || c::regcollation, coalesce(pg_collation_actual_version(c), '')"
"  FROM (SELECT DISTINCT attcollation FROM pg_attribute JOIN ddb.layout_catalog ON attrelid = relation"
"        WHERE attcollation NOT IN (0, 'default'::regcollation) AND NOT attisdropped) used (c)"
") parts";

typedef struct Entry
{
	const char *object;
	Part		part;
} Entry;

typedef struct Inventory
{
	int			site;
	const char *version;
	List	   *entries;		/* in the order of compare_entries */
} Inventory;

typedef struct Comparison
{
	const Inventory *here;
	Inventory	there;
	List	   *faults;
	const char *last_object;	/* that has a fault */
} Comparison;

/* A site may have indexes and referring tables of its own. */
static bool
must_be_alike(ObjectAddress object, const Part *part)
{
	if (part->kind == PART_OWNER)
		return object.classId == RelationRelationId;
	return part_is_compared(part->kind) && part->kind != PART_INDEX && part->kind != PART_REFERRER;
}

static List *
add_parts(List *rows, ObjectAddress object)
{
	char	   *label = OidIsValid(object.objectId) ? object_label(object) : NULL;
	ListCell   *cell;

	foreach(cell, label != NULL ? describe_object(object) : NIL)
	{
		Part	   *part = lfirst(cell);

		if (must_be_alike(object, part))
			rows = lappend(rows, list_make4(label, psprintf("%c", part->kind), part->name, part->text));
	}
	return rows;
}

PG_FUNCTION_INFO_V1(ddb_shared_definitions);

Datum
ddb_shared_definitions(PG_FUNCTION_ARGS)
{
	int			nest_level = NewGUCNestLevel();
	List	   *rows = NIL;
	ListCell   *cell;

	/* A schema change that is in doubt may hold its locks for long. */
	(void) set_config_option("lock_timeout", "2s", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	foreach(cell, list_concat(global_table_oids(), global_view_oids()))
		rows = add_parts(rows, object_address(RelationRelationId, lfirst_oid(cell)));
	foreach(cell, object_stored_labels())
		rows = add_parts(rows, object_lookup(lfirst(cell)));
	AtEOXact_GUC(true, nest_level);
	return return_rows(fcinfo, rows);
}

static int
compare_entries(const ListCell *a, const ListCell *b)
{
	const Entry *x = lfirst(a);
	const Entry *y = lfirst(b);
	int			order = strcmp(x->object, y->object);

	if (order == 0)
		order = (int) x->part.kind - (int) y->part.kind;
	return order != 0 ? order : strcmp(x->part.name, y->part.name);
}

static void
take_inventory(void *arg)
{
	Inventory  *inventory = arg;
	ListCell   *cell;

	inventory->version = "";
	foreach(cell, checked_rows(site_sql(inventory->site, AS_SUPERUSER, SQL_READS, inventory_sql), 4, 4))
	{
		List	   *row = lfirst(cell);
		Entry	   *entry = palloc(sizeof(Entry));

		entry->object = linitial(row);
		entry->part.kind = ((unsigned char *) lsecond(row))[0];
		entry->part.name = lthird(row);
		entry->part.text = lfourth(row);
		if (entry->object[0] == '\0')
			inventory->version = entry->part.text;
		else
			inventory->entries = lappend(inventory->entries, entry);
	}
	list_sort(inventory->entries, compare_entries);
}

/* One difference often brings others, so an object has only its first reported. */
static void
report(Comparison *comparison, const Entry *entry, const char *difference)
{
	bool		is_collation = strcmp(entry->object, COLLATIONS) == 0;

	if (comparison->last_object != NULL && strcmp(comparison->last_object, entry->object) == 0)
		return;
	comparison->last_object = entry->object;
	comparison->faults =
		lappend(comparison->faults,
				make_fault(is_collation ? "collation" : "schema drift", comparison->there.site,
						   psprintf("in %s, the %s %s", entry->object, entry->part.name, difference),
						   is_collation ?
						   "Install the same C library or ICU at every site, and reindex where it changes." :
						   "If no schema change was running, undo the stray change at its site, in single-user mode"
						   " or in the catalog; or move that site's copies away, remove it and add it again."));
}

/* PostgreSQL 16 began to leave the table's name out of a view's columns. */
static bool
entries_agree(const Comparison *comparison, const Entry *ours, const Entry *theirs)
{
	if (strcmp(comparison->here->version, comparison->there.version) != 0 && ours->part.kind == PART_CREATE &&
		(strncmp(ours->object, "VIEW ", 5) == 0 || strncmp(ours->object, "MATERIALIZED VIEW ", 18) == 0))
		return true;
	return ours->part.kind == PART_OWNER ? strcmp(ours->part.text, theirs->part.text) == 0 :
		parts_agree(&ours->part, &theirs->part);
}

static void
compare_site(void *arg)
{
	Comparison *comparison = arg;
	const char *here = site_name(local_site());
	ListCell   *a = list_head(comparison->here->entries);
	ListCell   *b;

	take_inventory(&comparison->there);
	b = list_head(comparison->there.entries);
	while (a != NULL || b != NULL)
	{
		int			order = a == NULL ? 1 : b == NULL ? -1 : compare_entries(a, b);

		if (order < 0)
			report(comparison, lfirst(a), psprintf("is missing, though site \"%s\" has it", here));
		else if (order > 0)
			report(comparison, lfirst(b), psprintf("exists, though site \"%s\" lacks it", here));
		else if (!entries_agree(comparison, lfirst(a), lfirst(b)))
			report(comparison, lfirst(b),
				   psprintf("is \"%s\", but at site \"%s\" it is \"%s\"", ((Entry *) lfirst(b))->part.text, here,
							((Entry *) lfirst(a))->part.text));
		if (order <= 0)
			a = lnext(comparison->here->entries, a);
		if (order >= 0)
			b = lnext(comparison->there.entries, b);
	}
}

static List *
not_compared(int site, ErrorData *error)
{
	error->message = psprintf("its schema could not be compared: %s", error->message);
	return fault_from_error("schema drift", site, error, "Try again once running schema changes have ended.");
}

List *
drift_faults(SiteSet sites)
{
	Inventory	here = {local_site()};
	ErrorData  *error = sites != 0 ? examine_safely(take_inventory, &here) : NULL;
	List	   *faults = NIL;

	if (error != NULL)
		return list_make1(not_compared(here.site, error));
	foreach_site(site, sites)
	{
		Comparison	comparison = {&here, {site}};

		error = examine_safely(compare_site, &comparison);
		faults = error ? lappend(faults, not_compared(site, error)) : list_concat(faults, comparison.faults);
	}
	return faults;
}
