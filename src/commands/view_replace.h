/*
 * view_replace.h
 *		Giving a view another query, and keeping what was built on it.
 *
 * The caller has locked the view, and pinned the settings.
 */
#ifndef DDB_VIEW_REPLACE_H
#define DDB_VIEW_REPLACE_H

#include "nodes/bitmapset.h"

/*
 * "lost" has the attnums of the columns that the query lacks or gives another type;
 * the others keep their order.  Returns the view's OID, which is new if any is lost.
 */
extern Oid	view_replace(Oid view, const char *query, const Bitmapset *lost);

/* Leave it its columns, but make it depend on no table. */
extern void view_detach(Oid view);

#endif
