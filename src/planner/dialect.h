/*
 * dialect.h
 *		What a link is known to have, and to mean the same by.
 */
#ifndef DDB_DIALECT_H
#define DDB_DIALECT_H

#include "catalog/link.h"
#include "nodes/parsenodes.h"

typedef struct Dialect
{
	List	   *extensions;
	bool		has_same_collation;
} Dialect;

extern Dialect dialect_of(const LinkedTable *table);

/* What holds for both. */
extern Dialect dialects_meet(Dialect a, Dialect b);

extern bool link_has_object(const Dialect *link, Oid classid, Oid oid);

/* For the top node of an expression, and for the clauses of a query. */
extern bool link_collates_alike(const Dialect *link, Node *node);
extern bool link_orders_alike(const Dialect *link, Node *expr);
extern bool link_sorts_alike(const Dialect *link, const Query *query);
extern bool link_equates_alike(const Dialect *link, Oid collation);

#endif
