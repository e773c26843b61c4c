/*
 * kept_keys.c
 *		Updates of one row that may well give its keys the values that they have.
 *
 * An ORM saves an object by setting all its columns.  Such a statement is routed
 * with a "proviso" added to its WHERE clause: that the columns whose change would
 * need other sites already hold their new values.  If that updates the row, all is
 * done.  If not, nothing is, and the statement as written takes the general path.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "planner/containment.h"
#include "planner/kept_keys.h"
#include "planner/restriction.h"
#include "planner/values.h"
#include "utils/fmgroids.h"

static bool
has_statement_triggers(Oid relid)
{
	Relation	rel = table_open(relid, NoLock);
	bool		found = rel->trigdesc != NULL &&
		(rel->trigdesc->trig_update_before_statement || rel->trigdesc->trig_update_after_statement);

	table_close(rel, NoLock);
	return found;
}

/* Does it change one row at most, and have no effect without one? */
static bool
can_run_again(Query *query, GlobalTable *table)
{
	return query->commandType == CMD_UPDATE && list_length(query->jointree->fromlist) == 1 &&
		query->cteList == NIL && !query->hasSubLinks &&
		fixes_unique_key(query->jointree->quals, query->resultRelation, table) &&
		!contain_volatile_functions(query->jointree->quals) &&
		!has_statement_triggers(table->relid);
}

static bool
assignments_are_contained(const Query *query, GlobalTable *table, List *targets)
{
	Query		narrowed = *query;

	narrowed.targetList = targets;
	return write_is_contained(&narrowed, table);
}

static Expr *
make_row(List *fields)
{
	RowExpr    *row = makeNode(RowExpr);

	row->args = fields;
	row->row_typeid = RECORDOID;
	row->row_format = COERCE_EXPLICIT_CALL;
	row->location = -1;
	return (Expr *) row;
}

/* Images are compared, since values that are only equal may differ to an index or a predicate. */
static Node *
make_proviso(const Query *query, const GlobalTable *table, List *targets)
{
	List	   *columns = NIL;
	List	   *values = NIL;
	ListCell   *cell;

	foreach(cell, targets)
	{
		TargetEntry *entry = lfirst(cell);
		Expr	   *value = entry->expr;
		Expr	   *column = (Expr *) column_var(table->desc, entry->resno);

		((Var *) column)->varnosyn = ((Var *) column)->varno = query->resultRelation;

		/* A domain must not refuse a value that no row is going to get. */
		if (IsA(value, CoerceToDomain))
		{
			value = ((CoerceToDomain *) value)->arg;
			column = (Expr *) makeRelabelType(column, exprType((Node *) value), -1,
											  exprCollation((Node *) column), COERCE_EXPLICIT_CAST);
		}
		columns = lappend(columns, column);
		values = lappend(values, copyObject(value));
	}
	return (Node *) makeFuncExpr(F_RECORD_IMAGE_EQ, BOOLOID,
								 list_make2(make_row(columns), make_row(values)),
								 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
}

static bool
is_given_value(Node *expr)
{
	if (IsA(expr, CoerceToDomain))
		expr = (Node *) ((CoerceToDomain *) expr)->arg;
	return is_scan_constant(expr) && !contain_mutable_functions(expr);
}

Node *
proviso_for_update(Query *query, GlobalTable *table)
{
	List	   *keys = NIL;
	List	   *others = NIL;
	ListCell   *cell;

	if (!can_run_again(query, table))
		return NULL;
	foreach(cell, query->targetList)
	{
		TargetEntry *entry = lfirst(cell);

		if (assignments_are_contained(query, table, list_make1(entry)))
			others = lappend(others, entry);
		else if (is_given_value((Node *) entry->expr))
			keys = lappend(keys, entry);
		else
			return NULL;
	}

	/* A statement that sets nothing but keys means to change them. */
	return others != NIL && keys != NIL ? make_proviso(query, table, keys) : NULL;
}

Query *
with_proviso(Query *query, Node *proviso)
{
	Query	   *copy;

	if (proviso == NULL)
		return query;
	copy = memcpy(palloc(sizeof(Query)), query, sizeof(Query));
	copy->jointree = makeFromExpr(query->jointree->fromlist,
								  make_and_qual(query->jointree->quals, copyObject(proviso)));
	return copy;
}
