/*
 * shadow_rows.c
 *		Changing the rows of a shadow.
 *
 * A temporary file pairs each row's address at its source with that in the shadow, so
 * a table needs no key.  Each writer adds a sorted run.  A source may use an address
 * again, so the latest run that has it counts.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "commands/shadow_twins.h"
#include "compat.h"
#include "executor/apply.h"
#include "miscadmin.h"
#include "utils/wait_event.h"

#define ROWS_PER_INSERT 256
#define ORIGINS_PER_READ 1024

typedef struct Origin
{
	ItemPointerData there;
	ItemPointerData here;		/* invalid once it is deleted */
} Origin;

typedef struct Run
{
	int			source;
	ItemPointerData lowest;
	ItemPointerData highest;
	int64		start;			/* in Origins */
	int64		end;
} Run;

struct ShadowWriter
{
	Shadow	   *shadow;
	Run			run;
	Relation	rel;
	CommandId	command_id;
	EState	   *estate;
	ResultRelInfo *info;
	TwinSearch *twins;			/* may be NULL */
	int			ngathered;
	TupleTableSlot *rows[ROWS_PER_INSERT];
	Origin		origins[ROWS_PER_INSERT];
};

ShadowWriter *
shadow_writer_begin(Shadow *shadow, int source)
{
	ShadowWriter *writer = palloc0(sizeof(ShadowWriter));

	CommandCounterIncrement();
	writer->shadow = shadow;
	writer->run.source = source;
	writer->run.start = shadow->norigins;
	writer->rel = table_open(shadow->relid, RowExclusiveLock);
	writer->command_id = GetCurrentCommandId(true);
	writer->estate = CreateExecutorState();
	writer->info = makeNode(ResultRelInfo);
	InitResultRelInfo(writer->info, writer->rel, 0, NULL, 0);
	ExecOpenIndices(writer->info, false);
	writer->twins = shadow->twins ? twin_search_begin(shadow->twins) : NULL;
	for (int i = 0; i < ROWS_PER_INSERT; i++)
		writer->rows[i] = ExecAllocTableSlot(&writer->estate->es_tupleTable, RelationGetDescr(writer->rel),
											 &TTSOpsVirtual);
	return writer;
}

static void
write_origins(const Shadow *shadow, Origin *origins, int count, int64 position)
{
	int			size = count * (int) sizeof(Origin);

	if (FileWrite(shadow->origins, (char *) origins, size, position * (off_t) sizeof(Origin),
				  WAIT_EVENT_BUFFILE_WRITE) != size)
		ereport(ERROR,
				errcode_for_file_access(),
				errmsg("could not write to file \"%s\": %m", FilePathName(shadow->origins)));
}

static void
read_origins(const Shadow *shadow, Origin *origins, int count, int64 position)
{
	int			size = count * (int) sizeof(Origin);

	if (FileRead(shadow->origins, (char *) origins, size, position * (off_t) sizeof(Origin),
				 WAIT_EVENT_BUFFILE_READ) != size)
		ereport(ERROR,
				errcode_for_file_access(),
				errmsg("could not read file \"%s\": %m", FilePathName(shadow->origins)));
}

static void
insert_gathered(ShadowWriter *writer)
{
	Shadow	   *shadow = writer->shadow;
	TupleTableSlot *rows[ROWS_PER_INSERT];
	Origin	   *origins[ROWS_PER_INSERT];
	bool		has_rival[ROWS_PER_INSERT] = {0};
	int			count = 0;

	if (writer->ngathered == 0)
		return;
	for (int i = 0; i < writer->ngathered; i++)
	{
		rows[count] = writer->rows[i];
		origins[count] = &writer->origins[i];
		if (writer->twins == NULL || !twins_share(writer->twins, rows[count], &origins[count]->here, &has_rival[count]))
			count++;
	}
	insert_rows(writer->info, writer->estate, rows, count, writer->command_id, false);
	for (int i = 0; i < count; i++)
	{
		origins[i]->here = rows[i]->tts_tid;
		if (has_rival[i])
			twins_note_rival(shadow->twins, &origins[i]->here);
	}
	write_origins(shadow, writer->origins, writer->ngathered, shadow->norigins);
	shadow->norigins += writer->ngathered;
	shadow->nrows += count;
	writer->ngathered = 0;
	ResetPerTupleExprContext(writer->estate);
}

