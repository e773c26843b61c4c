/*
 * model.h
 *		Tables, some of their rows, and the calls that the workload makes on them.
 *
 * It lasts for one call of an advice function, and is built and used with settings
 * pinned.  Tables are read with their owners' rights.
 */
#ifndef DDB_MODEL_H
#define DDB_MODEL_H

#include "advisor/comparison.h"
#include "advisor/workload.h"
#include "catalog/keys.h"
#include "fmgr.h"

/* What a row takes beside its values. */
#define ROW_OVERHEAD 28

typedef struct ModelRow
{
	Datum	   *values;			/* by attnum - 1 */
	bool	   *isnull;
} ModelRow;

typedef struct ModelReference
{
	int			number;			/* among those of its table */
	ForeignKey *key;
	struct ModelTable *parent;
} ModelReference;

typedef struct ModelTable
{
	Oid			relid;
	Relation	rel;
	TupleDesc	desc;
	bool		is_free;		/* advice may change its layout */
	List	   *keys;			/* the columns of each unique key */
	List	   *references;		/* to other tables of the model */
	List	   *pins;
	List	   *accesses;

	/* See model_read_rows. */
	double		rows;
	double	   *widths;			/* by attnum - 1 */
	Bitmapset  *fetched;		/* the columns that ModelRows have */
	List	   *sample;

	/* See design.h. */
	struct Design *current;
	struct Design *design;		/* as the search has it now */
	List	   *candidates;
} ModelTable;

typedef struct AccessJoin
{
	AttrNumber	column;
	struct Access *other;
	AttrNumber	other_column;
} AccessJoin;

/* The use of a table by one sample of a statement, which stands for some of its calls. */
typedef struct Access
{
	ModelTable *table;
	int			number;			/* among those of its table */
	const TableUse *use;
	int			site;
	double		calls;
	bool		is_sampled;		/* other calls may have had other values */
	List	   *comparisons;
	List	   *joins;

	/*
	 * For each reference of its table, the access to the rows referred to, if
	 * anything is known of them.  Unless the statement joins them, that is an
	 * "implied" one, which has a child and no use.
	 */
	struct Access **parents;
	struct Access *child;

	bool		was_sought;
	ModelRow   *row;			/* that a lookup by key finds */
	double		rows;			/* how many it finds */
} Access;

typedef struct Model
{
	Workload   *workload;
	List	   *tables;
	int			naccesses;
} Model;

/* Raise an error unless the table can be given a layout. */
extern void require_own_layout(Oid relid);

/* The first argument, which must be such a table whose rows the caller may all read. */
extern Oid	advised_table_argument(FunctionCallInfo fcinfo);

/* For one table and what bears on it, or with InvalidOid for all that the caller may read. */
extern Model *model_build(Oid relid);
extern void model_close(Model *model);
extern ModelTable *model_table(const Model *model, Oid relid);

extern Access *add_access(Model *model, ModelTable *table, int site, double calls);
extern Comparison *equality_on(const Access *access, AttrNumber column);
extern bool access_inserts(const Access *access);

/* Does it give one value, known or not, for each of the columns? */
extern bool access_fixes(const Access *access, const Bitmapset *columns);

/* The unique key by which it finds one row, or NULL. */
extern Bitmapset *lookup_key(const Access *access);

/* Those that the planner could prune by. */
extern List *access_clauses(const Access *access);

/* model_rows.c: counts and samples the tables, and finds what each access finds. */
extern void model_read_rows(Model *model, bool sizes_matter);
extern List *read_as_owner(const ModelTable *table, const char *sql);

/* Of the columns, or with NULL of all. */
extern double width_of(const ModelTable *table, const Bitmapset *columns);

#endif
