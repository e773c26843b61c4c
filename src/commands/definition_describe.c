/*
 * definition_describe.c
 *		Writing down an object's definition.
 *
 * Each query takes the object's OID and label, and returns parts as (kind,
 * name, text).  Nothing in a description may depend on OIDs or column numbers.
 * Catalog columns that only some versions have are read through to_jsonb.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_sequence.h"
#include "catalog/pg_ts_config.h"
#include "catalog/pg_ts_dict.h"
#include "catalog/pg_type.h"
#include "catalog/sequence.h"
#include "catalog/session.h"
#include "commands/definition_parts.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

typedef struct PartQuery
{
	const char *sql;
	SPIPlanPtr	plan;
} PartQuery;

/* A COLLATE clause, unless it would name the collation of the type. */
#define COLLATE_CLAUSE(collation, type) \
	"(SELECT 'COLLATE ' || " collation "::regcollation FROM pg_type base" \
	" WHERE base.oid = " type " AND base.typcollation <> " collation ")"

/* The same parts for every catalog that has owners and privileges. */
#define OWNER_AND_ACL(catalog, owner, acl) \
	"SELECT 'w', 'owner', pg_get_userbyid(" owner ")::text FROM " catalog \
	" WHERE oid = $1" \
	" UNION ALL SELECT 'a', '', coalesce(" acl "::text, '') FROM " catalog \
	" WHERE oid = $1" \
	" UNION ALL SELECT 'u', '', pg_get_userbyid(role)::text FROM " catalog "," \
	" aclexplode(nullif(" acl ", '{}')), unnest(ARRAY[grantor, grantee]) role" \
	" WHERE oid = $1 AND role <> 0" \
	" UNION ALL " COMMENT_ON(catalog)

#define COMMENT_ON(catalog) \
	"SELECT 'o', 'comment', format('COMMENT ON %s IS %L', $2, description)" \
	" FROM pg_description" \
	" WHERE (objoid, classoid, objsubid) = ($1, '" catalog "'::regclass, 0)"

#define LIVE_COLUMNS "attrelid = $1 AND attnum > 0 AND NOT attisdropped"

#define OPTION_LIST(options, prefix) \
	"(SELECT string_agg(format('" prefix "%I = %L', option_name, option_value)," \
	" ', ' ORDER BY option_name) FROM pg_options_to_table(" options "))"

static PartQuery schema_query = {
	"SELECT 'c', 'definition', 'CREATE ' || $2"
	" UNION ALL " OWNER_AND_ACL("pg_namespace", "nspowner", "nspacl")
};

static PartQuery extension_query = {
	"SELECT 'c', 'definition', format('CREATE %s SCHEMA %s VERSION %L', $2,"
	"   extnamespace::regnamespace, extversion)"
	" FROM pg_extension WHERE oid = $1"
};

static PartQuery collation_query = {
	"SELECT 'c', 'definition', format('CREATE %s (%s)', $2, concat_ws(', ',"
	"   'provider = ' || CASE collprovider WHEN 'i' THEN 'icu'"
	"     WHEN 'b' THEN 'builtin' ELSE 'libc' END,"
	"   'deterministic = ' || collisdeterministic,"
	"   CASE WHEN collprovider = 'c'"
	"     THEN format('lc_collate = %L, lc_ctype = %L', collcollate, collctype)"
	"     ELSE format('locale = %L',"
	"       coalesce(j ->> 'colllocale', j ->> 'colliculocale')) END,"
	"   'rules = ' || quote_literal(j ->> 'collicurules')))"
	" FROM pg_collation c, to_jsonb(c) j WHERE oid = $1"
	" UNION ALL SELECT 'w', 'owner', pg_get_userbyid(collowner)::text"
	" FROM pg_collation WHERE oid = $1"
	" UNION ALL " COMMENT_ON("pg_collation")
};

static PartQuery enum_query = {
	"SELECT 'c', 'definition', format('CREATE %s AS ENUM (%s)', $2,"
	"   string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder))"
	" FROM pg_enum WHERE enumtypid = $1"
};

