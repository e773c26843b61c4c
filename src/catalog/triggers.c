/*
 * triggers.c
 *		What a table's triggers mean for where its writes can run.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/transam.h"
#include "catalog/partitions.h"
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
	Relation	rel = relation_open(relid, NoLock);
	bool		is_enabled = SessionReplicationRole != SESSION_REPLICATION_ROLE_REPLICA;

	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		if (rel->trigdesc->triggers[i].tgconstraint == key->deferral.constraint)
			is_enabled = trigger_is_enabled(&rel->trigdesc->triggers[i]);
	}
	relation_close(rel, NoLock);
	return is_enabled;
}

static bool
is_writing_word(const char *word)
{
	static const char *const words[] = {"call", "copy", "delete", "do", "execute", "fetch",
	"insert", "merge", "move", "refresh", "truncate", "update"};

	for (int i = 0; i < lengthof(words); i++)
	{
		if (strcmp(word, words[i]) == 0)
			return true;
	}
	return false;
}

/* In any schema. */
static bool
may_name_way_to_table(const char *word, Oid relid)
{
	CatCList   *relations = SearchSysCacheList1(RELNAMENSP, CStringGetDatum(word));
	CatCList   *functions = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(word));
	bool		may = false;

	for (int i = 0; i < relations->n_members; i++)
	{
		Form_pg_class form = (Form_pg_class) GETSTRUCT(&relations->members[i]->tuple);

		may |= form->oid >= FirstNormalObjectId &&
			(form->oid == relid || form->relkind == RELKIND_VIEW || form->relrowsecurity ||
			 form->relhassubclass || form->relispartition);
	}
	for (int i = 0; i < functions->n_members; i++)
	{
		Form_pg_proc form = (Form_pg_proc) GETSTRUCT(&functions->members[i]->tuple);

		may |= form->provolatile != PROVOLATILE_IMMUTABLE &&
			(form->oid >= FirstNormalObjectId || strstr(word, "_to_xml") != NULL);
	}
	ReleaseSysCacheList(functions);
	ReleaseSysCacheList(relations);
	return may;
}

static bool
source_may_use_table(const char *source, Oid relid)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(source, &extra, &ScanKeywords, ScanKeywordTokens);
	core_YYSTYPE value;
	YYLTYPE		location;
	bool		may = false;
	int			token;

	extra.escape_string_warning = false;
	while (!may && (token = core_yylex(&value, &location, scanner)) != 0)
	{
		const char *word = token == IDENTIFIER_TOKEN ? value.str : NULL;

		/* The keywords' tokens come after all others. */
		if (token >= ScanKeywordTokens[0])
			word = value.keyword;
		may = word != NULL && (is_writing_word(word) || may_name_way_to_table(word, relid));
	}
	scanner_finish(scanner);
	return may;
}

/*
 * Most BEFORE triggers only fill in columns.  The words of a PL/pgSQL body are
 * enough to tell, and that lets the rows travel in batches.
 */
bool
trigger_may_use_table(Oid function, Oid relid)
{
	HeapTuple	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;
	bool		isnull;
	bool		may;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	form = (Form_pg_proc) GETSTRUCT(tuple);
	may = form->provolatile == PROVOLATILE_VOLATILE && form->prolang != INTERNALlanguageId;
	if (may && form->prolang == get_language_oid("plpgsql", true))
	{
		Datum		source = SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosrc, &isnull);

		may = source_may_use_table(TextDatumGetCString(source), relid);
	}
	ReleaseSysCache(tuple);
	return may;
}

bool
has_watching_trigger(Oid relid)
{
	Relation	rel = relation_open(relid, AccessShareLock);
	TriggerDesc *triggers = CopyTriggerDesc(rel->trigdesc);

	relation_close(rel, AccessShareLock);
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		if (TRIGGER_FOR_BEFORE(triggers->triggers[i].tgtype) &&
			trigger_may_use_table(triggers->triggers[i].tgfoid, relid))
			return true;
	}
	return false;
}
