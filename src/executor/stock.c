/*
 * stock.c
 *		Writing and reading a stock.
 *
 * After its token, the file has blocks.  Each is a part of the input, for one home.
 */
#include "postgres.h"

#include <fcntl.h>

#include "access/htup_details.h"
#include "commands/tablespace.h"
#include "common/file_utils.h"
#include "compat.h"
#include "executor/router.h"
#include "executor/site_cursor.h"
#include "executor/site_input.h"
#include "executor/stock.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

/* Of the rows that wait to be written, for all homes together. */
#define WAITING_BYTES (256 * 1024)

/* A reply ends with the block that brings it to this size. */
#define REPLY_BYTES (768 * 1024)

typedef struct BlockHeader
{
	int			home;			/* or ANY_HOME */
	uint32		rows;
	int			length;
} BlockHeader;

typedef struct HomeRows
{
	BlockHeader header;
	StringInfoData rows;
} HomeRows;

typedef struct Filling
{
	Stock	   *stock;
	const StockOrder *order;
	File		file;
	TupleTableSlot *row;		/* of the input */
	RowCodec   *codec;
	Router		router;

	MemoryContext waiting_context;
	List	   *waiting;		/* HomeRows */
	HomeRows  **by_home;		/* the same */
	Size		waiting_bytes;
} Filling;

PG_FUNCTION_INFO_V1(ddb_read_stock);

static void
put_numbers(StringInfo out, List *numbers)
{
	ListCell   *cell;

	pq_sendint16(out, list_length(numbers));
	foreach(cell, numbers)
		pq_sendint16(out, lfirst_int(cell));
}

static List *
get_numbers(StringInfo in)
{
	List	   *numbers = NIL;

	for (int count = get_number(in, sizeof(int16), PG_INT16_MAX); count > 0; count--)
		numbers = lappend_int(numbers, get_number(in, sizeof(int16), MaxTupleAttributeNumber + 1));
	return numbers;
}

void
put_homes(StringInfo out, const Bitmapset *homes)
{
	pq_sendint16(out, bms_num_members(homes));
	for (int home = -1; (home = bms_next_member(homes, home)) >= 0;)
		pq_sendint16(out, home);
}

Bitmapset *
get_homes(StringInfo in)
{
	Bitmapset  *homes = NULL;

	for (int count = get_number(in, sizeof(int16), MAX_FRAGMENTS + 1); count > 0; count--)
		homes = bms_add_member(homes, get_number(in, sizeof(int16), MAX_FRAGMENTS));
	return homes;
}

void
put_stock_order(Request *request, const StockOrder *order)
{
	pq_sendint16(&request->body, order->input);
	put_numbers(&request->body, order->columns);
	put_numbers(&request->body, order->routing);
	put_relation(request, order->table->relid);
}

StockOrder *
get_stock_order(Call *call)
{
	StockOrder *order = palloc(sizeof(StockOrder));
	Oid			relid;

	order->input = get_number(call->body, sizeof(int16), PG_INT16_MAX);
	order->columns = get_numbers(call->body);
	order->routing = get_numbers(call->body);
	relid = get_relation(call, AccessShareLock);
	order->table = table_get(relid);
	if (order->table == NULL)
		elog(ERROR, "table \"%s\" is not global here", get_rel_name(relid));
	return order;
}

void
put_stock(StringInfo out, const Stock *stock)
{
	pq_sendbyte(out, stock->site);
	put_string(out, stock->path);
	pq_sendint64(out, stock->token);
	pq_sendint64(out, stock->size);
	pq_sendint64(out, stock->rows);
	put_homes(out, stock->homes);
}

Stock *
get_stock(StringInfo in)
{
	Stock	   *stock = palloc(sizeof(Stock));
	const char *path;

	stock->site = get_number(in, 1, MAX_SITES);
	path = get_string(in);
	stock->path = pstrdup(path ? path : "");
	stock->token = pq_getmsgint64(in);
	stock->size = pq_getmsgint64(in);
	stock->rows = pq_getmsgint64(in);
	stock->homes = get_homes(in);
	return stock;
}

