/*
 * operators.h
 *		Operators that deparsed SQL does not name.
 *
 * IS DISTINCT FROM, NULLIF, CASE x WHEN, USING and row comparisons look their
 * operator up on search_path.  Read under settings_pin, such SQL would silently
 * get one of pg_catalog's instead of, say, citext's.
 */
#ifndef DDB_OPERATORS_H
#define DDB_OPERATORS_H

#include "nodes/nodes.h"

#define HIDDEN_OPERATOR_USE \
	"a user-defined operator in USING, NULLIF, IS DISTINCT FROM, CASE or a row comparison"

/* Looks at the top node alone. */
extern bool node_hides_operator(Node *node);
extern bool tree_hides_operator(Node *tree);

#endif
