/*
 * doctor.h
 *		The examinations of ddb.doctor.
 *
 * Each returns a list of faults, and a fault is a row of that function.
 */
#ifndef DDB_DOCTOR_H
#define DDB_DOCTOR_H

#include "catalog/federation.h"

#define FAULT_COLUMNS 4

/* "site" may be NO_SITE. */
extern List *make_fault(const char *problem, int site, const char *detail, const char *fix);

/* Call the function in a subtransaction, and return its error unless that is a cancel. */
extern ErrorData *examine_safely(void (*function) (void *), void *arg);

/* "fix" is for an error without a hint. */
extern List *fault_from_error(const char *problem, int site, const ErrorData *error, const char *fix);

/* doctor_health.c: of this site alone.  "patience" is an interval. */
extern List *health_faults(const char *patience);

/* Of the copies at all sites. */
extern List *copy_faults(const char *patience);

/* doctor_routes.c: on the way from here to "*sites", which loses those that cannot be used. */
extern List *route_faults(SiteSet *sites);

/* doctor_drift.c: how the definitions at "sites" differ from those here. */
extern List *drift_faults(SiteSet sites);

#endif
