/*
 * scan.h
 *		The plan node that gathers a global table's rows from its sites, or a
 *		query's from a link.
 */
#ifndef DDB_SCAN_H
#define DDB_SCAN_H

#include "nodes/execnodes.h"

extern void scan_init(void);

/*
 * If the node scans a link, start to connect, or send its query, ahead of its
 * first row.  Returns whether it does.
 */
extern bool scan_start_ahead(PlanState *node, bool only_connects);

/*
 * Call before a statement first writes to a linked table.  A link would show the
 * new rows to a later scan, so those that can start now, and the others will fail.
 */
extern void scans_precede_write(EState *estate, Oid relid);

#endif
