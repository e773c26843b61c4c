/*
 * conflicts.c
 *		The values that lost a conflict, which every merged copy keeps.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/column_group.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "executor/capture.h"
#include "libpq/pqformat.h"
#include "replication/conflicts.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#define FIRST_TEXT 3

char *
key_as_text(const KeyReader *key, TupleDesc desc)
{
	List	   *names = NIL;
	List	   *values = NIL;

	for (int i = 0; i < key->key->ncolumns; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, key->key->attnums[i] - 1);

		names = lappend(names, NameStr(column->attname));
		values = lappend(values, value_text(key->values[i], false, column->atttypid));
	}
	return psprintf("(%s)=(%s)", join_strings(names, ", "), join_strings(values, ", "));
}

char *
row_as_text(TupleTableSlot *row, const GlobalTable *table)
{
	slot_getallattrs(row);
	return value_text(heap_copy_tuple_as_datum(heap_form_tuple(table->desc, row->tts_values, row->tts_isnull), table->desc),
					  false, table->desc->tdtypeid);
}

/* Two batches may both store it; the view shows it once.  That of a group outlasts the group's table. */
static bool
store_conflict(GlobalTable *table, const Loser *conflict)
{
	ColumnGroup *group = group_of_table(table);
	Oid			relid = group ? group->rows->relid : table->relid;
	Datum		values[FIRST_TEXT + CONFLICT_TEXTS] = {UInt64GetDatum(conflict->id),
	ObjectIdGetDatum(relid), TimestampTzGetDatum(conflict->found_at)};
	bool		isnull[FIRST_TEXT + CONFLICT_TEXTS] = {0};

	if (catalog_read_one(CATALOG_CONFLICT, values[0]) != NULL)
		return false;
	for (int i = 0; i < CONFLICT_TEXTS; i++)
	{
		isnull[FIRST_TEXT + i] = conflict->texts[i] == NULL;
		if (conflict->texts[i] != NULL)
			values[FIRST_TEXT + i] = CStringGetTextDatum(conflict->texts[i]);
	}
	catalog_insert(CATALOG_CONFLICT, values, isnull);
	return true;
}

void
conflict_report(GlobalTable *table, const Loser *conflict)
{
	StringInfoData out;

	if (!store_conflict(table, conflict))
		return;
	initStringInfo(&out);
	pq_sendint64(&out, conflict->id);
	pq_sendint64(&out, conflict->found_at);
	for (int i = 0; i < CONFLICT_TEXTS; i++)
		put_string(&out, conflict->texts[i]);
	log_change(table->relid, NEW_CONFLICT, out.data, out.len);
}

void
conflict_receive(GlobalTable *table, StringInfo in)
{
	Loser		conflict;

	conflict.id = pq_getmsgint64(in);
	conflict.found_at = pq_getmsgint64(in);
	for (int i = 0; i < CONFLICT_TEXTS; i++)
		conflict.texts[i] = get_string(in);
	(void) store_conflict(table, &conflict);
}
