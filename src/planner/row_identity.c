/*
 * row_identity.c
 *		The columns by which a plan finds a row again, to lock or change it.
 *
 * PostgreSQL has chosen the ctid, which means nothing without the site.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "optimizer/prep.h"
#include "parser/parsetree.h"
#include "planner/planning.h"
#include "planner/restriction.h"

bool
needs_row_identity(Planning *planning, PlannerInfo *root, Index rti, GlobalTable *table)
{
	RowUse		use = relation_use(root, rti);

	if (use == USE_WRITE)
		return list_member_oid(planning->general_targets, table->relid);
	return use != USE_READ && !SITE_IN(local_site(), sites_for_use(table, table->all_homes, use));
}

void
add_junk(PlannerInfo *root, void *expr, char *name)
{
	root->processed_tlist =
		lappend(root->processed_tlist,
				makeTargetEntry(expr, (AttrNumber) (list_length(root->processed_tlist) + 1),
								name, true));
}

static Var *
whole_row(PlannerInfo *root, Index rti)
{
	return makeWholeRowVar(planner_rt_fetch(rti, root), (int) rti, 0, false);
}

/* A recheck cannot fetch another site's row again, so the plan carries a copy. */
static void
mark_by_copy(PlannerInfo *root, PlanRowMark *mark)
{
	char	   *name = psprintf("ctid%u", mark->rowmarkId);
	ListCell   *cell;

	mark->markType = ROW_MARK_COPY;
	mark->allMarkTypes = 1 << ROW_MARK_COPY;
	foreach(cell, root->processed_tlist)
	{
		TargetEntry *entry = lfirst(cell);

		if (entry->resjunk && entry->resname != NULL && strcmp(entry->resname, name) == 0)
		{
			entry->expr = (Expr *) whole_row(root, mark->rti);
			entry->resname = psprintf("wholerow%u", mark->rowmarkId);
		}
	}
}

/* Returns whether PostgreSQL is left to expand it, and to mark its partitions' rows. */
static bool
prepare_partitioned(Planning *planning, PlannerInfo *root, RelOptInfo *rel, GlobalTable *table)
{
	RangeTblEntry *rte = planner_rt_fetch(rel->relid, root);

	if (needs_row_identity(planning, root, rel->relid, table) ||
		(get_plan_rowmark(root->rowMarks, rel->relid) != NULL &&
		 !bms_equal(table->local_homes, table->all_homes)))
		keep_from_expanding(rte);
	if (rte->inh)
		return true;

	/* It has no storage to take these from. */
	rel->indexlist = NIL;
	rel->pages = 0;
	rel->tuples = 0;
	return false;
}

void
prepare_row_identity(Planning *planning, PlannerInfo *root, RelOptInfo *rel, GlobalTable *table)
{
	Index		rti = rel->relid;
	PlanRowMark *mark = get_plan_rowmark(root->rowMarks, rti);
	const char *suffix = mark ? psprintf("%u", mark->rowmarkId) : "";

	if (table->is_partitioned && prepare_partitioned(planning, root, rel, table))
		return;
	if (mark != NULL && mark->markType == ROW_MARK_REFERENCE)
		mark_by_copy(root, mark);
	if (!needs_row_identity(planning, root, rti, table))
		return;

	add_junk(root, makeVar((int) rti, HomeAttributeNumber, CIDOID, -1, InvalidOid, 0),
			 psprintf(JUNK_HOME "%s", suffix));
	if (table->is_partitioned)
		add_junk(root, makeVar((int) rti, TableOidAttributeNumber, OIDOID, -1, InvalidOid, 0),
				 psprintf(JUNK_LEAF "%s", suffix));
	if (mark == NULL)
		add_junk(root, whole_row(root, rti), JUNK_OLD_ROW);
	else if (planning->calls_volatile_code)
		add_junk(root, makeBoolConst(true, false), JUNK_WATCHED);
}
