/*
 * inquiry.h
 *		Questions that a background worker asks sites and links, all at once.
 *
 * An inquiry has one set of questions open at a time.  One that stays silent
 * delays no answer to the others, and its failure raises no error.
 */
#ifndef DDB_INQUIRY_H
#define DDB_INQUIRY_H

#include "transaction/link_place.h"

typedef struct Inquiry
{
	int			site;			/* NO_SITE for a link */
	const LinkRoute *route;		/* NULL for a site */
	List	   *options;		/* if not the site's own */
	const char *name;			/* of a site that is one no longer */
	bool		is_open;		/* inquiries_wait has yet to report it */
	bool		lacks_password; /* so the route may not be used */

	Connection *connection;
	List	   *questions;
	List	   *commands;		/* one for each, once the connection is open */
} Inquiry;

extern Inquiry *inquiry_at_site(int site);
extern Inquiry *inquiry_at_link(const LinkRoute *route);

/* Send statements, each a transaction of its own.  Does nothing if it is open. */
extern void inquiry_ask(Inquiry *inquiry, List *questions);

/* Ask them all, wait so long at most, and hang up.  Any backend may call it. */
extern void inquiries_ask_once(List *inquiries, char *question, int patience_ms);

/* Those that are open. */
extern List *inquiries_open(void);

/*
 * Wait until "inquiries" are done, or for a moment if some are slow, and return
 * those that are done.  When the worker is out of time, all of them fail.
 */
extern List *inquiries_wait(List *inquiries);
extern List *inquiries_wait_until(List *inquiries, TimestampTz deadline);

/*
 * For one that is done: the rows of question "n", or else NULL and a reason.
 * Rows count only if they have "ncolumns".
 */
extern PGresult *inquiry_rows(const Inquiry *inquiry, int n, int ncolumns);
extern const char *inquiry_failure(const Inquiry *inquiry, int n);

/* Hang up; its rows stay. */
extern void inquiry_close(Inquiry *inquiry);

#endif
