/*
 * shape.h
 *		What statements have in common that differ only in their values.
 */
#ifndef DDB_SHAPE_H
#define DDB_SHAPE_H

#include "nodes/parsenodes.h"

typedef struct Shape
{
	uint64		hash;
	bool		uses_global_tables;

	/* Consts, Params and ArrayExprs, in the same order for equal hashes. */
	List	   *operands;
} Shape;

/* Cheap; false means that the statement has no global table. */
extern bool may_use_global_tables(const Query *query);

extern Shape shape_of(Query *query);

/* Without the casts around it. */
extern Node *uncast(Node *node);

/* The statement's text with "?" for each constant, cut to fit in "size" bytes. */
extern char *text_without_constants(const Query *query, const char *sql, int size);

#endif
