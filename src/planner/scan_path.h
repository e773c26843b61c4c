/*
 * scan_path.h
 *		What the plans for rows of sites and of links have in common.
 */
#ifndef DDB_SCAN_PATH_H
#define DDB_SCAN_PATH_H

#include "nodes/pathnodes.h"
#include "planner/plan_nodes.h"

/*
 * Without statistics of a link's rows, assuming many keeps the planner from nested
 * loops that would be ruinous if there are.
 */
#define ASSUMED_TUPLES 100000.0
#define ASSUMED_MATCHES 100.0

#define ROUND_TRIP_COST 1000.0
#define TRANSFER_TUPLE_COST 0.05

/* The attnums to ask for, given those "used" as pull_varattnos numbers them. */
extern List *scanned_columns(TupleDesc desc, const Bitmapset *used);

/* Both can project. */
extern CustomPath *make_custom_path(const CustomPathMethods *methods, RelOptInfo *rel,
									PathTarget *target, void *private);
extern CustomScan *make_custom_scan(const char *name, List *targets, void *private, List *values);


/* For a node that passes on the rows of another. */
extern Path *wrap_path(CustomPath *wrapper, Path *input);
extern List *as_scan_columns(List *exprs);

extern void prefer_path(Path *path);

/* While the relation's paths are still being added. */
extern Path *cheapest_plain_path(const RelOptInfo *rel);

#endif
