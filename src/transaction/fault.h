/*
 * fault.h
 *		Named points at which tests make a server crash.
 */
#ifndef DDB_FAULT_H
#define DDB_FAULT_H

/* The value of ddb.crash_at. */
extern char *ddb_crash_at;

extern void fault_point(const char *name);

/* The value of ddb.switch_off, by which tests show that they would notice a part missing. */
extern char *ddb_switch_off;

extern bool is_switched_off(const char *part);

#endif
