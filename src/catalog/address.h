/*
 * address.h
 *		The hosts in a site's libpq options, of which there may be several.
 */
#ifndef DDB_ADDRESS_H
#define DDB_ADDRESS_H

#include "nodes/pg_list.h"

/* At least 1.  Hosts are numbered from 0. */
extern int	address_count_hosts(List *options);

/* The same options with that host alone, or with it first. */
extern List *address_of_host(List *options, int host);
extern List *address_led_by(List *options, int host);

/* Text that tells it from the other hosts. */
extern char *address_first_host(List *options);

#endif
