/*
 * rejoin_schema.c
 *		Giving a site that rejoins the schema changes that came after its backup.
 *
 * No site keeps the statements, so this compares definitions.  What holds no values
 * is dropped where it differs, and ddb.define then makes whatever is missing.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/definition.h"
#include "commands/definition_parts.h"
#include "commands/rejoin_schema.h"
#include "compat.h"
#include "funcapi.h"
#include "transaction/attempt.h"
#include "transaction/site_sql.h"
#include "utils/acl.h"
#include "utils/builtins.h"

/* As the model has it. */
typedef struct Wanted
{
	char	   *label;
	List	   *parts;
} Wanted;

/* How to take back a part whose name begins so; the rest of its name follows the action. */
static const struct
{
	const char *prefix;
	const char *action;			/* of ALTER TABLE; or else a DROP */
	const char *sequel;
}			undoings[] = {
	{"constraint ", "DROP CONSTRAINT IF EXISTS ", ""},
	{"default of column ", "ALTER ", " DROP DEFAULT"},
	{"NOT NULL on column ", "ALTER ", " DROP NOT NULL"},
	{"row security", "DISABLE ROW LEVEL SECURITY", ""},
	{"forced row security", "NO FORCE ROW LEVEL SECURITY", ""},
	{"state of trigger ", "ENABLE TRIGGER ", ""},
	{"state of rule ", "ENABLE RULE ", ""},
	{"policy "},
	{"trigger "},
	{"rule "},
};

void
refuse_to_guess(const char *label, int model, const char *detail, const char *example)
{
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot rejoin: %s is not the same here as at site \"%s\"", label, site_name(model)),
			errdetail_internal("%s", detail),
			errhint("Give the statements that changed it since the backup, as in ddb.rejoin(changes => $$%s$$).",
					example ? example : psprintf("ALTER %s ...", label)));
}

void
mend_here(Oid role, const char *sql)
{
	(void) site_sql(local_site(), role, SQL_WRITES, sql);
	ereport(NOTICE, errmsg("caught up: %s", sql));
}

static List *
read_wanted(int model)
{
	List	   *all = NIL;
	Wanted	   *wanted = NULL;
	ListCell   *cell;

	foreach(cell, checked_rows(site_sql(model, AS_SUPERUSER, SQL_READS, "SELECT * FROM ddb.all_definitions()"), 4, 4))
	{
		List	   *row = lfirst(cell);
		Part	   *part = palloc(sizeof(Part));

		if (wanted == NULL || strcmp(wanted->label, linitial(row)) != 0)
		{
			all = lappend(all, wanted = palloc0(sizeof(Wanted)));
			wanted->label = linitial(row);
		}
		part->kind = ((unsigned char *) lsecond(row))[0];
		part->name = lthird(row);
		part->text = lfourth(row);
		wanted->parts = lappend(wanted->parts, part);
		if ((part->kind == PART_ROLE || part->kind == PART_OWNER) && !OidIsValid(get_role_oid(part->text, true)))
			mend_here(AS_SUPERUSER, psprintf("CREATE ROLE %s NOLOGIN", quote_identifier(part->text)));
	}
	return all;
}

static bool
exists(ObjectAddress object)
{
	return OidIsValid(object.objectId);
}

/* Most of what it has comes from its table, which goes first. */
static bool
is_partition(ObjectAddress object)
{
	return object_is_table(object) && get_rel_relispartition(object.objectId);
}

/* The labels of the shared objects that the model lacks, each before those that it needs. */
static List *
list_extra(List *all)
{
	List	   *extra = NIL;
	ListCell   *cell;
	ListCell   *wanted;

	foreach(cell, definition_list_all())
	{
		char	   *label = object_label(lfirst_object(cell));
		bool		is_wanted = false;

		foreach(wanted, all)
			is_wanted |= strcmp(((Wanted *) lfirst(wanted))->label, label) == 0;
		if (!is_wanted)
			extra = lcons(label, extra);
	}
	return extra;
}

static void
drop_object(ObjectAddress object)
{
	mend_here(AS_SUPERUSER, psprintf("DROP %s", object_label(object)));
}

static void
drop_view(ObjectAddress view)
{
	ListCell   *cell;

	foreach(cell, objects_add(shared_dependents(list_make1_oid(view.objectId)), view))
		drop_object(lfirst_object(cell));
}

/* A table may have been renamed, or have become an ordinary one at some site. */
static void
drop_extra_views(List *extra, int model)
{
	ListCell   *cell;

	foreach(cell, extra)
	{
		ObjectAddress object = object_lookup(lfirst(cell));

		if (!exists(object))
			continue;
		if (object_is_table(object))
			refuse_to_guess(object_label(object), model, "It has been dropped or renamed, or is global no longer.",
							psprintf("DROP %s", object_label(object)));
		if (object_is_view(object))
			drop_view(object);
	}
}

static bool
is_alike(const Part *ours, const Wanted *wanted)
{
	Part	   *theirs = find_part(wanted->parts, ours->kind, ours->name);

	return theirs != NULL && (ours->kind == PART_REFERRER || parts_agree(ours, theirs));
}

