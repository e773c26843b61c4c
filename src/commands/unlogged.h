/*
 * unlogged.h
 *		Global tables of which a crash empties one site's part.
 */
#ifndef DDB_UNLOGGED_H
#define DDB_UNLOGGED_H

#include "nodes/pg_list.h"

/* Raise 0A000 if that could leave these global tables, or those tied to them, inconsistent. */
extern void secure_unlogged_tables(List *relids);

/* Its two halves.  The second locks their sequences against writers. */
extern void check_unlogged_tables(List *relids);
extern void log_sequences(List *relids);

#endif
