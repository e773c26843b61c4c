/*
 * reach.c
 *		The tables that a call of a trigger's function may come to use.
 *
 * Most triggers fill in columns or keep a log.  The words of a body in SQL or PL/pgSQL
 * are enough to tell, if they are followed into the functions that they name, and into
 * all that a table runs when it is written.  A word may name something in any schema.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/sysattr.h"
#include "catalog/function_body.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/reach.h"
#include "catalog/table.h"
#include "commands/proclang.h"
#include "commands/trigger.h"
#include "common/keywords.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/scanner.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rowsecurity.h"
#include "utils/catcache.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/plancache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

/* The token of an identifier, as parser/scanner.h promises. */
#define IDENTIFIER_TOKEN 258

#define ANY_CHANGE (TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE)

/* Beside the TRIGGER_TYPE bits: an update of columns that other rows may refer to, or follow. */
#define CHANGES_KEYS 0x100

typedef struct Search
{
	TriggerReach reach;
	List	   *functions;		/* that have been read */
	List	   *written;		/* tables, */
	List	   *changes;		/* and how */
} Search;

typedef struct Token
{
	int			kind;
	const char *word;			/* empty unless it is a name or a keyword */
} Token;

static MemoryContext cache_context = NULL;
static List *cache = NIL;
static bool is_stale = false;

/* Plans may rest on what these tables were like.  In TopMemoryContext. */
static List *consulted = NIL;

static bool note_function(Oid function, void *search);
static void note_read(Search *search, Oid relid);
static void note_write(Search *search, Oid relid, int changes, List *assigned);

static bool
is_among(const char *word, const char *const *words)
{
	while (*words != NULL && strcmp(word, *words) != 0)
		words++;
	return *words != NULL;
}

static bool
note_expression(Node *node, void *search)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, note_expression, search, QTW_EXAMINE_RTES_BEFORE);
	if (!IsA(node, RangeTblEntry))
		return check_functions_in_node(node, note_function, search) ||
			expression_tree_walker(node, note_expression, search);
	if (((RangeTblEntry *) node)->rtekind == RTE_RELATION)
		note_read(search, ((RangeTblEntry *) node)->relid);
	return false;
}

static void
note_read(Search *search, Oid relid)
{
	List	   *expressions = NIL;
	Relation	rel;
	ListCell   *cell;

	check_stack_depth();
	if (list_member_oid(search->reach.tables, relid) || (rel = try_relation_open(relid, AccessShareLock)) == NULL)
		return;
	search->reach.tables = lappend_oid(search->reach.tables, relid);
	if (rel->rd_rel->relkind == RELKIND_VIEW)
		expressions = list_make1(get_view_query(rel));
	foreach(cell, rel->rd_rsdesc != NULL ? rel->rd_rsdesc->policies : NIL)
	{
		RowSecurityPolicy *policy = lfirst(cell);

		expressions = lappend(expressions, list_make2(policy->qual, policy->with_check_qual));
	}
	(void) note_expression((Node *) copyObject(expressions), search);
	if (rel->rd_rel->relispartition)
		note_read(search, get_partition_parent(relid, true));
	foreach(cell, find_inheritance_children(relid, NoLock))
		note_read(search, lfirst_oid(cell));
	relation_close(rel, AccessShareLock);
}

static void
note_domain(Search *search, Oid type)
{
	DomainConstraintRef *domain = palloc(sizeof(DomainConstraintRef));
	ListCell   *cell;

	InitDomainConstraintRef(type, domain, CurrentMemoryContext, false);
	foreach(cell, domain->constraints)
		(void) note_expression((Node *) ((DomainConstraintState *) lfirst(cell))->check_expr, search);
}

static void
note_defaults_and_checks(Search *search, Relation rel)
{
	TupleDesc	desc = RelationGetDescr(rel);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (column->attisdropped || column->attidentity)
			continue;
		(void) note_expression(build_column_default(rel, i + 1), search);
		if (get_typtype(column->atttypid) == TYPTYPE_DOMAIN)
			note_domain(search, column->atttypid);
	}
	for (int i = 0; desc->constr != NULL && i < desc->constr->num_check; i++)
		(void) note_expression(stringToNode(desc->constr->check[i].ccbin), search);
}

/* A BEFORE trigger may set any column. */
static bool
may_change_keys(Relation rel, List *assigned)
{
	Bitmapset  *keys = RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_KEY);
	GlobalTable *table = table_get(RelationGetRelid(rel));

	if (rel->trigdesc != NULL && rel->trigdesc->trig_update_before_row)
		return true;
	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), attnum - 1);

		if ((bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, keys) ||
			 (table != NULL && bms_is_member(attnum, table->placement_columns))) &&
			(column->attgenerated || list_member(assigned, makeString(NameStr(column->attname)))))
			return true;
	}
	return false;
}