/* A site may have indexes and statistics of its own. */
static bool
must_go(const Part *ours, const Wanted *wanted)
{
	return part_is_compared(ours->kind) && !is_alike(ours, wanted) &&
		(ours->kind != PART_INDEX || find_part(wanted->parts, ours->kind, ours->name) != NULL);
}

static void
undo_part(ObjectAddress object, const Part *part)
{
	if (strncmp(part->name, "index ", strlen("index ")) == 0)
		mend_here(AS_SUPERUSER, psprintf("DROP %s", part->name));
	for (int i = 0; i < lengthof(undoings); i++)
	{
		size_t		length = strlen(undoings[i].prefix);

		if (strncmp(part->name, undoings[i].prefix, length) != 0)
			continue;
		mend_here(AS_SUPERUSER, undoings[i].action == NULL ?
				  psprintf("DROP %s ON %s", part->name, object_identity(object)) :
				  psprintf("ALTER %s %s%s%s", object_label(object), undoings[i].action, part->name + length,
						   undoings[i].sequel));
	}
}

/* Foreign keys go before the keys that they need; the later parts of an object may need the earlier. */
static void
undo_parts(List *all, bool in_partitions, bool only_foreign_keys)
{
	ListCell   *cell;

	foreach(cell, all)
	{
		Wanted	   *wanted = lfirst(cell);
		ObjectAddress object = object_lookup(wanted->label);
		List	   *parts = exists(object) && object.classId == RelationRelationId &&
			is_partition(object) == in_partitions ? describe_object(object) : NIL;

		for (int i = list_length(parts) - 1; i >= 0; i--)
		{
			Part	   *part = list_nth(parts, i);

			if ((!only_foreign_keys || part->kind == PART_FOREIGN_KEY) && must_go(part, wanted))
				undo_part(object, part);
		}
	}
}

static void
run_quietly(void *sql)
{
	(void) site_sql(local_site(), AS_SUPERUSER, SQL_WRITES, sql);
}

/* Versions of PostgreSQL print the same view differently, so that tells nothing. */
static void
replace_view(ObjectAddress view, const Part *theirs, bool is_same_version)
{
	if (get_rel_relkind(view.objectId) == RELKIND_MATVIEW ? is_same_version :
		try_call(run_quietly, psprintf("CREATE OR REPLACE%s", theirs->text +strlen("CREATE"))) != NULL)
		drop_view(view);
}

/* NULL unless the object is here, and was made otherwise. */
static Part *
changed_definition(const Wanted *wanted, ObjectAddress object)
{
	Part	   *theirs = find_part(wanted->parts, PART_CREATE, "definition");
	Part	   *ours = exists(object) && theirs ? find_part(describe_object(object), PART_CREATE, "definition") : NULL;

	return ours != NULL && !parts_agree(ours, theirs) ? theirs : NULL;
}

static void
replace_views(List *all, int model)
{
	const char *sql = "SELECT current_setting('server_version_num')::int / 10000";
	bool		is_same_version = pg_strtoint64(only_value(site_sql(model, AS_SUPERUSER, SQL_READS, sql), false)) ==
		PG_VERSION_NUM / 10000;
	ListCell   *cell;

	foreach(cell, all)
	{
		ObjectAddress object = object_lookup(((Wanted *) lfirst(cell))->label);
		Part	   *theirs = exists(object) && object_is_view(object) ? changed_definition(lfirst(cell), object) : NULL;

		if (theirs != NULL)
			replace_view(object, theirs, is_same_version);
	}
}

static void
define_alone(void *wanted)
{
	definition_deliver(pack_parts(NIL, ((Wanted *) wanted)->label, ((Wanted *) wanted)->parts), SITE_BIT(local_site()));
}

/* Columns and constraints may need these.  Those that need a new table must wait. */
static void
define_prerequisites(List *all, int model)
{
	ListCell   *cell;

	foreach(cell, all)
	{
		Wanted	   *wanted = lfirst(cell);
		ObjectAddress object = object_lookup(wanted->label);

		if (!exists(object) && strncmp(wanted->label, "TABLE ", strlen("TABLE ")) != 0 &&
			strncmp(wanted->label, "VIEW ", strlen("VIEW ")) != 0 &&
			strncmp(wanted->label, "MATERIALIZED ", strlen("MATERIALIZED ")) != 0)
			(void) try_call(define_alone, wanted);
		else if (exists(object) && object.classId == TypeRelationId && type_is_enum(object.objectId) &&
				 changed_definition(wanted, object) != NULL)
			adopt_enum_values(object.objectId, model);
	}
}

static bool
has_changed_columns(const Wanted *wanted, ObjectAddress object)
{
	return exists(object) && object_is_table(object) && !is_partition(object) &&
		!is_alike(find_part(describe_object(object), PART_CREATE, "columns"), wanted);
}

