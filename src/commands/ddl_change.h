/*
 * ddl_change.h
 *		What the ddl_*.c files share.
 */
#ifndef DDB_DDL_CHANGE_H
#define DDB_DDL_CHANGE_H

#include "catalog/keys.h"
#include "catalog/objects.h"
#include "compat.h"
#include "nodes/parsenodes.h"
#include "tcop/utility.h"

/* A shared object that a statement dropped, as it was known before. */
typedef struct Dropped
{
	ObjectAddress object;
	char		relkind;		/* if it was a whole relation */
	char	   *label;			/* if it was another whole object */
	char	   *description;
} Dropped;

/* What one run of a statement did at this site. */
typedef struct Effects
{
	List	   *created;		/* ObjectAddresses, shared or not */
	List	   *altered;
	List	   *dropped;		/* Dropped */
	List	   *touched;		/* the wholes of the shared objects among them */
	List	   *redeclared;		/* OIDs of global sequences to deal anew */
} Effects;

/* The arguments of ProcessUtility, and what came of the call. */
typedef struct Utility
{
	PlannedStmt *plan;
	const char *source;
	bool		is_read_only;
	ProcessUtilityContext context;
	ParamListInfo params;
	QueryEnvironment *environment;
	DestReceiver *dest;
	QueryCompletion *completion;

	Node	   *statement;
	bool		is_replayed;	/* every site runs this very statement */
	const char *values;			/* from fix_values, or NULL */
	Effects		effects;
	List	   *changed_tables;
	List	   *tables_to_place;
	List	   *unchecked_keys; /* marked valid ahead of their check */
	List	   *unchecked_indexes;
} Utility;

/* ddl.c; these run the statement at this site alone. */
extern void run_next_hook(const Utility *utility);
extern void run_watched(Utility *utility, bool may_change_shared);

/* ddl_text.c */
extern bool is_schema_revoke(Node *statement);
extern char *sql_for_others(const Utility *utility, List *shared);

/* Precedes it with the application's own settings, but for those of this server's configuration. */
extern char *with_custom_settings(char *sql);

/* Would another site, running such a statement, see its own value? */
extern bool setting_stays_here(const char *name);
extern char *index_sql(Oid index, bool recurses);
extern char *new_index_sql(const IndexStmt *statement, const Effects *effects);

/* NULL unless the statement was sent as it was written. */
extern char *values_sent_with(const char *source);

/* ddl_effects.c */
extern void effects_init(void);

/* The statement whose effects are being noted, or refused. */
typedef struct DdlWatch
{
	Effects    *effects;
	Node	   *statement;
	bool		may_change_shared;
	bool		is_replayed;
	MemoryContext context;
} DdlWatch;

extern DdlWatch *current_watch;

/* Refuse what could not be judged until the statement had run. */
extern void effects_check_local(Node *statement, const Effects *effects);
extern bool effects_dropped(const Effects *effects, ObjectAddress object);

/* The first that was created, or InvalidOid. */
extern Oid	effects_new_relation(const Effects *effects);

/* Remove the dropped objects from ddb's catalog. */
extern void effects_forget_dropped(const Effects *effects);

DDB_NORETURN extern void refuse_change(Node *statement, ObjectAddress object,
									   const char *reason);

/* ddl_targets.c */

/* The existing objects that a statement sets out to change; takes no locks. */
extern List *statement_targets(Node *statement);

/* ddl_locks.c */

/* Take the turn among schema changes, and the statement's locks.  Returns its targets. */
extern List *lock_for_change(Node *statement);

extern List *referenced_global_tables(Node *statement);
extern void check_may_change(Node *statement, Oid relid);
extern bool owns_object(ObjectAddress object);

/* ddl_table.c */

/* The Constraints of a CREATE or ALTER TABLE that are foreign keys. */
extern List *statement_foreign_keys(Node *statement);

/* The expression of a CHECK that calls a user's function which is not immutable; otherwise NULL. */
extern char *check_needing_origin(HeapTuple constraint);

/* Leave both kinds to validate_keys.  Returns the OIDs of those it marks as valid. */
extern List *postpone_key_validation(Node *statement);

