/*
 * replicas.h
 *		What changes of layout and schema owe to copies that are not synchronous.
 */
#ifndef DDB_REPLICAS_H
#define DDB_REPLICAS_H

#include "catalog/table.h"

/* replicas.c: lock writers out of these tables' families, and make all their copies equal. */
extern void settle_copies(List *relids, int modes);

/* Around a schema change of "relids", which are locked. */
extern void copies_before_change(Node *statement, List *relids, List *rewritten);
extern void copies_after_change(Node *statement, List *relids);

/* At each site, once it has stored a table's layout. */
extern void copies_begin_anew(Oid relid);

/* Give a new site the tables' policies. */
extern void send_policies(int site);

/* replication_rules.c: refuse a fragment, or any stored layout, whose mode cannot keep its promises. */
extern void check_copies_suffice(const Fragment *fragment);
extern void check_replication_rules(void);

#endif
