/*
 * scan.h
 *		The plan node that gathers a global table's rows from its sites.
 */
#ifndef DDB_SCAN_H
#define DDB_SCAN_H

extern void scan_init(void);

#endif