/* Adding a valid constraint afterward would evaluate it. */
static PartQuery domain_query = {
	"SELECT 'c', 'definition', concat_ws(' ', 'CREATE DOMAIN', oid::regtype,"
	"   'AS', format_type(typbasetype, typtypmod),"
	COLLATE_CLAUSE("t.typcollation", "t.typbasetype") ","
	"   'DEFAULT (' || pg_get_expr(typdefaultbin, 0) || ')',"
	"   CASE WHEN typnotnull THEN 'NOT NULL' END,"
	"   (SELECT string_agg(format('CONSTRAINT %I %s', conname,"
	"      pg_get_constraintdef(c.oid)), ' ' ORDER BY conname)"
	"    FROM pg_constraint c"
	"    WHERE contypid = $1 AND contype = 'c' AND convalidated))"
	" FROM pg_type t WHERE oid = $1"
	" UNION ALL SELECT 's', format('constraint %I', conname),"
	"   format('ALTER DOMAIN %s ADD CONSTRAINT %I %s', $1::regtype, conname,"
	"     pg_get_constraintdef(oid))"
	" FROM pg_constraint WHERE contypid = $1 AND NOT convalidated"
};

static PartQuery composite_query = {
	"SELECT 'c', 'definition', format('CREATE %s AS (%s)', $2,"
	"   string_agg(concat_ws(' ', quote_ident(attname),"
	"     format_type(atttypid, atttypmod),"
	COLLATE_CLAUSE("attcollation", "atttypid") "), ', ' ORDER BY attnum))"
	" FROM pg_type t JOIN pg_attribute ON attrelid = typrelid"
	" WHERE t.oid = $1 AND NOT attisdropped"
};

static PartQuery range_query = {
	"SELECT 'c', 'definition', format('CREATE %s AS RANGE (%s)', $2,"
	"   concat_ws(', ', 'subtype = ' || rngsubtype::regtype,"
	"     format('subtype_opclass = %s.%I', opcnamespace::regnamespace, opcname),"
	"     'collation = ' || nullif(rngcollation, 0)::regcollation,"
	"     'subtype_diff = ' || nullif(rngsubdiff::oid, 0)::regproc,"
	"     'multirange_type_name = ' || rngmultitypid::regtype))"
	" FROM pg_range JOIN pg_opclass c ON c.oid = rngsubopc WHERE rngtypid = $1"
};

static PartQuery type_rights_query = {
	OWNER_AND_ACL("pg_type", "typowner", "typacl")
};

static PartQuery function_query = {
	"SELECT 'c', 'definition', pg_get_functiondef($1)"
};

static PartQuery aggregate_query = {
	"SELECT 'c', 'definition', format('CREATE AGGREGATE %s.%I (%s) (%s)',"
	"   pronamespace::regnamespace, proname,"
	"   coalesce(nullif(pg_get_function_arguments($1), ''), '*'),"
	"   concat_ws(', ', 'sfunc = ' || aggtransfn,"
	"     'stype = ' || aggtranstype::regtype, 'sspace = ' || aggtransspace,"
	"     'initcond = ' || quote_literal(agginitval),"
	"     'finalfunc = ' || nullif(aggfinalfn::oid, 0)::regproc,"
	"     'finalfunc_extra = ' || aggfinalextra,"
	"     'finalfunc_modify = ' || (modes ->> aggfinalmodify::text),"
	"     'combinefunc = ' || nullif(aggcombinefn::oid, 0)::regproc,"
	"     'serialfunc = ' || nullif(aggserialfn::oid, 0)::regproc,"
	"     'deserialfunc = ' || nullif(aggdeserialfn::oid, 0)::regproc,"
	"     'msfunc = ' || nullif(aggmtransfn::oid, 0)::regproc,"
	"     'minvfunc = ' || nullif(aggminvtransfn::oid, 0)::regproc,"
	"     'mstype = ' || nullif(aggmtranstype, 0)::regtype,"
	"     'msspace = ' || nullif(aggmtransspace, 0),"
	"     'minitcond = ' || quote_literal(aggminitval),"
	"     'mfinalfunc = ' || nullif(aggmfinalfn::oid, 0)::regproc,"
	"     'mfinalfunc_extra = ' || aggmfinalextra,"
	"     'mfinalfunc_modify = ' || (modes ->> aggmfinalmodify::text),"
	"     (SELECT format('sortop = OPERATOR(%s.%s)', oprnamespace::regnamespace,"
	"        oprname) FROM pg_operator o WHERE o.oid = aggsortop),"
	"     'parallel = ' || CASE proparallel WHEN 's' THEN 'safe'"
	"       WHEN 'r' THEN 'restricted' ELSE 'unsafe' END,"
	"     CASE WHEN aggkind = 'h' THEN 'hypothetical' END))"
	" FROM pg_aggregate JOIN pg_proc p ON p.oid = aggfnoid,"
	"   jsonb_object('{r,read_only,s,shareable,w,read_write}') modes"
	" WHERE p.oid = $1"
};

