/*
 * headway.c
 *		How far another site's async replicas have followed a primary that is lost or restored.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/store.h"
#include "libpq/pqformat.h"
#include "replication/headway.h"
#include "transaction/clock.h"
#include "transaction/serve.h"
#include "utils/snapmgr.h"

/* The source, and then a time to restart at, or else 0. */
static void
handle_headway(Call *call)
{
	int			source = get_number(call->body, 1, MAX_SITES);
	TimestampTz restart_at = (TimestampTz) get_stamp(call->body);
	Currency	currency = {restart_at, restart_at};

	if (restart_at != 0)
		(void) intake_store(source, progress_of(NULL), currency);
	CommandCounterIncrement();
	InvalidateCatalogSnapshot();
	currency = intake_currency(source);
	put_progress(call->reply, intake_progress(source));
	pq_sendint64(call->reply, currency.since);
	pq_sendint64(call->reply, currency.as_of);
}

void
headway_init(void)
{
	serve_register(REQUEST_HEADWAY, handle_headway);
}

static StringInfo
ask(int site, int source, TimestampTz restart_at)
{
	Request    *request = request_new(site, REQUEST_HEADWAY, restart_at != 0 ? INVOLVE_WRITE : INVOLVE_READ);

	request->role = InvalidOid;
	pq_sendbyte(&request->body, source);
	pq_sendint64(&request->body, restart_at);
	request_send(request);
	return request_reply(request);
}

Headway
headway_at(int site, int source)
{
	StringInfo	reply = ask(site, source, 0);
	Headway		headway = {get_progress(reply)};

	headway.currency.since = pq_getmsgint64(reply);
	headway.currency.as_of = pq_getmsgint64(reply);
	return headway;
}

/* A source that has gone back gives out ids again, but only to transactions with later times. */
bool
headway_includes(const Headway *headway, uint64 xid, TimestampTz logged_at)
{
	return logged_at < headway->currency.since ||
		(logged_at <= headway->currency.as_of && progress_includes(headway->applied, xid));
}

void
headway_restart(int site, int source, TimestampTz as_of)
{
	(void) ask(site, source, as_of);
}
