/*
 * dump_session.h
 *		Telling the sessions of pg_dump and pg_restore from a user's.
 *
 * Each gives itself a mix of settings that no other client has a use for.
 */
#ifndef DDB_DUMP_SESSION_H
#define DDB_DUMP_SESSION_H

/* To such a session, and to a WAL sender's, a global table means the rows stored here. */
extern bool session_is_dump(void);

/* It runs a script that pg_dump wrote. */
extern bool session_is_restore(void);

/* And that is a dump of a site, in a database that is none. */
extern bool session_restores_site(void);

/* After SET: such a restore must fire no trigger, as those of keys would miss parents. */
extern void dump_session_note_setting(const char *name);

#endif
