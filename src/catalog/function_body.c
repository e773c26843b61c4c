/*
 * function_body.c
 *		What a user's function seems to use, whatever it is marked as.
 *
 * Functions that read tables or settings are often marked IMMUTABLE or PARALLEL SAFE,
 * which one server forgives.  Nothing records what a body uses, so its words are
 * looked up.  A false alarm only keeps the function in the caller's process.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/function_body.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/table.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parser.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgrprotos.h"
#include "utils/syscache.h"

typedef struct Findings
{
	List	   *functions;		/* that have been read */
	bool		needs_session;
	bool		needs_network;
	bool		reads_tables;
	const char *needs_origin;
	List	   *settings;		/* the names of those that it reads */
} Findings;

static const char *const session_words[] = {
	"current_date", "current_setting", "current_time", "current_timestamp", "currval", "execute",
	"lastval", "localtime", "localtimestamp", "nextval", "notify", "now", "pg_notify",
	"session_user", "set_config", "setval", "statement_timestamp", "transaction_timestamp",
};

static const char *const origin_words[] = {
	"application_name", "current_catalog", "current_database", "inet_client_addr", "inet_client_port",
	"pg_backend_pid", "pg_current_xact_id", "pg_settings", "session_user", "system_user", "txid_current",
};

static void read_function(Oid function, Findings *findings);

char *
function_source(Oid function)
{
	HeapTuple	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	char	   *source = NULL;
	Oid			language;
	bool		isnull;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	language = ((Form_pg_proc) GETSTRUCT(tuple))->prolang;
	if (!heap_attisnull(tuple, Anum_pg_proc_prosqlbody, NULL))
		source = TextDatumGetCString(DirectFunctionCall1(pg_get_function_sqlbody,
														 ObjectIdGetDatum(function)));
	else if (language != ClanguageId && language != INTERNALlanguageId)
		source = TextDatumGetCString(SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosrc, &isnull));
	ReleaseSysCache(tuple);
	return source;
}

static bool
is_word_character(char c)
{
	return isalnum((unsigned char) c) || c == '_' || IS_HIGHBIT_SET(c);
}

/* As a name, or NULL at the end.  Words in strings count too, as those may be SQL. */
static char *
next_word(const char **text)
{
	const char *start = *text;
	const char *end;
	char	   *word;

	while (*start != '\0' && *start != '"' && !is_word_character(*start))
		start++;
	if (*start == '\0')
		return NULL;
	if (*start == '"')
	{
		end = start + 1 + strcspn(start + 1, "\"\n");
		word = pnstrdup(start + 1, end - start - 1);

		/* A quote within a string must not hide the words after the string. */
		*text = strchr(word, '\'') != NULL ? start + 1 : end + (*end != '\0');
		truncate_identifier(word, (int) strlen(word), false);
		return word;
	}
	for (end = start; is_word_character(*end);)
		end++;
	*text = end;
	return downcase_truncate_identifier(start, (int) (end - start), false);
}

/* The search path is not known, so this takes those of all schemas. */
static void
consider_relations(const char *name, Findings *findings)
{
	CatCList   *relations = SearchSysCacheList1(RELNAMENSP, CStringGetDatum(name));
	bool		has_local = false;
	bool		has_global = false;

	for (int i = 0; i < relations->n_members; i++)
	{
		Form_pg_class form = (Form_pg_class) GETSTRUCT(&relations->members[i]->tuple);

		if (form->oid < FirstNormalObjectId || form->relkind == RELKIND_COMPOSITE_TYPE)
			continue;
		findings->needs_session = findings->reads_tables = true;
		findings->needs_network |= form->relkind == RELKIND_VIEW ||
			form->relkind == RELKIND_FOREIGN_TABLE || table_is_global(form->oid);
		has_global |= table_is_global(form->oid);
		has_local |= form->relkind == RELKIND_RELATION || form->relkind == RELKIND_PARTITIONED_TABLE;
	}
	if (has_local && !has_global)
		findings->needs_origin = name;
	ReleaseSysCacheList(relations);
}

