/*
 * shadow_twins.h
 *		Storing once the equal rows that a shadow gets from several sources.
 *
 * Such rows are "twins", and share one row of the shadow until the last of them has gone.
 * Rows with one primary key that differ are "rivals".  Those are let be until the last pass,
 * since whoever keeps the sources equal changes one after the other.
 */
#ifndef DDB_SHADOW_TWINS_H
#define DDB_SHADOW_TWINS_H

#include "catalog/keys.h"
#include "commands/shadow.h"

typedef struct Twins Twins;
typedef struct TwinSearch TwinSearch;

/* For an empty shadow, and the original's primary key.  They belong where the shadow does. */
extern Twins *twins_create(Shadow *shadow, const KeyColumns *key);
extern void twins_close(Twins *twins);

extern TwinSearch *twin_search_begin(Twins *twins);
extern void twin_search_end(TwinSearch *search);

/* If the shadow has the row already, share that one and set "address". */
extern bool twins_share(TwinSearch *search, TupleTableSlot *row, ItemPointer address, bool *has_rival);

/* False if no other source shares the row, which is then to be deleted. */
extern bool twins_release(Twins *twins, ItemPointer address);

extern void twins_note_rival(Twins *twins, ItemPointer address);

/* Forget those that are rivals no more.  After the last pass, any other is an error. */
extern void twins_review_rivals(Twins *twins, bool is_last);

#endif
