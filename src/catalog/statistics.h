/*
 * statistics.h
 *		The statistics of whole global tables.
 *
 * Each site stores the last summary that it had from every other, and merges
 * them when the planner asks.
 */
#ifndef DDB_CATALOG_STATISTICS_H
#define DDB_CATALOG_STATISTICS_H

#include "catalog/statistics_summary.h"

typedef struct CommonValue
{
	uint32		hash;
	double		frequency;
} CommonValue;

/* Fractions are of all rows. */
typedef struct ColumnStatistics
{
	double		nulls;
	double		width;
	double		distinct;		/* 0 if that is not known */
	double		correlation;
	int			ncommon;
	CommonValue *common;		/* in order of hash */
	double		other_frequency;	/* of each value that is not common */
	int			nbounds;
	double	   *bounds;			/* of all values, the common ones too */
} ColumnStatistics;

typedef struct TableStatistics
{
	double		rows;			/* 0 if no site has told of any */
	double		pages;
	double		all_visible;
	double		pages_here;		/* when this site last looked, or -1 */
	double	   *home_rows;
	int			ncolumns;
	ColumnStatistics **columns; /* by attnum - 1; NULL for one with none */
	uint64		generation;
} TableStatistics;

/* Valid until the transaction ends. */
extern const TableStatistics *table_statistics(GlobalTable *table);
extern const CommonValue *find_common_value(const ColumnStatistics *column, uint32 hash);

/* What a site remembers along with a summary of its own. */
typedef struct SummaryMark
{
	SiteSet		told;			/* the sites that have it */
	uint64		told_tokens;	/* all of theirs in one, as numbers are reused */
	uint64		definition;		/* these four are as of the last sample */
	int64		changes;
	int64		analyses;
	double		pages;
} SummaryMark;

/* NULL if there is none.  "mark" is for this site's own, and otherwise NULL. */
extern bytea *summary_read(Oid relid, int site, SummaryMark *mark);
extern void summary_store(Oid relid, int site, const bytea *summary, const SummaryMark *mark);
extern void summaries_erase(Oid relid);

/* PostgreSQL's too.  They hold values, and ANALYZE keeps them for a table that has become empty. */
extern void statistics_erase(Oid relid);

/* statistics_merge.c; "summaries" is indexed by site, with NULL for none. */
extern TableStatistics *merge_summaries(const GlobalTable *table, Summary **summaries,
										MemoryContext context);

#endif
