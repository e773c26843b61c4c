/*
 * objects.h
 *		Which objects other than tables exist at every site.
 */
#ifndef DDB_OBJECTS_H
#define DDB_OBJECTS_H

/*
 * Does this function, operator, type, collation, view or other object exist,
 * with the same definition, at every site?  Cached, for the planner's sake.
 */
extern bool object_is_global(Oid classid, Oid objid);

#endif