static PartQuery function_rights_query = {
	OWNER_AND_ACL("pg_proc", "proowner", "proacl")
};

/* A commutator or negator would be a second object; both are only hints. */
static PartQuery operator_query = {
	"SELECT 'c', 'definition', format('CREATE OPERATOR %s.%s (%s)',"
	"   oprnamespace::regnamespace, oprname,"
	"   concat_ws(', ', 'function = ' || oprcode,"
	"     'leftarg = ' || nullif(oprleft, 0)::regtype,"
	"     'rightarg = ' || oprright::regtype,"
	"     'restrict = ' || nullif(oprrest::oid, 0)::regproc,"
	"     'join = ' || nullif(oprjoin::oid, 0)::regproc))"
	" FROM pg_operator WHERE oid = $1"
	" UNION ALL SELECT 'w', 'owner', pg_get_userbyid(oprowner)::text"
	" FROM pg_operator WHERE oid = $1"
	" UNION ALL " COMMENT_ON("pg_operator")
};

static PartQuery cast_query = {
	"SELECT 'c', 'definition', concat_ws(' ', 'CREATE', $2,"
	"   CASE castmethod WHEN 'f' THEN 'WITH FUNCTION ' || castfunc::regprocedure"
	"     WHEN 'i' THEN 'WITH INOUT' ELSE 'WITHOUT FUNCTION' END,"
	"   CASE castcontext WHEN 'a' THEN 'AS ASSIGNMENT'"
	"     WHEN 'i' THEN 'AS IMPLICIT' END)"
	" FROM pg_cast WHERE oid = $1"
};

static PartQuery dictionary_query = {
	"SELECT 'c', 'definition', format('CREATE %s (%s)', $2, concat_ws(', ',"
	"   format('template = %s.%I', tmplnamespace::regnamespace, tmplname), dictinitoption))"
	" FROM pg_ts_dict d JOIN pg_ts_template t ON t.oid = dicttemplate WHERE d.oid = $1"
	" UNION ALL SELECT 'w', 'owner', pg_get_userbyid(dictowner)::text"
	" FROM pg_ts_dict WHERE oid = $1"
	" UNION ALL " COMMENT_ON("pg_ts_dict")
};

static PartQuery configuration_query = {
	"SELECT 'c', 'definition', format('CREATE %s (parser = %s.%I)', $2,"
	"   prsnamespace::regnamespace, prsname)"
	" FROM pg_ts_config c JOIN pg_ts_parser p ON p.oid = cfgparser WHERE c.oid = $1"
	" UNION ALL SELECT 'c', 'mapping for ' || alias, format('ALTER %s ADD MAPPING FOR %I WITH %s',"
	"   $2, alias, string_agg(mapdict::regdictionary::text, ', ' ORDER BY mapseqno))"
	" FROM pg_ts_config c JOIN pg_ts_config_map ON mapcfg = c.oid, ts_token_type(cfgparser)"
	" WHERE c.oid = $1 AND tokid = maptokentype GROUP BY alias"
	" UNION ALL SELECT 'w', 'owner', pg_get_userbyid(cfgowner)::text"
	" FROM pg_ts_config WHERE oid = $1"
	" UNION ALL " COMMENT_ON("pg_ts_config")
};

