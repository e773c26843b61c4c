/*
 * containment.h
 *		Which writes one site can do alone, with PostgreSQL's own executor.
 */
#ifndef DDB_CONTAINMENT_H
#define DDB_CONTAINMENT_H

#include "catalog/keys.h"
#include "nodes/parsenodes.h"

/*
 * If the rows that "query" writes have no replicas, do they stay in their homes,
 * and can their site check and cascade every constraint by itself?
 */
extern bool write_is_contained(const Query *query, GlobalTable *table);

/* Would a contained UPDATE or DELETE do exactly the same to each copy, on any machine? */
extern bool write_is_reproducible(const Query *query, GlobalTable *table);

extern bool insert_is_contained(GlobalTable *table);
extern bool reference_is_contained(const ForeignKey *key);

/* Could it read the table that is being written, and expect the rows so far? */
extern bool calls_volatile_user_function(Node *expr);

/* Is the table here alone, taking any row? */
extern bool table_is_wholly_here(const GlobalTable *table);

/* Of users, itself or by a cascade.  They fire only at the origin. */
extern bool write_fires_triggers(const Query *query);

/* The caller has locked it. */
extern bool table_has_rules(Oid relid);

#endif
