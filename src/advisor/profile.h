/*
 * profile.h
 *		What a statement does with its tables, in a form that shared memory can hold.
 *
 * A profile is an array of facts, and has no values.  A sample has the values of one
 * call, for each FACT_COMPARISON in turn.
 */
#ifndef DDB_PROFILE_H
#define DDB_PROFILE_H

#include "advisor/shape.h"
#include "lib/stringinfo.h"
#include "nodes/params.h"

/* A "use" is one mention of a table in a statement.  Later ones are left out. */
#define MAX_USES 64

typedef enum UseKind
{
	USE_TO_READ,
	USE_TO_INSERT,
	USE_TO_CHANGE
} UseKind;

/* The first five are btree's strategy numbers. */
typedef enum Test
{
	TEST_LESS = 1,
	TEST_AT_MOST,
	TEST_EQUAL,					/* to any of the values */
	TEST_AT_LEAST,
	TEST_GREATER,
	TEST_UNEQUAL,				/* to all of them */
	TEST_NULL,
	TEST_NOT_NULL
} Test;

typedef enum FactKind
{
	FACT_USE,					/* comes before all others about that use */
	FACT_READS,					/* the columns from "column" to "other" */
	FACT_WRITES,
	FACT_COMPARISON,			/* of "column" with operand number "other" */
	FACT_ALTERNATIVE,			/* one more operand for that */
	FACT_JOIN					/* of "column" to column "other" of
								 * "other_use" */
} FactKind;

/* In the place of an operand's number. */
#define OPERAND_UNKNOWN (-1)
#define OPERAND_FALSE (-2)
#define OPERAND_TRUE (-3)

typedef struct Fact
{
	uint8		kind;
	uint8		use;
	uint8		detail;			/* a UseKind or a Test */
	uint8		other_use;
	AttrNumber	column;
	int16		other;			/* for a use: whether few rows come of many */
	Oid			relid;			/* of a use */
} Fact;

typedef struct Profile
{
	Fact	   *facts;
	int			count;
} Profile;

/* The shape must be of this very tree.  Nothing is evaluated. */
extern Profile profile_of(Query *query, const Shape *shape);

/* Are its values self-contained, with no parts whose types could change or run checks? */
extern bool type_is_plain(Oid type);

/* sample.c: fills at most "size" bytes, leaving out what does not fit, and returns how many. */
extern int	sample_take(Profile profile, List *operands, ParamListInfo params, char *out, int size);

/* The values for the next comparison, as text; NIL if they are not known. */
extern List *sample_next_values(StringInfo sample);

#endif