/* An identity column's sequence is made by its table. */
static PartQuery sequence_query = {
	"WITH owner AS (SELECT deptype, format('%s.%I', attrelid::regclass, attname) AS name"
	"   FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)"
	"   WHERE (classid, objid, refclassid) ="
	"     ('pg_class'::regclass, $1, 'pg_class'::regclass))"
	" SELECT 'c', 'definition', concat_ws(' ', 'CREATE',"
	"   CASE WHEN relpersistence = 'u' THEN 'UNLOGGED' END, $2,"
	"   'AS', seqtypid::regtype)"
	" FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid"
	" WHERE seqrelid = $1 AND NOT EXISTS (SELECT FROM owner WHERE deptype = 'i')"
	" UNION ALL SELECT 's', 'owning column', format('ALTER %s OWNED BY %s', $2, name)"
	" FROM owner WHERE deptype = 'a'"
};

/* PostgreSQL prints the marks of CYCLE with casts, which its grammar does not take there. */
#define CYCLE_MARK "('(?:[^']|'')*')::([a-z0-9 ]+)"
#define VIEW_TEXT \
	"(SELECT CASE WHEN strpos(ev_action, '{CTECYCLECLAUSE') = 0 THEN pg_get_viewdef($1)" \
	"   ELSE regexp_replace(pg_get_viewdef($1), $$ TO " CYCLE_MARK " DEFAULT " CYCLE_MARK " USING $$," \
	"     $$ TO \\2 \\1 DEFAULT \\4 \\3 USING $$, 'g') END" \
	" FROM pg_rewrite WHERE ev_class = $1 AND ev_type = '1')"

static PartQuery view_query = {
	"SELECT 'c', 'definition', concat_ws(' ', 'CREATE', $2,"
	"   'WITH (' || " OPTION_LIST("reloptions", "") " || ')',"
	"   'AS', " VIEW_TEXT ")"
	" FROM pg_class WHERE oid = $1"
};

static PartQuery materialized_view_query = {
	"SELECT 'c', 'definition', format('CREATE %s AS %s WITH NO DATA', $2,"
	"   rtrim(" VIEW_TEXT ", ';'))"
};

static PartQuery table_query = {
	"SELECT 'c', 'columns', format('CREATE %s%s (%s)%s%s',"
	"   CASE WHEN relpersistence = 'u' THEN 'UNLOGGED ' END, $2,"
	"   (SELECT string_agg(concat_ws(' ', quote_ident(attname),"
	"      format_type(atttypid, atttypmod),"
	COLLATE_CLAUSE("attcollation", "atttypid") ","
	"      (SELECT format('GENERATED ALWAYS AS (%s) %s', pg_get_expr(adbin, $1),"
	"         CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END)"
	"       FROM pg_attrdef"
	"       WHERE (adrelid, adnum) = ($1, attnum) AND attgenerated <> '')),"
	"      ', ' ORDER BY attnum)"
	"    FROM pg_attribute WHERE " LIVE_COLUMNS "),"
	"   ' PARTITION BY ' || pg_get_partkeydef($1), ' USING ' || quote_ident(amname))"
	" FROM pg_class c LEFT JOIN pg_am a ON a.oid = relam WHERE c.oid = $1"
	" UNION ALL SELECT 'x', 'partition bound',"
	"   format('ALTER TABLE %s ATTACH PARTITION %s %s', inhparent::regclass, $1::regclass,"
	"     pg_get_expr(relpartbound, $1))"
	" FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE inhrelid = $1"
	" UNION ALL SELECT 'r', 'partition ' || inhrelid::regclass, ''"
	" FROM pg_inherits WHERE inhparent = $1"
};

