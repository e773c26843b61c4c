/*
 * capture.h
 *		Logging the keys of changed rows, for the copies that are not written at once.
 *
 * The log holds keys and no values.  A feed sends whatever rows have those keys when
 * it looks, so a key may be logged twice, or though its row did not change.
 */
#ifndef DDB_CAPTURE_H
#define DDB_CAPTURE_H

#include "catalog/search.h"
#include "remote/codec.h"

/* A row of ddb.change_catalog. */
typedef enum ChangeColumn
{
	CHANGE_XID,
	CHANGE_RELATION,
	CHANGE_KIND,
	CHANGE_LOGGED,
	CHANGE_DATA
} ChangeColumn;

typedef enum ChangeKind
{
	CHANGED_KEYS = 'k',
	WANTED_KEYS = 'w',			/* that primaries are to send this replica
								 * again */
	NEW_CONFLICT = 'c',			/* for the other copies to keep too */
	OTHER_WRITERS = 'o'			/* the sites with its async writes; it is of
								 * no table */
} ChangeKind;

/* Gathers keys.  It must end in the subtransaction that it began in. */
typedef struct Capture
{
	Oid			relid;
	ChangeKind	kind;
	bool		is_async_write; /* see has_async_writes */
	KeyReader	reader;
	RowCodec   *codec;
	StringInfoData keys;
} Capture;

extern void capture_init(void);

extern Capture *capture_begin(GlobalTable *table, ChangeKind kind);
extern void capture_row(Capture *capture, TupleTableSlot *row);

/* Either may be NULL. */
extern void capture_change(Capture *capture, TupleTableSlot *old, TupleTableSlot *new);
extern void capture_flush(Capture *capture);

extern void log_change(Oid relid, ChangeKind kind, const char *data, int length);

/* Of this transaction: it may change the table here; it has asked for rows of the table. */
extern void capture_note_write(const GlobalTable *table);
extern void capture_note_request(const GlobalTable *table);

/* Have the feeds looked at when this transaction ends. */
extern void wake_feeds_at_end(void);

/* Bracket PostgreSQL's own executor, for the tables that it writes. */
extern void capture_statement(EState *estate);
extern void capture_finish_statement(EState *estate);

#endif
