/*
 * layout_store.c
 *		Sending layouts to the sites, which store them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/statistics.h"
#include "commands/layout_store.h"
#include "commands/movement.h"
#include "commands/online.h"
#include "commands/replicas.h"
#include "libpq/pqformat.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"

static void
put_layout(StringInfo out, const Layout *layout)
{
	ListCell   *cell;
	ListCell   *site;

	pq_sendbyte(out, layout->method);
	put_string(out, layout->parent_key);
	pq_sendint16(out, list_length(layout->fragments));
	foreach(cell, layout->fragments)
	{
		Fragment   *fragment = lfirst(cell);

		put_string(out, fragment->name);
		put_string(out, fragment->predicate);
		pq_sendbyte(out, fragment->replication);
		pq_sendbyte(out, list_length(fragment->sites));
		foreach(site, fragment->sites)
			pq_sendbyte(out, lfirst_int(site));
	}
}

static void
put_groups(Request *request, const Layout *layout)
{
	ListCell   *cell;

	pq_sendint16(&request->body, list_length(layout->groups));
	foreach(cell, layout->groups)
		put_relation(request, lfirst_oid(cell));
}

bool
layouts_are_equal(const Layout *a, const Layout *b)
{
	StringInfo	first = makeStringInfo();
	StringInfo	second = makeStringInfo();

	put_layout(first, a);
	put_layout(second, b);
	return first->len == second->len && memcmp(first->data, second->data, first->len) == 0;
}

static void
get_layout(Call *call, Layout *layout, LOCKMODE mode)
{
	StringInfo	in = call->body;

	layout->method = (LayoutMethod) pq_getmsgbyte(in);
	layout->parent_key = unconstify(char *, get_string(in));
	layout->fragments = layout->groups = NIL;
	for (int left = get_number(in, sizeof(int16), MAX_FRAGMENTS + 1); left > 0; left--)
	{
		Fragment   *fragment = palloc0(sizeof(Fragment));

		fragment->name = unconstify(char *, get_required_string(in));
		fragment->predicate = unconstify(char *, get_string(in));
		fragment->replication = (Replication) get_number(in, 1, REPLICATE_COUNT);
		for (int nsites = get_number(in, 1, MAX_SITES + 1); nsites > 0; nsites--)
			fragment->sites = lappend_int(fragment->sites, get_number(in, 1, MAX_SITES));
		require_well_formed(fragment->sites != NIL, "layout");
		layout->fragments = lappend(layout->fragments, fragment);
	}
	for (int left = get_number(in, sizeof(int16), MaxHeapAttributeNumber); left > 0; left--)
		layout->groups = lappend_oid(layout->groups, get_relation(call, mode));
	require_well_formed((layout->method == LAYOUT_DERIVED ? layout->parent_key != NULL : layout->fragments != NIL) &&
						(layout->method == LAYOUT_SPLIT) == (layout->groups != NIL), "layout");
}

/* PostgreSQL's statistics must not keep values at a site that has lost its rows. */
static void
conclude_layout(const LayoutChange *change)
{
	GlobalTable *old = old_table(change->relid);

	if (change->layout.groups != NIL ||
		(!SITE_IN(local_site(), table_require(change->relid)->holders) &&
		 (old == NULL || SITE_IN(local_site(), old->holders))))
		statistics_erase(change->relid);
	copies_begin_anew(change->relid);
}

static void
handle_store_layouts(Call *call)
{
	int			actions = get_number(call->body, 1, STORE_ERASE + 1);
	LOCKMODE	mode = (actions & (STORE_CONCLUDE | STORE_ERASE)) ? AccessExclusiveLock : ONLINE_LOCK;
	List	   *changes = NIL;
	List	   *relids = NIL;
	ListCell   *cell;

	while (buffer_has_more(call->body))
	{
		LayoutChange *change = palloc(sizeof(LayoutChange));

		change->relid = get_relation(call, mode);
		get_layout(call, &change->layout, mode);
		changes = lappend(changes, change);
		relids = lappend_oid(relids, change->relid);
	}

	if (actions & STORE_REMEMBER)
		remember_old_layouts(relids);
	foreach(cell, changes)
	{
		LayoutChange *change = lfirst(cell);

		if (actions & STORE_ERASE)
			layout_erase(change->relid);
		else if (actions & STORE_REPLACE)
			layout_store(change->relid, &change->layout);
	}
	foreach(cell, (actions & STORE_CONCLUDE) ? changes : NIL)
		conclude_layout(lfirst(cell));
}

void
layout_init(void)
{
	serve_register(REQUEST_STORE_LAYOUTS, handle_store_layouts);
}

void
store_layouts(List *changes, SiteSet sites, int actions)
{
	List	   *requests = NIL;
	ListCell   *cell;

	foreach_site(site, sites)
	{
		Request    *request = request_new(site, REQUEST_STORE_LAYOUTS, INVOLVE_WRITE);

		request->role = AS_SUPERUSER;
		pq_sendbyte(&request->body, actions);
		foreach(cell, changes)
		{
			put_relation(request, ((LayoutChange *) lfirst(cell))->relid);
			put_layout(&request->body, &((LayoutChange *) lfirst(cell))->layout);
			put_groups(request, &((LayoutChange *) lfirst(cell))->layout);
		}
		requests = lappend(requests, request);
	}
	requests_run(requests);
}
