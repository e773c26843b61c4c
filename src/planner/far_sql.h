/*
 * far_sql.h
 *		Writing SQL in the names that a link, or a member, has for things.
 */
#ifndef DDB_FAR_SQL_H
#define DDB_FAR_SQL_H

#include "catalog/partitioned_view.h"
#include "catalog/session.h"
#include "planner/shipping.h"

/* The tables of one statement. */
typedef struct FarScope
{
	List	   *varnos;			/* that expressions know them by */
	List	   *members;
	List	   *aliases;
	List	   *context;		/* the deparser's; made when first needed */
} FarScope;

extern void scope_add(FarScope *scope, Index varno, const Member *member);

/* Quoted, as the member knows it. */
extern const char *far_column_name(const Member *member, int attnum);

/* The table with its alias, and an expression that has been shipped. */
extern char *scope_table(const FarScope *scope, Index varno);
extern char *scope_expression(FarScope *scope, Node *expr);

/* "sql" as an output column in the form that codec_create_for_link expects. */
extern char *as_link_output(const char *sql, Oid type);
extern char *scope_output(FarScope *scope, Node *expr);

/* A shipped UPDATE or DELETE of the table that is first in the scope. */
typedef struct FarWrite
{
	CmdType		operation;
	List	   *columns;		/* attnums to set */
	List	   *values;			/* NULL for DEFAULT */
	Node	   *condition;
	List	   *returned;
} FarWrite;

extern LinkQuery *far_write(FarScope *scope, const FarWrite *write, Oid role);

/* The clause for an INSERT INTO the member AS r1.  Its values are the first parameters. */
extern char *far_upsert(const MemberUpsert *upsert, const Member *member);

/* member_upsert.c */
extern bool is_excluded_column(const MemberUpsert *upsert, const Node *expr, int attnum);
extern void refuse_member_upsert(Oid relid, const char *reason);

/* A query for the tables of the scope, without its SQL. */
extern LinkQuery *far_query(List *members, Oid role, RowUse use);

/* Set the SQL of a SELECT.  "max_rows" is what it is sure not to exceed, or negative. */
extern void far_query_set_select(LinkQuery *query, char *sql, double rows, double max_rows,
								 bool has_limit);

/* Does the expression stand for the word DEFAULT? */
extern bool is_table_default(Node *expr);

#endif
