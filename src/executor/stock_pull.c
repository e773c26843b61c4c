/*
 * stock_pull.c
 *		Fetching the stocks of several sites at once.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "executor/site_input.h"
#include "executor/stock.h"
#include "libpq/pqformat.h"

#define READ_SQL "SELECT ddb.read_stock($1)"

typedef struct Pull
{
	const Stock *stock;
	int64		position;
	Command    *command;		/* in a context of its own; NULL if none is
								 * due */
} Pull;

typedef struct Pulling
{
	const Bitmapset *homes;
	QueryEnvironment *inputs;
	Flow	   *flows;
	bool		raises;
	StringInfo	bytes;			/* that take the place of "inputs", or NULL */
	Connection *connections[MAX_SITES];
} Pulling;

static StringInfo
next_request(const Pulling *pulling, const Pull *pull)
{
	StringInfo	request = makeStringInfo();

	put_stock(request, pull->stock);
	put_homes(request, pulling->homes);
	pq_sendint64(request, pull->position);
	return request;
}

static void
ask(Pulling *pulling, Pull *pull)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(CurrentMemoryContext, "ddb pull", ALLOCSET_DEFAULT_SIZES));
	Connection *connection = pulling->connections[pull->stock->site];
	StringInfo	request = next_request(pulling, pull);
	const char *value = request->data;
	Oid			type = BYTEAOID;
	int			binary = 1;
	Parameters	params = {1, &type, &value, &request->len, &binary};

	connection_post_binary(connection, READ_SQL, &params, false);
	pull->command = connection_send(connection, GetCurrentTransactionNestLevel(), false);
	MemoryContextSwitchTo(caller);
}

