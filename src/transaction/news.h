/*
 * news.h
 *		Commits that show at one site, and may not yet at another.
 *
 * A statement that needs one site has no cut.  So that it misses nothing that its
 * session has seen elsewhere, queries and their replies name such commits, and the
 * other end waits for them.  They are decided, and the word is already on its way.
 */
#ifndef DDB_NEWS_H
#define DDB_NEWS_H

#include "catalog/federation.h"
#include "lib/stringinfo.h"

extern void news_init(void);

/* Before a commit shows here; "sites" may still hold it prepared. */
extern void news_add(uint64 token, TransactionId xid, SiteSet sites);

/* They have all committed it. */
extern void news_withdraw(uint64 token);

/* What shows here or other sites have shown, and "site" has not been told; that waits as it reads it. */
extern void put_query_news(StringInfo out, int site);
extern void get_query_news(StringInfo in);

/*
 * The same the other way, where the origin keeps what is for further sites.  It ends the
 * reply, as a row that was locked may be newer than the snapshot, and is taken off it.
 */
extern void put_reply_news(StringInfo out);
extern void take_reply_news(StringInfo in, int site);

#endif
