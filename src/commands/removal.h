/*
 * removal.h
 *		DROP EXTENSION ddb.
 */
#ifndef DDB_REMOVAL_H
#define DDB_REMOVAL_H

/* Call it after ddl_init, whose hook protects what this one takes away. */
extern void removal_init(void);

#endif
