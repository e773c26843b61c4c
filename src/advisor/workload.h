/*
 * workload.h
 *		The statements of all sites, as far as the current role may see them.
 */
#ifndef DDB_WORKLOAD_H
#define DDB_WORKLOAD_H

#include "advisor/allocation.h"
#include "advisor/recorder.h"

/* In a report, in the place of a FactKind. */
#define END_OF_FACTS 255

/* A partition's use counts as one of its root. */
typedef struct TableUse
{
	Oid			relid;			/* InvalidOid if this site lacks the table */
	const char *name;
	UseKind		kind;
	bool		is_reduced;		/* by an aggregate or a LIMIT */
	List	   *column_names;
	Bitmapset  *columns;		/* read or written */
	Bitmapset  *written;
} TableUse;

typedef struct ColumnUse
{
	int			use;			/* its place in the entry's list */
	const char *name;
	AttrNumber	attnum;			/* invalid if this site lacks it */
} ColumnUse;

typedef struct ColumnTest
{
	ColumnUse	column;
	Test		test;
} ColumnTest;

typedef struct ColumnJoin
{
	ColumnUse	left;
	ColumnUse	right;
} ColumnJoin;

typedef struct WorkloadEntry
{
	int			site;
	const char *query;			/* NULL if the role may see only part of it */
	int64		calls;
	bool		is_declared;
	List	   *uses;
	List	   *tests;
	List	   *joins;

	/*
	 * Each has a list of strings for each test; NIL stands for unknown
	 * values.
	 */
	List	   *samples;
} WorkloadEntry;

typedef struct Workload
{
	List	   *entries;
	Network		network;
} Workload;

extern void workload_init(void);

/* Every site must be up. */
extern Workload *workload_gather(void);

/* Raise 55000 unless some entry uses the table; any table, if it is InvalidOid. */
extern void require_workload(const Workload *workload, Oid relid);

/* declare.c: KeptStatements */
extern List *declared_statements(void);

/* report.c: this site's answer to workload_gather. */
extern void put_workload(StringInfo out);

/* Could the current role read all rows of the columns that this FACT_USE is about? */
extern bool may_see_use(Profile profile, const Fact *use);

#endif
