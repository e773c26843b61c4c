/*
 * sequence_marks.c
 *		Noting how far a table's rows have got in its sequences, while they are read anyway.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "commands/sequence_marks.h"
#include "commands/sequences.h"
#include "libpq/pqformat.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

typedef struct SequenceMark
{
	GlobalSequence sequence;
	int64		last_unchecked;
	int64		reached;
	Oid			relid;
	AttrNumber	attnum;
	int			length;			/* of the column's integers */
	bool		is_indexed;
} SequenceMark;

static bool
leads_an_index(Relation rel, AttrNumber attnum)
{
	bool		leads = false;
	ListCell   *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		Relation	index = index_open(lfirst_oid(cell), AccessShareLock);

		leads |= index->rd_rel->relam == BTREE_AM_OID && index->rd_index->indisvalid &&
			index->rd_index->indkey.values[0] == attnum && RelationGetIndexPredicate(index) == NIL;
		index_close(index, AccessShareLock);
	}
	return leads;
}

List *
sequence_marks_create(Oid relid)
{
	Relation	rel = table_open(relid, NoLock);
	List	   *marks = NIL;

	for (AttrNumber attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
	{
		Oid			sequence = sequence_of_column(rel, attnum);
		SequenceMark *mark;

		if (!OidIsValid(sequence))
			continue;
		mark = palloc(sizeof(SequenceMark));
		mark->sequence = sequence_as_declared(sequence);
		mark->last_unchecked = sequence_last_unchecked(&mark->sequence);
		mark->reached = mark->sequence.step > 0 ? PG_INT64_MIN : PG_INT64_MAX;
		mark->relid = relid;
		mark->attnum = attnum;
		mark->length = TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attlen;
		mark->is_indexed = leads_an_index(rel, attnum);
		marks = lappend(marks, mark);
	}
	table_close(rel, NoLock);
	return marks;
}

bool
sequence_marks_pay(List *marks)
{
	ListCell   *cell;

	foreach(cell, marks)
	{
		if (!((SequenceMark *) lfirst(cell))->is_indexed)
			return true;
	}
	return false;
}

static void
note_value(SequenceMark *mark, int64 value)
{
	if (sequence_is_past(&mark->sequence, value, mark->reached) &&
		!sequence_is_past(&mark->sequence, value, mark->last_unchecked))
		mark->reached = value;
}

void
sequence_marks_note(List *marks, TupleTableSlot *row)
{
	ListCell   *cell;

	foreach(cell, marks)
	{
		SequenceMark *mark = lfirst(cell);
		bool		isnull;
		Datum		value = slot_getattr(row, mark->attnum, &isnull);

		if (!isnull)
			note_value(mark, mark->length == sizeof(int16) ? DatumGetInt16(value) :
					   mark->length == sizeof(int32) ? DatumGetInt32(value) : DatumGetInt64(value));
	}
}

void
put_sequence_marks(StringInfo out, List *marks)
{
	ListCell   *cell;

	foreach(cell, marks)
		pq_sendint64(out, ((SequenceMark *) lfirst(cell))->reached);
}

void
get_sequence_marks(StringInfo in, List *marks)
{
	ListCell   *cell;

	foreach(cell, marks)
		note_value(lfirst(cell), pq_getmsgint64(in));
}

/* A partitioned table has no rows but its partitions'. */
static List *
tables_to_search(List *relids, List *marks)
{
	List	   *searched = NIL;
	ListCell   *cell;

	foreach(cell, relids)
	{
		if (get_rel_relkind(lfirst_oid(cell)) != RELKIND_PARTITIONED_TABLE)
			searched = lappend_oid(searched, lfirst_oid(cell));
	}
	foreach(cell, marks)
		searched = list_delete_oid(searched, ((SequenceMark *) lfirst(cell))->relid);
	return searched;
}

void
sequences_share_marked(List *relids, List *marks)
{
	List	   *searched = tables_to_search(relids, marks);
	ListCell   *sequence;
	ListCell   *cell;

	foreach(sequence, sequences_of_tables(relids))
	{
		const SequenceMark *furthest = NULL;

		foreach(cell, marks)
		{
			const SequenceMark *mark = lfirst(cell);

			if (mark->sequence.relid == lfirst_oid(sequence) &&
				(furthest == NULL || sequence_is_past(&mark->sequence, mark->reached, furthest->reached)))
				furthest = mark;
		}
		sequence_deal(lfirst_oid(sequence), searched, furthest ? &furthest->reached : NULL);
	}
}
