/*
 * online_parcel.c
 *		Packing the changes that a source has for other sites.
 */
#include "postgres.h"

#include "commands/online_steps.h"
#include "executor/stock.h"
#include "libpq/pqformat.h"

/* A smaller parcel gets there sooner by way of the calling site than over a new connection. */
#define DIRECT_BYTES (32 * 1024)

Parcels *
parcels_create(TupleDesc desc, bool only_counts)
{
	Parcels    *parcels = palloc0(sizeof(Parcels));

	parcels->codec = codec_create(desc, false);
	parcels->only_counts = only_counts;
	parcels->context = CurrentMemoryContext;
	initStringInfo(&parcels->item);
	return parcels;
}

static Parcel *
parcel_for(Parcels *parcels, int site)
{
	if (!SITE_IN(site, parcels->sites))
	{
		MemoryContext caller = MemoryContextSwitchTo(parcels->context);

		initStringInfo(&parcels->to[site].items);
		parcels->sites |= SITE_BIT(site);
		MemoryContextSwitchTo(caller);
	}
	return &parcels->to[site];
}

void
parcels_add(Parcels *parcels, SiteSet sites, ItemPointer origin, TupleTableSlot *row)
{
	StringInfo	item = &parcels->item;
	int			start;

	if (sites == 0)
		return;
	resetStringInfo(item);
	pq_sendbyte(item, row != NULL);
	put_tid(item, origin);
	start = item->len;
	if (row != NULL)
		codec_put_row(parcels->codec, item, row);
	foreach_site(site, sites)
	{
		Parcel	   *parcel = parcel_for(parcels, site);

		parcel->rows += row != NULL;
		parcel->row_bytes += item->len - start;
		parcels->size += item->len;
		if (!parcels->only_counts)
			appendBinaryStringInfo(&parcel->items, item->data, item->len);
	}
}

bool
get_item(StringInfo in, ItemPointer origin)
{
	bool		has_row = pq_getmsgbyte(in);

	get_tid(in, origin);
	require_well_formed(ItemPointerIsValid(origin), "address");
	return has_row;
}

File
put_parcels(StringInfo out, const Parcels *parcels, SiteSet direct)
{
	File		file = 0;
	Stock		stock;

	foreach_site(site, direct)
	{
		if (parcels->to[site].items.len < DIRECT_BYTES)
			direct &= ~SITE_BIT(site);
	}
	pq_sendint64(out, direct);
	if (direct != 0)
	{
		file = stock_create(&stock);
		foreach_site(site, direct)
			stock_add_block(&stock, file, site, parcels->to[site].rows, &parcels->to[site].items);
		put_stock(out, &stock);
	}
	foreach_site(site, parcels->sites)
	{
		const Parcel *parcel = &parcels->to[site];
		int			length = SITE_IN(site, direct) ? 0 : parcel->items.len;

		pq_sendbyte(out, site);
		pq_sendint32(out, parcel->rows);
		pq_sendint32(out, parcel->row_bytes);
		pq_sendint32(out, length);
		appendBinaryStringInfo(out, parcel->items.data, length);
	}
	return file;
}
