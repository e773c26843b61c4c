/*
 * shippable.h
 *		What may be sent as SQL; internal to shipping.c.
 */
#ifndef DDB_SHIPPABLE_H
#define DDB_SHIPPABLE_H

#include "access/transam.h"
#include "planner/dialect.h"

typedef struct Shipment
{
	const Dialect *link;		/* NULL for a site */
	List	  **values;
	Query	   *query;			/* the innermost */
	Expr	   *assigned;		/* by an UPDATE, whose cast is not printed */
	bool		is_planned;		/* constant folding has dropped COLLATE
								 * clauses */
	bool		is_guarded;		/* within a part that may not be evaluated */
	bool		has_failed;
	List	   *subqueries;
} Shipment;

static inline bool
is_builtin(Oid oid)
{
	return oid < FirstGenbkiObjectId;
}

extern bool exists_there(const Shipment *shipment, Oid classid, Oid oid);
extern bool table_checks_can_go(Oid relid, Shipment *shipment);
extern bool type_can_cross(Oid type, const Shipment *shipment);

/* Is it a cast that fails on a value that is too long?  An explicit one would cut it short. */
extern bool checks_length(Node *node);

/* Looks at the expression's top node alone. */
extern bool expression_can_go(Node *node, Shipment *shipment);

#endif
