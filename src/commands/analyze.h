/*
 * analyze.h
 *		Getting the summaries of global tables made, and to every site.
 */
#ifndef DDB_ANALYZE_H
#define DDB_ANALYZE_H

#include "catalog/statistics.h"
#include "nodes/parsenodes.h"
#include "transaction/request.h"

extern void analyze_init(void);

/* Follows PostgreSQL's own run of VACUUM or ANALYZE. */
extern void analyze_at_all_sites(const VacuumStmt *stmt);

/* How much has happened to this site's rows so far; the mark tells of no site. */
extern SummaryMark mark_table(const GlobalTable *table);
extern void mark_told(SummaryMark *mark, SiteSet sites);
extern SiteSet sites_told(const SummaryMark *mark);

/* With the rights of the table's owner. */
extern Summary *summarize_here(GlobalTable *table);

/* "summaries" is indexed by site, with NULL for none.  Returns the sites that took them. */
extern SiteSet send_summaries(Oid relid, bytea **summaries, SiteSet sites, Involvement involvement);

/* analyze_worker.c */
extern void analyze_worker_init(void);

#endif