/* From version 18 on, NOT NULL is a constraint that may have any name. */
static PartQuery not_null_query = {
	"SELECT 'n', 'constraint', format('ALTER %s ADD CONSTRAINT %I %s', $2,"
	"   conname, pg_get_constraintdef(k.oid))"
	" FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid"
	"   JOIN pg_attribute ON (attrelid, attnum) = (conrelid, conkey[1])"
	" WHERE conrelid = $1 AND contype = 'n' AND (connoinherit OR NOT convalidated"
	"   OR conname <> format('%s_%s_not_null', relname, attname))"
	" UNION ALL SELECT 'c', format('NOT NULL on column %I', attname),"
	"   format('ALTER %s ALTER %I SET NOT NULL', $2, attname)"
	" FROM pg_attribute WHERE " LIVE_COLUMNS " AND attnotnull"
	"   AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1"
	"     AND contype = 'n' AND conkey[1] = attnum AND NOT convalidated)"
};

static PartQuery identity_query = {
	"SELECT 'c', format('identity of column %I', attname),"
	"   format('ALTER %s ALTER %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s)',"
	"     $2, attname,"
	"     CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END,"
	"     objid::regclass)"
	" FROM pg_attribute JOIN pg_depend ON (refobjid, refobjsubid) = (attrelid, attnum)"
	" WHERE " LIVE_COLUMNS " AND attidentity <> '' AND deptype = 'i'"
	"   AND classid = 'pg_class'::regclass AND refclassid = classid"
};

/*
 * Unique keys come early, as a view's GROUP BY may rely on one.  A foreign key's
 * copies for the partitions that it refers to are made with it.  Keys go in order
 * of age, which is the order that PostgreSQL checks them in.
 */
static PartQuery key_query = {
	"(SELECT CASE WHEN contype = 'f' THEN 'f' WHEN contype = 'c' OR conexclop IS NOT NULL"
	"     THEN 's' ELSE 'c' END,"
	"   format('constraint %I', conname),"
	"   format('ALTER %s ADD CONSTRAINT %I %s', $2, conname,"
	"     pg_get_constraintdef(oid))"
	" FROM pg_constraint WHERE conrelid = $1 AND contype NOT IN ('n', 't')"
	"   AND conparentid NOT IN (SELECT oid FROM pg_constraint WHERE conrelid = $1)"
	" ORDER BY oid)"
	" UNION ALL SELECT CASE WHEN indisunique THEN 's' ELSE 'i' END,"
	"   'index ' || indexrelid::regclass, pg_get_indexdef(indexrelid)"
	" FROM pg_index WHERE indrelid = $1 AND indisvalid AND NOT EXISTS"
	"   (SELECT FROM pg_constraint"
	"    WHERE conrelid = $1 AND conindid = indexrelid AND contype <> 'f')"
	" UNION ALL SELECT 'r',"
	"   format('foreign key %I of table %s', conname, conrelid::regclass), ''"
	" FROM pg_constraint WHERE confrelid = $1 AND conparentid = 0"
};

static PartQuery policy_query = {
	"SELECT 'p', 'row security', format('ALTER %s ENABLE ROW LEVEL SECURITY', $2)"
	" FROM pg_class WHERE oid = $1 AND relrowsecurity"
	" UNION ALL SELECT 'p', 'forced row security',"
	"   format('ALTER %s FORCE ROW LEVEL SECURITY', $2)"
	" FROM pg_class WHERE oid = $1 AND relforcerowsecurity"
	" UNION ALL SELECT 'p', format('policy %I', polname), concat_ws(' ',"
	"   'CREATE POLICY', quote_ident(polname), 'ON', $1::regclass,"
	"   CASE WHEN NOT polpermissive THEN 'AS RESTRICTIVE' END,"
	"   'FOR', CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT'"
	"     WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,"
	"   (SELECT 'TO ' || string_agg(quote_ident(rolname), ', ' ORDER BY rolname)"
	"    FROM pg_roles r WHERE r.oid = ANY (polroles)),"
	"   'USING (' || pg_get_expr(polqual, $1) || ')',"
	"   'WITH CHECK (' || pg_get_expr(polwithcheck, $1) || ')')"
	" FROM pg_policy WHERE polrelid = $1"
	" UNION ALL SELECT 'u', '', pg_get_userbyid(role)::text"
	" FROM pg_policy, unnest(polroles) role WHERE polrelid = $1 AND role <> 0"
};

