/*
 * sequences.h
 *		Dealing the values of sequences to the sites.
 */
#ifndef DDB_SEQUENCES_H
#define DDB_SEQUENCES_H

#include "catalog/sequence.h"
#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"

extern void sequences_init(void);

/* As its user declared it, whether or not it is global. */
extern GlobalSequence sequence_as_declared(Oid relid);
extern List *sequences_of_tables(List *relids);

/*
 * Make the sequences of these global tables global, or deal them anew.  All
 * later values are past those that any site has issued or stores.
 */
extern void sequences_share(List *relids);

/* The same for every global sequence, and for given ones with the tables that use them. */
extern void sequences_share_all(void);
extern void sequences_deal(List *sequences, List *relids);

/* The same for one, which also goes past "stored" unless that is NULL. */
extern void sequence_deal(Oid relid, List *tables, const int64 *stored);

/* Move the sequences of these columns past the values that are stored.  Blocks nobody. */
extern void sequences_skip_stored(Oid relid, const Bitmapset *columns);

/* The same for every global sequence, at some sites and for the values that those store. */
extern void sequences_skip_stored_at(SiteSet sites);

/* At each site, for a sequence that all have just created. */
extern void sequence_take_share(Oid relid);

/* At each site, before and after ALTER SEQUENCE.  It must then be dealt anew. */
extern void sequence_restore_declaration(Oid relid);
extern void sequence_note_declaration(Oid relid);

/* Make them ordinary at every site, unless another global table uses them. */
extern void sequences_unshare(List *relids);

#endif