static void
consider_functions(const char *name, Findings *findings)
{
	CatCList   *functions = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));

	for (int i = 0; i < functions->n_members; i++)
		read_function(((Form_pg_proc) GETSTRUCT(&functions->members[i]->tuple))->oid, findings);
	ReleaseSysCacheList(functions);
}

/* "rest" follows the word. */
static void
consider_setting(const char *word, const char *rest, Findings *findings)
{
	bool		is_call = strcmp(word, "current_setting") == 0;
	const char *end;

	if (!is_call && strcmp(word, "show") != 0)
		return;
	rest += strspn(rest, "( \t\r\n");
	if (is_call && *rest != '\'')
		findings->needs_origin = word;
	rest += strspn(rest, "'");
	for (end = rest; is_word_character(*end) || *end == '.';)
		end++;
	findings->settings = lappend(findings->settings, pnstrdup(rest, end - rest));
}

static void
read_function(Oid function, Findings *findings)
{
	bool		has_query = false;
	const char *text;
	const char *word;

	if (function < FirstNormalObjectId || list_member_oid(findings->functions, function))
		return;
	check_stack_depth();
	findings->functions = lappend_oid(findings->functions, function);
	text = function_source(function);

	while (text !=NULL && (word = next_word(&text)) != NULL)
	{
		consider_setting(word, text, findings);
		if (has_query)
			consider_relations(word, findings);
		if (text[strspn(text, " \t\r\n")] == '(')
			consider_functions(word, findings);
		for (int i = 0; i < lengthof(session_words); i++)
			findings->needs_session |= strcmp(word, session_words[i]) == 0;
		findings->reads_tables |= strcmp(word, "execute") == 0;
		for (int i = 0; i < lengthof(origin_words); i++)
		{
			if (strcmp(word, origin_words[i]) == 0)
				findings->needs_origin = word;
		}
		has_query |= strcmp(word, "from") == 0 || strcmp(word, "table") == 0 ||
			strcmp(word, "insert") == 0 || strcmp(word, "update") == 0;
	}
}

bool
function_needs_session(Oid function)
{
	Findings	findings = {0};

	read_function(function, &findings);
	return findings.needs_session;
}

const char *
function_needs_origin(Oid function, bool (*stays_here) (const char *setting))
{
	Findings	findings = {0};
	ListCell   *cell;

	read_function(function, &findings);
	foreach(cell, findings.settings)
	{
		if (stays_here(lfirst(cell)))
			return lfirst(cell);
	}
	return findings.needs_origin;
}

bool
function_needs_network(Oid function)
{
	Findings	findings = {0};

	read_function(function, &findings);
	return findings.needs_network;
}

bool
function_reads_tables(Oid function)
{
	Findings	findings = {0};

	read_function(function, &findings);
	return findings.reads_tables;
}

static bool
has_raw_subquery(Node *node, void *context)
{
	return node != NULL &&
		(IsA(node, SubLink) || (IsA(node, SelectStmt) && ((SelectStmt *) node)->fromClause != NIL) ||
		 raw_expression_tree_walker(node, has_raw_subquery, context));
}

bool
function_is_expression(Oid function)
{
	HeapTuple	tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));
	bool		isnull;
	Datum		stored = SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosqlbody, &isnull);
	Node	   *body = isnull ? (Node *) raw_parser(function_source(function), RAW_PARSE_DEFAULT) :
		stringToNode(TextDatumGetCString(stored));

	while (body != NULL && IsA(body, List) && list_length((List *) body) == 1)
		body = linitial((List *) body);
	if (body != NULL && IsA(body, RawStmt))
		return IsA(((RawStmt *) body)->stmt, SelectStmt) && !has_raw_subquery(((RawStmt *) body)->stmt, NULL);
	return body != NULL && IsA(body, Query) && ((Query *) body)->rtable == NIL && !((Query *) body)->hasSubLinks;
}
