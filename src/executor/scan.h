/*
 * scan.h
 *		The plan node that gathers a global table's rows from its sites, or a
 *		query's from a link.
 */
#ifndef DDB_SCAN_H
#define DDB_SCAN_H

#include "catalog/federation.h"
#include "nodes/execnodes.h"
#include "transaction/request.h"

extern void scan_init(void);

/* A virtual slot that can also give a ctid and a home, as a scan's does. */
extern TupleTableSlot *scan_slot_create(EState *estate, TupleDesc desc);
extern void scan_slot_set_home(TupleTableSlot *slot, int home);

/* What users see as the ctid of a row whose primary is at "site". */
extern ItemPointerData shown_ctid(ItemPointerData tid, int site);

extern bool is_scan(const PlanState *node);

/* The sites that a scan of a global table will ask if it "is_known", or else may ask. */
extern SiteSet scan_other_sites(PlanState *node, bool is_certain, bool *is_known);
extern bool scan_may_use_replicas(const PlanState *node);

/* Send its query ahead of its first row, if that is possible; or only start to connect. */
extern void scan_start_at_sites(PlanState *node);
extern void scan_start_at_link(PlanState *node, bool only_connects);

/* Start a scan of a link, if its values can be had, so that it sees no later write. */
extern void scan_start_early(PlanState *node, bool runs_subqueries);

/* Begin on this site's share, while the others are being asked. */
extern void scan_work_ahead(PlanState *node);

/* Undo its start, as the snapshot has moved. */
extern void scan_start_over(PlanState *node);

/*
 * Call before a statement first writes to a linked table.  A link would show the
 * new rows to a later scan, so those that can start now, and the others will fail.
 */
extern void scans_precede_write(EState *estate, Oid relid);

/* The same for the statements that are open beside "writer", before any write to these tables. */
extern void other_scans_precede_write(const Statement *writer, Oid server, List *relids);

#endif