extern void check_alter_table(AlterTableStmt *statement, Oid relid);

/* The columns that are given another type or generation expression. */
extern Bitmapset *rewritten_columns(const AlterTableStmt *statement, Oid relid);
extern bool drops_or_rebuilds(const AlterTableStmt *statement, Oid relid, const ForeignKey *key);

/* ddl_values.c */

/* At the origin.  "may_differ" tells whether sites could still compute different values. */
extern char *fix_values(const AlterTableStmt *statement, Oid relid, bool *may_differ);

/* At each site; changes the statement.  Returns another to run after it, or NULL. */
extern AlterTableStmt *use_fixed_values(AlterTableStmt *statement, const char *values);

/* ddl_rows.c */
extern void rows_init(void);

/* Those to give to the three functions after it.  If no row "may_move", only copies matter. */
extern List *tables_to_place(List *relids, bool may_move);
extern void drop_replicas(List *relids);
extern void recheck_predicates(List *relids);
extern void place_rows_anew(List *relids);

/* ddl_parent_key.c */
extern void parent_key_init(void);

/* False unless the statement drops the key of the table's layout, and may yet replace it. */
extern bool retire_parent_key(Node *statement, Oid relid);
extern void replace_retired_key(Oid relid);

/* ddl_sequences.c */

/* Like run_next_hook, but a sequence that all sites create or alter stays global. */
extern void run_with_sequences(const Utility *utility);

/* At the origin, before and after the other sites run the statement. */
extern void deal_adopted_sequences(List *relids);
extern void settle_sequences(Node *statement, const Effects *effects);

/* For local sequences that global tables have come to own. */
extern void adopt_owned_sequences(const Effects *effects);
extern void refuse_owned_sequences(Node *statement, const Effects *effects);

/* ddl_index.c */
extern void indexes_init(void);

/* False if the statement is to run like any other; it may then have been replaced. */
extern bool change_index_concurrently(Utility *utility, ObjectAddress target);
extern void read_index_as_owner(Utility *utility, LOCKMODE mode);
extern void build_index_for_origin(Utility *utility);

/* Those of its partitions too. */
extern List *invalid_unique_indexes(Oid relid);

/* ddl_materialized.c */
extern void materialized_init(void);
extern void refresh_view(const Utility *utility);

/* ddl_validate.c */
extern void validation_init(void);

/* Check over all sites the new unique and foreign keys, and the given ones. */
extern void validate_keys(const Effects *effects, List *constraints, List *indexes);

/* These query all the table's rows, as its owner. */
extern bool has_row_with(Relation rel, const char *condition);
extern void validate_check(Relation rel, const ConstrCheck *check);

/* Make global the tables that new foreign keys tie to global ones. */
extern void tie_tables(const Effects *effects);

/* The same for those that shared objects have come to need. */
extern void tie_needed_tables(List *objects);

/* ddl_layouts.c */

/* What all layouts depend on.  Tables that are "placed" anew may have had their key rebuilt. */
extern List *layout_uses(void);
extern void check_layouts_survive(List *uses, const Effects *effects, List *placed);

/* The tables whose stored rows may belong elsewhere after the statement. */
extern List *tables_moved_by(Node *statement, List *targets);

/* The names in ddb's catalog, resolved before a rename and rewritten after. */
typedef struct StoredNames StoredNames;

extern StoredNames *names_resolve(void);
extern void names_rewrite(const StoredNames *names);

/* ddl_roles.c */

/* DROP OWNED and REASSIGN OWNED, which change only shared objects at other sites. */
extern bool names_roles(Node *statement);
extern List *named_roles(Node *statement);
extern List *role_statement_targets(Node *statement);
extern char *role_statement_sql(Node *statement);
extern void drop_shared_owned(DropOwnedStmt *statement);

/* Around any local statement, for those that rename or drop roles. */
extern List *begin_role_change(Node *statement);
extern void finish_role_change(List *changes);

extern void send_new_member(CreateRoleStmt *statement);
extern void send_group_change(AlterRoleStmt *statement);
extern void send_membership_change(GrantRoleStmt *statement);
extern List *role_oids(List *specs);

#endif
