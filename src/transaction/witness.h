/*
 * witness.h
 *		Remembering how far the other sites have got, to tell when one goes back.
 *
 * A disk snapshot that is rolled back in place looks like a crash to its server,
 * and a standby that lagged looks like any other.  But a crash loses no WAL that
 * another site has acted on.  So each site notes how far that goes, for the commits
 * and batches that they share.
 */
#ifndef DDB_WITNESS_H
#define DDB_WITNESS_H

#include "lib/stringinfo.h"
#include "remote/connection.h"

extern void witness_init(void);

/* Part of each message.  A batch "is_durable": no crash can undo what it tells. */
extern void put_sightings(StringInfo out, int receiver, bool is_durable);

/* Refuses a sender that has gone back.  False if it is this site that has. */
extern bool check_sightings(StringInfo in, int sender, bool is_durable);

/* The site has committed the transaction that its last message was for. */
extern void witness_note_commit(int origin);

/* Tell the calling site that this transaction is about to prepare, or to commit synchronously. */
extern void witness_report(void);
extern void witness_report_commit(void);

/* The transaction that reported on this connection has prepared or committed. */
extern void witness_note_report(int site, Connection *connection);

/* Has this site gone back from where another's ddb.last_seen says that it was? */
extern bool has_gone_back(const char *last_seen);

/* In the launcher: keep the notes for the next start.  Until it "is_last", only now and then. */
extern void witness_save(bool is_last);

/* With all notes, once the server has no site.  It raises no error. */
extern void witness_remove_file(void);

#endif