static void
write_bytes(Stock *stock, File file, void *bytes, int length)
{
	if (FileWrite(file, bytes, length, stock->size, WAIT_EVENT_BUFFILE_WRITE) != length)
		ereport(ERROR,
				errcode_for_file_access(),
				errmsg("could not write to file \"%s\": %m", stock->path));
	stock->size += length;
}

void
stock_add_block(Stock *stock, File file, int home, uint32 rows, const StringInfoData *bytes)
{
	BlockHeader header = {home, rows, bytes->len};

	write_bytes(stock, file, &header, sizeof(header));
	write_bytes(stock, file, bytes->data, bytes->len);
}

static void
write_blocks(Filling *filling)
{
	MemoryContext caller = MemoryContextSwitchTo(filling->waiting_context);
	StringInfo	part = makeStringInfo();
	ListCell   *cell;

	foreach(cell, filling->waiting)
	{
		HomeRows   *block = lfirst(cell);

		resetStringInfo(part);
		put_input(part, filling->order->input, filling->row->tts_tupleDescriptor,
				  block->header.rows, &block->rows);
		stock_add_block(filling->stock, filling->file, block->header.home, block->header.rows, part);
		filling->by_home[Max(block->header.home, 0)] = NULL;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(filling->waiting_context);
	filling->waiting = NIL;
	filling->waiting_bytes = 0;
}

static HomeRows *
block_for(Filling *filling, int home)
{
	HomeRows  **block = &filling->by_home[Max(home, 0)];
	MemoryContext caller;

	if (*block != NULL)
		return *block;
	if (home != ANY_HOME)
		filling->stock->homes = bms_add_member(filling->stock->homes, home);
	caller = MemoryContextSwitchTo(filling->waiting_context);
	*block = palloc0(sizeof(HomeRows));
	(*block)->header.home = home;
	initStringInfo(&(*block)->rows);
	filling->waiting = lappend(filling->waiting, *block);
	MemoryContextSwitchTo(caller);
	return *block;
}

static void
add_row(Filling *filling, int home)
{
	HomeRows   *block = block_for(filling, home);
	int			length = block->rows.len;
	MemoryContext caller = MemoryContextSwitchTo(filling->router.context);

	codec_put_row(filling->codec, &block->rows, filling->row);
	MemoryContextSwitchTo(caller);
	block->header.rows++;
	filling->stock->rows++;

	/* Rows of no columns take no bytes. */
	filling->waiting_bytes += Max(block->rows.len - length, 1);
	if (filling->waiting_bytes >= WAITING_BYTES)
		write_blocks(filling);
}

static Form_pg_attribute
column_of(TupleDesc desc, int number)
{
	require_well_formed(number >= 1 && number <= desc->natts, "column number");
	return TupleDescAttr(desc, number - 1);
}

/* The values are read as those of the table's own placement columns. */
static void
check_routing(const StockOrder *order, TupleDesc input)
{
	const GlobalTable *table = order->table;
	int			attnum = -1;
	ListCell   *cell;

	require_well_formed(order->routing == NIL ||
						(table->predicates != NULL &&
						 list_length(order->routing) == bms_num_members(table->placement_columns)), "routing");
	foreach(cell, order->routing)
	{
		Form_pg_attribute given = column_of(input, lfirst_int(cell));

		attnum = bms_next_member(table->placement_columns, attnum);
		require_well_formed(given->attlen == column_of(table->desc, attnum)->attlen, "routing");
	}
}

static TupleDesc
describe_input(const StockOrder *order, TupleDesc selected)
{
	TupleDesc	desc = CreateTemplateTupleDesc(list_length(order->columns));

	for (int i = 0; i < desc->natts; i++)
		TupleDescCopyEntry(desc, (AttrNumber) (i + 1), selected,
						   column_of(selected, list_nth_int(order->columns, i))->attnum);
	check_routing(order, desc);
	return desc;
}

static void
project(TupleTableSlot *row, List *columns, TupleTableSlot *selected)
{
	ExecClearTuple(row);
	for (int i = 0; i < list_length(columns); i++)
		row->tts_values[i] = slot_getattr(selected, list_nth_int(columns, i), &row->tts_isnull[i]);
	ExecStoreVirtualTuple(row);
}

File
stock_create(Stock *stock)
{
	File		file;

	PrepareTempTablespaces();
	file = OpenTemporaryFile(false);
	memset(stock, 0, sizeof(Stock));
	stock->site = local_site();
	stock->path = FilePathName(file);
	if (!pg_strong_random(&stock->token, sizeof(stock->token)))
		elog(ERROR, "could not generate a random token");
	write_bytes(stock, file, &stock->token, sizeof(stock->token));
	return file;
}

File
stock_fill(Stock *stock, const StockOrder *order, QueryDesc *query)
{
	Filling		filling = {stock, order, stock_create(stock)};
	TupleTableSlot *selected;

	filling.row = MakeSingleTupleTableSlot(describe_input(order, query->tupDesc), &TTSOpsVirtual);
	filling.codec = codec_create(filling.row->tts_tupleDescriptor, false);
	filling.router = make_router(order->table, order->routing);
	filling.waiting_context = AllocSetContextCreate(CurrentMemoryContext, "ddb stock",
													ALLOCSET_DEFAULT_SIZES);
	filling.by_home = palloc0(order->table->nhomes * sizeof(HomeRows *));

	PushActiveSnapshot(query->snapshot);
	while ((selected = local_cursor_next(query)) != NULL)
	{
		int			home;

		project(filling.row, order->columns, selected);
		home = route_row(&filling.router, filling.row);
		if (home != NO_HOME)
			add_row(&filling, home);
	}
	PopActiveSnapshot();
	write_blocks(&filling);
	ExecDropSingleTupleTableSlot(filling.row);
	return filling.file;
}

/* After a restart, another file may have its name. */
static File
open_stock(const Stock *stock)
{
	bool		is_temporary = path_is_relative_and_below_cwd(stock->path) &&
		strstr(stock->path, "/" PG_TEMP_FILE_PREFIX) != NULL;
	File		file = is_temporary ? PathNameOpenTemporaryFile(stock->path, O_RDONLY) : -1;
	uint64		token;

	if (file <= 0 ||
		FileRead(file, (char *) &token, sizeof(token), 0, WAIT_EVENT_BUFFILE_READ) !=
		sizeof(token) ||
		token != stock->token)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("site \"%s\" has lost the rows that it kept for a join",
					   site_name(local_site())));
	return file;
}

