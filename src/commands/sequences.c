/*
 * sequences.c
 *		Dealing the values of sequences to the sites.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/keys.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_sequence.h"
#include "catalog/sequence.h"
#include "catalog/session.h"
#include "catalog/table.h"
#include "commands/sequence_calls.h"
#include "commands/sequences.h"
#include "common/int.h"
#include "compat.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#define ALL_SITES PG_UINT64_MAX

static object_access_hook_type next_object_access;

static Form_pg_sequence
parameters_of(Oid relid)
{
	HeapTuple	tuple = SearchSysCacheCopy1(SEQRELID, ObjectIdGetDatum(relid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for sequence %u", relid);
	return (Form_pg_sequence) GETSTRUCT(tuple);
}

GlobalSequence
sequence_as_declared(Oid relid)
{
	Form_pg_sequence form = parameters_of(relid);
	GlobalSequence sequence = {relid, form->seqstart, form->seqincrement, form->seqcache,
		form->seqincrement > 0 ? form->seqmax : form->seqmin,
	form->seqincrement > 0 ? form->seqmin : form->seqmax, form->seqcycle};

	(void) sequence_get(relid, &sequence);
	return sequence;
}

static int64
value_before(const GlobalSequence *sequence, int64 value)
{
	int64		before;

	return pg_sub_s64_overflow(value, sequence->step > 0 ? 1 : -1, &before) ? value : before;
}

static DefElem *
sequence_option(char *name, int64 value)
{
	return makeDefElem(name, (Node *) makeFloat(psprintf(INT64_FORMAT, value)), -1);
}

/* A "restart" drops the values that sessions have cached; it may be NULL. */
static void
alter_sequence(const GlobalSequence *sequence, const int64 *restart)
{
	Oid			relid = sequence->relid;
	AlterSeqStmt *stmt = makeNode(AlterSeqStmt);
	SavedRole	role = role_assume(BOOTSTRAP_SUPERUSERID);

	stmt->sequence = makeRangeVar(get_namespace_name(get_rel_namespace(relid)),
								  get_rel_name(relid), -1);
	stmt->options = list_make4(sequence_option("start", sequence->first),
							   sequence_option("increment", sequence->step),
							   sequence_option("cache", sequence->cache),
							   sequence_option(sequence->step > 0 ? "minvalue" : "maxvalue",
											   sequence->other_end));
	if (restart != NULL)
		stmt->options = lappend(stmt->options, sequence_option("restart", *restart));
	(void) AlterSequence(make_parsestate(NULL), stmt);
	CommandCounterIncrement();
	role_restore(role);
}

/* Stops the sequence until the transaction ends, and says how far it has got. */
static void
handle_hold(Call *call)
{
	GlobalSequence sequence = sequence_as_declared(get_relation(call, ShareRowExclusiveLock));
	int64		value;
	bool		is_issued = sequence_last_issued(sequence.relid, &value);

	pq_sendint64(call->reply, is_issued ? value : value_before(&sequence, value));
}

/* If it cycles, each site starts again with a value of its own. */
static void
take_share(const GlobalSequence *sequence, int64 reached)
{
	GlobalSequence share = *sequence;
	int64		next;
	bool		has_next;

	sequence_store(sequence);
	if (pg_mul_s64_overflow(sequence->step, pg_popcount64(federation_require()->sites),
							&share.step))
		ereport(ERROR,
				errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
				errmsg("the increment of sequence \"%s\" is too large to share among the sites",
					   get_rel_name(sequence->relid)));
	if (!sequence_next_here(sequence, value_before(sequence, sequence->first), &share.first))
		share.first = sequence->last;
	else if (sequence->cycles && share.first != sequence->last)
		share.other_end += sequence->step * sequence_turn_here();
	share.cache = 1;
	has_next = sequence_next_here(sequence, reached, &next);
	alter_sequence(&share, has_next ? &next : &sequence->last);
	if (!has_next)
		(void) sequence_advance(sequence, sequence->last);
}

