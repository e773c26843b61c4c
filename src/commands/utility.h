/*
 * utility.h
 *		Utility statements other than schema changes.
 */
#ifndef DDB_UTILITY_H
#define DDB_UTILITY_H

extern void utility_init(void);

#endif
