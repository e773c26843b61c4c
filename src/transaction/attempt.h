/*
 * attempt.h
 *		Work that may have to be undone, at all its sites.
 */
#ifndef DDB_ATTEMPT_H
#define DDB_ATTEMPT_H

/*
 * Run "work" in a subtransaction.  That is rolled back, and the result is false, if
 * "work" returns false or raises "sqlstate", which may be a class.  Such an error is
 * left in "caught".
 */
extern bool try_in_subtransaction(bool (*work) (void *arg), void *arg, int sqlstate,
								  ErrorData **caught);

#endif