static PartQuery rule_query = {
	"SELECT 'p', format('rule %I', rulename), pg_get_ruledef(oid)"
	" FROM pg_rewrite WHERE ev_class = $1 AND ev_type <> '1'"
	" UNION ALL SELECT 'p', format('state of rule %I', rulename),"
	"   format('ALTER TABLE %s %s RULE %I', $1::regclass, CASE ev_enabled WHEN 'D' THEN 'DISABLE'"
	"     WHEN 'A' THEN 'ENABLE ALWAYS' ELSE 'ENABLE REPLICA' END, rulename)"
	" FROM pg_rewrite WHERE ev_class = $1 AND ev_enabled <> 'O'"
};

static PartQuery statistics_query = {
	"WITH s AS (SELECT *, format('STATISTICS %s.%I', stxnamespace::regnamespace, stxname) AS label"
	"   FROM pg_statistic_ext WHERE stxrelid = $1)"
	" SELECT 'i', label, pg_get_statisticsobjdef(oid) FROM s"
	" UNION ALL SELECT 'i', 'owner of ' || label,"
	"   format('ALTER %s OWNER TO %s', label, stxowner::regrole) FROM s"
	" UNION ALL SELECT 'u', '', pg_get_userbyid(stxowner)::text FROM s"
	" UNION ALL SELECT 'o', 'target', format('ALTER %s SET STATISTICS %s', label, stxstattarget)"
	" FROM s WHERE stxstattarget >= 0"
};

/* On a relation's indexes, constraints and the like. */
static PartQuery remark_query = {
	"SELECT DISTINCT 'l', 'comment', format('COMMENT ON %s %s IS %L',"
	"   regexp_replace(type, '^table | object$', ''), identity, description)"
	" FROM (SELECT classid, objid FROM pg_depend"
	"     WHERE (refclassid, refobjid, deptype) = ('pg_class'::regclass, $1, 'a')"
	"   UNION SELECT 'pg_class'::regclass, indexrelid FROM pg_index WHERE indrelid = $1) piece"
	"   JOIN pg_description ON (classoid, objoid, objsubid) = (classid, objid, 0),"
	"   pg_identify_object(classid, objid, 0)"
	" WHERE type IN ('index', 'table constraint', 'policy', 'rule', 'statistics object')"
	"   AND NOT EXISTS (SELECT FROM pg_index WHERE indexrelid = objid AND NOT indisvalid"
	"     AND type = 'index')"
};

static PartQuery trigger_query = {
	"SELECT 'p', format('trigger %I', tgname), pg_get_triggerdef(oid)"
	" FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal AND tgparentid = 0"
	" UNION ALL SELECT CASE tgparentid WHEN 0 THEN 'p' ELSE 'x' END,"
	"   format('state of trigger %I', tgname),"
	"   format('ALTER %s %s TRIGGER %I', $2, CASE tgenabled WHEN 'D' THEN 'DISABLE'"
	"     WHEN 'A' THEN 'ENABLE ALWAYS' ELSE 'ENABLE REPLICA' END, tgname)"
	" FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal AND tgenabled <> 'O'"
	" UNION ALL SELECT 'o', 'comment',"
	"   format('COMMENT ON TRIGGER %I ON %s IS %L', tgname, $1::regclass, comment)"
	" FROM pg_trigger, obj_description(oid, 'pg_trigger') comment"
	" WHERE tgrelid = $1 AND tgparentid = 0 AND comment IS NOT NULL"
};