static void
make_ordinary(const GlobalSequence *sequence, int64 reached)
{
	int64		next = sequence->first;
	bool		is_spent = !sequence_is_past(sequence, sequence->first, reached) &&
		(pg_add_s64_overflow(reached, sequence->step, &next) || sequence_is_past(sequence, next, sequence->last));

	alter_sequence(sequence, is_spent ? &sequence->last : &next);
	if (is_spent)
		(void) sequence_advance(sequence, sequence->last);
	sequence_erase(sequence->relid);
}

/* How far it has got, and then its declaration unless it is global no longer. */
static void
handle_deal(Call *call)
{
	GlobalSequence sequence = sequence_as_declared(get_relation(call, ShareRowExclusiveLock));
	int64		reached = pq_getmsgint64(call->body);

	if (!buffer_has_more(call->body))
	{
		make_ordinary(&sequence, reached);
		return;
	}
	sequence.first = pq_getmsgint64(call->body);
	sequence.step = pq_getmsgint64(call->body);
	sequence.cache = pq_getmsgint64(call->body);
	require_well_formed(sequence.step != 0, "sequence");
	take_share(&sequence, reached);
}

void
sequence_take_share(Oid relid)
{
	GlobalSequence sequence = sequence_as_declared(relid);

	take_share(&sequence, value_before(&sequence, sequence.first));
}

void
sequence_restore_declaration(Oid relid)
{
	GlobalSequence sequence = sequence_as_declared(relid);

	alter_sequence(&sequence, NULL);
}

void
sequence_note_declaration(Oid relid)
{
	GlobalSequence sequence;

	sequence_erase(relid);
	sequence = sequence_as_declared(relid);
	sequence_store(&sequence);
}

static void
handle_advance(Call *call)
{
	GlobalSequence sequence = sequence_as_declared(get_relation(call, RowExclusiveLock));

	(void) sequence_advance(&sequence, pq_getmsgint64(call->body));
}

/* The planner puts ddb.setval in its place, but not every expression is planned. */
static void
on_object_access(ObjectAccessType access, Oid classid, Oid objid, int subid, void *arg)
{
	if (next_object_access != NULL)
		next_object_access(access, classid, objid, subid, arg);
	if (access == OAT_FUNCTION_EXECUTE &&
		(objid == F_SETVAL_REGCLASS_INT8 || objid == F_SETVAL_REGCLASS_INT8_BOOL) &&
		federation_get() != NULL)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("at a site, setval can be called only in a query or in the arguments of CALL or EXECUTE"),
				errhint("Call it in a SELECT of its own."));
}

void
sequences_init(void)
{
	next_object_access = object_access_hook;
	object_access_hook = on_object_access;
	serve_register(REQUEST_HOLD_SEQUENCE, handle_hold);
	serve_register(REQUEST_DEAL_SEQUENCE, handle_deal);
	serve_register(REQUEST_ADVANCE_SEQUENCE, handle_advance);
}

/* Returns the requests, answered. */
static List *
ask_sites(SiteSet sites, RequestKind kind, Oid relid, const int64 *numbers, int count)
{
	List	   *requests = NIL;

	foreach_site(site, sites & federation_require()->sites)
	{
		Request    *request = request_new(site, kind,
										  kind == REQUEST_ADVANCE_SEQUENCE ? INVOLVE_READ :
										  INVOLVE_WRITE);

		request->role = AS_SUPERUSER;
		put_relation(request, relid);
		for (int i = 0; i < count; i++)
			pq_sendint64(&request->body, numbers[i]);
		requests = lappend(requests, request);
	}
	requests_run(requests);
	return requests;
}

static int64
later_of(const GlobalSequence *sequence, int64 a, int64 b)
{
	return sequence_is_past(sequence, a, b) ? a : b;
}

