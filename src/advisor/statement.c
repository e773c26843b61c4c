/*
 * statement.c
 *		The SQL that gives a table its design.
 */
#include "postgres.h"

#include "advisor/affinity.h"
#include "advisor/design.h"
#include "advisor/wishes.h"
#include "catalog/session.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

/* The units of a slice that have the same sites. */
typedef struct AdvisedFragment
{
	SiteSet		sites;
	Bitmapset  *units;
	List	   *predicates;
	char	   *text;			/* of those; NULL if it takes the rest */
} AdvisedFragment;

static char *
table_literal(const ModelTable *table)
{
	return quote_literal_cstr(qualified_relation_name(table->relid));
}

static double
calls_on(const Demand *demand, const Bitmapset *units)
{
	UnitList	holders = demand_holders(demand);
	double		calls = 0;

	for (int i = 0; i < holders.count; i++)
		calls += bms_is_member(holders.members[i], units) ? demand->calls / holders.count : 0;
	return calls;
}

/* Rows are locked at the primary, so that is the site that writes them most, or else this one. */
static List *
sites_in_order(const AdvisedFragment *fragment, const Problem *problem)
{
	double		writes[MAX_SITES] = {0};
	int			primary = SITE_IN(local_site(), fragment->sites) ? local_site() : site_set_next(fragment->sites, 0);
	List	   *sites = NIL;

	for (const Demand *demand = problem->demands; demand < problem->demands + problem->ndemands; demand++)
		writes[demand->origin] += demand->writes ? calls_on(demand, fragment->units) : 0;
	foreach_site(site, fragment->sites)
		primary = writes[site] > writes[primary] ? site : primary;
	foreach_site(site, fragment->sites)
		sites = site == primary ? lcons_int(site, sites) : lappend_int(sites, site);
	return sites;
}

static AdvisedFragment *
fragment_at(List **fragments, SiteSet sites)
{
	ListCell   *cell;

	foreach(cell, *fragments)
	{
		if (((AdvisedFragment *) lfirst(cell))->sites == sites)
			return lfirst(cell);
	}
	*fragments = lappend(*fragments, palloc0(sizeof(AdvisedFragment)));
	((AdvisedFragment *) llast(*fragments))->sites = sites;
	return llast(*fragments);
}

static bool
bound_alike(const Node *a, const OpExpr *b)
{
	return IsA(a, OpExpr) && ((const OpExpr *) a)->opno == b->opno && IsA(llast(((const OpExpr *) a)->args), Const) &&
		equal(linitial(((const OpExpr *) a)->args), linitial(b->args));
}

/* "a >= 1 AND a < 2" and "a >= 2 AND a < 3" as one range; NULL if they are not of that form. */
static Expr *
join_ranges(Expr *left, Expr *right)
{
	List	   *lower = left ? make_ands_implicit(left) : NIL;
	List	   *upper = right ? make_ands_implicit(right) : NIL;
	OpExpr	   *end = lower && upper ? llast(lower) : NULL;

	if (end == NULL || list_length(lower) > 2 || list_length(upper) > 2 ||
		list_length(lower) + list_length(upper) == 2 || !bound_alike((Node *) end, end) ||
		end->opno >= FirstNormalObjectId || strcmp(get_opname(end->opno), "<") != 0 ||
		!equal(negate_clause((Node *) end), linitial(upper)) ||
		!bound_alike(linitial(lower), list_length(lower) == 2 ? linitial(upper) : end) ||
		!bound_alike(llast(upper), list_length(upper) == 2 ? end : linitial(upper)))
		return NULL;
	return make_ands_explicit(list_concat(list_delete_last(list_copy(lower)), list_copy_tail(upper, 1)));
}

static void
add_predicate(AdvisedFragment *fragment, Expr *predicate)
{
	Expr	   *range = fragment->predicates ? join_ranges(llast(fragment->predicates), predicate) : NULL;

	if (range != NULL)
		llast(fragment->predicates) = range;
	else
		fragment->predicates = lappend(fragment->predicates, predicate);
}

