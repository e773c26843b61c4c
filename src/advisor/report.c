/*
 * report.c
 *		A site's answer when another asks for its workload.
 *
 * Tables and columns go by name.  What the calling role could not read in the tables
 * does not leave the site.
 */
#include "postgres.h"

#include "advisor/workload.h"
#include "catalog/partitions.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "compat.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "remote/codec.h"
#include "transaction/distance.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

/* Those of a statement that are told, by their numbers in its profile. */
typedef struct ToldUses
{
	Oid			relids[MAX_USES];	/* InvalidOid for the others */
	int			numbers[MAX_USES];	/* among themselves */
	int			count;
} ToldUses;

/* NULL if there is no such column now. */
static char *
column_name(Oid relid, int attnum)
{
	HeapTuple	tuple = SearchSysCacheCopyAttNum(relid, (AttrNumber) attnum);

	return tuple ? NameStr(((Form_pg_attribute) GETSTRUCT(tuple))->attname) : NULL;
}

static Bitmapset *
columns_of_use(Profile profile, const Fact *use, FactKind kind)
{
	Bitmapset  *columns = NULL;

	for (const Fact *fact = use; fact < profile.facts + profile.count; fact++)
	{
		for (int attnum = fact->column; fact->kind == kind && fact->use == use->use &&
			 attnum <= fact->other && SearchSysCacheExists2(ATTNUM, ObjectIdGetDatum(use->relid),
															Int16GetDatum(attnum)); attnum++)
		{
			if (column_name(use->relid, attnum) != NULL)
				columns = bms_add_member(columns, attnum);
		}
	}
	return columns;
}

static Bitmapset *
compared_columns(Profile profile, const Fact *use)
{
	Bitmapset  *columns = NULL;

	for (const Fact *fact = use; fact < profile.facts + profile.count; fact++)
	{
		if (fact->kind == FACT_COMPARISON && fact->use == use->use &&
			column_name(use->relid, fact->column) != NULL)
			columns = bms_add_member(columns, fact->column);
	}
	return columns;
}

bool
may_see_use(Profile profile, const Fact *use)
{
	Oid			relid = use->relid;
	Oid			root;
	Bitmapset  *columns;

	if (get_rel_name(relid) == NULL || check_enable_rls(relid, InvalidOid, true) == RLS_ENABLED)
		return false;
	root = partition_root(relid);
	if (may_see_values(relid) || may_see_values(root))
		return true;

	columns = bms_union(bms_union(columns_of_use(profile, use, FACT_READS),
								  columns_of_use(profile, use, FACT_WRITES)),
						compared_columns(profile, use));
	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
	{
		if (pg_attribute_aclcheck(relid, (AttrNumber) attnum, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
			return false;
	}
	return pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ANY) == ACLCHECK_OK;
}

static void
put_columns(StringInfo out, Oid relid, const Bitmapset *columns)
{
	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
		put_string(out, column_name(relid, attnum));
	put_string(out, NULL);
}

static void
put_use(StringInfo out, Profile profile, const Fact *use)
{
	Oid			root = partition_root(use->relid);

	pq_sendbyte(out, FACT_USE);
	put_string(out, get_namespace_name(get_rel_namespace(root)));
	put_string(out, get_rel_name(root));
	pq_sendbyte(out, use->detail);
	pq_sendbyte(out, use->other);
	put_columns(out, use->relid, columns_of_use(profile, use, FACT_READS));
	put_columns(out, use->relid, columns_of_use(profile, use, FACT_WRITES));
}

static bool
is_told(const ToldUses *told, int use, int attnum)
{
	return OidIsValid(told->relids[use]) && column_name(told->relids[use], attnum) != NULL;
}

static void
put_column(StringInfo out, const ToldUses *told, int use, int attnum)
{
	pq_sendbyte(out, told->numbers[use]);
	put_string(out, column_name(told->relids[use], attnum));
}

/* Returns, for each comparison, whether it was told. */
static List *
put_facts(StringInfo out, Profile profile, const ToldUses *told)
{
	List	   *comparisons = NIL;

	for (const Fact *fact = profile.facts; fact < profile.facts + profile.count; fact++)
	{
		bool		is_about_told = (fact->kind == FACT_COMPARISON || fact->kind == FACT_JOIN) &&
			is_told(told, fact->use, fact->column);

		if (fact->kind == FACT_USE && OidIsValid(told->relids[fact->use]))
			put_use(out, profile, fact);
		if (fact->kind == FACT_COMPARISON)
			comparisons = lappend_int(comparisons, is_about_told);
		if (!is_about_told || (fact->kind == FACT_JOIN && !is_told(told, fact->other_use, fact->other)))
			continue;
		pq_sendbyte(out, fact->kind);
		put_column(out, told, fact->use, fact->column);
		if (fact->kind == FACT_JOIN)
			put_column(out, told, fact->other_use, fact->other);
		else
			pq_sendbyte(out, fact->detail);
	}
	pq_sendbyte(out, END_OF_FACTS);
	return comparisons;
}

static void
put_sample(StringInfo out, StringInfo sample, List *comparisons)
{
	ListCell   *is_wanted;
	ListCell   *value;

	foreach(is_wanted, comparisons)
	{
		List	   *values = sample_next_values(sample);

		if (!lfirst_int(is_wanted))
			continue;
		foreach(value, values)
			put_string(out, lfirst(value));
		put_string(out, NULL);
	}
}

static void
put_statement(StringInfo out, const KeptStatement *statement)
{
	Profile		profile = statement->profile;
	ToldUses	told = {0};
	bool		is_whole = true;
	List	   *comparisons;
	ListCell   *cell;

	for (const Fact *fact = profile.facts; fact < profile.facts + profile.count; fact++)
	{
		if (fact->kind == FACT_USE && may_see_use(profile, fact))
		{
			told.relids[fact->use] = fact->relid;
			told.numbers[fact->use] = told.count++;
		}
		else if (fact->kind == FACT_USE)
			is_whole = false;
	}
	if (told.count == 0)
		return;

	pq_sendbyte(out, statement->site);
	put_string(out, is_whole ? statement->query : NULL);
	pq_sendint64(out, statement->calls);
	pq_sendbyte(out, statement->is_declared);
	comparisons = put_facts(out, profile, &told);
	pq_sendint16(out, list_length(statement->samples));
	foreach(cell, statement->samples)
		put_sample(out, lfirst(cell), comparisons);
}

void
put_workload(StringInfo out)
{
	int			nest_level = settings_pin();
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "ddb workload report",
												  ALLOCSET_DEFAULT_SIZES);
	ListCell   *cell;

	for (int site = 0; site < MAX_SITES; site++)
	{
		pq_sendfloat8(out, site_is_measured(site) ? site_round_trip_ms(site) : 0);
		pq_sendfloat8(out, site_bytes_per_ms(site));
	}
	foreach(cell, list_concat(recorded_statements(), declared_statements()))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		CHECK_FOR_INTERRUPTS();
		put_statement(out, lfirst(cell));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	settings_unpin(nest_level);
}
