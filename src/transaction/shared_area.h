/*
 * shared_area.h
 *		Named pieces of shared memory, each with a lock.
 */
#ifndef DDB_SHARED_AREA_H
#define DDB_SHARED_AREA_H

#include "storage/lwlock.h"

typedef struct SharedArea
{
	const char *name;
	Size		(*size) (void);
	void		(*start) (void *memory);	/* may be NULL */

	/* NULL unless the library was preloaded. */
	void	   *memory;			/* starts as zeroes */
	LWLock	   *lock;
} SharedArea;

/* Call at preload. */
extern void shared_area_reserve(SharedArea *area);

#endif
