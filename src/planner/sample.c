/*
 * sample.c
 *		TABLESAMPLE on rows of other sites.
 *
 * PostgreSQL's own methods give each row or page the same chance, so the samples of
 * the sites together are a sample of the table.
 */
#include "postgres.h"

#include "catalog/objects.h"
#include "catalog/pg_proc.h"
#include "catalog/session.h"
#include "planner/planning.h"
#include "planner/values.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

static void
check_method(Oid method, const GlobalTable *table)
{
	if (method == F_SYSTEM || method == F_BERNOULLI ||
		(table->nhomes == 1 && object_is_global(ProcedureRelationId, method)))
		return;
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot sample global table \"%s\" by method %s", get_rel_name(table->relid),
				   get_func_name(method)),
			errhint("Use SYSTEM or BERNOULLI."));
}

static char *
method_name(Oid method)
{
	return quote_qualified_identifier(get_namespace_name(get_func_namespace(method)),
									  get_func_name(method));
}

static char *
as_parameter(Node *expr, List **values)
{
	return psprintf("$%d", add_value(values, expr)->paramid);
}

char *
sample_clause(const TableSampleClause *sample, const GlobalTable *table, List **values)
{
	List	   *arguments = NIL;
	char	   *sql;
	ListCell   *cell;

	if (sample == NULL)
		return "";
	check_method(sample->tsmhandler, table);
	foreach(cell, sample->args)
		arguments = lappend(arguments, as_parameter(lfirst(cell), values));
	sql = psprintf(" TABLESAMPLE %s (%s)", method_name(sample->tsmhandler),
				   join_strings(arguments, ", "));
	if (sample->repeatable == NULL)
		return sql;
	return psprintf("%s REPEATABLE (%s)", sql, as_parameter((Node *) sample->repeatable, values));
}