/* A new key may fetch rows that wait for it. */
static void
note_key_trigger(Search *search, const Trigger *trigger, int changes)
{
	bool		is_of_parent = RI_FKey_trigger_type(trigger->tgfoid) == RI_TRIGGER_PK;
	bool		fires = (changes & CHANGES_KEYS) || (changes & trigger->tgtype & TRIGGER_TYPE_DELETE);

	if (!is_of_parent || (changes & TRIGGER_TYPE_INSERT))
		note_read(search, trigger->tgconstrrelid);
	if (is_of_parent && fires)
		note_write(search, trigger->tgconstrrelid, TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE | CHANGES_KEYS, NIL);
}

static bool
is_new_write(Search *search, Oid relid, int changes)
{
	for (int i = 0; i < list_length(search->written); i++)
	{
		if (list_nth_oid(search->written, i) == relid && (changes & ~list_nth_int(search->changes, i)) == 0)
			return false;
	}
	search->written = lappend_oid(search->written, relid);
	search->changes = lappend_int(search->changes, changes);
	return true;
}

/* "assigned" has the names of the columns that an update may set. */
static void
note_write(Search *search, Oid relid, int changes, List *assigned)
{
	Relation	rel = try_relation_open(relid, AccessShareLock);
	ListCell   *cell;

	check_stack_depth();
	if (rel == NULL)
		return;
	note_read(search, relid);
	search->reach.is_unknown |= rel->rd_rules != NULL;
	if ((changes & TRIGGER_TYPE_UPDATE) && may_change_keys(rel, assigned))
		changes |= CHANGES_KEYS;
	if (!search->reach.is_unknown && is_new_write(search, relid, changes))
	{
		TriggerDesc *triggers = CopyTriggerDesc(rel->trigdesc);

		note_defaults_and_checks(search, rel);
		for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
		{
			const Trigger *trigger = &triggers->triggers[i];

			if (RI_FKey_trigger_type(trigger->tgfoid) != RI_TRIGGER_NONE)
				note_key_trigger(search, trigger, changes);
			else if ((trigger->tgtype & changes) || rel->rd_rel->relispartition)
			{
				(void) note_function(trigger->tgfoid, search);
				(void) note_expression(trigger->tgqual ? stringToNode(trigger->tgqual) : NULL, search);
			}
		}
		foreach(cell, find_inheritance_children(relid, NoLock))
			note_write(search, lfirst_oid(cell), changes, assigned);
	}
	relation_close(rel, AccessShareLock);
}

static void
note_word(Search *search, const char *word, int changes, List *assigned)
{
	CatCList   *relations = SearchSysCacheList1(RELNAMENSP, CStringGetDatum(word));
	CatCList   *functions = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(word));

	for (int i = 0; i < relations->n_members; i++)
	{
		Form_pg_class form = (Form_pg_class) GETSTRUCT(&relations->members[i]->tuple);

		if (form->oid < FirstNormalObjectId || isOtherTempNamespace(form->relnamespace) ||
			!(RELKIND_HAS_TABLE_AM(form->relkind) || form->relkind == RELKIND_PARTITIONED_TABLE ||
			  form->relkind == RELKIND_VIEW || form->relkind == RELKIND_FOREIGN_TABLE))
			continue;
		if (changes != 0)
			note_write(search, form->oid, changes, assigned);
		else
			note_read(search, form->oid);
	}
	for (int i = 0; i < functions->n_members; i++)
		(void) note_function(((Form_pg_proc) GETSTRUCT(&functions->members[i]->tuple))->oid, search);
	ReleaseSysCacheList(functions);
	ReleaseSysCacheList(relations);
}

/* With an empty one at either end. */
static List *
tokens_of(const char *source)
{
	static Token edge = {';', ""};
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(source, &extra, &ScanKeywords, ScanKeywordTokens);
	List	   *tokens = list_make1(&edge);
	core_YYSTYPE value;
	YYLTYPE		location;
	int			kind;

	extra.escape_string_warning = false;
	while ((kind = core_yylex(&value, &location, scanner)) != 0)
	{
		Token	   *token = palloc(sizeof(Token));

		/* The keywords' tokens come after all others. */
		token->kind = kind;
		token->word = kind == IDENTIFIER_TOKEN ? value.str : kind >= ScanKeywordTokens[0] ? value.keyword : "";
		tokens = lappend(tokens, token);
	}
	scanner_finish(scanner);
	return lappend(tokens, &edge);
}

static const Token *
token_at(List *tokens, int i)
{
	return list_nth(tokens, Max(i, 0));
}

/* The words that could be columns in a SET clause, from there to the end of the statement. */
static List *
assigned_names(List *tokens, int start)
{
	List	   *names = NIL;
	bool		has_set = false;

	for (int i = start; token_at(tokens, i)->kind != ';'; i++)
	{
		const Token *before = token_at(tokens, i - 1);
		bool		is_first = strcmp(before->word, "set") == 0;

		has_set |= is_first;
		if (is_first || (has_set && (before->kind == ',' || before->kind == '(')))
			names = lappend(names, makeString(pstrdup(token_at(tokens, i)->word)));
	}
	return names;
}

