/*
 * objects.h
 *		Which objects other than tables exist at every site.
 */
#ifndef DDB_OBJECTS_H
#define DDB_OBJECTS_H

#include "catalog/objectaddress.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "utils/lsyscache.h"

/*
 * Does this function, operator, type, collation, view or other object exist,
 * with the same definition, at every site?  Cached, for the planner's sake.
 */
extern bool object_is_global(Oid classid, Oid objid);

/* The same, less the objects that come with PostgreSQL or ddb.  Not cached. */
extern bool object_is_shared(ObjectAddress object);
extern bool object_is_built_in(ObjectAddress object);
extern bool object_belongs_to_ddb(ObjectAddress object);

/*
 * The object that this one is defined with: the table of an index, the element
 * of an array type, the extension of a member.  For most, the object itself.
 */
extern ObjectAddress object_whole(ObjectAddress object);

/* Materialized or not. */
extern bool object_is_view(ObjectAddress object);

/* InvalidOid if it cannot have one. */
extern Oid	object_owner(ObjectAddress object);

/* Rows of pg_depend, as Form_pg_depend, for any column of the object. */
extern List *object_dependencies(ObjectAddress object);
extern List *object_dependents(ObjectAddress object);

/*
 * An object's name at every site, as ALTER, COMMENT and DROP take it.  The
 * label is the keyword and the identity, such as "TYPE public.mood"; it is NULL
 * for the kinds of objects that cannot be shared.
 */
extern char *object_label(ObjectAddress object);
extern const char *object_keyword(ObjectAddress object);
extern char *object_identity(ObjectAddress object);

/* These keep no lock.  The objectId is invalid if there is no such object. */
extern ObjectAddress object_resolve(ObjectType type, Node *name);
extern ObjectAddress object_lookup(const char *label);

/*
 * Changes to this site's copy of the catalog; call catalog_changed afterward.
 * Tables and sequences are left to layout_store and sequence_store.
 */
extern void object_store(ObjectAddress object);
extern void object_erase(const char *label);
extern void view_erase(Oid relid);

extern List *object_stored_labels(void);
extern List *global_view_oids(void);

static inline ObjectAddress
object_address(Oid classid, Oid objid)
{
	ObjectAddress object;

	ObjectAddressSet(object, classid, objid);
	return object;
}

static inline bool
object_is_table(ObjectAddress object)
{
	return object.classId == RelationRelationId &&
		(get_rel_relkind(object.objectId) == RELKIND_RELATION ||
		 get_rel_relkind(object.objectId) == RELKIND_PARTITIONED_TABLE);
}

static inline bool
same_object(ObjectAddress a, ObjectAddress b)
{
	return a.classId == b.classId && a.objectId == b.objectId &&
		a.objectSubId == b.objectSubId;
}

/* Lists of pointers to ObjectAddress, without duplicates. */
extern bool objects_contain(List *objects, ObjectAddress object);
extern List *objects_add(List *objects, ObjectAddress object);

#define lfirst_object(cell) (*(ObjectAddress *) lfirst(cell))

#endif
