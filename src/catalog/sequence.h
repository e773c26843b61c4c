/*
 * sequence.h
 *		Sequences of global tables.
 *
 * The values first, first + step, first + 2 * step, ... are dealt to the sites
 * in turn, so each site's own sequence steps over those of the others.
 */
#ifndef DDB_SEQUENCE_H
#define DDB_SEQUENCE_H

#include "access/xlogdefs.h"
#include "catalog/federation.h"
#include "nodes/primnodes.h"
#include "utils/relcache.h"

typedef struct GlobalSequence
{
	Oid			relid;
	int64		first;			/* the user's START */
	int64		step;			/* the user's INCREMENT */
	int64		cache;			/* the user's CACHE */
	int64		last;			/* MAXVALUE, or MINVALUE if it descends */
	int64		other_end;		/* the other of the two, as the user gave it */
	bool		cycles;
} GlobalSequence;

/* False for an ordinary sequence.  "sequence" may be NULL. */
extern bool sequence_get(Oid relid, GlobalSequence *sequence);
extern void sequence_store(const GlobalSequence *sequence);
extern void sequence_erase(Oid relid);
extern List *global_sequence_oids(void);

/* The sequence whose next value "expr" is, or InvalidOid. */
extern Oid	sequence_of_expr(Node *expr);
extern Node *without_integer_cast(Node *expr);

/* The sequence that a column's default draws from, or InvalidOid. */
extern Oid	sequence_of_column(Relation rel, AttrNumber attnum);

/* Does "expr" make a value for this column that no other row can have? */
extern bool expr_generates_key(Node *expr, Relation rel, AttrNumber attnum);

/* The sequences that a table owns or that its defaults use. */
extern List *sequences_of_table(Oid relid);

/* The last value that any site would issue unchecked. */
extern int64 sequence_last_unchecked(const GlobalSequence *sequence);

/* How many sites come before this one as values are dealt. */
extern int	sequence_turn_here(void);

/* The site that would issue "value" unchecked, or NO_SITE. */
extern int	sequence_issuer(const GlobalSequence *sequence, int64 value);

/* Does "a" come after "b" in the sequence's direction? */
static inline bool
sequence_is_past(const GlobalSequence *sequence, int64 a, int64 b)
{
	return sequence->step > 0 ? a > b : a < b;
}

/* The value last issued here; if this returns false, the next to be issued. */
extern bool sequence_last_issued(Oid relid, int64 *value);

/* Make the values issued so far outlast a crash; returns their WAL position. */
extern XLogRecPtr sequence_flush(Oid relid);

/* This site's first value that is past "value"; false if there is none. */
extern bool sequence_next_here(const GlobalSequence *sequence, int64 value,
							   int64 *next);

/*
 * Issue only values past "value" from now on.  Never moves backward.
 * Returns a value that none issued so far is past.
 */
extern int64 sequence_advance(const GlobalSequence *sequence, int64 value);

#endif
