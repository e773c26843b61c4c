/*
 * statistics_summary.h
 *		What a site tells the others about its rows of a global table.
 *
 * A summary covers the homes of which the site is the primary, so each row is in
 * just one.  It holds counts and hashes, and bounds of numbers and dates.
 */
#ifndef DDB_STATISTICS_SUMMARY_H
#define DDB_STATISTICS_SUMMARY_H

#include "catalog/table.h"
#include "utils/typcache.h"

#define HISTOGRAM_BINS 100

typedef struct HashCount
{
	uint32		hash;
	uint16		count;			/* in the sample */
	bool		is_common;		/* so the count says how frequent it is */
} HashCount;

typedef struct ColumnSummary
{
	uint32		label;			/* see column_label */
	double		nulls;			/* as a fraction */
	double		width;
	double		distinct;		/* 0 if the type has no hash */
	double		correlation;

	/* The common values, and as a sketch all that hash to at most the limit. */
	uint32		sketch_limit;
	int			nhashes;
	HashCount  *hashes;			/* in order of hash */

	int			nbounds;
	double	   *bounds;			/* as many values lie between any two */
} ColumnSummary;

typedef struct Summary
{
	uint32		layout;			/* see layout_label */
	double		heap_pages;		/* with those of replicas */
	double		pages;
	double		all_visible;	/* as a fraction */
	double		rows;
	int			sampled;
	int			nhomes;
	double	   *home_rows;
	List	   *columns;
} Summary;

/* The same at every site; a summary is of use while they stay the same. */
extern uint32 layout_label(const GlobalTable *table);
extern uint32 column_label(Form_pg_attribute attr);

extern const ColumnSummary *summary_column(const Summary *summary, uint32 label);
extern bool summaries_differ_much(const Summary *old, const Summary *new);

extern bytea *summary_pack(const Summary *summary);
extern Summary *summary_unpack(const bytea *packed);

/* Numbers and dates, by base type.  The way back is to the nearest value. */
extern bool type_has_bounds(Oid type);
extern double value_to_bound(Datum value, Oid type);
extern Datum bound_to_value(double bound, Oid type);

extern uint32 statistics_hash(TypeCacheEntry *type, Oid collation, Datum value);

/* From a sample of "count" values, a "fraction" of all, of which "singles" occur once. */
extern double estimate_distinct(double count, double distinct, double singles, double fraction);

/*
 * statistics_sample.c.  It runs the functions of the table's types and layout.
 * "pace" becomes the nanoseconds that a step of sorting took, or 0.
 */
extern Summary *summarize_table(GlobalTable *table, double *pace);

#endif
