/*
 * link_import.c
 *		IMPORT FOREIGN SCHEMA.
 *
 * A table is created with no columns, and then refreshed like any other.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/session.h"
#include "commands/link_options.h"
#include "commands/link_refresh.h"
#include "commands/local_sql.h"
#include "commands/wrapper.h"
#include "nodes/makefuncs.h"
#include "parser/scansup.h"
#include "utils/builtins.h"

void
linked_table_import(const FarTable *far, Oid server, const char *schema, const char *imports)
{
	char	   *name = pstrdup(far->name);

	/* It may take more bytes in this encoding. */
	truncate_identifier(name, (int) strlen(name), true);
	(void) local_sql("CREATE FOREIGN TABLE %s () SERVER %s OPTIONS (schema_name %s, table_name %s, " OPTION_IMPORTED
					 " %s)",
					 quote_qualified_identifier(schema, name),
					 quote_identifier(GetForeignServer(server)->servername), quote_literal_cstr(far->schema),
					 quote_literal_cstr(far->name), quote_literal_cstr(imports));
	linked_table_refresh(RangeVarGetRelid(makeRangeVar(pstrdup(schema), name, -1), NoLock, false), far);
}

static char *
chosen_imports(List *options)
{
	List	   *known = NIL;
	List	   *chosen = NIL;
	ListCell   *cell;

	foreach(cell, list_make5("check", "collate", "default", "generated", "not_null"))
	{
		known = lappend(known, psprintf("import_%s", (char *) lfirst(cell)));
		if (boolean_option(options, llast(known), strstr(USUAL_IMPORTS, lfirst(cell)) != NULL))
			chosen = lappend(chosen, lfirst(cell));
	}
	foreach(cell, options)
	{
		if (!names_contain(known, lfirst_node(DefElem, cell)->defname))
			ereport(ERROR,
					errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
					errmsg("invalid option \"%s\"", lfirst_node(DefElem, cell)->defname),
					errhint("The options here are: %s.", join_strings(known, ", ")));
	}
	return join_strings(chosen, ", ");
}

/* It returns no commands, since PostgreSQL would read them under the user's search_path. */
List *
import_foreign_schema(ImportForeignSchemaStmt *stmt, Oid server)
{
	char	   *imports = chosen_imports(stmt->options);
	ListCell   *cell;

	foreach(cell, far_schema_read(link_as(server, InvalidOid), stmt->remote_schema))
	{
		FarTable   *far = lfirst(cell);

		if (IsImportableForeignTable(far->name, stmt) &&
			(!far->is_partition || stmt->list_type == FDW_IMPORT_SCHEMA_LIMIT_TO))
			linked_table_import(far, server, stmt->local_schema, imports);
	}
	return NIL;
}