static PartQuery storage_query = {
	"SELECT 'o', 'storage', format('ALTER %s %s', $2, action) FROM ("
	"   SELECT unnest(ARRAY["
	"     'SET (' || " OPTION_LIST("c.reloptions", "") " || ')',"
	"     'SET (' || " OPTION_LIST("toast.reloptions", "toast.") " || ')',"
	"     'REPLICA IDENTITY ' ||"
	"       CASE c.relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' END])"
	"   FROM pg_class c LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid"
	"   WHERE c.oid = $1"
	"   UNION ALL SELECT format('REPLICA IDENTITY USING INDEX %I', relname)"
	"   FROM pg_index JOIN pg_class c ON c.oid = indexrelid"
	"   WHERE indrelid = $1 AND indisreplident"
	"   UNION ALL SELECT format('CLUSTER ON %I', relname)"
	"   FROM pg_index JOIN pg_class c ON c.oid = indexrelid"
	"   WHERE indrelid = $1 AND indisclustered"
	"   UNION ALL SELECT format('ALTER %I SET ', attname) || unnest(ARRAY["
	"     'STORAGE ' || CASE nullif(attstorage, typstorage) WHEN 'p' THEN 'PLAIN'"
	"       WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN'"
	"       WHEN 'x' THEN 'EXTENDED' END,"
	"     'COMPRESSION ' ||"
	"       CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,"
	"     'STATISTICS ' || nullif(attstattarget, -1),"
	"     '(' || " OPTION_LIST("attoptions", "") " || ')'])"
	"   FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE " LIVE_COLUMNS
	" ) actions (action) WHERE action IS NOT NULL"
};

static PartQuery column_query = {
	"SELECT 's', format('default of column %I', attname),"
	"   format('ALTER %s ALTER %I SET DEFAULT %s', $2, attname,"
	"     pg_get_expr(adbin, $1))"
	" FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)"
	" WHERE attrelid = $1 AND attgenerated = ''"
	" UNION ALL SELECT 'o', 'comment',"
	"   format('COMMENT ON COLUMN %s.%I IS %L', $1::regclass, attname, comment)"
	" FROM pg_attribute, col_description($1, attnum) comment"
	" WHERE " LIVE_COLUMNS " AND comment IS NOT NULL"
	" UNION ALL SELECT 'a', attname::text, coalesce(attacl::text, '')"
	" FROM pg_attribute WHERE attrelid = $1 AND NOT attisdropped"
	" UNION ALL SELECT 'u', '', pg_get_userbyid(role)::text FROM pg_attribute,"
	"   aclexplode(nullif(attacl, '{}')), unnest(ARRAY[grantor, grantee]) role"
	" WHERE attrelid = $1 AND NOT attisdropped AND role <> 0"
};

static PartQuery relation_rights_query = {
	OWNER_AND_ACL("pg_class", "relowner", "relacl")
};

static List *
add_part(List *parts, PartKind kind, const char *name, const char *text)
{
	Part	   *part = palloc(sizeof(Part));

	part->kind = kind;
	part->name = pstrdup(name);
	part->text = pstrdup(text);
	return lappend(parts, part);
}

static void
prepare_query(PartQuery *query)
{
	Oid			types[] = {OIDOID, TEXTOID};
	SPIPlanPtr	plan = SPI_prepare_cursor(query->sql, lengthof(types), types,
										  CURSOR_OPT_GENERIC_PLAN);

	if (plan == NULL || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare \"%s\"", query->sql);
	query->plan = plan;
}

