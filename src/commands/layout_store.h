/*
 * layout_store.h
 *		Sending layouts to the sites, which store them.
 */
#ifndef DDB_LAYOUT_STORE_H
#define DDB_LAYOUT_STORE_H

#include "commands/layout.h"

/* What a site is to do with layouts, as flags. */
typedef enum StoreAction
{
	STORE_REMEMBER = 1 << 0,	/* the ones that it has, for old_table */
	STORE_REPLACE = 1 << 1,
	STORE_CONCLUDE = 1 << 2,	/* what takes the exclusive lock */
	STORE_ERASE = 1 << 3,
	STORE_EARLY = STORE_REMEMBER | STORE_REPLACE,
	STORE_LOCKED = STORE_EARLY | STORE_CONCLUDE
} StoreAction;

extern void store_layouts(List *changes, SiteSet sites, int actions);

#endif
