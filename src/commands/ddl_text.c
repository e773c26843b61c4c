/*
 * ddl_text.c
 *		The SQL by which other sites follow a schema change.
 */
#include "postgres.h"

#include "catalog/session.h"
#include "commands/ddl_change.h"
#include "commands/partitions.h"
#include "parser/parse_expr.h"
#include "transaction/request.h"
#include "utils/builtins.h"
#include "utils/guc_tables.h"

/*
 * Begins a statement whose names each site resolves through the search path.  The
 * comment ends after the result of fix_values, in hexadecimal.
 */
#define AS_WRITTEN "/" "* as written "

static char *
as_written(const char *sql, const char *values)
{
	char	   *hex = palloc0(2 * strlen(values) + 1);

	(void) hex_encode(values, strlen(values), hex);
	return psprintf(AS_WRITTEN "%s*/ %s", hex, sql);
}

char *
values_sent_with(const char *source)
{
	const char *hex = source + strlen(AS_WRITTEN);
	char	   *values;

	if (strncmp(source, AS_WRITTEN, strlen(AS_WRITTEN)) != 0)
		return NULL;
	values = palloc0(strcspn(hex, "*") / 2 + 1);
	(void) hex_decode(hex, strcspn(hex, "*"), values);
	return values;
}

bool
is_schema_revoke(Node *statement)
{
	return IsA(statement, GrantStmt) && !((GrantStmt *) statement)->is_grant &&
		((GrantStmt *) statement)->objtype == OBJECT_SCHEMA;
}

static char *
identities(List *objects)
{
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, objects)
		names = lappend(names, object_identity(lfirst_object(cell)));
	return join_strings(names, ", ");
}

static char *
statement_text(const Utility *utility)
{
	const char *start = utility->source + Max(utility->plan->stmt_location, 0);

	return utility->plan->stmt_len > 0 ? pnstrdup(start, utility->plan->stmt_len) : pstrdup(start);
}

static bool
is_sessions_own(const struct config_generic *setting)
{
	return (setting->flags & GUC_CUSTOM_PLACEHOLDER) && setting->source > PGC_S_ARGV;
}

bool
setting_stays_here(const char *name)
{
	int			count;
	struct config_generic **settings = all_settings(&count);

	for (const char *const *carried = carried_settings; *carried != NULL; carried++)
	{
		if (pg_strcasecmp(*carried, name) == 0)
			return false;
	}
	for (int i = 0; i < count; i++)
	{
		if (pg_strcasecmp(settings[i]->name, name) == 0)
			return !(settings[i]->flags & GUC_CUSTOM_PLACEHOLDER) ||
				(settings[i]->source != PGC_S_DEFAULT && !is_sessions_own(settings[i]));
	}
	return false;
}

char *
with_custom_settings(char *sql)
{
	int			count;
	struct config_generic **settings = all_settings(&count);

	for (int i = 0; i < count; i++)
	{
		const char *name = settings[i]->name;

		if (is_sessions_own(settings[i]))
			sql = psprintf("SET LOCAL %s = %s; %s", quote_identifier(name),
						   quote_literal_cstr(GetConfigOption(name, false, false)), sql);
	}
	return Transform_null_equals ? psprintf("SET LOCAL transform_null_equals = on; %s", sql) : sql;
}

/*
 * What the other sites are to run, if anything.  Statements that can name local
 * objects too are written anew.  Privileges are copied by definition_reconcile,
 * which takes none away from a schema.
 */
char *
sql_for_others(const Utility *utility, List *shared)
{
	Node	   *statement = utility->statement;
	DropStmt   *drop = (DropStmt *) statement;

	if (names_roles(statement))
		return role_statement_sql(statement);
	if (IsA(statement, DropStmt) && drop->removeType != OBJECT_POLICY &&
		drop->removeType != OBJECT_RULE && drop->removeType != OBJECT_TRIGGER)
		return psprintf("DROP %s IF EXISTS %s%s", object_keyword(lfirst_object(list_head(shared))),
						identities(shared), drop->behavior == DROP_CASCADE ? " CASCADE" : "");
	if (IsA(statement, TruncateStmt))
		return psprintf("TRUNCATE %s%s", identities(shared),
						((TruncateStmt *) statement)->restart_seqs ? " RESTART IDENTITY" : "");
	if (IsA(statement, IndexStmt) || (IsA(statement, GrantStmt) && !is_schema_revoke(statement)))
		return NULL;
	return as_written(IsA(statement, AlterTableStmt) || IsA(statement, AlterDomainStmt) || Transform_null_equals ? with_custom_settings(statement_text(utility)) :
					  statement_text(utility), utility->values ? utility->values : "");
}

char *
index_sql(Oid index, bool recurses)
{
	int			nest_level = settings_pin();
	char	   *sql = TextDatumGetCString(DirectFunctionCall1(pg_get_indexdef,
															  ObjectIdGetDatum(index)));

	if (recurses)
		sql = without_only(sql, index);
	settings_unpin(nest_level);
	return sql;
}

/* With the name that was chosen here; NULL if IF NOT EXISTS made none. */
char *
new_index_sql(const IndexStmt *statement, const Effects *effects)
{
	/* Those of partitions come after their table's. */
	Oid			index = effects_new_relation(effects);

	return OidIsValid(index) ? index_sql(index, statement->relation->inh) : NULL;
}
