/*
 * waiting_site.h
 *		Reading another site that has yet to rejoin, and so serves no request.
 *
 * It lifts its fence for a transaction that can never commit.
 */
#ifndef DDB_WAITING_SITE_H
#define DDB_WAITING_SITE_H

#include "datatype/timestamp.h"
#include "remote/connection.h"

/* Its backup_time, or 0 if no copy of the site is waiting at its address. */
extern TimestampTz waiting_site_time(int site);

/* The caller closes the connection, also after an error. */
extern Connection *waiting_site_open(int site);

/*
 * Like site_sql, for rows of "ncolumns" without nulls; at this site if "waiting" is NULL.
 * It runs as the table's owner and sees replicas, or else as a superuser.
 */
extern List *waiting_site_sql(Connection *waiting, Oid relid, const char *sql, int ncolumns);

#endif
