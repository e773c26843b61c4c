/*
 * deferral.h
 *		Checks that wait for the end of a statement or of the transaction.
 *
 * Keys are checked as they are written, and only those that fail are kept.  What
 * is kept is a question, such as "does any row have this key but no parent?",
 * which stays fair to ask whatever is rolled back meanwhile.
 */
#ifndef DDB_DEFERRAL_H
#define DDB_DEFERRAL_H

#include "executor/key_batch.h"
#include "nodes/parsenodes.h"

typedef struct Suspects
{
	UniqueKey  *unique;			/* one of these two is set */
	ForeignKey *reference;
	KeyBatch	keys;
	int			depth;			/* how many actions of foreign keys led to
								 * them */
	bool		rows_remain;	/* those that the keys came from, unchanged */
	int			passed_level;	/* of the subtransaction that has checked them
								 * early, or 0 */
} Suspects;

extern void deferral_init(void);

/* Check them now, or at commit if their constraint is deferred. */
extern void check_or_defer(const Suspects *suspects, CommandId command_id);

extern bool is_deferred(const Deferral *deferral);

/* Constraint triggers count too. */
extern bool has_deferred_checks(void);

/* Raise 55006, as PostgreSQL does, if a table to be changed has any. */
extern void require_no_deferred_checks(Oid relid);

/* Might rows be waiting for a parent under this key? */
extern bool may_have_orphans(const ForeignKey *key);

/* Call after PostgreSQL has accepted the statement. */
extern void set_constraints(const ConstraintsSetStmt *stmt);

#endif
