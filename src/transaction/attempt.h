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

/* Call the function in a subtransaction, and return its error, if any. */
extern ErrorData *catch_call(void (*function) (void *), void *arg);

/* Does the error say nothing about the work itself, like a cancel or a deadlock? */
extern bool is_circumstantial(int sqlstate);

/* Like catch_call, but such an error is raised. */
extern ErrorData *try_call(void (*function) (void *), void *arg);

#endif
