/*
 * restriction.c
 *		Working out which homes a scan can need.
 *
 * A restriction may leave out any row whose absence would not change the result
 * of the statement.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/sysattr.h"
#include "catalog/column_group.h"
#include "catalog/group_keys.h"
#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/prep.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "planner/planner.h"
#include "planner/restriction.h"
#include "planner/values.h"
#include "utils/lsyscache.h"

typedef struct Analysis
{
	PlannerInfo *root;
	List	  **values;
	bool		executor_params;
	bool		is_guarded;		/* the statement might never evaluate this
								 * part */
	bool		has_stray_operand;	/* a Param that is not among the values */
	Relids		visited;
} Analysis;

static Restriction *restrict_relation(Analysis *analysis, RelOptInfo *rel);

RowUse
use_of_lock(Oid relid, LockClauseStrength strength)
{
	GlobalTable *table = strength == LCS_FORUPDATE ? table_get(relid) : NULL;
	ListCell   *cell;

	foreach(cell, table && (has_replicas(table) || table_is_split(table)) ? referenced_keys(table) : NIL)
	{
		if (has_replicas(table) ||
			stored_key(&((ForeignKey *) lfirst(cell))->parent)->relid != first_group(table)->relid)
			return USE_LOCK_COPIES;
	}
	return strength == LCS_NONE ? USE_READ : USE_LOCK;
}

RowUse
relation_use(PlannerInfo *root, Index rti)
{
	PlanRowMark *mark = get_plan_rowmark(root->rowMarks, rti);

	if (rti == root->parse->resultRelation)
		return USE_WRITE;
	return mark ? use_of_lock(planner_rt_fetch(rti, root)->relid, mark->strength) : USE_READ;
}

SiteSet
sites_for_use(const GlobalTable *table, const Bitmapset *homes, RowUse use)
{
	SiteSet		sites = table_is_split(table) ? 0 : ~(SiteSet) 0;

	for (int i = -1; (i = bms_next_member(homes, i)) >= 0;)
	{
		const Home *home = &table->homes[i];

		sites &= use == USE_READ ? home->sites : SITE_BIT(home->primary);
		if (use >= USE_LOCK_COPIES && home->sites != SITE_BIT(home->primary))
			return 0;
	}
	return sites;
}

SiteSet
sites_for_restriction(const Restriction *restriction, const Bitmapset *homes)
{
	GlobalTable *table = table_get(restriction->relid);
	SiteSet		sites = sites_for_use(table, homes, restriction->use);

	if (reads_replicas(restriction) && !table_is_split(table) &&
		bms_is_subset(homes, table->readable_homes))
		sites |= SITE_BIT(local_site());
	return sites;
}

static bool
is_usable_value(const Analysis *analysis, Node *node)
{
	return is_scan_constant(node) && (analysis->executor_params || !uses_executor_params(node)) &&
		(!analysis->is_guarded || cannot_fail(node));
}

static bool
is_comparison_or_logic(Node *node)
{
	return IsA(node, List) || IsA(node, BoolExpr) || IsA(node, OpExpr) ||
		IsA(node, ScalarArrayOpExpr) || IsA(node, DistinctExpr);
}

/* The clause with its operands as values. */
static Node *
replace_operands(Node *node, void *context)
{
	Analysis   *analysis = context;
	bool		was_guarded = analysis->is_guarded;

	if (node == NULL || IsA(node, Const))
		return node;
	if (is_usable_value(analysis, node))
		return (Node *) add_value(analysis->values, node);
	if (!is_comparison_or_logic(node) || (!IsA(node, List) && !contain_var_clause(node)))
	{
		analysis->has_stray_operand |= has_params_or_subplans(node);
		return node;
	}

	analysis->is_guarded |= is_orclause(node);
	node = expression_tree_mutator(node, replace_operands, context);
	analysis->is_guarded = was_guarded;
	return node;
}

static void
prune_by_predicates(Analysis *analysis, List *clauses, PredicateSet *predicates,
					Restriction *restriction)
{
	List	   *fixed = NIL;
	List	   *varying = NIL;
	ListCell   *cell;

	foreach(cell, clauses)
	{
		Node	   *clause = lfirst(cell);
		Analysis	trial = *analysis;
		List	   *trial_values = NIL;
		Node	   *replaced;

		clause = renumber_vars(clause);
		trial.values = &trial_values;
		replaced = replace_operands(clause, &trial);
		if (trial.has_stray_operand)
			continue;

		/*
		 * A comparison that depends on the time zone must wait for run time
		 * too.
		 */
		if (trial_values == NIL && !contain_mutable_functions(clause))
			fixed = lappend(fixed, clause);
		else if (predicate_clause_is_useful(predicates, replaced))
			varying = lappend(varying, replace_operands(clause, analysis));
	}
	restriction->fragments = predicate_set_prune(predicates, fixed);
	if (varying != NIL)
		restriction->clauses = list_concat(varying, fixed);
}

