/*
 * shadow.h
 *		A table's next storage at this site, which is filled while the table is in use.
 *
 * A shadow is a table that this transaction has created, so nobody else sees it, and
 * an abort removes it.  It knows each row by the site and address that it came from.
 */
#ifndef DDB_SHADOW_H
#define DDB_SHADOW_H

#include "access/htup_details.h"
#include "executor/tuptable.h"
#include "storage/fd.h"
#include "utils/relcache.h"

typedef struct Shadow
{
	Oid			relid;
	Oid			original;
	List	   *indexes;		/* its own, and in the same order */
	List	   *original_indexes;
	int64		nrows;

	/* Where its rows came from; see shadow_rows.c. */
	File		origins;
	int64		norigins;
	List	   *runs;

	struct Twins *twins;		/* NULL unless equal rows count once */
} Shadow;

/* Counts the places that a heap has for rows, from 0. */
static inline int64
address_number(const ItemPointerData *address)
{
	return (int64) ItemPointerGetBlockNumber(address) * MaxHeapTuplesPerPage + address->ip_posid - FirstOffsetNumber;
}

/* It belongs to the current memory context and resource owner. */
extern Shadow *shadow_create(Relation original);

/* They are not unique, as two sites can show one key at different moments. */
extern Oid	shadow_build_index(Shadow *shadow, Oid original);

/* Those that it still lacks. */
extern void shadow_build_indexes(Shadow *shadow);

/* Give its files to the original, which must be locked exclusively, and drop it. */
extern void shadow_take_over(Shadow *shadow);

/* shadow_rows.c: applies changes of one source, which come in the order of their addresses. */
typedef struct ShadowWriter ShadowWriter;

extern ShadowWriter *shadow_writer_begin(Shadow *shadow, int source);

/* An empty slot for the next row, whose values must last until the writer ends. */
extern TupleTableSlot *shadow_next_row(ShadowWriter *writer);
extern void shadow_insert(ShadowWriter *writer, ItemPointer origin);

/* Of a row that an earlier writer inserted.  False if there is none. */
extern bool shadow_delete(ShadowWriter *writer, ItemPointer origin);

/* The same, but there must be one. */
extern void shadow_delete_known(ShadowWriter *writer, ItemPointer origin);
extern void shadow_writer_end(ShadowWriter *writer);

/* Call the function for each row that it has from that source, with its addresses at both. */
extern void shadow_visit_origins(const Shadow *shadow, int source,
								 void (*visit) (void *arg, ItemPointer there, ItemPointer here), void *arg);

/* shadow_publish.c: could logical decoding be following the table? */
extern bool table_is_published(Relation rel);

/*
 * If so, tell it how the shadow differs from the original, which must be closed to writers and is spoilt.
 * "keeps_rows" says that the rows from this site are the original's.
 */
extern void shadow_publish(const Shadow *shadow, bool keeps_rows);

#endif
