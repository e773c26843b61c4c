/*
 * declare.c
 *		Statements that the user adds to the workload.
 *
 * They are parsed and rewritten but never planned, as the planner would call their
 * functions.  They are stored only at the site that was told, since their constants
 * may be values of rows.
 */
#include "postgres.h"

#include "access/xact.h"
#include "advisor/workload.h"
#include "catalog/store.h"
#include "commands/arguments.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "remote/codec.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#define MAX_DECLARED_SAMPLE 16384

/* Leaves room to add up any number of declarations. */
#define MAX_CALLS INT64CONST(1000000000000000)

#define STATEMENT_HINT "Give one SELECT, INSERT, UPDATE, DELETE or MERGE."

/* The columns of ddb.workload_catalog. */
typedef enum DeclaredField
{
	DECLARED_SITE,
	DECLARED_QUERY,
	DECLARED_CALLS,
	DECLARED_FACTS,
	DECLARED_SAMPLE
} DeclaredField;

PG_FUNCTION_INFO_V1(ddb_declare_workload);

static List *
analyze_statement(const char *sql)
{
	List	   *raw = raw_parser(sql, RAW_PARSE_DEFAULT);
	Node	   *stmt = list_length(raw) == 1 ? linitial_node(RawStmt, raw)->stmt : NULL;
	Oid		   *types = NULL;
	int			ntypes = 0;
	Query	   *query = NULL;

	if (stmt == NULL)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				raw == NIL ? errmsg("the statement to declare is empty") :
				errmsg("cannot declare several statements in one call"),
				errhint(STATEMENT_HINT));
	if (IsA(stmt, SelectStmt) || IsA(stmt, InsertStmt) || IsA(stmt, UpdateStmt) || IsA(stmt, DeleteStmt) ||
		IsA(stmt, MergeStmt))
		query = parse_analyze_varparams(linitial(raw), sql, &types, &ntypes, NULL);
	if (query == NULL || query->commandType == CMD_UTILITY)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot declare a statement of this kind"),
				errhint(STATEMENT_HINT));
	return QueryRewrite(query);
}

/* A mistake's position is in the declared text, and not in the call. */
static List *
analyze_declared(const char *sql)
{
	MemoryContext caller = CurrentMemoryContext;
	List	   *volatile queries = NIL;

	PG_TRY();
	{
		queries = analyze_statement(sql);
	}
	PG_CATCH();
	{
		ErrorData  *error;

		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		if (error->cursorpos > 0)
		{
			error->internalpos = error->cursorpos;
			error->internalquery = pstrdup(sql);
			error->cursorpos = 0;
			if (error->hint == NULL)
				error->hint = pstrdup("Declare the statement as it would run at this site; "
									  "$1 and the like may stand for values.");
		}
		ReThrowError(error);
	}
	PG_END_TRY();
	return queries;
}

static Datum
as_bytea(const void *data, Size size)
{
	return PointerGetDatum(cstring_to_text_with_len(data, (int) size));
}

static void
check_may_declare(Profile profile)
{
	for (const Fact *fact = profile.facts; fact < profile.facts + profile.count; fact++)
	{
		if (fact->kind == FACT_USE && !may_see_use(profile, fact))
			ereport(ERROR,
					errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("permission denied to declare a statement on table \"%s\"",
						   get_rel_name(fact->relid)),
					errdetail("That takes the right to read its columns in all rows."));
	}
}

/* False if it uses no table. */
static bool
store_statement(Query *query, Datum *values)
{
	Shape		shape = shape_of(query);
	Profile		profile = profile_of(query, &shape);
	char	   *sample = palloc(MAX_DECLARED_SAMPLE);

	if (profile.count == 0)
		return false;
	check_may_declare(profile);
	values[DECLARED_FACTS] = as_bytea(profile.facts, profile.count * sizeof(Fact));
	values[DECLARED_SAMPLE] = as_bytea(sample,
									   sample_take(profile, shape.operands, NULL, sample, MAX_DECLARED_SAMPLE));
	catalog_insert(CATALOG_WORKLOAD, values, NULL);
	return true;
}

Datum
ddb_declare_workload(PG_FUNCTION_ARGS)
{
	Datum		values[DECLARED_SAMPLE + 1];
	bool		is_stored = false;
	ListCell   *cell;

	values[DECLARED_QUERY] = required_argument(fcinfo, 0, "query");
	values[DECLARED_SITE] = required_argument(fcinfo, 1, "site");
	values[DECLARED_CALLS] = required_argument(fcinfo, 2, "calls");
	(void) site_lookup(TextDatumGetCString(values[DECLARED_SITE]), false);
	if (PG_GETARG_INT64(2) < 1 || PG_GETARG_INT64(2) > MAX_CALLS)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("calls must be between 1 and %lld", (long long) MAX_CALLS));
	PreventCommandIfReadOnly("ddb.declare_workload()");

	foreach(cell, analyze_declared(TextDatumGetCString(values[DECLARED_QUERY])))
	{
		if (lfirst_node(Query, cell)->commandType != CMD_UTILITY)
			is_stored |= store_statement(lfirst(cell), values);
	}
	if (!is_stored)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the statement uses no table"),
				errhint("Declare the statements that read or write tables, also those inside functions."));
	CommandCounterIncrement();
	PG_RETURN_VOID();
}

List *
declared_statements(void)
{
	List	   *statements = NIL;
	ListCell   *cell;

	foreach(cell, catalog_read_all(CATALOG_WORKLOAD))
	{
		Datum	   *values = ((CatalogRow *) lfirst(cell))->values;
		bytea	   *facts = DatumGetByteaPP(values[DECLARED_FACTS]);
		bytea	   *bytes = DatumGetByteaPP(values[DECLARED_SAMPLE]);
		StringInfo	sample = palloc(sizeof(StringInfoData));
		KeptStatement *statement = palloc(sizeof(KeptStatement));

		*sample = reading_buffer(VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes));
		statement->site = site_lookup(TextDatumGetCString(values[DECLARED_SITE]), true);
		statement->query = TextDatumGetCString(values[DECLARED_QUERY]);
		statement->calls = DatumGetInt64(values[DECLARED_CALLS]);
		statement->is_declared = true;
		statement->profile.facts = memcpy(palloc(VARSIZE_ANY_EXHDR(facts)), VARDATA_ANY(facts),
										  VARSIZE_ANY_EXHDR(facts));
		statement->profile.count = (int) (VARSIZE_ANY_EXHDR(facts) / sizeof(Fact));
		statement->samples = list_make1(sample);
		if (statement->site != NO_SITE)
			statements = lappend(statements, statement);
	}
	return statements;
}