/* The next reply travels while this one is decoded. */
static void
take_reply(Pulling *pulling, Pull *pull)
{
	MemoryContext context = GetMemoryChunkContext(pull->command);
	PGresult   *result = command_result(pull->command);
	StringInfoData reply = reading_buffer(PQgetvalue(result, 0, 0), PQgetlength(result, 0, 0));
	Flow	   *flow = &pulling->flows[pull->stock->site];
	MemoryContext caller;

	pull->position = pq_getmsgint64(&reply);
	flow->rows += pq_getmsgint64(&reply);
	flow->bytes += reply.len;
	pull->command = NULL;
	if (pull->position < pull->stock->size)
		ask(pulling, pull);
	caller = MemoryContextSwitchTo(context);
	if (pulling->bytes != NULL)
		appendBinaryStringInfo(pulling->bytes, reply.data + reply.cursor, reply.len - reply.cursor);
	else
		get_more_rows(&reply, pulling->inputs);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

static void
read_own_stock(Pulling *pulling, Pull *pull)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb pull",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	while (pull->position < pull->stock->size)
	{
		bytea	   *bytes = stock_read(next_request(pulling, pull));
		StringInfoData reply = reading_buffer(VARDATA(bytes), (int) VARSIZE(bytes) - VARHDRSZ);

		pull->position = pq_getmsgint64(&reply);
		(void) pq_getmsgint64(&reply);
		get_more_rows(&reply, pulling->inputs);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* One whose reply has come; NULL if none is due. */
static Pull *
await_any(Pull *pulls, int count)
{
	List	   *commands = NIL;
	Command    *done;

	for (int i = 0; i < count; i++)
	{
		if (pulls[i].command != NULL)
			commands = lappend(commands, pulls[i].command);
	}
	if (commands == NIL)
		return NULL;
	done = commands_wait_any(commands);
	list_free(commands);
	while (pulls->command != done)
		pulls++;
	return pulls;
}

static int
pull_all(Pulling *pulling, List *stocks)
{
	int			count = list_length(stocks);
	Pull	   *pulls = palloc0(count * sizeof(Pull));
	Pull	   *pull;

	for (int i = 0; i < count; i++)
	{
		pulls[i].stock = list_nth(stocks, i);
		if (pulls[i].stock->site != local_site())
			ask(pulling, &pulls[i]);
	}
	for (int i = 0; i < count; i++)
	{
		if (pulls[i].stock->site == local_site())
			read_own_stock(pulling, &pulls[i]);
	}
	while ((pull = await_any(pulls, count)) != NULL)
	{
		if (!pulling->raises && !command_succeeded(pull->command))
			return pull->stock->site;
		take_reply(pulling, pull);
	}
	return NO_SITE;
}

static SiteSet
other_holders(List *stocks)
{
	SiteSet		sites = 0;
	ListCell   *cell;

	foreach(cell, stocks)
		sites |= SITE_BIT(((Stock *) lfirst(cell))->site);
	return sites & other_sites();
}

static int
connect_and_pull(Pulling *pulling, List *stocks)
{
	List	   *opening = NIL;

	foreach_site(site, other_holders(stocks))
	{
		pulling->connections[site] = connection_open(site_name(site), site_options(site));
		opening = lappend(opening, pulling->connections[site]);
	}
	connections_establish(opening);
	return pull_all(pulling, stocks);
}

/* The connections are not kept, as each session would hold one between every two sites. */
static int
pull_over_new_connections(Pulling *pulling, List *stocks)
{
	int			failed;

	PG_TRY();
	{
		failed = connect_and_pull(pulling, stocks);
	}
	PG_FINALLY();
	{
		for (int site = 0; site < MAX_SITES; site++)
		{
			if (pulling->connections[site] != NULL)
				connection_close(pulling->connections[site]);
		}
	}
	PG_END_TRY();
	return failed;
}

static void
pull_in_transaction(Pulling *pulling, List *stocks)
{
	pulling->raises = true;
	foreach_site(site, other_holders(stocks))
		pulling->connections[site] = participant_join(site, INVOLVE_READ)->connection;
	(void) pull_all(pulling, stocks);
}

int
stocks_pull(List *stocks, const Bitmapset *homes, QueryEnvironment *inputs, Flow *flows)
{
	Pulling		pulling = {homes, inputs, flows};

	return pull_over_new_connections(&pulling, stocks);
}

void
stocks_gather(List *stocks, const Bitmapset *homes, QueryEnvironment *inputs, Flow *flows)
{
	Pulling		pulling = {homes, inputs, flows};

	pull_in_transaction(&pulling, stocks);
}

StringInfo
stock_pull_bytes(const Stock *stock, int home)
{
	Flow		flows[MAX_SITES] = {0};
	Pulling		pulling = {.homes = bms_make_singleton(home),.flows = flows,.bytes = makeStringInfo()};

	return pull_over_new_connections(&pulling, list_make1(unconstify(Stock *, stock))) == NO_SITE ? pulling.bytes : NULL;
}

StringInfo
stock_gather_bytes(const Stock *stock, int home)
{
	Flow		flows[MAX_SITES] = {0};
	Pulling		pulling = {.homes = bms_make_singleton(home),.flows = flows,.bytes = makeStringInfo()};

	pull_in_transaction(&pulling, list_make1(unconstify(Stock *, stock)));
	return pulling.bytes;
}

void
put_pull(StringInfo out, List *stocks, const Bitmapset *homes)
{
	ListCell   *cell;

	put_homes(out, homes);
	pq_sendint16(out, list_length(stocks));
	foreach(cell, stocks)
		put_stock(out, lfirst(cell));
}

QueryEnvironment *
serve_pull(Call *call)
{
	Bitmapset  *homes = get_homes(call->body);
	List	   *stocks = NIL;
	Flow		flows[MAX_SITES] = {0};
	QueryEnvironment *inputs;
	int			failed;

	for (int count = get_number(call->body, sizeof(int16), PG_INT16_MAX); count > 0; count--)
		stocks = lappend(stocks, get_stock(call->body));
	inputs = get_inputs(call->body, NULL);
	failed = stocks_pull(stocks, homes, inputs, flows);

	pq_sendbyte(call->reply, failed == NO_SITE ? MAX_SITES : failed);
	foreach_site(site, other_holders(stocks))
	{
		pq_sendbyte(call->reply, site);
		pq_sendint64(call->reply, flows[site].rows);
		pq_sendint64(call->reply, flows[site].bytes);
	}
	return inputs;
}

int
get_pull_outcome(StringInfo reply, Flow *flows)
{
	int			failed = get_number(reply, 1, MAX_SITES + 1);

	while (buffer_has_more(reply))
	{
		Flow	   *flow = &flows[get_number(reply, 1, MAX_SITES)];

		flow->rows += pq_getmsgint64(reply);
		flow->bytes += pq_getmsgint64(reply);
	}
	return failed == MAX_SITES ? NO_SITE : failed;
}
