/*
 * far_table.c
 *		The definitions of tables at a link, in this database's terms.
 *
 * The queries suit PostgreSQL 14 to 18, and need no privilege.  Columns that only
 * some versions have are read through to_jsonb.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "catalog/session.h"
#include "commands/far_table.h"
#include "commands/link_options.h"
#include "commands/local_sql.h"
#include "mb/pg_wchar.h"
#include "transaction/link.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* Text that is the same for collations that are, from the row "o" of pg_collation. */
#define COLLATION_DESCRIPTION \
	"CASE WHEN o.collprovider = 'd' THEN" \
	" (SELECT concat_ws(' ', coalesce(j ->> 'datlocprovider', 'c'), lower(replace(datcollate || ' ' || datctype, '-', ''))," \
	"                   j ->> 'datlocale', j ->> 'daticulocale', j ->> 'daticurules')" \
	"  FROM pg_database d, to_jsonb(d) j WHERE datname = current_database())" \
	" ELSE" \
	" (SELECT concat_ws(' ', o.collprovider, lower(replace(o.collcollate || ' ' || o.collctype, '-', ''))," \
	"                   j ->> 'colllocale', j ->> 'colliculocale', j ->> 'collicurules', nullif(o.collisdeterministic, true))" \
	"  FROM to_jsonb(o) j) END"

/* Far defaults and triggers rely on the session's own search_path, so it is put back. */
static const char *const pin_path =
"SELECT pg_catalog.set_config('ddb_link.search_path', pg_catalog.current_setting('search_path'), true),"
" pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true)";
static const char *const unpin_path =
"SELECT set_config('search_path', current_setting('ddb_link.search_path'), true)";

typedef enum DatabaseField
{
	DATABASE_HAS_SCHEMA,
	DATABASE_ENCODING,
	DATABASE_COLLATION
} DatabaseField;

#define DATABASE_QUERY \
	"SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = %s), getdatabaseencoding(), " COLLATION_DESCRIPTION \
	" FROM pg_collation o WHERE collprovider = 'd'"

typedef enum ColumnField
{
	COLUMN_TABLE,
	COLUMN_IS_OF_PARTITION,
	COLUMN_NAME,
	COLUMN_TYPE_SCHEMA,
	COLUMN_TYPE_NAME,
	COLUMN_TYPE_KIND,
	COLUMN_TYPMOD,
	COLUMN_ARRAY_DEPTH,
	COLUMN_COLLATION_SCHEMA,
	COLUMN_COLLATION_NAME,
	COLUMN_COLLATION,
	COLUMN_IS_NONDETERMINISTIC,
	COLUMN_IS_NOT_NULL,
	COLUMN_IS_GENERATED,
	COLUMN_HAS_DEFAULT,
	COLUMN_EXPRESSION
} ColumnField;

/* Types are stripped of domains and arrays.  A child table may lack a NOT NULL. */
#define COLUMNS_QUERY \
	"SELECT c.relname, c.relispartition, a.attname, tn.nspname, t.typname, t.typtype, base.typmod, base.arrays," \
	" (SELECT nspname FROM pg_namespace WHERE oid = o.collnamespace), o.collname," \
	" CASE WHEN o.oid IS NOT NULL THEN " COLLATION_DESCRIPTION " END, NOT o.collisdeterministic," \
	" a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n'" \
	"                              AND conkey[1] = a.attnum AND NOT convalidated)" \
	" AND (c.relkind = 'p' OR NOT c.relhassubclass OR NOT EXISTS (" \
	"  WITH RECURSIVE heirs (relid) AS (SELECT c.oid UNION SELECT inhrelid FROM heirs JOIN pg_inherits ON inhparent = relid)" \
	"  SELECT FROM heirs JOIN pg_attribute h ON h.attrelid = relid AND h.attname = a.attname AND NOT h.attnotnull))," \
	" a.attgenerated <> ''," \
	" a.atthasdef OR a.attidentity <> '' OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = a.atttypid)," \
	" (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = c.oid AND adnum = a.attnum)" \
	" FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace" \
	" LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped" \
	" LEFT JOIN LATERAL (" \
	"  WITH RECURSIVE layers (type, typmod, arrays, depth) AS (" \
	"   SELECT a.atttypid, a.atttypmod, 0, 0 UNION ALL" \
	"   SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, greatest(typtypmod, typmod)," \
	"          arrays + (typtype <> 'd')::int, depth + 1" \
	"   FROM layers JOIN pg_type ON oid = type WHERE typtype = 'd' OR typinput = 'array_in'::regproc)" \
	"  SELECT * FROM layers ORDER BY depth DESC LIMIT 1) base ON true" \
	" LEFT JOIN pg_type t ON t.oid = base.type LEFT JOIN pg_namespace tn ON tn.oid = t.typnamespace" \
	" LEFT JOIN pg_collation o ON o.oid = a.attcollation" \
	" WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND %s ORDER BY c.relname, a.attnum"

typedef enum CheckField
{
	CHECK_TABLE,
	CHECK_NAME,
	CHECK_HASH,
	CHECK_TEXT,
	CHECK_EXPRESSION,
	CHECK_IS_VALID,
	CHECK_COVERS_ALL_ROWS,
	CHECK_IS_BUILT_IN
} CheckField;