static int64
furthest_issued(const GlobalSequence *sequence)
{
	int64		reached = value_before(sequence, sequence->first);
	ListCell   *cell;

	foreach(cell, ask_sites(ALL_SITES, REQUEST_HOLD_SEQUENCE, sequence->relid, NULL, 0))
		reached = later_of(sequence, reached, pq_getmsgint64(request_reply(lfirst(cell))));
	return reached;
}

static int64
furthest_in_column(const GlobalSequence *sequence, Oid relid, const char *name, SiteSet sites,
				   int64 reached)
{
	const char *column = quote_identifier(name);
	char	   *sql = psprintf("SELECT %s(%s) FROM %s WHERE %s %s '" INT64_FORMAT "'::int8",
							   sequence->step > 0 ? "max" : "min", column,
							   qualified_relation_name(relid), column,
							   sequence->step > 0 ? "<=" : ">=", sequence_last_unchecked(sequence));
	List	   *requests = NIL;
	ListCell   *cell;

	/* Planning may fold the table's index expressions, which are its owner's. */
	foreach_site(site, table_require(relid)->sites & sites)
		requests = lappend(requests,
						   site_sql_request(site, relation_owner(relid), SQL_AS_OWNER, sql));
	requests_send(requests);
	foreach(cell, requests)
	{
		const char *value = only_value(site_sql_rows(lfirst(cell)), true);

		if (value != NULL)
			reached = later_of(sequence, reached, pg_strtoint64(value));
	}
	return reached;
}

