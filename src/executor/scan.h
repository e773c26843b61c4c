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

/* Start a scan of a link, if its values can be had, so that its cursor has its snapshot. */
extern void scan_start_early(PlanState *node, bool runs_subqueries);

/* Begin on this site's share, while the others are being asked. */
extern void scan_work_ahead(PlanState *node);

/* Undo its start, as the snapshot has moved. */
extern void scan_start_over(PlanState *node);

/* A scan of a link may run more than once. */
extern void scan_expect_repeats(PlanState *node);

/* No run of it is asked for more rows than this. */
extern void scan_expect_at_most(PlanState *node, int64 rows);

/* Call before a write to a link, which the statement's scans there must not see. */
extern void keep_scans_from_later_work(Statement *statement, Oid server);

/* The same for the statements that are open beside "worker".  A read may bring a savepoint. */
extern void keep_others_from_work(const Statement *worker, Oid server, bool writes);

#endif
