/*
 * sites.h
 *		The SQL functions that manage sites.
 */
#ifndef DDB_SITES_H
#define DDB_SITES_H

extern void sites_init(void);

#endif
