/*
 * succession.h
 *		Which copies take over from those of lost sites, and what is lost with them.
 */
#ifndef DDB_SUCCESSION_H
#define DDB_SUCCESSION_H

#include "catalog/table.h"

/* Sites that are being removed. */
typedef struct Departure
{
	SiteSet		sites;
	bool		is_loss;		/* they are gone, and out of the catalog
								 * already */
	const char *names[MAX_SITES];
} Departure;

/* Put first in each fragment the copy that is best to follow.  False if all were. */
extern bool choose_successors(Oid relid, Layout *layout, SiteSet lost);

/* Warn of the rows that are lost. */
extern void report_losses(Oid relid, const Layout *layout, const Departure *loss);

#endif
