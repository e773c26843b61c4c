/*
 * sequences.h
 *		Dealing the values of sequences to the sites.
 */
#ifndef DDB_SEQUENCES_H
#define DDB_SEQUENCES_H

#include "nodes/pg_list.h"

extern void sequences_init(void);

/*
 * Make the sequences of these global tables global, or deal them anew.  All
 * later values are past those that any site has issued or stores.
 */
extern void sequences_share(List *relids);

/* Make them ordinary here, unless another global table uses them. */
extern void sequences_unshare(List *relids);

/* What setval and RESTART do: all sites go on past "value". */
extern void sequence_advance_everywhere(Oid relid, int64 value);

#endif
