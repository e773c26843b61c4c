/*
 * definition_apply.c
 *		Receiving definitions: creating what is missing, comparing the rest.
 *
 * This runs as a superuser, since an owner need not have the rights to create
 * what it owns.  See forbid_user_code for what makes that safe.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/definition_parts.h"
#include "miscadmin.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "remote/codec.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/snapmgr.h"

/* Patterns for a literal of a type that has no operators of its own, and for its cast. */
#define LITERAL "(?:'(?:[^']|'')*'|NULL)::(?:character varying(?:\\(\\d+\\))?|cidr)"
#define LITERAL_CAST "::(?:text|inet)"

typedef struct Incoming
{
	char	   *label;
	List	   *parts;
	List	   *pending;		/* the parts that are to be applied */
	Oid			owner;			/* InvalidOid if it cannot have one */
	Oid			caller;			/* InvalidOid for a superuser */
	ObjectAddress object;		/* invalid until a new one is created */
	bool		is_new;
} Incoming;

static object_access_hook_type next_access_hook;

PG_FUNCTION_INFO_V1(ddb_define);

Part *
find_part(List *parts, PartKind kind, const char *name)
{
	ListCell   *cell;

	foreach(cell, parts)
	{
		Part	   *part = lfirst(cell);

		if (part->kind == kind && strcmp(part->name, name) == 0)
			return part;
	}
	return NULL;
}

static Oid
owner_in(List *parts)
{
	Part	   *part = find_part(parts, PART_OWNER, "owner");

	return part ? get_role_oid(part->text, false) : InvalidOid;
}

/* The array holds a label, kind, name and text for each part. */
static List *
read_definitions(ArrayType *array)
{
	List	   *definitions = NIL;
	Incoming   *incoming = NULL;
	Datum	   *fields;
	int			nfields;

	deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, &fields, NULL, &nfields);
	for (int i = 0; i + 3 < nfields; i += 4)
	{
		char	   *label = TextDatumGetCString(fields[i]);
		Part	   *part = palloc(sizeof(Part));

		if (incoming == NULL || strcmp(incoming->label, label) != 0)
		{
			incoming = palloc0(sizeof(Incoming));
			incoming->label = label;
			definitions = lappend(definitions, incoming);
		}
		part->kind = TextDatumGetCString(fields[i + 1])[0];
		part->name = TextDatumGetCString(fields[i + 2]);
		part->text = TextDatumGetCString(fields[i + 3]);
		incoming->parts = lappend(incoming->parts, part);
	}
	return definitions;
}

static void
report_difference(const Incoming *incoming, const char *detail)
{
	ereport(ERROR,
			errcode(incoming->object.classId == RelationRelationId ?
					ERRCODE_INVALID_TABLE_DEFINITION : ERRCODE_DUPLICATE_OBJECT),
			errmsg("%s has a different definition at site \"%s\"",
				   getObjectDescription(&incoming->object, false),
				   site_name(local_site())),
			errdetail_internal("%s", detail));
}

bool
part_is_compared(PartKind kind)
{
	return kind != PART_SETUP && kind != PART_OPTION && kind != PART_OWNER &&
		kind != PART_ACL && kind != PART_ROLE && kind != PART_REMARK;
}

/* The keys of a table that is global already were checked over all sites. */
static bool
can_be_added(const Incoming *incoming, PartKind kind)
{
	return kind == PART_INDEX || kind == PART_POLICY || kind == PART_REFERRER ||
		(kind == PART_FOREIGN_KEY && object_is_shared(incoming->object));
}

char *
unwrap(const char *sql, const char *pattern)
{
	return TextDatumGetCString(DirectFunctionCall4Coll(textregexreplace, C_COLLATION_OID,
													   CStringGetTextDatum(sql),
													   CStringGetTextDatum(pattern),
													   CStringGetTextDatum("\\1"),
													   CStringGetTextDatum("g")));
}

static RawStmt *
parse_statement(const char *sql)
{
	List	   *statements = raw_parser(sql, RAW_PARSE_DEFAULT);

	require_well_formed(statements != NIL, "definition");
	return linitial_node(RawStmt, statements);
}

/* An IN list of varchar is first printed with its array cast, and then with each element. */
static Node *
parse_part(const Part *part)
{
	char	   *sql = unwrap(part->text, "\\((" LITERAL ")\\)" LITERAL_CAST);

	sql = unwrap(sql, "\\((ARRAY\\[(?:" LITERAL "(?:, )?)+\\])\\)" LITERAL_CAST "\\[\\]");
	return parse_statement(sql)->stmt;
}

/* What is made from a definition may be printed otherwise, as BETWEEN within AND is. */
bool
parts_agree(const Part *a, const Part *b)
{
	return strcmp(a->text, b->text) == 0 ||
		(a->kind != PART_FACT && equal(parse_part(a), parse_part(b)));
}

