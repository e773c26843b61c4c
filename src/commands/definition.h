/*
 * definition.h
 *		Giving other sites the definitions of global tables.
 */
#ifndef DDB_DEFINITION_H
#define DDB_DEFINITION_H

#include "catalog/federation.h"

/* Raise 0A000, with the reason, unless this relation can be a global table. */
extern void definition_check_supported(Oid relid);

/*
 * Make the tables "relids", a set closed under foreign keys, exist at "sites" as
 * they do here, with all that they depend on.  A table that exists there already
 * must have the same definition; it keeps its rows, and is left locked.
 */
extern void definition_send_tables(List *relids, SiteSet sites);

/*
 * Make each view here that reads only global tables, and at least one, global,
 * and create at "sites" those that are missing there.
 */
extern void definition_send_views(SiteSet sites);

/*
 * Drop tables that are global no longer at "sites", with their views, which stay
 * here as ordinary ones.
 */
extern void definition_withdraw_tables(List *relids, SiteSet sites);

#endif
