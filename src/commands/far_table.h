/*
 * far_table.h
 *		The definitions of tables at a link, in this database's terms.
 */
#ifndef DDB_FAR_TABLE_H
#define DDB_FAR_TABLE_H

#include "catalog/link.h"

typedef struct FarDatabase
{
	bool		has_same_encoding;
	char	   *collation;		/* describes its default */

	/* The collations of this database that have been described so far. */
	List	   *local_oids;
	List	   *local_descriptions;
} FarDatabase;

typedef struct FarColumn
{
	char	   *name;
	Oid			type;			/* with the next two, what it is imported as */
	int32		typmod;
	Oid			collation;
	bool		is_built_in;	/* is its type, apart from domains? */
	char	   *far_collation;	/* a description, or NULL */
	bool		is_deterministic;
	bool		is_not_null;
	bool		is_generated;
	bool		has_default;	/* or identity, or generation */
	char	   *expression;		/* of its default or generation, or NULL */
} FarColumn;

typedef struct FarCheck
{
	char	   *name;
	char	   *hash;			/* FAR_CHECK_HASH */
	char	   *text;			/* FAR_CHECK_TEXT */
	char	   *expression;
	bool		is_valid;
	bool		covers_all_rows;	/* is it enforced, in any children too? */
	bool		is_built_in;	/* is everything that it names? */
} FarCheck;

typedef struct FarTable
{
	FarDatabase *database;
	char	   *schema;
	char	   *name;
	bool		is_partition;
	List	   *columns;
	List	   *checks;
} FarTable;

/* The tables and views of a schema, which must exist. */
extern List *far_schema_read(Link link, const char *schema);

/* The one behind a linked table, as "role" finds it; NULL if there is none. */
extern FarTable *far_table_read(Oid relid, Oid role);

/* Where a linked table's options lead. */
extern char *far_schema_name(Oid relid);
extern char *far_table_name(Oid relid);

/* These return NULL for none.  "element" is one of the option "checks". */
extern FarTable *far_table_named(List *tables, const char *name);
extern FarColumn *far_column_named(const FarTable *table, const char *name);
extern FarCheck *far_check_for(List *checks, const char *element);

/* Does a far collation, which may be NULL, treat text as one of ours does? */
extern bool collation_agrees(FarDatabase *database, const char *description, Oid local);

#endif