static void
compare_part(Incoming *incoming, Part *part, List *existing)
{
	Part	   *found = find_part(existing, part->kind, part->name);

	if (found != NULL && !parts_agree(found, part))
		report_difference(incoming, psprintf("They differ in the %s.\nHere: %s\nThere: %s",
											 part->name, part->text, found->text));
	if (found == NULL && !can_be_added(incoming, part->kind))
		report_difference(incoming, psprintf("The %s is missing there.", part->name));
	if (found == NULL)
		incoming->pending = lappend(incoming->pending, part);
}

static void
compare_parts(Incoming *incoming, List *existing)
{
	ListCell   *cell;

	foreach(cell, incoming->parts)
	{
		Part	   *part = lfirst(cell);

		if (part_is_compared(part->kind))
			compare_part(incoming, part, existing);
		else if (part->kind == PART_ACL ||
				 (part->kind == PART_OWNER && owner_in(existing) != incoming->owner))
			incoming->pending = lappend(incoming->pending, part);
	}
	foreach(cell, existing)
	{
		Part	   *part = lfirst(cell);

		/* An index's expressions run as the owner, who must have chosen them. */
		if (part->kind == PART_INDEX && owner_in(existing) == incoming->owner)
			continue;
		if (part_is_compared(part->kind) && !find_part(incoming->parts, part->kind, part->name))
			report_difference(incoming, psprintf("The %s exists only there.", part->name));
	}
}

static void
check_may_adopt(const Incoming *incoming, Oid owner)
{
	if (!OidIsValid(incoming->caller))
		return;
	if (owner != incoming->owner ||
		(object_is_table(incoming->object) && !object_is_shared(incoming->object) &&
		 !has_privs_of_role(incoming->caller, owner)))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to adopt %s at site \"%s\"",
					   getObjectDescription(&incoming->object, false),
					   site_name(local_site())),
				errdetail("It belongs to role \"%s\" there.", GetUserNameFromId(owner, false)));
}

static void
examine_existing(Incoming *incoming)
{
	ObjectAddress object = incoming->object;
	List	   *existing;

	if (!same_object(object_whole(object), object) || !can_describe(object))
		report_difference(incoming, "It is an object of another kind there.");
	existing = describe_object(object);
	check_may_adopt(incoming, owner_in(existing));

	if (object_is_table(object) && !object_is_shared(object))
	{
		LockRelationOid(object.objectId, ShareUpdateExclusiveLock);
		existing = describe_object(object);
	}
	if (object.classId == RelationRelationId && relation_obstacle(object.objectId) != NULL)
		report_difference(incoming, psprintf("It cannot be global there, because %s.",
											 relation_obstacle(object.objectId)));
	compare_parts(incoming, existing);
}

static void
examine(Incoming *incoming)
{
	incoming->owner = owner_in(incoming->parts);
	incoming->object = object_lookup(incoming->label);
	incoming->is_new = !OidIsValid(incoming->object.objectId);
	if (incoming->is_new)
		incoming->pending = incoming->parts;
	else
		examine_existing(incoming);
}

/*
 * Merely defining an object can evaluate its expressions: constants are folded,
 * and a literal's domain is checked.  Every such call passes through here.
 */
static void
forbid_user_code(ObjectAccessType access, Oid classid, Oid objid, int subid, void *arg)
{
	if (access == OAT_FUNCTION_EXECUTE && superuser() &&
		!(object_is_built_in(object_address(classid, objid)) &&
		  func_volatile(objid) == PROVOLATILE_IMMUTABLE))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot send a definition that calls function %s while it is created",
					   format_procedure(objid)),
				errdetail("The function would run as a superuser at site \"%s\".",
						  site_name(local_site())));
	if (next_access_hook != NULL)
		next_access_hook(access, classid, objid, subid, arg);
}

/* A table that gets a constraint here is empty, or was checked as a whole. */
static void
skip_validation(Node *statement)
{
	Node	   *definition;

	if (!IsA(statement, AlterTableStmt))
		return;
	definition = linitial_node(AlterTableCmd, ((AlterTableStmt *) statement)->cmds)->def;
	if (definition != NULL && IsA(definition, Constraint))
	{
		Constraint *constraint = (Constraint *) definition;

		if (constraint->contype == CONSTR_CHECK || constraint->contype == CONSTR_FOREIGN)
			constraint->skip_validation = true;
	}
}

static void
run_statement(const char *sql)
{
	PlannedStmt *plan = makeNode(PlannedStmt);

	PushActiveSnapshot(GetTransactionSnapshot());
	plan->commandType = CMD_UTILITY;
	plan->utilityStmt = parse_analyze_fixedparams(parse_statement(sql), sql,
												  NULL, 0, NULL)->utilityStmt;
	require_well_formed(plan->utilityStmt != NULL, "definition");
	skip_validation(plan->utilityStmt);
	ProcessUtility(plan, sql, false, PROCESS_UTILITY_QUERY, NULL, NULL, None_Receiver, NULL);
	PopActiveSnapshot();
	CommandCounterIncrement();
}

