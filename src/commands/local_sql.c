/*
 * local_sql.c
 *		Running SQL in this database.
 */
#include "postgres.h"

#include "catalog/session.h"
#include "commands/local_sql.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

List *
session_sql(const char *sql)
{
	MemoryContext caller = CurrentMemoryContext;
	List	   *values = NIL;

	SPI_connect();
	if (SPI_execute(sql, false, 0) < 0)
		elog(ERROR, "could not run: %s", sql);
	MemoryContextSwitchTo(caller);
	for (uint64 row = 0; SPI_tuptable != NULL && row < SPI_processed; row++)
		values = lappend(values, SPI_getvalue(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, 1));
	SPI_finish();
	return values;
}

List *
local_sql(const char *format,...)
{
	StringInfo	sql = makeStringInfo();
	int			nest_level = settings_pin();
	List	   *values;
	int			needed = 0;

	do
	{
		va_list		arguments;

		enlargeStringInfo(sql, needed);
		va_start(arguments, format);
		needed = appendStringInfoVA(sql, format, arguments);
		va_end(arguments);
	} while (needed > 0);

	values = session_sql(sql->data);
	settings_unpin(nest_level);
	return values;
}

char *
collate_sql(Oid type, Oid collation)
{
	return collation == get_typcollation(type) ?
		"" :
		psprintf(" COLLATE %s", generate_collation_name(collation));
}

char *
type_sql(Oid type, int32 typmod, Oid collation)
{
	return psprintf("%s%s", format_type_with_typemod(type, typmod), collate_sql(type, collation));
}
