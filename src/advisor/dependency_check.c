/*
 * dependency_check.c
 *		The SQL functions that return the rows which break functional dependencies.
 */
#include "postgres.h"

#include "access/relation.h"
#include "advisor/dependency.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "catalog/session.h"
#include "commands/arguments.h"
#include "compat.h"
#include "executor/spi.h"
#include "executor/tstoreReceiver.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

/* Of the type ddb.dependency. */
#define FIELD_DETERMINANT 1
#define FIELD_DEPENDENT 2

PG_FUNCTION_INFO_V1(ddb_fd_violations);
PG_FUNCTION_INFO_V1(ddb_check_dependencies);

/* The one whose row type the first argument has. */
static Relation
open_checked_table(FunctionCallInfo fcinfo)
{
	Oid			type = get_fn_expr_argtype(fcinfo->flinfo, 0);
	Oid			relid = get_typ_typrelid(type);

	if (!OidIsValid(relid) || get_rel_relkind(relid) == RELKIND_COMPOSITE_TYPE)
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("type %s is not the row type of a table or view", format_type_be(type)),
				errhint("Give the table as in NULL::my_table."));
	return relation_open(relid, AccessShareLock);
}

/* Aliases keep the user's names from meeting those of the queries. */
static char *
column_alias(int attnum)
{
	return psprintf("c%d", attnum);
}

static char *
all_aliases(Relation rel)
{
	List	   *aliases = NIL;

	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
	{
		if (!TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attisdropped)
			aliases = lappend(aliases, column_alias(attnum));
	}
	return join_strings(aliases, ", ");
}

static ComparedColumn *
compared_column(Relation rel, AttrNumber attnum)
{
	Form_pg_attribute attr = TupleDescAttr(RelationGetDescr(rel), attnum - 1);
	ComparedColumn *column = palloc(sizeof(ComparedColumn));
	TypeCacheEntry *type = lookup_type_cache(getBaseType(attr->atttypid), TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR);

	column->attnum = attnum;
	column->sql = column_alias(attnum);
	column->type = type->type_id;
	column->collation = attr->attcollation;
	if (OidIsValid(type->eq_opr) && OidIsValid(type->lt_opr))
		return column;

	/*
	 * The few built-in types that only have equality, such as xid, have one
	 * text for each value.
	 */
	if (!OidIsValid(type->eq_opr) || type->type_id >= FirstGenbkiObjectId)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_FUNCTION),
				OidIsValid(type->eq_opr) ?
				errmsg("could not identify an ordering operator for type %s", format_type_be(attr->atttypid)) :
				errmsg("could not identify an equality operator for type %s", format_type_be(attr->atttypid)),
				errdetail("The values of column \"%s\" cannot be compared.", NameStr(attr->attname)),
				errhint("Check a view that casts the column to another type, such as text."));
	column->sql = psprintf("%s::pg_catalog.text", column->sql);
	column->type = TEXTOID;
	column->collation = DEFAULT_COLLATION_OID;
	return column;
}

static List *
compared_columns(Relation rel, Datum names, const char *argument)
{
	Bitmapset  *attnums = columns_argument(RelationGetRelid(rel), names, argument);
	List	   *columns = NIL;

	for (int attnum = -1; (attnum = bms_next_member(attnums, attnum)) >= 0;)
		columns = lappend(columns, compared_column(rel, (AttrNumber) attnum));
	return columns;
}

static void
add_dependency(DependencySearch *search, Relation rel, Datum determinant, Datum dependent)
{
	Dependency *dependency = palloc(sizeof(Dependency));

	dependency->determinant = compared_columns(rel, determinant, "determinant");
	dependency->dependent = compared_columns(rel, dependent, "dependent");
	search->dependencies = lappend(search->dependencies, dependency);
}

static DependencySearch *
begin_search(Relation rel)
{
	DependencySearch *search = palloc0(sizeof(DependencySearch));

	search->relid = RelationGetRelid(rel);
	search->from = psprintf("%s checked (%s)", qualified_relation_name(search->relid), all_aliases(rel));
	SPI_connect();
	return search;
}

/*
 * The suspects' rows, each with a column "breaks_N" for each dependency.  Those of one
 * may bring parts of another's groups, but no part of a sound group can look broken.
 */
static char *
judged_rows_sql(DependencySearch *search)
{
	List	   *verdicts = NIL;
	ListCell   *cell;

	foreach(cell, search->dependencies)
	{
		Dependency *dependency = lfirst(cell);

		verdicts = lappend(verdicts,
						   psprintf("pg_catalog.count(*) OVER (PARTITION BY %1$s, %2$s) < "
									"pg_catalog.count(*) OVER (PARTITION BY %1$s) AS breaks_%3$d",
									compared_sql(dependency->determinant),
									compared_sql(dependency->dependent), foreach_current_index(cell)));
	}
	return psprintf("(SELECT *, %s FROM %s WHERE %s) judged", join_strings(verdicts, ", "), search->from,
					find_suspect_groups(search));
}

/* The query's rows become the function's. */
static Datum
finish_search(FunctionCallInfo fcinfo, const DependencySearch *search, Relation rel, const char *sql)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	DestReceiver *receiver = CreateTuplestoreDestReceiver();

	InitMaterializedSRF(fcinfo, MAT_SRF_BLESS);
	SetTuplestoreDestReceiverParams(receiver, result->setResult, CurrentMemoryContext, false, result->setDesc,
									"the table's columns have changed");
	run_search_query(sql, search->parameters, receiver);
	SPI_finish();
	relation_close(rel, NoLock);
	return (Datum) 0;
}

Datum
ddb_fd_violations(PG_FUNCTION_ARGS)
{
	Relation	rel = open_checked_table(fcinfo);
	DependencySearch *search = begin_search(rel);

	add_dependency(search, rel, required_argument(fcinfo, 1, "determinant"),
				   required_argument(fcinfo, 2, "dependent"));
	return finish_search(fcinfo, search, rel,
						 psprintf("SELECT %s FROM %s WHERE breaks_0", all_aliases(rel), judged_rows_sql(search)));
}

static Datum
required_field(HeapTupleHeader value, AttrNumber field, const char *name)
{
	bool		isnull;
	Datum		names = GetAttributeByNum(value, field, &isnull);

	require_not_null(isnull, name);
	return names;
}

Datum
ddb_check_dependencies(PG_FUNCTION_ARGS)
{
	Relation	rel = open_checked_table(fcinfo);
	DependencySearch *search = begin_search(rel);
	List	   *labels = NIL;
	ListCell   *cell;

	foreach(cell, array_argument(required_argument(fcinfo, 1, "dependencies"), "dependencies"))
	{
		HeapTupleHeader value = DatumGetHeapTupleHeader(PointerGetDatum(lfirst(cell)));
		Datum		determinant = required_field(value, FIELD_DETERMINANT, "determinant");
		Datum		dependent = required_field(value, FIELD_DEPENDENT, "dependent");

		add_dependency(search, rel, determinant, dependent);
		labels = lappend(labels, psprintf("(%s, %s, breaks_%d)",
										  add_search_parameter(search, TEXTARRAYOID, determinant),
										  add_search_parameter(search, TEXTARRAYOID, dependent),
										  foreach_current_index(cell)));
	}
	return finish_search(fcinfo, search, rel,
						 psprintf("SELECT determinant, dependent, ROW(%s)::%s FROM %s, "
								  "LATERAL (VALUES %s) label (determinant, dependent, is_broken) WHERE is_broken",
								  all_aliases(rel), format_type_be_qualified(rel->rd_rel->reltype),
								  judged_rows_sql(search), join_strings(labels, ", ")));
}
