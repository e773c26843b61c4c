/*
 * rejoin_order.h
 *		Keeping an older backup from rejoining before a newer one.
 */
#ifndef DDB_REJOIN_ORDER_H
#define DDB_REJOIN_ORDER_H

#include "catalog/federation.h"
#include "datatype/timestamp.h"

/* This site's backup was "taken_at".  With "force", this only warns. */
extern void check_order_of_rejoining(TimestampTz taken_at, SiteSet working, bool force);

#endif