#define CHECKS_QUERY \
	"SELECT c.relname, conname, hash, definition, pg_get_expr(conbin, conrelid), convalidated," \
	" c.relkind <> 'f' AND NOT (connoinherit AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))," \
	" NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_constraint'::regclass AND objid = k.oid" \
	"             AND refobjid >= 16384 AND refclassid NOT IN ('pg_class'::regclass, 'pg_constraint'::regclass))" \
	" FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace" \
	" JOIN (SELECT *, " FAR_CHECK_HASH " AS hash, " FAR_CHECK_TEXT " AS definition FROM pg_constraint) k" \
	"  ON conrelid = c.oid AND contype = 'c'" \
	" WHERE %s ORDER BY c.relname, conname"

/* A field that a reply lacks counts as null. */
static char *
nullable_field(const PGresult *result, int row, int number)
{
	if (PQgetisnull(result, row, number))
		return NULL;
	(void) pg_verifymbstr(PQgetvalue(result, row, number), PQgetlength(result, row, number), false);
	return pstrdup(PQgetvalue(result, row, number));
}

static char *
field(const PGresult *result, int row, int number)
{
	char	   *value = nullable_field(result, row, number);

	return value ? value : "";
}

static bool
flag(const PGresult *result, int row, int number)
{
	return field(result, row, number)[0] == 't';
}

/* One of that name and kind here, or InvalidOid. */
static Oid
local_type(const char *schema, const char *name, char kind)
{
	Oid			type = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
									   ObjectIdGetDatum(get_namespace_oid(schema, true)));

	return kind != TYPTYPE_PSEUDO && get_typisdefined(type) && get_typtype(type) == kind ?
		type :
		InvalidOid;
}

static void
choose_type(FarColumn *column, const PGresult *result, int row)
{
	Oid			type = local_type(field(result, row, COLUMN_TYPE_SCHEMA),
								  field(result, row, COLUMN_TYPE_NAME),
								  field(result, row, COLUMN_TYPE_KIND)[0]);
	int			arrays = pg_strtoint32(field(result, row, COLUMN_ARRAY_DEPTH));

	if (arrays > 0)
		type = arrays == 1 ? get_array_type(type) : InvalidOid;
	column->is_built_in = OidIsValid(type) && type < FirstGenbkiObjectId;
	column->type = OidIsValid(type) ? type : arrays > 0 ? TEXTARRAYOID : TEXTOID;
	column->typmod = OidIsValid(type) ? pg_strtoint32(field(result, row, COLUMN_TYPMOD)) : -1;
}

static Oid
choose_collation(Oid type, const PGresult *result, int row)
{
	Oid			schema = get_namespace_oid(field(result, row, COLUMN_COLLATION_SCHEMA), true);
	const int	encodings[] = {GetDatabaseEncoding(), -1};

	for (int i = 0; type_is_collatable(type) && i < lengthof(encodings); i++)
	{
		Oid			collation = GetSysCacheOid3(COLLNAMEENCNSP, Anum_pg_collation_oid,
												CStringGetDatum(field(result, row, COLUMN_COLLATION_NAME)),
												Int32GetDatum(encodings[i]), ObjectIdGetDatum(schema));

		if (OidIsValid(collation))
			return collation;
	}
	return get_typcollation(type);
}

static FarColumn *
read_column(const PGresult *result, int row)
{
	FarColumn  *column = palloc0(sizeof(FarColumn));

	column->name = field(result, row, COLUMN_NAME);
	choose_type(column, result, row);
	column->collation = choose_collation(column->type, result, row);
	column->far_collation = nullable_field(result, row, COLUMN_COLLATION);
	column->is_deterministic = !flag(result, row, COLUMN_IS_NONDETERMINISTIC);
	column->is_not_null = flag(result, row, COLUMN_IS_NOT_NULL);
	column->is_generated = flag(result, row, COLUMN_IS_GENERATED);
	column->has_default = flag(result, row, COLUMN_HAS_DEFAULT);
	column->expression = nullable_field(result, row, COLUMN_EXPRESSION);
	return column;
}

static List *
read_tables(const PGresult *result, FarDatabase *database, const char *schema)
{
	List	   *tables = NIL;
	FarTable   *table = NULL;

	for (int row = 0; row < PQntuples(result); row++)
	{
		if (table == NULL || strcmp(table->name, field(result, row, COLUMN_TABLE)) != 0)
		{
			table = palloc0(sizeof(FarTable));
			table->database = database;
			table->schema = pstrdup(schema);
			table->name = field(result, row, COLUMN_TABLE);
			table->is_partition = flag(result, row, COLUMN_IS_OF_PARTITION);
			tables = lappend(tables, table);
		}
		if (!PQgetisnull(result, row, COLUMN_NAME))
			table->columns = lappend(table->columns, read_column(result, row));
	}
	return tables;
}

