/*
 * link_options.h
 *		The options of the wrapper's servers, user mappings and foreign tables.
 */
#ifndef DDB_LINK_OPTIONS_H
#define DDB_LINK_OPTIONS_H

#include "nodes/pg_list.h"

/* The schema that ddb.link imports from a server. */
#define OPTION_FAR_SCHEMA "far_schema"

/* A table that has it follows the far one's columns, and those of their parts that it lists. */
#define OPTION_IMPORTED "imported"

/* The table's constraints that stand for its "checks"; any others are the user's. */
#define OPTION_CHECK_NAMES "check_names"

/* NULL if there is none of that name. */
extern char *option_value(List *options, const char *name);

/* The strings in an option that lists names. */
extern List *option_names(List *options, const char *name);
extern bool names_contain(List *names, const char *name);

/* Is this libpq option kept in the user mapping, where others cannot read it? */
extern bool is_login_option(const char *name);

#endif
