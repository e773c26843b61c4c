/*
 * fault.h
 *		Named points at which tests make a server crash.
 */
#ifndef DDB_FAULT_H
#define DDB_FAULT_H

/* The value of ddb.crash_at. */
extern char *ddb_crash_at;

extern void fault_point(const char *name);

#endif
