/*
 * kept_keys.h
 *		Updates of one row that may well give its keys the values that they have.
 */
#ifndef DDB_KEPT_KEYS_H
#define DDB_KEPT_KEYS_H

#include "catalog/table.h"
#include "nodes/parsenodes.h"

/* A condition on the old row under which an UPDATE is contained; or NULL. */
extern Node *proviso_for_update(Query *query, GlobalTable *table);

/* The result shares all but its WHERE clause with "query".  "proviso" may be NULL. */
extern Query *with_proviso(Query *query, Node *proviso);

#endif