static bool
is_column(Node *node, Index rti, AttrNumber attnum)
{
	Var		   *var = (Var *) strip_relabeling((Expr *) node);

	return IsA(var, Var) && var->varno == rti && var->varattno == attnum && attnum != 0 &&
		var->varlevelsup == 0;
}

/* What "clause" says column "i" of the key equals, by the key's own equality. */
static Node *
equated_with(Node *clause, Index rti, const KeyColumns *key, int i, Oid *operand_type)
{
	OpExpr	   *op = (OpExpr *) clause;
	Oid			types[2];

	if (!is_opclause(clause) || list_length(op->args) != 2 ||
		get_op_opfamily_strategy(op->opno, key->families[i]) != BTEqualStrategyNumber ||
		!collations_equate_alike(op->inputcollid, key->collations[i]))
		return NULL;

	op_input_types(op->opno, &types[0], &types[1]);
	for (int side = 0; side < 2; side++)
	{
		*operand_type = types[1 - side];
		if (is_column(list_nth(op->args, side), rti, key->attnums[i]))
			return list_nth(op->args, 1 - side);
	}
	return NULL;
}

/* Set the restriction's key if the scan's clauses fix every column of it. */
static bool
bind_key(Analysis *analysis, RelOptInfo *rel, const KeyColumns *key, const KeyColumns *sought,
		 Restriction *restriction)
{
	List	   *operands = NIL;
	List	   *types = NIL;
	ListCell   *cell;

	for (int i = 0; i < key->ncolumns && i == list_length(operands); i++)
	{
		foreach(cell, rel->baserestrictinfo)
		{
			Oid			type;
			Node	   *operand = equated_with((Node *) lfirst_node(RestrictInfo, cell)->clause,
											   rel->relid, key, i, &type);

			if (operand != NULL && is_usable_value(analysis, operand) &&
				OidIsValid(get_opfamily_member(sought->families[i], sought->operand_types[i],
											   type, BTEqualStrategyNumber)))
			{
				operands = lappend(operands, operand);
				types = lappend_oid(types, type);
				break;
			}
		}
	}
	if (list_length(operands) < key->ncolumns)
		return false;

	restriction->key_types = types;
	foreach(cell, operands)
		restriction->key_values = lappend_int(restriction->key_values,
											  add_value(analysis->values, lfirst(cell))->paramid);
	return true;
}

/* The same for a key of one column that is IN a list. */
static bool
bind_key_list(Analysis *analysis, RelOptInfo *rel, const KeyColumns *key, Restriction *restriction)
{
	ListCell   *cell;

	foreach(cell, key->ncolumns == 1 ? rel->baserestrictinfo : NIL)
	{
		ScalarArrayOpExpr *test = (ScalarArrayOpExpr *) lfirst_node(RestrictInfo, cell)->clause;
		Node	   *list;
		Oid			type;

		if (!IsA(test, ScalarArrayOpExpr) || !test->useOr)
			continue;
		list = equated_with((Node *) make_opclause(test->opno, BOOLOID, false, linitial(test->args),
												   lsecond(test->args), InvalidOid, test->inputcollid),
							rel->relid, key, 0, &type);
		if (list != NULL && list == lsecond(test->args) && is_usable_value(analysis, list))
		{
			restriction->key_is_array = true;
			restriction->key_types = list_make1_oid(type);
			restriction->key_values = list_make1_int(add_value(analysis->values, list)->paramid);
			return true;
		}
	}
	return false;
}

static void
find_key_lookup(Analysis *analysis, RelOptInfo *rel, GlobalTable *table, Restriction *restriction)
{
	ForeignKey *reference;
	ListCell   *cell;

	foreach(cell, table_keys(table)->unique)
	{
		UniqueKey  *unique = lfirst(cell);

		/* The predicates prune by such a key without looking at any row. */
		if (unique->is_implied && !table->follows_parent)
			continue;
		if (unique->predicate == NIL && !unique->deferral.is_deferrable &&
			(bind_key(analysis, rel, &unique->key, &unique->key, restriction) ||
			 bind_key_list(analysis, rel, &unique->key, restriction)))
		{
			restriction->key_index = unique->key.index;
			return;
		}
	}
	if (!table->follows_parent)
		return;
	reference = table_parent_key(table);
	(void) bind_key(analysis, rel, &reference->child, &reference->parent, restriction);
}

