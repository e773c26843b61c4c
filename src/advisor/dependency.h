/*
 * dependency.h
 *		Finding the rows that break functional dependencies.
 *
 * A first pass over summaries finds the "suspects": groups whose rows may differ.
 * A second fetches their rows and compares the values themselves.  So the first may
 * suspect too much, but never too little.
 *
 * Both are plain queries by the caller, and the optimiser decides what runs where.
 */
#ifndef DDB_DEPENDENCY_H
#define DDB_DEPENDENCY_H

#include "access/tupdesc.h"
#include "nodes/params.h"
#include "tcop/dest.h"

typedef struct ComparedColumn
{
	AttrNumber	attnum;
	char	   *sql;			/* a value that can be sorted */
	Oid			type;			/* of that, without domains */
	Oid			collation;
} ComparedColumn;

typedef struct Dependency
{
	List	   *determinant;	/* ComparedColumns */
	List	   *dependent;
} Dependency;

typedef struct DependencySearch
{
	Oid			relid;
	char	   *from;			/* the table, with an alias for each column */
	List	   *dependencies;
	List	   *parameters;		/* Consts, for the second pass */
} DependencySearch;

/* dependency_query.c */
extern char *compared_sql(List *columns);
extern char *add_search_parameter(DependencySearch *search, Oid type, Datum value);
extern void run_search_query(const char *sql, List *parameters, DestReceiver *receiver);

/* dependency_suspects.c: a condition that all rows of all suspects pass. */
extern char *find_suspect_groups(DependencySearch *search);

#endif
