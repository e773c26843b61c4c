/*
 * drop_extension.h
 *		DROP EXTENSION ddb.
 */
#ifndef DDB_DROP_EXTENSION_H
#define DDB_DROP_EXTENSION_H

/* Call it after ddl_init, whose hook protects what this one takes away. */
extern void drop_extension_init(void);

#endif