/* One has no predicate, so that every row fits.  Any can be that one; the wordiest is. */
static List *
fragments_of_slice(const ModelTable *table, const Slice *slice)
{
	List	   *fragments = NIL;
	AdvisedFragment *rest = NULL;
	ListCell   *cell;

	foreach(cell, slice->division->predicates)
	{
		int			unit = slice->first_unit + foreach_current_index(cell);
		AdvisedFragment *fragment = fragment_at(&fragments, table->design->sites[unit]);

		fragment->units = bms_add_member(fragment->units, unit);
		add_predicate(fragment, lfirst(cell));
	}
	foreach(cell, fragments)
	{
		AdvisedFragment *fragment = lfirst(cell);
		Expr	   *predicate = any_of(fragment->predicates);

		fragment->text = predicate ? predicate_deparse(table->rel, (Node *) predicate) : NULL;
		if (rest == NULL || fragment->text == NULL ||
			(rest->text !=NULL && strlen(fragment->text) >= strlen(rest->text)))
			rest = fragment;
	}
	if (rest != NULL)
		rest->text = NULL;
	return lappend(list_delete_ptr(fragments, rest), rest);
}

static char *
fragment_name(List *sites, List **taken)
{
	List	   *names = NIL;
	char	   *name;
	ListCell   *cell;

	foreach(cell, sites)
		names = lappend(names, pstrdup(site_name(lfirst_int(cell))));
	name = join_strings(names, "_");
	for (int number = 2; list_member(*taken, makeString(name)); number++)
		name = psprintf("%s_%d", join_strings(names, "_"), number);
	*taken = lappend(*taken, makeString(name));
	return name;
}

static char *
fragment_sql(const ModelTable *table, const Slice *slice, const AdvisedFragment *fragment, List *sites,
			 List **taken)
{
	List	   *arguments = list_make2(quote_literal_cstr(fragment_name(sites, taken)), site_array_sql(sites));
	List	   *columns = column_names(table->desc, slice->columns);
	ListCell   *cell;

	if (fragment->text !=NULL)
		arguments = lappend(arguments, strchr(fragment->text, '$') ? quote_literal_cstr(fragment->text) :
							psprintf("$$%s$$", fragment->text));
	foreach(cell, columns)
		lfirst(cell) = quote_literal_cstr(lfirst(cell));
	if (columns != NIL)
		arguments = lappend(arguments, psprintf("columns => ARRAY[%s]", join_strings(columns, ", ")));
	return psprintf("ddb.fragment(%s)", join_strings(arguments, ", "));
}

/* ddb.replicate also gives copies to later sites, which a pin would not allow. */
static bool
is_replicated(const Design *design, const Problem *problem, List *sites, int nfragments)
{
	for (int unit = 0; unit < problem->nunits; unit++)
	{
		if (problem->units[unit].allowed != ~(SiteSet) 0)
			return false;
	}
	return list_length(design->slices) == 1 && nfragments == 1 && list_length(sites) > 1 &&
		design->sites[0] == problem->network->sites && linitial_int(sites) == local_site();
}

static char *
distribute_sql(const ModelTable *table, const Problem *problem)
{
	List	   *arguments = NIL;
	List	   *taken = NIL;
	List	   *sites = NIL;
	ListCell   *slice;
	ListCell   *cell;

	foreach(slice, table->design->slices)
	{
		foreach(cell, fragments_of_slice(table, lfirst(slice)))
		{
			sites = sites_in_order(lfirst(cell), problem);
			arguments = lappend(arguments, fragment_sql(table, lfirst(slice), lfirst(cell), sites, &taken));
		}
	}
	if (is_replicated(table->design, problem, sites, list_length(arguments)))
		return psprintf("SELECT ddb.replicate(%s)", table_literal(table));
	return psprintf(list_length(arguments) < FUNC_MAX_ARGS ? "SELECT ddb.distribute(%s,\n  %s)" :
					"SELECT ddb.distribute(%s, VARIADIC ARRAY[\n  %s])",
					table_literal(table), join_strings(arguments, ",\n  "));
}

char *
design_statement(const ModelTable *table, const Problem *problem)
{
	const Design *design = table->design;

	if (design->reference != NULL)
		return psprintf("SELECT ddb.distribute_by_parent(%s, %s, %s)", table_literal(table),
						table_literal(design->reference->parent), quote_literal_cstr(design->reference->key->name));
	if (design->hash_column != InvalidAttrNumber)
		return psprintf("SELECT ddb.distribute_by_hash(%s, %s)", table_literal(table),
						quote_literal_cstr(NameStr(TupleDescAttr(table->desc, design->hash_column - 1)->attname)));
	return distribute_sql(table, problem);
}
