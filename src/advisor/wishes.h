/*
 * wishes.h
 *		What the user asks of any advice: capacities of sites, and pins of rows.
 */
#ifndef DDB_WISHES_H
#define DDB_WISHES_H

#include "catalog/table.h"

typedef struct Pin
{
	Expr	   *predicate;
	SiteSet		sites;
} Pin;

extern void wishes_init(void);

/* Infinite if none is stated. */
extern double site_capacity(int site);

/* Call it as the owner, with settings pinned. */
extern List *pins_of(Relation rel);

/* "sites" are numbers. */
extern char *site_array_sql(List *sites);

#endif