static void
read_checks(const PGresult *result, List *tables)
{
	for (int row = 0; row < PQntuples(result); row++)
	{
		FarTable   *table = far_table_named(tables, field(result, row, CHECK_TABLE));
		FarCheck   *check = palloc(sizeof(FarCheck));

		check->name = field(result, row, CHECK_NAME);
		check->hash = field(result, row, CHECK_HASH);
		check->text = field(result, row, CHECK_TEXT);
		check->expression = field(result, row, CHECK_EXPRESSION);
		check->is_valid = flag(result, row, CHECK_IS_VALID);
		check->covers_all_rows = flag(result, row, CHECK_COVERS_ALL_ROWS);
		check->is_built_in = flag(result, row, CHECK_IS_BUILT_IN);
		if (table != NULL)
			table->checks = lappend(table->checks, check);
	}
}

/* In one round trip.  "name" may be NULL, for all of the schema's tables. */
static List *
read_definitions(Link link, const char *subject, const char *schema, const char *name)
{
	Participant *participant = link_reach(link, subject);
	FarDatabase *database = palloc0(sizeof(FarDatabase));
	char	   *filter = psprintf("n.nspname = %s%s%s", quote_literal_cstr(schema),
								  name ? " AND c.relname = " : "",
								  name ? quote_literal_cstr(name) : "");
	Command    *command;
	List	   *results;
	List	   *tables;

	link_join(participant, INVOLVE_ONCE, NULL);
	connection_post(participant->connection, pin_path);
	connection_post(participant->connection, psprintf(DATABASE_QUERY, quote_literal_cstr(schema)));
	connection_post(participant->connection, psprintf(COLUMNS_QUERY, filter));
	connection_post(participant->connection, psprintf(CHECKS_QUERY, filter));
	connection_post(participant->connection, unpin_path);
	command = link_send(participant, subject, GetCurrentTransactionNestLevel(), true);
	(void) command_result(command);

	/*
	 * Any before the three queries' are of the statements that begin a
	 * transaction.
	 */
	results = list_copy_tail(command->earlier, list_length(command->earlier) - 3);
	if (name == NULL && !flag(linitial(results), 0, DATABASE_HAS_SCHEMA))
		ereport(ERROR,
				errcode(ERRCODE_FDW_SCHEMA_NOT_FOUND),
				errmsg("schema \"%s\" does not exist at %s", schema, command->peer));
	database->has_same_encoding = strcmp(field(linitial(results), 0, DATABASE_ENCODING),
										 GetDatabaseEncodingName()) == 0;
	database->collation = field(linitial(results), 0, DATABASE_COLLATION);
	tables = read_tables(lsecond(results), database, schema);
	read_checks(lthird(results), tables);
	return tables;
}

List *
far_schema_read(Link link, const char *schema)
{
	return read_definitions(link, NULL, schema, NULL);
}

FarTable *
far_table_read(Oid relid, Oid role)
{
	List	   *tables = read_definitions(link_as(GetForeignTable(relid)->serverid, role),
										  psprintf("table %s", qualified_relation_name(relid)),
										  far_schema_name(relid), far_table_name(relid));

	return tables ? linitial(tables) : NULL;
}

char *
far_schema_name(Oid relid)
{
	char	   *name = option_value(GetForeignTable(relid)->options, "schema_name");

	return name ? name : get_namespace_name(get_rel_namespace(relid));
}

char *
far_table_name(Oid relid)
{
	char	   *name = option_value(GetForeignTable(relid)->options, "table_name");

	return name ? name : get_rel_name(relid);
}

FarTable *
far_table_named(List *tables, const char *name)
{
	ListCell   *cell;

	foreach(cell, tables)
	{
		if (strcmp(((FarTable *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	}
	return NULL;
}

FarColumn *
far_column_named(const FarTable *table, const char *name)
{
	ListCell   *cell;

	foreach(cell, table->columns)
	{
		if (strcmp(((FarColumn *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	}
	return NULL;
}

FarCheck *
far_check_for(List *checks, const char *element)
{
	size_t		length = strcspn(element, " ");
	ListCell   *cell;

	foreach(cell, checks)
	{
		FarCheck   *check = lfirst(cell);

		if (check->is_valid && (strcmp(check->hash, pnstrdup(element, length)) == 0 ||
								strcmp(check->text, element + length + (element[length] != '\0')) == 0))
			return check;
	}
	return NULL;
}

static char *
describe_local_collation(FarDatabase *database, Oid collation)
{
	ListCell   *cell;

	foreach(cell, database->local_oids)
	{
		if (lfirst_oid(cell) == collation)
			return list_nth(database->local_descriptions, foreach_current_index(cell));
	}
	database->local_oids = lappend_oid(database->local_oids, collation);
	database->local_descriptions = lappend(database->local_descriptions,
										   linitial(local_sql("SELECT " COLLATION_DESCRIPTION
															  " FROM pg_collation o WHERE oid = %u",
															  collation)));
	return llast(database->local_descriptions);
}

bool
collation_agrees(FarDatabase *database, const char *description, Oid local)
{
	if (description == NULL || !OidIsValid(local))
		return description == NULL && !OidIsValid(local);
	return database->has_same_encoding &&
		strcmp(description, describe_local_collation(database, local)) == 0;
}