static bool
joins_by_key(List *clauses, const ForeignKey *key, Index child, Index parent)
{
	for (int i = 0; i < key->child.ncolumns; i++)
	{
		bool		found = false;
		ListCell   *cell;

		foreach(cell, clauses)
		{
			Oid			type;
			Node	   *other = equated_with(lfirst(cell), child, &key->child, i, &type);

			found |= other != NULL && is_column(other, parent, key->parent.attnums[i]);
		}
		if (!found)
			return false;
	}
	return true;
}

static bool
clauses_join_to_parent(List *clauses, PlannerInfo *root, Index child, Index parent)
{
	GlobalTable *table = table_get(planner_rt_fetch(child, root)->relid);

	return table != NULL && table->parent != NULL &&
		table->parent->relid == planner_rt_fetch(parent, root)->relid &&
		joins_by_key(clauses, table_parent_key(table), child, parent);
}

static void
add_partners(Analysis *analysis, Index rti, Node *quals, Relids candidates, Restriction *restriction)
{
	PlannerInfo *root = analysis->root;

	if (quals == NULL || !IsA(quals, List))
		return;
	for (int other = -1; (other = bms_next_member(candidates, other)) >= 0;)
	{
		RelOptInfo *rel = root->simple_rel_array[other];

		if (rel == NULL || rel->reloptkind != RELOPT_BASEREL || rel->rtekind != RTE_RELATION ||
			bms_is_member(other, analysis->visited))
			continue;
		if (clauses_join_to_parent((List *) quals, root, rti, other) ||
			clauses_join_to_parent((List *) quals, root, other, rti))
			restriction->partners = lappend(restriction->partners, restrict_relation(analysis, rel));
	}
}

/*
 * Find the joins that drop those rows of "rti" that have no partner.  The
 * planner's equivalence classes cannot tell: they merge across outer joins when
 * both sides equal one constant.  Returns the relations under "node".
 */
static Relids
find_partners(Analysis *analysis, Index rti, Node *node, Restriction *restriction)
{
	Relids		relids = NULL;
	ListCell   *cell;

	if (IsA(node, RangeTblRef))
		return bms_make_singleton(((RangeTblRef *) node)->rtindex);

	if (IsA(node, FromExpr))
	{
		foreach(cell, ((FromExpr *) node)->fromlist)
			relids = bms_join(relids, find_partners(analysis, rti, lfirst(cell), restriction));
		if (bms_is_member(rti, relids))
			add_partners(analysis, rti, ((FromExpr *) node)->quals, relids, restriction);
	}
	else
	{
		JoinExpr   *join = castNode(JoinExpr, node);
		Relids		right = find_partners(analysis, rti, join->rarg, restriction);
		bool		drops_either = join->jointype == JOIN_INNER || join->jointype == JOIN_SEMI;
		bool		drops_right = join->jointype == JOIN_LEFT || join->jointype == JOIN_ANTI;

		relids = bms_union(find_partners(analysis, rti, join->larg, restriction), right);
		if (drops_either ? bms_is_member(rti, relids) : drops_right && bms_is_member(rti, right))
			add_partners(analysis, rti, join->quals, relids, restriction);
	}
	return relids;
}

static void
restrict_by_partners(Analysis *analysis, RelOptInfo *rel, Restriction *restriction)
{
	ListCell   *cell;

	analysis->visited = bms_add_member(analysis->visited, rel->relid);
	(void) find_partners(analysis, rel->relid, (Node *) analysis->root->parse->jointree, restriction);
	foreach(cell, restriction->partners)
	{
		Restriction *partner = lfirst(cell);

		restriction->fragments = bms_int_members(restriction->fragments, partner->fragments);
		if (restriction_is_final(partner))
			restriction->partners = foreach_delete_current(restriction->partners, cell);
	}
}

static Restriction *
unrestricted(const GlobalTable *table, RowUse use)
{
	Restriction *restriction = make_restriction();

	restriction->relid = table->relid;
	restriction->use = use;
	restriction->may_lag = plan_may_lag();
	restriction->fragments = bms_add_range(NULL, 0, list_length(table->fragments) - 1);
	restriction->homes = bms_copy(table->all_homes);
	return restriction;
}

