/*
 * part_checks.c
 *		Completing a part of a split row that is made without the rest of the row.
 */
#include "postgres.h"

#include "access/table.h"
#include "compat.h"
#include "executor/executor.h"
#include "executor/part_checks.h"
#include "rewrite/rewriteHandler.h"

typedef struct Check
{
	const char *name;
	ExprState  *state;
} Check;

/* NULL if it needs columns of another group. */
static ExprState *
prepare_within_group(const PartChecks *checks, Node *expr)
{
	expr = expand_virtual_columns(expr, checks->whole);
	if (!bms_is_subset(add_expr_columns(NULL, expr, RelationGetNumberOfAttributes(checks->whole)),
					   checks->group->columns))
		return NULL;
	return ExecPrepareExpr((Expr *) expression_in_group(checks->group, expr), checks->estate);
}

static void
add_generated_columns(PartChecks *checks)
{
	for (int place = 1; place <= checks->origins->maplen; place++)
	{
		AttrNumber	attnum = checks->origins->attnums[place - 1];
		ExprState  *state;

		if (attnum == InvalidAttrNumber || !TupleDescAttr(RelationGetDescr(checks->whole), attnum - 1)->attgenerated ||
			(state = prepare_within_group(checks, build_column_default(checks->whole, attnum))) == NULL)
			continue;
		checks->generated = bms_add_member(checks->generated, place);
		checks->expressions = lappend(checks->expressions, state);
	}
}

/* Old rows may break one that is not valid. */
static void
add_checks(PartChecks *checks, const TupleConstr *constraints)
{
	for (int i = 0; constraints != NULL && i < constraints->num_check; i++)
	{
		const ConstrCheck *declared = &constraints->check[i];
		Check	   *check = palloc(sizeof(Check));

		check->name = declared->ccname;
		check->state = declared->ccvalid ? prepare_within_group(checks, stringToNode(declared->ccbin)) : NULL;
		if (check->state != NULL)
			checks->checks = lappend(checks->checks, check);
	}
}

PartChecks *
part_checks_begin(GlobalTable *table)
{
	const ColumnGroup *group = table->modes & MODE_BIT(REPLICATE_MERGE) ? group_of_table(table) : NULL;
	PartChecks *checks;

	if (group == NULL)
		return NULL;
	checks = palloc0(sizeof(PartChecks));
	checks->whole = table_open(group->rows->relid, AccessShareLock);
	checks->group = group;
	checks->estate = CreateExecutorState();
	checks->origins = make_attrmap(table->desc->natts);
	for (int attnum = -1; (attnum = bms_next_member(group->columns, attnum)) >= 0;)
		checks->origins->attnums[group->places->attnums[attnum - 1] - 1] = (AttrNumber) attnum;
	add_generated_columns(checks);
	add_checks(checks, group->rows->desc->constr);
	return checks;
}

static void
check_not_nulls(const PartChecks *checks, TupleTableSlot *part)
{
	TupleDesc	desc = RelationGetDescr(checks->whole);

	for (int attnum = -1; (attnum = bms_next_member(checks->group->columns, attnum)) >= 0;)
	{
		if (part->tts_isnull[checks->group->places->attnums[attnum - 1] - 1] && column_has_no_nulls(desc, attnum))
			ereport(ERROR,
					errcode(ERRCODE_NOT_NULL_VIOLATION),
					errmsg("null value in column \"%s\" of relation \"%s\" violates not-null constraint",
						   NameStr(TupleDescAttr(desc, attnum - 1)->attname), RelationGetRelationName(checks->whole)),
					errtablecol(checks->whole, attnum));
	}
}

void
complete_part(PartChecks *checks, TupleTableSlot *part)
{
	ExprContext *econtext = GetPerTupleExprContext(checks->estate);
	int			place = -1;
	ListCell   *cell;

	ResetExprContext(econtext);
	slot_getallattrs(econtext->ecxt_scantuple = part);
	foreach(cell, checks->expressions)
	{
		place = bms_next_member(checks->generated, place);
		part->tts_values[place - 1] = ExecEvalExprSwitchContext(lfirst(cell), econtext, &part->tts_isnull[place - 1]);
	}
	check_not_nulls(checks, part);
	foreach(cell, checks->checks)
	{
		Check	   *check = lfirst(cell);

		if (!ExecCheck(check->state, econtext))
			ereport(ERROR,
					errcode(ERRCODE_CHECK_VIOLATION),
					errmsg("new row for relation \"%s\" violates check constraint \"%s\"",
						   RelationGetRelationName(checks->whole), check->name),
					errtableconstraint(checks->whole, check->name));
	}
}

void
part_checks_end(PartChecks *checks)
{
	if (checks == NULL)
		return;
	FreeExecutorState(checks->estate);
	table_close(checks->whole, NoLock);
}
