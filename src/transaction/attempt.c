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
