/*
 * values.c
 *		The computed values of a plan; see plan_nodes.h.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "executor/values.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

void
values_allocate(Values *values, int count)
{
	int			size = count + 1;

	values->count = count;
	values->datums = palloc(size * (sizeof(Datum) + sizeof(Oid) + sizeof(bool)));
	values->types = (Oid *) (values->datums + size);
	values->isnull = (bool *) (values->types + size);
}

void
values_init(Values *values, List *exprs)
{
	ListCell   *cell;

	values_allocate(values, list_length(exprs));
	foreach(cell, exprs)
		values->types[foreach_current_index(cell)] = exprType(lfirst(cell));
}

void
values_add(Values *values, Oid type, Datum value, bool isnull)
{
	values->types[values->count] = type;
	values->datums[values->count] = value;
	values->isnull[values->count++] = isnull;
}

void
values_add_all(Values *values, const Values *others)
{
	for (int i = 0; i < others->count; i++)
		values_add(values, others->types[i], others->datums[i], others->isnull[i]);
}

void
values_compute(Values *values, List *states, ExprContext *econtext)
{
	ListCell   *cell;

	foreach(cell, states)
	{
		int			i = foreach_current_index(cell);

		values->datums[i] = ExecEvalExprSwitchContext(lfirst(cell), econtext, &values->isnull[i]);
	}
}

ParamListInfo
values_as_params(const Values *values)
{
	ParamListInfo params = makeParamList(values->count);

	for (int i = 0; i < values->count; i++)
	{
		params->params[i].value = values->datums[i];
		params->params[i].isnull = values->isnull[i];
		params->params[i].pflags = PARAM_FLAG_CONST;
		params->params[i].ptype = values->types[i];
	}
	return params;
}

static bool read_value(Node *expr, ParamListInfo params, Datum *value, bool *isnull);

static bool
read_array(const ArrayExpr *array, ParamListInfo params, Datum *value, bool *isnull)
{
	int			count = list_length(array->elements);
	int			lower_bound = 1;
	Values		elements;
	int16		length;
	bool		is_by_value;
	char		alignment;

	if (array->multidims)
		return false;
	values_allocate(&elements, count);
	for (int i = 0; i < count; i++)
	{
		if (!read_value(list_nth(array->elements, i), params, &elements.datums[i], &elements.isnull[i]))
			return false;
	}
	get_typlenbyvalalign(array->element_typeid, &length, &is_by_value, &alignment);
	*value = PointerGetDatum(construct_md_array(elements.datums, elements.isnull, 1, &count, &lower_bound,
												array->element_typeid, length, is_by_value, alignment));
	*isnull = false;
	return true;
}

/* False if it is not simply a constant, a parameter with a value, or a list of those. */
static bool
read_value(Node *expr, ParamListInfo params, Datum *value, bool *isnull)
{
	Param	   *param = (Param *) expr;
	ParamExternData workspace;
	ParamExternData *found;

	if (IsA(expr, Const))
	{
		*value = ((Const *) expr)->constvalue;
		*isnull = ((Const *) expr)->constisnull;
		return true;
	}
	if (IsA(expr, ArrayExpr))
		return read_array((ArrayExpr *) expr, params, value, isnull);
	if (!IsA(expr, Param) || params == NULL || param->paramid > params->numParams)
		return false;

	found = params->paramFetch ? params->paramFetch(params, param->paramid, false, &workspace) :
		&params->params[param->paramid - 1];
	*value = found->value;
	*isnull = found->isnull;
	return found->ptype == param->paramtype;
}

void
values_evaluate(Values *values, List *exprs, ParamListInfo params)
{
	EState	   *estate = NULL;
	ListCell   *cell;

	values_init(values, exprs);
	foreach(cell, exprs)
	{
		int			i = foreach_current_index(cell);

		if (read_value(lfirst(cell), params, &values->datums[i], &values->isnull[i]))
			continue;
		if (estate == NULL)
		{
			estate = CreateExecutorState();
			estate->es_param_list_info = params;
		}
		values->datums[i] = ExecEvalExprSwitchContext(ExecPrepareExpr(lfirst(cell), estate),
													  GetPerTupleExprContext(estate),
													  &values->isnull[i]);
	}
}

TupleDesc
values_desc(const Values *values)
{
	TupleDesc	desc = CreateTemplateTupleDesc(values->count);

	if (values->count > PG_INT16_MAX)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("cannot send more than %d parameters to another server", PG_INT16_MAX),
				errhint("Pass the values as an array."));
	for (int i = 0; i < values->count; i++)
		TupleDescInitEntry(desc, (AttrNumber) (i + 1), NULL, values->types[i], -1, 0);
	return desc;
}