static void
read_bytes(File file, void *bytes, int length, int64 position)
{
	int			count = (int) FileRead(file, bytes, length, position, WAIT_EVENT_BUFFILE_READ);

	if (count < 0)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read file \"%s\": %m", FilePathName(file)));
	if (count != length)
		ereport(ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("could not read file \"%s\": read %d of %d", FilePathName(file), count, length));
}

bytea *
stock_read(StringInfo request)
{
	Stock	   *stock = get_stock(request);
	Bitmapset  *homes = get_homes(request);
	int64		position = pq_getmsgint64(request);
	File		file = open_stock(stock);
	uint64		rows = 0;
	StringInfoData reply;
	StringInfoData counts;

	pq_begintypsend(&reply);
	appendStringInfoSpaces(&reply, 2 * sizeof(int64));
	for (position = Max(position, (int64) sizeof(stock->token));
		 position < stock->size && reply.len < REPLY_BYTES;)
	{
		BlockHeader header;

		CHECK_FOR_INTERRUPTS();
		read_bytes(file, &header, sizeof(header), position);
		require_well_formed(header.length >= 0, "position");
		position += (int64) sizeof(header) + header.length;
		if (header.home != ANY_HOME && !bms_is_member(header.home, homes))
			continue;
		enlargeStringInfo(&reply, header.length);
		read_bytes(file, reply.data + reply.len, header.length, position - header.length);
		reply.len += header.length;
		rows += header.rows;
	}
	FileClose(file);

	counts = reply;
	counts.len = VARHDRSZ;
	pq_writeint64(&counts, position);
	pq_writeint64(&counts, rows);
	return pq_endtypsend(&reply);
}

Datum
ddb_read_stock(PG_FUNCTION_ARGS)
{
	bytea	   *argument = PG_GETARG_BYTEA_PP(0);
	StringInfoData request = reading_buffer(VARDATA_ANY(argument), VARSIZE_ANY_EXHDR(argument));

	if (!superuser())
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("only another site can call ddb.read_stock"));
	PG_RETURN_BYTEA_P(stock_read(&request));
}
