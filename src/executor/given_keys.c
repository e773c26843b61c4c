/*
 * given_keys.c
 *		Reserving keys given by hand that no probe would reserve.
 */
#include "postgres.h"

#include "catalog/group_keys.h"
#include "catalog/placement.h"
#include "executor/given_keys.h"
#include "transaction/participant.h"

typedef struct DrawingColumn
{
	AttrNumber	attnum;
	GlobalSequence sequence;

	/*
	 * If not, one index meets every clash, and a reservation only spares a
	 * later insert the error.
	 */
	bool		is_probed;
} DrawingColumn;

/* A key that places a row promises a write without the network, if the row is all here. */
static bool
every_write_calls_out(const GlobalTable *table)
{
	ListCell   *cell;

	foreach(cell, table->groups)
	{
		GlobalTable *rows = ((ColumnGroup *) lfirst(cell))->rows;
		bool		may_be_here = false;

		for (int home = 0; home < rows->nhomes; home++)
			may_be_here |= rows->homes[home].sites == SITE_BIT(local_site());
		if (!may_be_here)
			return true;
	}
	return false;
}

static void
add_drawing_column(KeyChecks *checks, const UniqueKey *unique, int i)
{
	const GlobalTable *table = checks->table;
	DrawingColumn *column = palloc(sizeof(DrawingColumn));

	column->attnum = unique->key.attnums[i];
	column->is_probed = table_is_split(table) && groups_probe_for_key(unique);
	if (!sequence_get(unique->sequences[i], &column->sequence) ||
		!(table_is_split(table) ? column->is_probed || every_write_calls_out(table) :
		  unique->is_implied && has_replicas(table)))
		return;
	checks->drawing_columns = lappend(checks->drawing_columns, column);
	if (column->is_probed && bms_is_member(column->attnum, checks->generated_columns))
		checks->generators = list_append_unique_oid(checks->generators, unique->sequences[i]);
}

void
find_drawing_columns(KeyChecks *checks)
{
	ListCell   *cell;

	foreach(cell, table_keys(checks->table)->unique)
	{
		UniqueKey  *unique = lfirst(cell);

		for (int i = 0; i < unique->key.ncolumns; i++)
		{
			if (OidIsValid(unique->sequences[i]))
				add_drawing_column(checks, unique, i);
		}
	}
}

static bool
seems_to_be_up(int site)
{
	return site != NO_SITE && !SITE_IN(site, participants_suspected()) && participants_reach(SITE_BIT(site)) != 0;
}

static void
reserve(Writer *writer, const DrawingColumn *column, int64 value)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->batch_context);

	if (column->is_probed || seems_to_be_up(sequence_issuer(&column->sequence, value)))
		writer->checks->reservations = add_reservation(writer->checks->reservations, &column->sequence, value);
	MemoryContextSwitchTo(caller);
}

Bitmapset *
reserve_given_values(Writer *writer, const RowChange *change)
{
	Bitmapset  *fresh = change->old == NULL ? bms_copy(writer->checks->generated_columns) : NULL;
	ListCell   *cell;

	foreach(cell, change->new ? writer->checks->drawing_columns : NIL)
	{
		DrawingColumn *column = lfirst(cell);
		bool		isnull;
		Datum		datum = slot_getattr(change->new, column->attnum, &isnull);
		int64		value = integer_value(datum, TupleDescAttr(writer->table->desc, column->attnum - 1)->attlen);

		if (!isnull && bms_is_member(column->attnum, fresh) && sequence_issuer(&column->sequence, value) == local_site())
			continue;
		fresh = bms_del_member(fresh, column->attnum);
		if (!isnull &&
			(change->old == NULL || columns_differ(bms_make_singleton(column->attnum), change->old, change->new)))
			reserve(writer, column, value);
	}
	return fresh;
}

void
reserve_replicated_values(Writer *writer, const RowChange *change)
{
	if (writer->checks->drawing_columns != NIL && change->new != NULL &&
		pg_popcount64(writer->table->homes[change->new_home].sites) > 1)
		bms_free(reserve_given_values(writer, change));
}
