/*
 * fence.h
 *		Keeping a copy of a site, or a site that was removed, from acting as one.
 */
#ifndef DDB_FENCE_H
#define DDB_FENCE_H

#include "catalog/federation.h"
#include "lib/stringinfo.h"

extern void fence_init(void);

/* Cheap.  If false, the checks below may have something to say. */
extern bool fence_is_known_open(void);

/* As far as is known without any network; FENCE_NONE outside a federation. */
extern Fence fence_known(void);

/* After a start, the first of these tries the site's own address, and briefly asks the others. */
extern bool site_is_fenced(void);
extern void fence_check_open(void);
extern void fence_check_table(Oid relid);
extern void fence_check_link(Oid server);

/* These refuse a standby too. */
extern void fence_check_may_call(void);
extern void fence_check_may_serve(void);

/* Part of each message between sites.  For "is_durable", see witness.h. */
extern void put_standing(StringInfo out, int receiver, bool is_durable);
extern void check_standing(StringInfo in, int sender, bool is_durable);

/* Another site has refused a message.  Finds out why; raises no error. */
extern void fence_note_refusal(void);

/* Make this database the site, with a tenure later than "last_tenure". */
extern void fence_take_residence(int64 last_tenure);

/* The same for a database that is a copy of a site, or was one. */
extern void fence_lift(void);

/* In a fenced database: from now on only fence_lift opens it, wherever its address leads. */
extern void fence_keep(void);

/* Have the jobs that were dropped behind the fence taken up again. */
extern void fence_resume_at_commit(void);

/* In a worker: false until every other site has heard from this one. */
extern bool fence_review(void);

#endif