static int64
furthest_stored(const GlobalSequence *sequence, List *relids, SiteSet sites, int64 reached)
{
	ListCell   *cell;

	foreach(cell, relids)
	{
		Relation	rel = table_open(lfirst_oid(cell), AccessShareLock);

		for (AttrNumber attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
		{
			if (sequence_of_column(rel, attnum) == sequence->relid)
				reached = furthest_in_column(sequence, table_with_column(lfirst_oid(cell), attnum),
											 get_attname(lfirst_oid(cell), attnum, false), sites, reached);
		}
		table_close(rel, NoLock);
	}
	return reached;
}

/* Rows may reference keys whose own rows are lost, and must not get new parents by chance. */
static int64
furthest_referenced(const GlobalSequence *sequence, Oid relid, SiteSet sites, int64 reached)
{
	Relation	rel = table_open(relid, AccessShareLock);
	ListCell   *cell;

	foreach(cell, table_keys(table_require(relid))->referenced_by)
	{
		const ForeignKey *key = lfirst(cell);

		for (int i = 0; i < key->child.ncolumns && !key->places_child; i++)
		{
			AttrNumber	attnum = key->child_attnums[i];
			Oid			type = getBaseType(get_atttype(key->child.relid, attnum));

			if (sequence_of_column(rel, key->referenced->attnums[i]) == sequence->relid &&
				(type == INT2OID || type == INT4OID || type == INT8OID))
				reached = furthest_in_column(sequence, table_with_column(key->child.relid, attnum),
											 get_attname(key->child.relid, attnum, false), sites, reached);
		}
	}
	table_close(rel, NoLock);
	return reached;
}

List *
sequences_of_tables(List *relids)
{
	List	   *sequences = NIL;
	ListCell   *cell;

	foreach(cell, relids)
		sequences = list_concat_unique_oid(sequences, sequences_of_table(lfirst_oid(cell)));
	return sequences;
}

void
sequence_deal(Oid relid, List *tables, const int64 *stored)
{
	GlobalSequence sequence = sequence_as_declared(relid);
	int64		issued = furthest_issued(&sequence);
	int64		numbers[] = {furthest_stored(&sequence, tables, ALL_SITES, stored ? later_of(&sequence, issued, *stored) : issued),
	sequence.first, sequence.step, sequence.cache};

	(void) ask_sites(ALL_SITES, REQUEST_DEAL_SEQUENCE, relid, numbers, lengthof(numbers));
}

void
sequences_deal(List *sequences, List *relids)
{
	ListCell   *cell;

	foreach(cell, sequences)
		sequence_deal(lfirst_oid(cell), relids, NULL);
}

void
sequences_share(List *relids)
{
	sequences_deal(sequences_of_tables(relids), relids);
}

void
sequences_share_all(void)
{
	List	   *relids = global_table_oids();

	sequences_deal(list_union_oid(sequences_of_tables(relids), global_sequence_oids()), relids);
}

/* What setval does: all sites go on past "value". */
static void
sequence_advance_everywhere(Oid relid, int64 value)
{
	(void) ask_sites(ALL_SITES, REQUEST_ADVANCE_SEQUENCE, relid, &value, 1);
}

void
sequences_skip_stored(Oid relid, const Bitmapset *columns)
{
	Relation	rel = table_open(relid, AccessShareLock);

	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
	{
		GlobalSequence sequence;

		if (sequence_get(sequence_of_column(rel, attnum), &sequence))
			sequence_advance_everywhere(sequence.relid,
										furthest_stored(&sequence, list_make1_oid(relid), ALL_SITES,
														value_before(&sequence, sequence.first)));
	}
	table_close(rel, NoLock);
}

void
sequences_skip_stored_at(SiteSet sites)
{
	List	   *relids = global_table_oids();
	ListCell   *cell;

	foreach(cell, global_sequence_oids())
	{
		GlobalSequence sequence = sequence_as_declared(lfirst_oid(cell));
		int64		reached = furthest_stored(&sequence, relids, sites, value_before(&sequence, sequence.first));
		ListCell   *table;

		foreach(table, relids)
			reached = furthest_referenced(&sequence, lfirst_oid(table), sites, reached);
		(void) ask_sites(sites, REQUEST_ADVANCE_SEQUENCE, sequence.relid, &reached, 1);
	}
}

void
sequences_unshare(List *relids)
{
	ListCell   *cell;

	foreach(cell,
			list_difference_oid(sequences_of_tables(relids),
								sequences_of_tables(global_table_oids())))
	{
		GlobalSequence sequence = sequence_as_declared(lfirst_oid(cell));
		int64		reached = furthest_issued(&sequence);

		(void) ask_sites(ALL_SITES, REQUEST_DEAL_SEQUENCE, sequence.relid, &reached, 1);
	}
}

PG_FUNCTION_INFO_V1(ddb_setval);

/* A global sequence never goes back: rows may hold any value that it has passed. */
Datum
ddb_setval(PG_FUNCTION_ARGS)
{
	Oid			relid = PG_GETARG_OID(0);
	int64		value = PG_GETARG_INT64(1);
	bool		is_called = PG_NARGS() == 2 || PG_GETARG_BOOL(2);
	GlobalSequence sequence;
	Form_pg_sequence form;

	if (!sequence_get(relid, &sequence))
		return DirectFunctionCall3(setval3_oid, ObjectIdGetDatum(relid), Int64GetDatum(value),
								   BoolGetDatum(is_called));

	if (pg_class_aclcheck(relid, GetUserId(), ACL_UPDATE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_SEQUENCE, get_rel_name(relid));
	PreventCommandIfReadOnly("setval()");
	form = parameters_of(relid);
	*(sequence.step > 0 ? &form->seqmin : &form->seqmax) = sequence.other_end;
	if (value < form->seqmin || value > form->seqmax)
		ereport(ERROR,
				errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
				errmsg("setval: value %lld is out of bounds for sequence \"%s\" (%lld..%lld)",
					   (long long) value, get_rel_name(relid), (long long) form->seqmin,
					   (long long) form->seqmax));

	sequence_advance_everywhere(relid, is_called ? value : value_before(&sequence, value));
	if (is_called)
		currval_set(relid, value);
	PG_RETURN_INT64(value);
}
