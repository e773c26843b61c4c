/*
 * session.h
 *		Temporary changes of role and settings.
 *
 * An error undoes each of these along with its (sub)transaction.
 */
#ifndef DDB_SESSION_H
#define DDB_SESSION_H

#include "nodes/pg_list.h"

typedef struct SavedRole
{
	Oid			role;
	int			security_context;
} SavedRole;

/* Act as "role".  Unless it is a superuser, its code cannot leave traps. */
extern SavedRole role_assume(Oid role);

/* The same for a table's owner, from whom FORCE ROW LEVEL SECURITY then hides no row. */
extern SavedRole role_assume_owner(Oid relid);
extern void role_restore(SavedRole saved);

/*
 * Pin search_path and all settings that affect how SQL text and values are
 * written and read, so that text means the same at every site.
 */
extern int	settings_pin(void);
extern void settings_unpin(int nest_level);

/*
 * Within a nest level of settings, for the functions of a table when they run with no
 * caller: search its schema and "public", but none in which others could plant objects.
 */
extern void use_search_path_of(Oid relid);

/*
 * For a statement that the site credential runs with a caller's search_path, which the
 * functions of indexes may need.  An event trigger would run what that path leads it to.
 */
extern void shield_event_triggers(bool for_session);

/* Within a nest level of settings: a lock that is not free at once gives 55P03. */
extern void stop_waiting_for_locks(void);

extern Oid	relation_owner(Oid relid);
extern char *qualified_relation_name(Oid relid);
extern char *join_strings(List *strings, const char *separator);

#endif