List *
clauses_of(const RelOptInfo *rel)
{
	return list_concat(extract_actual_clauses(rel->baserestrictinfo, true),
					   extract_actual_clauses(rel->baserestrictinfo, false));
}

Restriction *
restrict_members(Oid relid, PredicateSet *predicates, List *clauses, List **values, bool is_guarded)
{
	Analysis	analysis = {.values = values,.executor_params = true,.is_guarded = is_guarded};
	Restriction *restriction = make_restriction();

	restriction->relid = relid;
	prune_by_predicates(&analysis, clauses, predicates, restriction);
	return restriction;
}

static bool
names_column(PlannerInfo *root, const RelOptInfo *rel, int attnum)
{
	RangeTblEntry *rte = planner_rt_fetch(rel->relid, root);

	return entry_has_rights(rte) &&
		bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber,
					  rights_of_entry(root->parse, rte)->selectedCols);
}

static void
check_ctid_of_split(PlannerInfo *root, const RelOptInfo *rel, const GlobalTable *table)
{
	if (table->nhomes > 1 && names_column(root, rel, SelfItemPointerAttributeNumber))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot identify rows of table \"%s\" by their ctid",
					   get_rel_name(table->relid)),
				errdetail("Its fragments divide both its rows and its columns."),
				errhint("Use the primary key."));
}

/* A split table's rows are locked or recognized by these, so they must be the primaries'. */
static bool
gives_addresses(const GlobalTable *table, const RelOptInfo *rel)
{
	return table->layout.method == LAYOUT_GROUP && has_replicas(table) &&
		(!bms_is_empty(rel->attr_needed[SelfItemPointerAttributeNumber - rel->min_attr]) ||
		 !bms_is_empty(rel->attr_needed[MinTransactionIdAttributeNumber - rel->min_attr]));
}

bool
key_may_narrow(const Restriction *restriction, const GlobalTable *table, const Bitmapset *homes)
{
	const Bitmapset *usable = homes_usable_here(restriction, table);

	if (bms_overlap(homes, usable))
		return bms_membership(homes) == BMS_MULTIPLE;

	/* A row that is here, in a home that was ruled out, is nowhere else. */
	return !bms_is_empty(homes) && !bms_is_empty(usable);
}

static Restriction *
restrict_relation(Analysis *analysis, RelOptInfo *rel)
{
	GlobalTable *table = table_get(planner_rt_fetch(rel->relid, analysis->root)->relid);
	Restriction *restriction = unrestricted(table, relation_use(analysis->root, rel->relid));

	if (table_is_split(table))
	{
		check_ctid_of_split(analysis->root, rel, table);
		return restriction;
	}

	/* A row has one ctid and one xmin, which are those of its primary. */
	restriction->shows_ctid = table->layout.method != LAYOUT_GROUP &&
		names_column(analysis->root, rel, SelfItemPointerAttributeNumber);
	if (restriction->use == USE_READ &&
		(restriction->shows_ctid || gives_addresses(table, rel) ||
		 (has_replicas(table) &&
		  names_column(analysis->root, rel, MinTransactionIdAttributeNumber))))
		restriction->use = USE_LOCK;
	if (table->predicates != NULL)
		prune_by_predicates(analysis, clauses_of(rel), table->predicates, restriction);
	if (table->nhomes > 1 && rel->reloptkind == RELOPT_BASEREL)
		restrict_by_partners(analysis, rel, restriction);
	restriction->homes = fragments_homes(table, restriction->fragments);

	if (bms_membership(restriction->homes) != BMS_MULTIPLE)
		restriction->clauses = restriction->partners = NIL;

	/* A scan that is sure of its far homes is easier to join there. */
	if (key_may_narrow(restriction, table, restriction->homes) &&
		(!analysis->executor_params || bms_overlap(restriction->homes, homes_usable_here(restriction, table))))
		find_key_lookup(analysis, rel, table, restriction);
	return restriction;
}

Restriction *
restrict_scan(PlannerInfo *root, RelOptInfo *rel, List **values, bool executor_params)
{
	Analysis	analysis = {.root = root,.values = values,.executor_params = executor_params};

	/* A route computes values even for scans that a condition will skip. */
	analysis.is_guarded = !executor_params && (root->hasPseudoConstantQuals || root->query_level > 1);
	return restrict_relation(&analysis, rel);
}

bool
restriction_is_final(const Restriction *restriction)
{
	return restriction->clauses == NIL && restriction->key_values == NIL &&
		restriction->row_values == NIL && restriction->partners == NIL;
}

