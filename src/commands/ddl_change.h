/*
 * ddl_change.h
 *		What the ddl_*.c files share.
 */
#ifndef DDB_DDL_CHANGE_H
#define DDB_DDL_CHANGE_H

#include "catalog/objects.h"
#include "compat.h"
#include "nodes/parsenodes.h"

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
} Effects;

/* ddl_effects.c */
extern void effects_init(void);

/* The statement whose effects are being noted, or refused. */
typedef struct DdlWatch
{
	Effects    *effects;
	Node	   *statement;
	bool		may_change_shared;
	MemoryContext context;
} DdlWatch;

extern DdlWatch *current_watch;

/* Refuse what could not be judged until the statement had run. */
extern void effects_check_local(Node *statement, const Effects *effects);
extern bool effects_dropped(const Effects *effects, ObjectAddress object);

/* Remove the dropped objects from ddb's catalog. */
extern void effects_forget_dropped(const Effects *effects);

DDB_NORETURN extern void refuse_change(Node *statement, ObjectAddress object,
									   const char *reason);

/* ddl_targets.c */

/* The existing objects that a statement sets out to change; takes no locks. */
extern List *statement_targets(Node *statement);

/* ddl_table.c */

/* The Constraints of a CREATE or ALTER TABLE that are foreign keys. */
extern List *statement_foreign_keys(Node *statement);

/* Leave them to validate_keys.  Returns the OIDs of those it marks as valid. */
extern List *postpone_key_validation(Node *statement);

extern void check_alter_table(AlterTableStmt *statement, Oid relid);
extern void check_altered_table(Node *statement, Oid relid, const Effects *effects,
								List *old_sequences);

/* Carry out the statement if it is a RESTART, which no site can do alone. */
extern bool restart_sequence(Node *statement, Oid relid);

/* ddl_validate.c */

/* Check over all sites the new unique and foreign keys, and "more_keys". */
extern void validate_keys(const Effects *effects, List *more_keys);

/* Make global the tables that new foreign keys tie to global ones. */
extern void tie_tables(const Effects *effects);

/* ddl_layouts.c */

/* What all layouts depend on, for the two functions after it. */
extern List *layout_uses(void);
extern Oid	layout_using(List *uses, ObjectAddress object);
extern void check_layouts_survive(List *uses, const Effects *effects);

/* The names in ddb's catalog, resolved before a rename and rewritten after. */
typedef struct StoredNames StoredNames;

extern StoredNames *names_resolve(void);
extern void names_rewrite(const StoredNames *names);

/* ddl_roles.c */
extern void check_role_statement(Node *statement);
extern void send_new_member(CreateRoleStmt *statement);
extern void send_membership_change(GrantRoleStmt *statement);
extern List *role_oids(List *specs);

#endif
