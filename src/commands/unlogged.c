/*
 * unlogged.c
 *		Global tables of which a crash empties one site's part.
 *
 * Nothing at another site may then depend on the rows that are lost.
 */
#include "postgres.h"

#include "catalog/placement.h"
#include "catalog/sequence.h"
#include "catalog/session.h"
#include "commands/unlogged.h"
#include "transaction/site_sql.h"
#include "utils/lsyscache.h"

static bool
is_unlogged(Oid relid)
{
	return get_rel_persistence(relid) == RELPERSISTENCE_UNLOGGED;
}

static void
check_unlogged_table(GlobalTable *table)
{
	ListCell   *cell;

	if (has_replicas(table) || table->layout.method == LAYOUT_EVERYWHERE)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("unlogged table \"%s\" cannot have replicas", get_rel_name(table->relid)),
				errdetail("A crash would empty one copy and not the others."));
	foreach(cell, table_keys(table)->referenced_by)
	{
		ForeignKey *key = lfirst(cell);

		if (!key->is_colocated)
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("foreign key \"%s\" cannot refer to rows of unlogged table \"%s\" at other sites",
						   key->name, get_rel_name(table->relid)),
					errdetail("A crash would remove rows that are still referenced."),
					errhint("Call ddb.distribute_by_parent() for the referencing table first."));
	}
}

/* One that began again would repeat the keys of rows at other sites. */
static void
log_sequences_of(Oid relid)
{
	ListCell   *cell;

	/*
	 * A site that has just made the table has made its identity's sequence
	 * unlogged.
	 */
	foreach(cell, sequences_of_table(relid))
	{
		if (is_unlogged(relid) || is_unlogged(lfirst_oid(cell)))
			site_sql_all(federation_require()->sites, AS_SUPERUSER, SQL_WRITES,
						 psprintf("ALTER SEQUENCE %s SET LOGGED",
								  qualified_relation_name(lfirst_oid(cell))));
	}
}

void
check_unlogged_tables(List *relids)
{
	ListCell   *cell;

	foreach(cell, foreign_key_closure(relids))
	{
		if (is_unlogged(lfirst_oid(cell)))
			check_unlogged_table(table_require(lfirst_oid(cell)));
	}
}

void
log_sequences(List *relids)
{
	ListCell   *cell;

	foreach(cell, relids)
		log_sequences_of(lfirst_oid(cell));
}

void
secure_unlogged_tables(List *relids)
{
	check_unlogged_tables(relids);
	log_sequences(relids);
}
