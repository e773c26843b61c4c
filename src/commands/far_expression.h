/*
 * far_expression.h
 *		Far CHECK constraints and defaults, as expressions over a linked table.
 */
#ifndef DDB_FAR_EXPRESSION_H
#define DDB_FAR_EXPRESSION_H

#include "commands/far_table.h"

/* A linked table beside the far one. */
typedef struct Pairing
{
	Relation	rel;
	const FarTable *far;
	FarColumn **columns;		/* by attnum - 1; NULL if the far table has
								 * none */
	bool		trusts_collation;	/* the user says that they agree */
} Pairing;

/*
 * The text of an expression that means here what "source" does there, for the
 * default or generation of column "attnum", or for a CHECK if that is 0.  If
 * there is none, it returns NULL and sets *obstacle to the reason.
 */
extern char *far_expression(const Pairing *pairing, const char *source, AttrNumber attnum,
							const char **obstacle);

#endif
