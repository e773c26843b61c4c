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
	return use == USE_LOCK &&
		!SITE_IN(local_site(), sites_for_use(table, table->all_homes, USE_LOCK));
}

void
add_junk(PlannerInfo *root, Var *var, char *name)
{
	root->processed_tlist =
		lappend(root->processed_tlist,
				makeTargetEntry((Expr *) var, (AttrNumber) (list_length(root->processed_tlist) + 1),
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

void
prepare_row_identity(Planning *planning, PlannerInfo *root, Index rti, GlobalTable *table)
{
	PlanRowMark *mark = get_plan_rowmark(root->rowMarks, rti);
	Var		   *home;

	if (mark != NULL && mark->markType == ROW_MARK_REFERENCE)
		mark_by_copy(root, mark);
	if (!needs_row_identity(planning, root, rti, table))
		return;

	home = makeVar((int) rti, HomeAttributeNumber, CIDOID, -1, InvalidOid, 0);
	if (mark != NULL)
		add_junk(root, home, psprintf(JUNK_HOME "%u", mark->rowmarkId));
	else
	{
		add_junk(root, home, JUNK_HOME);
		add_junk(root, whole_row(root, rti), JUNK_OLD_ROW);
	}
}
