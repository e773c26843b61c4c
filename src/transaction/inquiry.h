/*
 * inquiry.h
 *		Questions that a background worker asks other sites, all at once.
 *
 * A site has one question open at a time.  One that stays silent delays no
 * answer from the others, and its failure raises no error.
 */
#ifndef DDB_INQUIRY_H
#define DDB_INQUIRY_H

#include "catalog/federation.h"
#include "libpq-fe.h"

/* The sites whose answers inquiries_wait has yet to report. */
extern SiteSet inquiries_open;

/* Does nothing for a site that has a question open. */
extern void inquiry_send(SiteSet sites, const char *sql);

/*
 * Wait until "sites" are done, or for a moment if some are slow, and return
 * those that are done.  When the worker is out of time, all of them fail.
 */
extern SiteSet inquiries_wait(SiteSet sites);

/* For a site that is done: its rows, or else NULL and a reason. */
extern PGresult *inquiry_rows(int site);
extern const char *inquiry_failure(int site);

/* At a site that has just answered, run "sql", whatever comes of it. */
extern void inquiry_post(int site, const char *sql);

#endif
