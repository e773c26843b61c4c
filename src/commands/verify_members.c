/*
 * verify_members.c
 *		Checking a linked table against the far one, and a partitioned view's members.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/member.h"
#include "catalog/session.h"
#include "catalog/stale.h"
#include "catalog/table.h"
#include "commands/dependent_views.h"
#include "commands/link_options.h"
#include "commands/link_refresh.h"
#include "commands/local_sql.h"
#include "commands/verify.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "transaction/attempt.h"
#include "utils/lsyscache.h"

typedef struct Inspection
{
	ReturnSetInfo *result;
	Oid			relid;
	Oid			reader;			/* whose rights reach the members */
	List	   *members;
	bool		found_changed_check;
} Inspection;

static void
report_member(const Inspection *inspection, const char *problem, Oid member, List *details)
{
	ListCell   *cell;

	foreach(cell, details)
		report_problem(inspection->result, problem,
					   GetForeignServer(GetForeignServerIdByRelId(member))->servername,
					   psprintf("%s: %s", qualified_relation_name(member),
								(char *) lfirst(cell)));
}

/* Returns whether the far table has all of its columns, and so can be read. */
static bool
verify_linked_table(Inspection *inspection, Oid relid)
{
	FarTable   *far = far_table_read(relid, inspection->reader);
	Pairing		pairing;
	List	   *checks;
	List	   *differences;

	if (far == NULL)
	{
		report_member(inspection, "missing table", relid, list_make1("the far table does not exist"));
		return false;
	}
	pairing = pairing_open(relid, far, AccessShareLock);
	checks = changed_checks(&pairing);
	differences = column_differences(&pairing);
	relation_close(pairing.rel, NoLock);

	report_member(inspection, "changed check", relid, checks);
	report_member(inspection, "differing column", relid, differences);
	if (checks != NIL)
	{
		stale_store_at_once(relid);
		inspection->found_changed_check = true;
	}
	return differences == NIL && !relation_is_stale(relid);
}

/* Nothing enforces a foreign table's CHECKs, unless they came from the far end. */
static List *
unenforced_checks(Oid relid)
{
	Relation	rel = relation_open(relid, AccessShareLock);
	TupleConstr *constraints = RelationGetDescr(rel)->constr;
	List	   *imported = table_is_linked(relid) ?
		option_names(GetForeignTable(relid)->options, OPTION_CHECK_NAMES) :
		NIL;
	List	   *checks = NIL;

	for (int i = 0; constraints != NULL && i < constraints->num_check; i++)
	{
		if (constraints->check[i].ccvalid && !names_contain(imported, constraints->check[i].ccname))
			checks = lappend(checks, predicate_deparse(rel, stringToNode(constraints->check[i].ccbin)));
	}
	relation_close(rel, NoLock);
	return checks;
}

/* OFFSET keeps the planner from proving, by those very CHECKs, that there is no such row. */
static void
verify_rows(const Inspection *inspection, Oid relid)
{
	List	   *checks = unenforced_checks(relid);
	SavedRole	role;

	if (checks == NIL)
		return;
	role = role_assume(inspection->reader);
	report_member(inspection, "misplaced row", relid,
				  local_sql("SELECT ROW(member.*) FROM (SELECT * FROM %s OFFSET 0) member WHERE NOT ((%s)) LIMIT %d",
							qualified_relation_name(relid), join_strings(checks, ") AND ("), MAX_PROBLEMS));
	role_restore(role);
}

static void
find_members(void *arg)
{
	Inspection *inspection = arg;
	Relation	rel = relation_open(inspection->relid, NoLock);

	inspection->members = view_members(rel);
	relation_close(rel, NoLock);
}

static void
check_usable(void *arg)
{
	Oid			relid = ((Inspection *) arg)->relid;

	if (table_is_linked(relid))
		require_current_checks(relid);
	else
		(void) partitioned_view_get(relid);
}

/* Whatever a query would fail with is a problem. */
static void
verify_usable(Inspection *inspection)
{
	ErrorData  *error = try_call(check_usable, inspection);

	if (error != NULL)
		report_problem(inspection->result,
					   error->sqlerrcode == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE ?
					   "out of date" :
					   "invalid view",
					   NULL,
					   error->detail ? psprintf("%s: %s", error->message, error->detail) :
					   error->message);
}

void
verify_members(ReturnSetInfo *result, Oid relid)
{
	Inspection	inspection = {result, relid, GetUserId(), list_make1_oid(relid)};
	int			nest_level = settings_pin();
	ListCell   *cell;

	LockRelationOid(relid, AccessShareLock);
	if (!table_is_linked(relid))
	{
		inspection.reader = view_reader(relid);
		if (try_call(find_members, &inspection) != NULL)
			inspection.members = NIL;
	}
	foreach(cell, inspection.members)
	{
		Oid			member = lfirst_oid(cell);

		LockRelationOid(member, AccessShareLock);
		if (table_is_linked(member) ? verify_linked_table(&inspection, member) :
			get_rel_relkind(member) == RELKIND_FOREIGN_TABLE)
			verify_rows(&inspection, member);
	}
	if (!inspection.found_changed_check)
		verify_usable(&inspection);
	settings_unpin(nest_level);
}
