/*
 * dependent_views.h
 *		The views that read a relation.
 */
#ifndef DDB_DEPENDENT_VIEWS_H
#define DDB_DEPENDENT_VIEWS_H

#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"

/* OIDs of views and materialized views. */
extern List *views_over(Oid relid);
extern List *views_over_columns(Oid relid, const Bitmapset *attnums);

/* These keep no lock.  The second leaves out temporary views. */
extern bool is_partitioned_view(Oid relid);
extern List *partitioned_views_over(Oid relid);

/* The role whose rights and user mappings reach what the view reads. */
extern Oid	view_reader(Oid view);

/* Raise 2BP01: a change that the far end has made cannot be made to "what". */
extern void refuse_for_view(const char *what, Oid view);

#endif
