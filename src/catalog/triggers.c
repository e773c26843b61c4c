/*
 * triggers.c
 *		What a table's triggers mean for where its writes can run.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/transam.h"
#include "catalog/partitions.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/triggers.h"
#include "commands/proclang.h"
#include "commands/trigger.h"
#include "common/keywords.h"
#include "parser/scanner.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

/* The token of an identifier, as parser/scanner.h promises. */
#define IDENTIFIER_TOKEN 258

bool
trigger_is_enabled(const Trigger *trigger)
{
	return trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
		trigger->tgenabled == (SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA ?
							   TRIGGER_FIRES_ON_REPLICA : TRIGGER_FIRES_ON_ORIGIN);
}

bool
relation_has_triggers(Oid relid, int type)
{
	Relation	rel = relation_open(relid, AccessShareLock);
	GlobalTable *table = rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ? table_get(relid) : NULL;
	bool		found = false;
	ListCell   *cell;

	foreach(cell, table ? distinctive_leaves(table) : NIL)
		found = found || relation_has_triggers(lfirst_oid(cell), type);
	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &rel->trigdesc->triggers[i];

		found |= !trigger->tgisinternal && (trigger->tgtype & type) == type;
	}
	relation_close(rel, AccessShareLock);
	return found;
}

bool
foreign_key_is_enabled(const ForeignKey *key, Oid relid)
{
	Relation	rel = RelationIdGetRelation(relid);
	bool		is_enabled = SessionReplicationRole != SESSION_REPLICATION_ROLE_REPLICA;

	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		if (rel->trigdesc->triggers[i].tgconstraint == key->deferral.constraint)
			is_enabled = trigger_is_enabled(&rel->trigdesc->triggers[i]);
	}
	RelationClose(rel);
	return is_enabled;
}

/* What the words of a function's body show of it. */
typedef struct Reach
{
	bool		is_unknown;
	bool		writes;
	bool		names_triggers; /* a table that has some, or rules */
	List	   *tables;
} Reach;

static bool
is_among(const char *word, const char *const *words)
{
	while (*words != NULL && strcmp(word, *words) != 0)
		words++;
	return *words != NULL;
}

/* It may name something in any schema. */
static void
note_word(Reach *reach, const char *word)
{
	static const char *const indirect[] = {"call", "do", "execute", "fetch", "move", "refresh",
	NULL};
	static const char *const writing[] = {"copy", "delete", "insert", "merge", "truncate", "update",
	NULL};
	CatCList   *relations = SearchSysCacheList1(RELNAMENSP, CStringGetDatum(word));
	CatCList   *functions = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(word));

	reach->is_unknown |= is_among(word, indirect);
	reach->writes |= is_among(word, writing);
	for (int i = 0; i < relations->n_members; i++)
	{
		Form_pg_class form = (Form_pg_class) GETSTRUCT(&relations->members[i]->tuple);

		if (form->oid < FirstNormalObjectId)
			continue;
		reach->tables = list_append_unique_oid(reach->tables, form->oid);
		reach->names_triggers |= form->relhastriggers || form->relhasrules;
		reach->is_unknown |= form->relkind == RELKIND_VIEW || form->relrowsecurity ||
			form->relhassubclass || form->relispartition;
	}
	for (int i = 0; i < functions->n_members; i++)
	{
		Form_pg_proc form = (Form_pg_proc) GETSTRUCT(&functions->members[i]->tuple);

		reach->is_unknown |= form->provolatile != PROVOLATILE_IMMUTABLE &&
			(form->oid >= FirstNormalObjectId || strstr(word, "_to_xml") != NULL);
	}
	ReleaseSysCacheList(functions);
	ReleaseSysCacheList(relations);
}

static void
note_source(Reach *reach, const char *source)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(source, &extra, &ScanKeywords, ScanKeywordTokens);
	core_YYSTYPE value;
	YYLTYPE		location;
	int			token;

	extra.escape_string_warning = false;
	while (!reach->is_unknown && (token = core_yylex(&value, &location, scanner)) != 0)
	{
		/* The keywords' tokens come after all others. */
		if (token == IDENTIFIER_TOKEN || token >= ScanKeywordTokens[0])
			note_word(reach, token == IDENTIFIER_TOKEN ? value.str : value.keyword);
	}
	scanner_finish(scanner);
}

/*
 * Most BEFORE triggers only fill in columns.  The words of a PL/pgSQL body are
 * enough to tell, and that lets the rows travel in batches.
 */
static Reach
reach_of(Oid function)
{
	HeapTuple	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;
	Reach		reach = {0};
	bool		isnull;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	form = (Form_pg_proc) GETSTRUCT(tuple);
	if (form->provolatile == PROVOLATILE_VOLATILE && form->prolang != INTERNALlanguageId)
	{
		Datum		source = SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosrc, &isnull);

		reach.is_unknown = form->prolang != get_language_oid("plpgsql", true);
		if (!reach.is_unknown)
			note_source(&reach, TextDatumGetCString(source));
	}
	ReleaseSysCache(tuple);
	return reach;
}

int
trigger_uses(Oid function, Oid relid)
{
	Reach		reach = reach_of(function);
	int			uses = reach.writes ? USES_WRITES : 0;
	ListCell   *cell;

	if (reach.is_unknown || (reach.writes && reach.names_triggers))
		return USES_TABLE | USES_DERIVED_ROWS | USES_WRITES;
	foreach(cell, reach.tables)
	{
		GlobalTable *table = table_get(lfirst_oid(cell));

		if (lfirst_oid(cell) == relid)
			uses |= USES_TABLE;
		if (table != NULL && table->follows_parent)
			uses |= USES_DERIVED_ROWS;
	}
	return uses;
}

/* Of the triggers that are AFTER, or are not, and have one of the TRIGGER_TYPE bits in "operations". */
static int
triggers_of_table_use(Oid owner, Oid relid, bool is_after, int operations)
{
	Relation	rel = relation_open(owner, AccessShareLock);
	TriggerDesc *triggers = CopyTriggerDesc(rel->trigdesc);
	int			uses = 0;
	ListCell   *cell;

	foreach(cell, rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ?
			(table_is_global(owner) ? distinctive_leaves(table_get(owner)) :
			 find_inheritance_children(owner, AccessShareLock)) : NIL)
		uses |= triggers_of_table_use(lfirst_oid(cell), relid, is_after, operations);
	relation_close(rel, AccessShareLock);
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (!trigger->tgisinternal && TRIGGER_FOR_AFTER(trigger->tgtype) == is_after &&
			(trigger->tgtype & operations))
			uses |= trigger_uses(trigger->tgfoid, relid);
	}
	return uses;
}

int
early_triggers_use(Oid owner, Oid relid)
{
	return triggers_of_table_use(owner, relid, false, TRIGGER_TYPE_EVENT_MASK);
}

int
late_triggers_use(Oid owner)
{
	return triggers_of_table_use(owner, InvalidOid, true, TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE);
}