/* What the statement that the word begins does to the table that it names next, or 0. */
static int
changes_of_verb(const char *word)
{
	static const char *const others[] = {"copy", "merge", "truncate", NULL};

	return strcmp(word, "insert") == 0 ? TRIGGER_TYPE_INSERT : strcmp(word, "update") == 0 ? TRIGGER_TYPE_UPDATE :
		strcmp(word, "delete") == 0 ? TRIGGER_TYPE_DELETE :
		is_among(word, others) ? ANY_CHANGE | TRIGGER_TYPE_TRUNCATE : 0;
}

static bool
runs_unseen_sql(const char *word, const char *next)
{
	static const char *const indirect[] = {"execute", "fetch", "move", "refresh", NULL};
	static const char *const on_conflict[] = {"nothing", "update", NULL};

	return is_among(word, indirect) || (strcmp(word, "do") == 0 && !is_among(next, on_conflict));
}

static void
note_source(Search *search, const char *source)
{
	static const char *const after_target[] = {"select", "set", "using", "values", "where", NULL};
	static const char *const rows[] = {"new", "old", NULL};
	List	   *tokens = tokens_of(source);
	List	   *assigned = NIL;
	int			changes = 0;

	for (int i = 1; i < list_length(tokens) - 1 && !search->reach.is_unknown; i++)
	{
		const Token *token = token_at(tokens, i);
		bool		is_field = token_at(tokens, i - 1)->kind == '.' && is_among(token_at(tokens, i - 2)->word, rows);

		if (token->kind == ';' || token->kind == '(' || is_among(token->word, after_target))
			changes = 0;
		if (token->word[0] == '\0' || is_field)
			continue;
		search->reach.is_unknown |= runs_unseen_sql(token->word, token_at(tokens, i + 1)->word);
		note_word(search, token->word, changes, assigned);
		if (changes_of_verb(token->word) != 0)
		{
			assigned = assigned_names(tokens, i);
			changes |= changes_of_verb(token->word) | (assigned != NIL ? TRIGGER_TYPE_UPDATE : 0);
			search->reach.writes = true;
		}
	}
}

/* Compiled code learns of a table only from its arguments, or as a trigger. */
static bool
could_use_tables(Form_pg_proc form)
{
	if (form->oid < FirstNormalObjectId)
		return strstr(NameStr(form->proname), "_to_xml") != NULL;
	return form->provolatile != PROVOLATILE_IMMUTABLE && form->prolang != INTERNALlanguageId &&
		(form->prolang != ClanguageId || form->pronargs > 0 || form->prorettype == TRIGGEROID);
}

static bool
note_function(Oid function, void *context)
{
	Search	   *search = context;
	HeapTuple	tuple;
	Form_pg_proc form;

	check_stack_depth();
	if (list_member_oid(search->functions, function) ||
		(tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function))) == NULL)
		return false;
	search->functions = lappend_oid(search->functions, function);
	form = (Form_pg_proc) GETSTRUCT(tuple);
	if (function >= FirstNormalObjectId &&
		(form->prolang == SQLlanguageId || form->prolang == get_language_oid("plpgsql", true)))
		note_source(search, function_source(function));
	else
		search->reach.is_unknown |= could_use_tables(form);
	ReleaseSysCache(tuple);
	return false;
}

static void
on_function_change(Datum arg, int cache_id, uint32 hash)
{
	is_stale = true;
	list_free(consulted);
	consulted = NIL;
	ResetPlanCache();
}

static void
on_relation_change(Datum arg, Oid relid)
{
	is_stale = true;
	if (list_member_oid(consulted, relid))
		on_function_change(arg, PROCOID, 0);
}

/* A trigger's function that is not VOLATILE keeps the snapshot of its statement. */
static TriggerReach *
find_reach(Oid function)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb reach", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Search		search = {.reach.function = function};
	TriggerReach *reach;
	ListCell   *cell;

	if (func_volatile(function) == PROVOLATILE_VOLATILE)
		(void) note_function(function, &search);
	foreach(cell, search.reach.tables)
	{
		if (isAnyTempNamespace(get_rel_namespace(lfirst_oid(cell))))
			continue;
		MemoryContextSwitchTo(TopMemoryContext);
		consulted = list_append_unique_oid(consulted, lfirst_oid(cell));
		MemoryContextSwitchTo(context);
	}
	MemoryContextSwitchTo(cache_context);
	reach = palloc(sizeof(TriggerReach));
	*reach = search.reach;
	reach->tables = list_copy(reach->tables);
	cache = lappend(cache, reach);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return reach;
}

const TriggerReach *
trigger_reach(Oid function)
{
	ListCell   *cell;

	if (cache_context == NULL)
	{
		cache_context = AllocSetContextCreate(TopMemoryContext, "ddb reaches", ALLOCSET_SMALL_SIZES);
		CacheRegisterRelcacheCallback(on_relation_change, 0);
		CacheRegisterSyscacheCallback(PROCOID, on_function_change, 0);
	}
	if (is_stale)
	{
		MemoryContextReset(cache_context);
		cache = NIL;
		is_stale = false;
	}
	foreach(cell, cache)
	{
		if (((TriggerReach *) lfirst(cell))->function == function)
			return lfirst(cell);
	}
	return find_reach(function);
}