TupleTableSlot *
shadow_next_row(ShadowWriter *writer)
{
	return ExecClearTuple(writer->rows[writer->ngathered]);
}

void
shadow_insert(ShadowWriter *writer, ItemPointer origin)
{
	if (!ItemPointerIsValid(&writer->run.lowest))
		writer->run.lowest = *origin;
	writer->run.highest = writer->origins[writer->ngathered].there = *origin;
	if (++writer->ngathered == ROWS_PER_INSERT)
		insert_gathered(writer);
}

/* Returns its position, or -1. */
static int64
search_run(const Shadow *shadow, Run *run, ItemPointer wanted, Origin *found)
{
	if (ItemPointerCompare(wanted, &run->lowest) < 0 || ItemPointerCompare(wanted, &run->highest) > 0)
		return -1;
	for (int64 low = run->start, high = run->end; low < high;)
	{
		int64		middle = low + (high - low) / 2;
		int			order;

		read_origins(shadow, found, 1, middle);
		order = ItemPointerCompare(wanted, &found->there);
		if (order == 0)
			return middle;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return -1;
}

bool
shadow_delete(ShadowWriter *writer, ItemPointer origin)
{
	Shadow	   *shadow = writer->shadow;
	int64		position = -1;
	Origin		found;

	for (int i = list_length(shadow->runs) - 1; i >= 0 && position < 0; i--)
	{
		Run		   *run = list_nth(shadow->runs, i);

		if (run->source == writer->run.source)
			position = search_run(shadow, run, origin, &found);
	}
	if (position < 0 || !ItemPointerIsValid(&found.here))
		return false;
	if (shadow->twins == NULL || !twins_release(shadow->twins, &found.here))
	{
		delete_row(writer->rel, &found.here, writer->command_id, false);
		shadow->nrows--;
	}
	ItemPointerSetInvalid(&found.here);
	write_origins(shadow, &found, 1, position);
	return true;
}

void
shadow_delete_known(ShadowWriter *writer, ItemPointer origin)
{
	if (!shadow_delete(writer, origin))
		ereport(ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("a row that has changed during the move was never copied"),
				errhint("Check that the functions in the predicates are immutable."));
}

void
shadow_writer_end(ShadowWriter *writer)
{
	Shadow	   *shadow = writer->shadow;

	insert_gathered(writer);
	writer->run.end = shadow->norigins;
	if (writer->run.end > writer->run.start)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(shadow));

		shadow->runs = lappend(shadow->runs, memcpy(palloc(sizeof(Run)), &writer->run, sizeof(Run)));
		MemoryContextSwitchTo(caller);
	}
	if (writer->twins != NULL)
		twin_search_end(writer->twins);
	ExecCloseIndices(writer->info);
	ExecResetTupleTable(writer->estate->es_tupleTable, false);
	FreeExecutorState(writer->estate);
	table_close(writer->rel, NoLock);
}

void
shadow_visit_origins(const Shadow *shadow, int source,
					 void (*visit) (void *arg, ItemPointer there, ItemPointer here), void *arg)
{
	Origin		origins[ORIGINS_PER_READ];
	ListCell   *cell;

	foreach(cell, shadow->runs)
	{
		const Run  *run = lfirst(cell);

		for (int64 start = run->start; run->source == source && start < run->end; start += ORIGINS_PER_READ)
		{
			int			count = (int) Min(run->end - start, ORIGINS_PER_READ);

			CHECK_FOR_INTERRUPTS();
			read_origins(shadow, origins, count, start);
			for (int i = 0; i < count; i++)
			{
				if (ItemPointerIsValid(&origins[i].here))
					visit(arg, &origins[i].there, &origins[i].here);
			}
		}
	}
}