static void
replace_columns_and_functions(List *all, int model)
{
	ListCell   *cell;

	foreach(cell, all)
	{
		ObjectAddress object = object_lookup(((Wanted *) lfirst(cell))->label);

		if (has_changed_columns(lfirst(cell), object))
			adopt_columns(object.objectId, model);
	}
	foreach(cell, all)
	{
		ObjectAddress object = object_lookup(((Wanted *) lfirst(cell))->label);
		Part	   *theirs = exists(object) && object.classId == ProcedureRelationId &&
			get_func_prokind(object.objectId) != PROKIND_AGGREGATE ? changed_definition(lfirst(cell), object) : NULL;

		if (theirs != NULL)
			mend_here(AS_SUPERUSER, theirs->text);
	}
}

/* An index of a partitioned table is described without those of its partitions. */
static char *
with_partitions(char *sql)
{
	char	   *only = strstr(sql, " ON ONLY ");

	return only == NULL ? sql : psprintf("%s ON %s", pnstrdup(sql, only - sql), only + strlen(" ON ONLY "));
}

/* These check the rows here, and so run the owner's code. */
static void
add_checked_parts(List *all, bool in_partitions)
{
	ListCell   *cell;
	ListCell   *part;

	foreach(cell, all)
	{
		Wanted	   *wanted = lfirst(cell);
		ObjectAddress object = object_lookup(wanted->label);
		List	   *ours;

		if (!exists(object) || !object_is_table(object) || is_partition(object) != in_partitions)
			continue;
		ours = describe_object(object);
		foreach(part, wanted->parts)
		{
			Part	   *theirs = lfirst(part);
			bool		is_index = strncmp(theirs->name, "index ", strlen("index ")) == 0;

			if ((theirs->kind == PART_CREATE || theirs->kind == PART_CONSTRAINT || is_index) &&
				find_part(ours, theirs->kind, theirs->name) == NULL)
				mend_here(is_index ? AS_SUPERUSER : relation_owner(object.objectId),
						  is_index ? with_partitions(theirs->text) : theirs->text);
		}
	}
}

/* ddb.define compares what is here already, and so is given that in this site's own words. */
static List *
parts_to_define(const Wanted *wanted, ObjectAddress object, int model)
{
	List	   *ours = describe_object(object);
	List	   *parts = NIL;
	ListCell   *cell;

	foreach(cell, ours)
	{
		Part	   *part = lfirst(cell);

		if (part->kind != PART_REFERRER && !(object_is_view(object) && part->kind == PART_CREATE) &&
			must_go(part, wanted))
			refuse_to_guess(wanted->label, model, psprintf("They differ in the %s.", part->name), NULL);
		if (part_is_compared(part->kind))
			parts = lappend(parts, part);
	}
	foreach(cell, wanted->parts)
	{
		Part	   *part = lfirst(cell);

		if (part->kind == PART_PARTITION && find_part(ours, part->kind, part->name) == NULL)
			refuse_to_guess(wanted->label, model, psprintf("The %s is missing here.", part->name), part->text);
		if (!part_is_compared(part->kind) || find_part(ours, part->kind, part->name) == NULL)
			parts = lappend(parts, part);
	}
	return parts;
}

static void
define_rest(List *all, bool with_old_partitions, int model)
{
	List	   *fields = NIL;
	ListCell   *cell;

	foreach(cell, all)
	{
		Wanted	   *wanted = lfirst(cell);
		ObjectAddress object = object_lookup(wanted->label);

		if (!exists(object))
			fields = pack_parts(fields, wanted->label, wanted->parts);
		else if (is_partition(object) == with_old_partitions)
			fields = pack_parts(fields, wanted->label, parts_to_define(wanted, object, model));
	}
	definition_deliver(fields, SITE_BIT(local_site()));
}

void
adopt_schema(int model)
{
	List	   *all = read_wanted(model);
	List	   *extra = list_extra(all);
	ListCell   *cell;

	drop_extra_views(extra, model);
	replace_views(all, model);
	undo_parts(all, false, true);
	undo_parts(all, false, false);
	undo_parts(all, true, false);

	define_prerequisites(all, model);
	replace_columns_and_functions(all, model);
	add_checked_parts(all, false);
	define_rest(all, false, model);
	add_checked_parts(all, true);
	define_rest(all, true, model);

	foreach(cell, extra)
	{
		if (exists(object_lookup(lfirst(cell))))
			drop_object(object_lookup(lfirst(cell)));
	}
}

PG_FUNCTION_INFO_V1(ddb_all_definitions);

Datum
ddb_all_definitions(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell   *object;
	ListCell   *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(object, definition_list_all())
	{
		Datum		label = CStringGetTextDatum(object_label(lfirst_object(object)));

		foreach(cell, describe_object(lfirst_object(object)))
		{
			Part	   *part = lfirst(cell);
			Datum		values[] = {label, CStringGetTextDatum(psprintf("%c", part->kind)),
			CStringGetTextDatum(part->name), CStringGetTextDatum(part->text)};
			bool		isnull[lengthof(values)] = {0};

			tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
		}
	}
	return (Datum) 0;
}
