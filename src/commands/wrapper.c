/*
 * wrapper.c
 *		The handler of the foreign data wrapper, and TRUNCATE.
 */
#include "postgres.h"

#include "catalog/member.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/wrapper.h"
#include "executor/foreign_modify.h"
#include "planner/link_path.h"
#include "transaction/link.h"

/* The tables are all of one server. */
static void
truncate_linked_tables(List *rels, DropBehavior behavior, bool restarts_sequences)
{
	Link		link = {InvalidOid, InvalidOid};
	List	   *names = NIL;
	List	   *subjects = NIL;
	ListCell   *cell;

	foreach(cell, rels)
	{
		Relation	rel = lfirst(cell);
		const LinkedTable *table = linked_table_get(RelationGetRelid(rel));

		if (!table->is_truncatable)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("foreign table \"%s\" does not allow truncates",
						   RelationGetRelationName(rel)));
		link.server = table->server;
		names = lappend(names, table->far_name);
		subjects = lappend(subjects, table->subject);
	}
	(void) link_sql(link, join_strings(subjects, ", "), INVOLVE_WRITE,
					psprintf("TRUNCATE %s%s%s", join_strings(names, ", "),
							 restarts_sequences ? " RESTART IDENTITY" : "",
							 behavior == DROP_CASCADE ? " CASCADE" : ""),
					0, NULL);
}

PG_FUNCTION_INFO_V1(ddb_handler);

Datum
ddb_handler(PG_FUNCTION_ARGS)
{
	FdwRoutine *routine = makeNode(FdwRoutine);

	require_preloaded();
	routine->ImportForeignSchema = import_foreign_schema;
	routine->AnalyzeForeignTable = analyze_linked_table;
	routine->ExecForeignTruncate = truncate_linked_tables;
	set_link_planner_callbacks(routine);
	set_link_executor_callbacks(routine);
	PG_RETURN_POINTER(routine);
}