static List *
run_query(List *parts, PartQuery *query, Oid oid, const char *label)
{
	MemoryContext caller = CurrentMemoryContext;
	Datum		arguments[] = {ObjectIdGetDatum(oid), CStringGetTextDatum(label)};

	SPI_connect();
	if (query->plan == NULL)
		prepare_query(query);

	/* The transaction's own snapshot may be older than the definition. */
	if (SPI_execute_snapshot(query->plan, arguments, NULL, GetLatestSnapshot(),
							 InvalidSnapshot, true, false, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not describe %s", label);

	MemoryContextSwitchTo(caller);
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		HeapTuple	row = SPI_tuptable->vals[i];
		TupleDesc	desc = SPI_tuptable->tupdesc;

		parts = add_part(parts, SPI_getvalue(row, desc, 1)[0],
						 SPI_getvalue(row, desc, 2), SPI_getvalue(row, desc, 3));
	}
	SPI_finish();
	return parts;
}

/*
 * Each site has a START, INCREMENT and CACHE of its own, and a place to cycle
 * to; send the user's.
 */
static List *
add_sequence_parameters(List *parts, Oid relid, const char *label)
{
	HeapTuple	tuple = SearchSysCacheCopy1(SEQRELID, ObjectIdGetDatum(relid));
	Form_pg_sequence form;
	GlobalSequence user;
	char	   *limits;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for sequence %u", relid);
	form = (Form_pg_sequence) GETSTRUCT(tuple);
	if (!sequence_get(relid, &user))
	{
		user.first = form->seqstart;
		user.step = form->seqincrement;
		user.cache = form->seqcache;
	}
	else
		*(user.step > 0 ? &form->seqmin : &form->seqmax) = user.other_end;
	limits = psprintf("MINVALUE %lld MAXVALUE %lld %s",
					  (long long) form->seqmin, (long long) form->seqmax,
					  form->seqcycle ? "CYCLE" : "NO CYCLE");
	parts = add_part(parts, PART_FACT, "limits", limits);
	return add_part(parts, PART_SETUP, "parameters",
					psprintf("ALTER %s %s INCREMENT %lld START %lld CACHE %lld RESTART",
							 label, limits, (long long) user.step,
							 (long long) user.first, (long long) user.cache));
}

static PartQuery *
query_for_type(Oid type)
{
	switch (get_typtype(type))
	{
		case TYPTYPE_COMPOSITE:
			return &composite_query;
		case TYPTYPE_DOMAIN:
			return &domain_query;
		case TYPTYPE_ENUM:
			return &enum_query;
		case TYPTYPE_RANGE:
			return &range_query;
	}
	return NULL;
}

static List *
queries_for_relation(Oid relid)
{
	switch (get_rel_relkind(relid))
	{
		case RELKIND_RELATION:
		case RELKIND_PARTITIONED_TABLE:
			return list_concat(list_make4(&table_query, &relation_rights_query,
										  &not_null_query, &identity_query),
							   list_make5(&column_query, &key_query,
										  &policy_query, &trigger_query, &storage_query));
		case RELKIND_MATVIEW:
			return list_make5(&materialized_view_query, &relation_rights_query, &column_query,
							  &key_query, &storage_query);
		case RELKIND_SEQUENCE:
			return list_make2(&sequence_query, &relation_rights_query);
		case RELKIND_VIEW:
			return list_make4(&view_query, &relation_rights_query, &column_query, &trigger_query);
	}
	return NIL;
}

/* In the order in which their parts must run; NIL if there are none. */
static List *
queries_for(ObjectAddress object)
{
	Oid			oid = object.objectId;

	switch (object.classId)
	{
		case CastRelationId:
			return list_make1(&cast_query);
		case CollationRelationId:
			return list_make1(&collation_query);
		case ExtensionRelationId:
			return list_make1(&extension_query);
		case NamespaceRelationId:
			return list_make1(&schema_query);
		case OperatorRelationId:
			return list_make1(&operator_query);
		case ProcedureRelationId:
			return list_make2(get_func_prokind(oid) == PROKIND_AGGREGATE ?
							  &aggregate_query : &function_query,
							  &function_rights_query);
		case RelationRelationId:
			if (queries_for_relation(oid) == NIL || get_rel_relkind(oid) == RELKIND_SEQUENCE)
				return queries_for_relation(oid);
			return list_concat(queries_for_relation(oid),
							   list_make3(&rule_query, &statistics_query, &remark_query));
		case TSConfigRelationId:
			return list_make1(&configuration_query);
		case TSDictionaryRelationId:
			return list_make1(&dictionary_query);
		case TypeRelationId:
			if (query_for_type(oid) != NULL)
				return list_make2(query_for_type(oid), &type_rights_query);
	}
	return NIL;
}

bool
can_describe(ObjectAddress object)
{
	return queries_for(object) != NIL;
}

List *
describe_object(ObjectAddress object)
{
	char	   *label = object_label(object);
	int			nest_level = settings_pin();
	List	   *parts = NIL;
	ListCell   *cell;

	CommandCounterIncrement();
	foreach(cell, queries_for(object))
	{
		parts = run_query(parts, lfirst(cell), object.objectId, label);
		if (lfirst(cell) == &sequence_query)
			parts = add_sequence_parameters(parts, object.objectId, label);
	}
	settings_unpin(nest_level);
	return parts;
}
