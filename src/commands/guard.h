/*
 * guard.h
 *		Refusing global tables on a server that was started without ddb.
 */
#ifndef DDB_GUARD_H
#define DDB_GUARD_H

/* Make every session of this database load the library, or stop doing so. */
extern void guard_database(bool is_site);

/* Of this server, each of whose sites is. */
extern bool any_database_is_guarded(void);

/* Install the hooks that refuse, in place of all others. */
extern void guard_init(void);

#endif
