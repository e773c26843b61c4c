/*
 * attempt.c
 *		Work that may have to be undone, at all its sites.
 */
#include "postgres.h"

#include "access/xact.h"
#include "transaction/attempt.h"
#include "utils/resowner.h"

bool
try_in_subtransaction(bool (*work) (void *arg), void *arg, int sqlstate, ErrorData **caught)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile bool is_done = false;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	PG_TRY();
	{
		is_done = work(arg);
		(is_done ? ReleaseCurrentSubTransaction : RollbackAndReleaseCurrentSubTransaction) ();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		*caught = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
		MemoryContextSwitchTo(caller);
		CurrentResourceOwner = owner;
		if ((*caught)->sqlerrcode != sqlstate &&
			ERRCODE_TO_CATEGORY((*caught)->sqlerrcode) != sqlstate)
			ReThrowError(*caught);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;
	return is_done;
}

bool
is_circumstantial(int sqlstate)
{
	int			category = ERRCODE_TO_CATEGORY(sqlstate);

	return category == ERRCODE_OPERATOR_INTERVENTION || category == ERRCODE_TRANSACTION_ROLLBACK ||
		category == ERRCODE_INSUFFICIENT_RESOURCES || sqlstate == ERRCODE_LOCK_NOT_AVAILABLE;
}

ErrorData *
catch_call(void (*function) (void *), void *arg)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData  *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	PG_TRY();
	{
		function(arg);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;
	return error;
}

ErrorData *
try_call(void (*function) (void *), void *arg)
{
	ErrorData  *error = catch_call(function, arg);

	if (error != NULL && is_circumstantial(error->sqlerrcode))
		ReThrowError(error);
	return error;
}
