/*
 * definition.h
 *		Giving other sites the definitions of global tables.
 */
#ifndef DDB_DEFINITION_H
#define DDB_DEFINITION_H

#include "catalog/federation.h"
#include "catalog/session.h"
#include "catalog/objectaddress.h"

/* Raise 0A000, with the reason, unless this relation can be a global table. */
extern void definition_check_supported(Oid relid);

/*
 * Make the local tables "relids" exist at "sites" as they do here, with all that
 * they depend on.  Their foreign keys lead only to each other or to global
 * tables.  A table that exists there already must have the same definition; it
 * keeps its rows, and is left locked against schema changes.
 */
extern void definition_send_tables(List *relids, SiteSet sites);

/* Every global table and shared object, each after what it needs. */
extern List *definition_list_all(void);

/* Give a site that is joining every global table and every shared object. */
extern void definition_send_all(int site);

/* Share the functions, types, operators and collations that "expr" uses. */
extern void definition_send_expression(Node *expr, SiteSet sites);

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

/* The rest serve DDL, reach all other sites, and take lists of ObjectAddress. */

/* Share those of these new local objects that belong at every site. */
extern void definition_offer(List *objects);

/* The local tables that the objects need, other than through foreign keys. */
extern List *definition_local_tables(List *objects);

/* Send what shared objects that were changed here have come to need. */
extern void definition_send_dependencies(List *objects, List *roles);

/* Send the functions in the schema that a global table has moved to. */
extern void definition_send_functions(Oid schema);

/* Copy their privileges, and fail unless the rest is the same everywhere. */
extern void definition_reconcile(List *objects);

/* The functions, types, operators and collations that "expr" names. */
extern List *expression_objects(Node *expr);

/* Replace the rows of a materialized view at "sites" with those that it has here. */
extern void send_view_contents(Oid relid, SiteSet sites);

/* Has the role been sent to the other sites? */
extern bool role_is_everywhere(const char *name);

/* Raise 42501 if one of the roles has powers at another site that it lacks here. */
extern void check_roles_alike(List *roles);

/* One site for each other server, as roles belong to servers. */
extern SiteSet sites_on_other_servers(void);

#endif
