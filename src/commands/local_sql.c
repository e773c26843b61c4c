/*
 * local_sql.c
 *		Running SQL in this database, and work that is allowed to fail.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/session.h"
#include "commands/local_sql.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

List *
local_sql(const char *format,...)
{
	MemoryContext caller = CurrentMemoryContext;
	StringInfo	sql = makeStringInfo();
	int			nest_level = settings_pin();
	List	   *values = NIL;
	int			needed = 0;

	do
	{
		va_list		arguments;

		enlargeStringInfo(sql, needed);
		va_start(arguments, format);
		needed = appendStringInfoVA(sql, format, arguments);
		va_end(arguments);
	} while (needed > 0);

	SPI_connect();
	if (SPI_execute(sql->data, false, 0) < 0)
		elog(ERROR, "could not run: %s", sql->data);
	MemoryContextSwitchTo(caller);
	for (uint64 row = 0; SPI_tuptable != NULL && row < SPI_processed; row++)
		values = lappend(values, SPI_getvalue(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, 1));
	SPI_finish();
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

bool
is_circumstantial(int sqlstate)
{
	int			category = ERRCODE_TO_CATEGORY(sqlstate);

	return category == ERRCODE_OPERATOR_INTERVENTION || category == ERRCODE_TRANSACTION_ROLLBACK ||
		category == ERRCODE_INSUFFICIENT_RESOURCES || sqlstate == ERRCODE_LOCK_NOT_AVAILABLE;
}

ErrorData *
catch_call(void (*function) (void *), void *arg)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData  *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	PG_TRY();
	{
		function(arg);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;
	return error;
}

ErrorData *
try_call(void (*function) (void *), void *arg)
{
	ErrorData  *error = catch_call(function, arg);

	if (error != NULL && is_circumstantial(error->sqlerrcode))
		ReThrowError(error);
	return error;
}
