/*
 * definition_parts.h
 *		What the definition_*.c files share.
 *
 * An object's definition is a list of parts, mostly SQL statements.  A site
 * that is sent one describes its own object of that name in the same way, and
 * each part's kind says what to do about a difference.
 */
#ifndef DDB_DEFINITION_PARTS_H
#define DDB_DEFINITION_PARTS_H

#include "catalog/federation.h"
#include "catalog/objects.h"

/*
 * "Early" parts run as soon as the object's turn comes; "late" ones when all
 * objects exist, which is what lets a table's defaults, checks and policies use
 * things that themselves use the table.
 */
typedef enum PartKind
{
	PART_CREATE = 'c',			/* early, must match */
	PART_SETUP = 'n',			/* early, only for a new object */
	PART_FACT = 'm',			/* never run, must match */
	PART_OWNER = 'w',			/* a role's name */
	PART_CONSTRAINT = 's',		/* late, must match */
	PART_INDEX = 'i',			/* late, added if missing, and more may exist */
	PART_POLICY = 'p',			/* late, added if missing */
	PART_OPTION = 'o',			/* late, only for a new object */
	PART_FOREIGN_KEY = 'f',		/* after the late ones, must match */
	PART_PARTITION = 'x',		/* after the foreign keys, must match */
	PART_REMARK = 'l',			/* with the foreign keys, only for a new
								 * object */
	PART_REFERRER = 'r',		/* never run, may be missing, but not extra */
	PART_ACL = 'a',				/* aclitem[] or "", named by its column or "" */
	PART_ROLE = 'u'				/* a role that the other parts mention */
} PartKind;

typedef struct Part
{
	PartKind	kind;
	char	   *name;			/* unique within the object and kind */
	char	   *text;
} Part;

/* definition_describe.c */
extern List *describe_object(ObjectAddress object);
extern bool can_describe(ObjectAddress object);

/* definition_apply.c */
extern Part *find_part(List *parts, PartKind kind, const char *name);
extern bool part_is_compared(PartKind kind);
extern bool parts_agree(const Part *a, const Part *b);

/* Replace each match of the pattern with its first group. */
extern char *unwrap(const char *sql, const char *pattern);

/* definition_walk.c */
typedef struct Walk
{
	List	   *objects;		/* to be sent, each after what it needs */
	List	   *relations;		/* OIDs of the tables and sequences allowed */
	bool		resend;			/* include what is shared already */
	bool		follow_keys;	/* include local tables that keys reference */
	bool		notes_tables;	/* take any other local table to be sent */
	List	   *local_tables;	/* the OIDs of those */

	List	   *path;			/* objects being visited */
	List	   *postponed;		/* needed by late parts */
	char	   *obstacle;		/* why the last visit failed */
} Walk;

/* These add objects with all that they need, or raise 0A000. */
extern void walk_require(Walk *walk, ObjectAddress object);
extern void walk_require_dependencies(Walk *walk, ObjectAddress object);

/* These pass over what cannot be sent. */
extern void walk_offer(Walk *walk, ObjectAddress object);
extern void walk_offer_function(Walk *walk, Oid oid);
extern void walk_offer_functions(Walk *walk, Oid schema);
extern void walk_offer_casts(Walk *walk);

/* Only if it reads a global table. */
extern void walk_offer_view(Walk *walk, Oid relid);

/* The shared objects that need these tables, in the order to drop them. */
extern List *shared_dependents(List *relids);

/* definition_acl.c */
extern void privileges_set(ObjectAddress object, const Part *part, Oid owner,
						   bool only_add);

/* definition.c */

/* Add an object's parts to the SQL literals that ddb.define takes, and have "sites" define them. */
extern List *pack_parts(List *fields, const char *label, List *parts);
extern void definition_deliver(List *fields, SiteSet sites);

/* NULL, or why this table or view cannot be global. */
extern const char *relation_obstacle(Oid relid);

/* definition_roles.c */

/* "actors" are those among "roles" whose code may run at the sites. */
extern void roles_send(List *roles, List *actors, SiteSet sites);

/* Give a site that is joining those that all others have. */
extern void roles_send_all(int site);

#endif