static void
run_guarded(const char *sql)
{
	next_access_hook = object_access_hook;
	object_access_hook = forbid_user_code;
	PG_TRY();
	{
		run_statement(sql);
	}
	PG_FINALLY();
	{
		object_access_hook = next_access_hook;
	}
	PG_END_TRY();
}

static void
run_part(const Incoming *incoming, const char *sql)
{
	if (OidIsValid(incoming->owner) && !superuser_arg(incoming->owner))
		run_guarded(sql);
	else if (OidIsValid(incoming->caller) && strncmp(incoming->label, "EXTENSION ", 10) == 0)
	{
		/* Which extensions a role may install is for each server to say. */
		SavedRole	saved = role_assume(incoming->caller);

		run_statement(sql);
		role_restore(saved);
	}
	else
		run_statement(sql);
}

static void
apply_early_parts(Incoming *incoming)
{
	ListCell   *cell;

	foreach(cell, incoming->pending)
	{
		Part	   *part = lfirst(cell);

		if (part->kind == PART_CREATE || part->kind == PART_SETUP)
			run_part(incoming, part->text);
		else if (part->kind == PART_OWNER)
			run_part(incoming, psprintf("ALTER %s OWNER TO %s", incoming->label,
										quote_identifier(part->text)));
	}
	incoming->object = object_lookup(incoming->label);
	if (!OidIsValid(incoming->object.objectId))
		elog(ERROR, "%s was not created", incoming->label);
}

static bool
is_late(PartKind kind)
{
	return kind == PART_CONSTRAINT || kind == PART_INDEX || kind == PART_POLICY ||
		kind == PART_OPTION;
}

static void
apply_late_parts(Incoming *incoming)
{
	ListCell   *cell;

	foreach(cell, incoming->pending)
	{
		Part	   *part = lfirst(cell);

		if (is_late(part->kind))
			run_part(incoming, part->text);
	}
}

static void
apply_last_parts(Incoming *incoming)
{
	/* A schema that was here before also serves this site's local tables. */
	bool		keep_grants = !incoming->is_new &&
		incoming->object.classId == NamespaceRelationId;
	ListCell   *cell;

	foreach(cell, incoming->pending)
	{
		Part	   *part = lfirst(cell);

		if (part->kind == PART_FOREIGN_KEY || part->kind == PART_REMARK)
			run_part(incoming, part->text);
		else if (part->kind == PART_ACL)
			privileges_set(incoming->object, part, incoming->owner, keep_grants);
	}
	object_store(incoming->object);
}

/* By now a partition has all its table's keys and indexes, under their own names. */
static void
attach_partition(Incoming *incoming)
{
	ListCell   *cell;

	foreach(cell, incoming->pending)
	{
		if (((Part *) lfirst(cell))->kind == PART_PARTITION)
			run_part(incoming, ((Part *) lfirst(cell))->text);
	}
}

static void
definition_error_context(void *label)
{
	errcontext("definition of %s", (char *) label);
}

static void
for_each_definition(List *definitions, void (*step) (Incoming *))
{
	ErrorContextCallback *outer = error_context_stack;

	/* The outer context would quote the call, with every definition in it. */
	ErrorContextCallback context = {NULL, definition_error_context, NULL};
	ListCell   *cell;

	foreach(cell, definitions)
	{
		CHECK_FOR_INTERRUPTS();
		context.arg = ((Incoming *) lfirst(cell))->label;
		error_context_stack = &context;
		step(lfirst(cell));
		error_context_stack = outer;
	}
}

/* ddb.define(parts text[], caller text); the caller is "" for a superuser. */
Datum
ddb_define(PG_FUNCTION_ARGS)
{
	List	   *definitions = read_definitions(PG_GETARG_ARRAYTYPE_P(0));
	char	   *caller = text_to_cstring(PG_GETARG_TEXT_PP(1));
	ListCell   *cell;
	int			nest_level;

	if (!superuser())
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be superuser to define objects for another site"));
	(void) federation_require();

	/* Roles may have been committed since this transaction last looked. */
	AcceptInvalidationMessages();
	foreach(cell, definitions)
		((Incoming *) lfirst(cell))->caller = *caller ? get_role_oid(caller, false) : InvalidOid;

	nest_level = settings_pin();
	(void) set_config_option("check_function_bodies", "off", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	for_each_definition(definitions, examine);
	for_each_definition(definitions, apply_early_parts);
	for_each_definition(definitions, apply_late_parts);
	for_each_definition(definitions, apply_last_parts);
	for_each_definition(definitions, attach_partition);
	settings_unpin(nest_level);

	catalog_changed();
	PG_RETURN_VOID();
}
