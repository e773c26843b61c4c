/*
 * view_replace.c
 *		Giving a view another query, and keeping what was built on it.
 *
 * A view cannot lose a column or change its type.  So for that a new view takes
 * over the name, grants and dependent views of the old one.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/operators.h"
#include "catalog/session.h"
#include "commands/defrem.h"
#include "commands/dependent_views.h"
#include "commands/local_sql.h"
#include "commands/view_replace.h"
#include "compat.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

/* The role in a row of aclexplode. */
#define GRANTEE "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"

/* Each gives statements, from the two views' rows "o" and "n" of pg_class. */
static const char *const handovers[] = {
	"SELECT format('ALTER VIEW %s OWNER TO %s', n.oid::regclass, o.relowner::regrole)",

	/* These come from default privileges. */
	"SELECT format('REVOKE ALL ON %s FROM %s', n.oid::regclass, " GRANTEE ")"
	" FROM aclexplode(coalesce(n.relacl, acldefault('r', n.relowner)))",

	"SELECT format('GRANT %s %s ON %s TO %s %s', privilege_type, columns, n.oid::regclass, " GRANTEE ","
	"              CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)"
	" FROM (SELECT '', coalesce(o.relacl, acldefault('r', o.relowner)) UNION ALL"
	"       SELECT format('(%I)', attname), a.attacl FROM pg_attribute a JOIN pg_attribute b USING (attname)"
	"       WHERE a.attrelid = o.oid AND b.attrelid = n.oid) acls (columns, acl), aclexplode(acl)",

	"SELECT format('COMMENT ON VIEW %s IS %L', n.oid::regclass, obj_description(o.oid, 'pg_class'))",

	"SELECT format('COMMENT ON COLUMN %s.%I IS %L', n.oid::regclass, attname, col_description(o.oid, a.attnum))"
	" FROM pg_attribute a JOIN pg_attribute b USING (attname) WHERE a.attrelid = o.oid AND b.attrelid = n.oid",

	"SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT (%s)', n.oid::regclass, attname, pg_get_expr(adbin, adrelid))"
	" FROM pg_attribute a JOIN pg_attribute b USING (attname, atttypid)"
	" JOIN pg_attrdef ON adrelid = a.attrelid AND adnum = a.attnum WHERE a.attrelid = o.oid AND b.attrelid = n.oid",
};

/* Without its options, it would lose them. */
static char *
replacing_sql(Oid view, const char *query)
{
	char	   *options = linitial(local_sql("SELECT string_agg(format('%%I = %%L', option_name, option_value), ', ')"
											 " FROM pg_class, pg_options_to_table(reloptions) WHERE oid = %u", view));

	return psprintf("CREATE OR REPLACE VIEW %s %s AS %s", qualified_relation_name(view),
					options ? psprintf("WITH (%s)", options) : "", query);
}

static void
run_all(List *statements)
{
	ListCell   *cell;

	foreach(cell, statements)
		(void) local_sql("%s", (char *) lfirst(cell));
}

static bool
can_be_rewritten(Oid view)
{
	Relation	rel;
	bool		can;

	if (get_rel_relkind(view) != RELKIND_VIEW || !owns_relation(view, GetUserId()))
		return false;
	rel = relation_open(view, AccessExclusiveLock);
	can = !tree_hides_operator((Node *) get_view_query(rel));
	relation_close(rel, NoLock);
	return can;
}

/* The statements that make its triggers, rules and dependent views again, by its name. */
static List *
dependents_sql(Oid view, const Bitmapset *lost)
{
	List	   *broken = views_over_columns(view, lost);
	List	   *statements = local_sql("SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = %u UNION ALL "
									   "SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = %u AND ev_type <> '1'",
									   view, view);
	ListCell   *cell;

	foreach(cell, views_over(view))
	{
		Oid			dependent = lfirst_oid(cell);

		if (list_member_oid(broken, dependent) || !can_be_rewritten(dependent))
			ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("cannot drop or change column \"%s\" of view %s because view %s depends on it",
						   get_attname(view, (AttrNumber) bms_next_member(lost, -1), false),
						   qualified_relation_name(view), qualified_relation_name(dependent)),
					errhint("Drop or replace that view first."));
		statements =
			lappend(statements,
					replacing_sql(dependent,
								  linitial(local_sql("SELECT pg_get_viewdef(%u)", dependent))));
	}
	return statements;
}

static Oid
recreate_view(Oid view, const char *query, const Bitmapset *lost)
{
	char	   *name = get_rel_name(view);
	char	   *creation = replacing_sql(view, query);
	List	   *dependents = dependents_sql(view, lost);
	Oid			successor;

	(void) local_sql("ALTER VIEW %s RENAME TO %s", qualified_relation_name(view),
					 quote_identifier(ChooseRelationName(name, NULL, "old",
														 get_rel_namespace(view), false)));
	(void) local_sql("%s", creation);
	successor = get_relname_relid(name, get_rel_namespace(view));
	for (int i = 0; i < lengthof(handovers); i++)
		run_all(local_sql("SELECT s.* FROM pg_class o, pg_class n, LATERAL (%s) s WHERE o.oid = %u AND n.oid = %u",
						  handovers[i], view, successor));
	run_all(dependents);
	(void) local_sql("DROP VIEW %s", qualified_relation_name(view));
	return successor;
}

Oid
view_replace(Oid view, const char *query, const Bitmapset *lost)
{
	if (lost != NULL)
		return recreate_view(view, query, lost);
	(void) local_sql("%s", replacing_sql(view, query));
	return view;
}

void
view_detach(Oid view)
{
	Relation	rel = relation_open(view, AccessExclusiveLock);
	List	   *columns = NIL;

	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Form_pg_attribute attr = TupleDescAttr(RelationGetDescr(rel), i);

		columns =
			lappend(columns,
					psprintf("NULL::%s AS %s",
							 type_sql(attr->atttypid, attr->atttypmod, attr->attcollation),
							 quote_identifier(NameStr(attr->attname))));
	}
	relation_close(rel, NoLock);
	(void) view_replace(view, psprintf("SELECT %s", join_strings(columns, ", ")), NULL);
}
