/*
 * ddl.h
 *		Schema changes that touch global objects.
 */
#ifndef DDB_DDL_H
#define DDB_DDL_H

/* Install the utility and object access hooks, at preload. */
extern void ddl_init(void);

#endif