bool
is_lookup_by_key(const Query *query, List *restrictions)
{
	Restriction *restriction = list_length(restrictions) == 1 ? linitial(restrictions) : NULL;
	GlobalTable *table;

	if (restriction == NULL || !OidIsValid(restriction->key_index) ||
		restriction->key_is_array || list_length(query->rtable) != 1 ||
		linitial_node(RangeTblEntry, query->rtable)->rtekind != RTE_RELATION ||
		query->hasAggs || query->hasTargetSRFs || query->hasSubLinks || query->hasRowSecurity ||
		query->groupingSets != NIL || query->havingQual != NULL || query->cteList != NIL ||
		query->rowMarks != NIL || query->limitOffset != NULL ||
		ExecCleanTargetListLength(query->targetList) != list_length(query->targetList) ||
		contain_volatile_functions(query->jointree->quals) ||
		contain_volatile_functions(query->limitCount))
		return false;
	table = table_get(restriction->relid);
	return bms_overlap(restriction->homes, homes_usable_here(restriction, table)) &&
		SITE_IN(local_site(),
				sites_for_restriction(restriction, homes_shown_here(table, restriction->may_lag)));
}

static bool
fixes_column(Node *clause, Index rti, const KeyColumns *key, int i)
{
	Oid			type;
	Node	   *operand = equated_with(clause, rti, key, i, &type);
	ListCell   *cell;

	foreach(cell, is_andclause(clause) ? ((BoolExpr *) clause)->args : NIL)
	{
		if (fixes_column(lfirst(cell), rti, key, i))
			return true;
	}
	return operand != NULL && is_scan_constant(operand);
}

bool
fixes_unique_key(Node *clause, Index rti, GlobalTable *table)
{
	ListCell   *cell;

	foreach(cell, table_keys(table)->unique)
	{
		UniqueKey  *unique = lfirst(cell);
		bool		is_fixed = unique->predicate == NIL && !unique->deferral.is_deferrable;

		for (int i = 0; i < unique->key.ncolumns && is_fixed; i++)
			is_fixed = fixes_column(clause, rti, &unique->key, i);
		if (is_fixed)
			return true;
	}
	return false;
}

bool
is_one_row_insert(const Query *query)
{
	return query->commandType == CMD_INSERT && query->jointree->fromlist == NIL &&
		!query->hasTargetSRFs;
}

int
source_of_insert(const Query *query)
{
	RangeTblRef *from = query->commandType == CMD_INSERT &&
		list_length(query->jointree->fromlist) == 1 ?
		linitial(query->jointree->fromlist) :
		NULL;

	return from != NULL && IsA(from, RangeTblRef) &&
		rt_fetch(from->rtindex, query->rtable)->rtekind == RTE_SUBQUERY &&
		query->jointree->quals == NULL ?
		from->rtindex :
		0;
}

/* To the home of the one row that "targets" make; NULL unless they tell it beforehand. */
static Restriction *
restrict_new_row(List *targets, GlobalTable *table, List **values)
{
	Restriction *restriction = unrestricted(table, USE_WRITE);

	if (table->follows_parent || table->placement_columns == NULL)
		return NULL;
	for (int attnum = -1; (attnum = bms_next_member(table->placement_columns, attnum)) >= 0;)
	{
		TargetEntry *entry = get_tle_by_resno(targets, attnum);

		if (entry == NULL || !is_scan_constant((Node *) entry->expr))
			return NULL;
		restriction->row_values = lappend_int(restriction->row_values,
											  add_value(values, (Node *) entry->expr)->paramid);
	}
	return restriction;
}

void
restrict_to_new_home(Restriction *restriction, List *targets, List **values)
{
	Restriction *new_home = bms_membership(restriction->homes) != BMS_MULTIPLE ? NULL :
		restrict_new_row(targets, table_get(restriction->relid), values);

	if (new_home != NULL)
		restriction->partners = lappend(restriction->partners, new_home);
}

Restriction *
restrict_insert(Query *query, GlobalTable *table, List **values)
{
	Restriction *restriction = unrestricted(table, USE_WRITE);

	if (table->placement_columns == NULL && table->predicates == NULL)
		return restriction;

	/*
	 * No one site has all those homes, but each may be able to add the rows
	 * of its own.
	 */
	if (source_of_insert(query) != 0 && table->nhomes > 1 && !has_replicas(table))
		return restriction;
	return is_one_row_insert(query) ? restrict_new_row(query->targetList, table, values) : NULL;
}
