/*
 * sweep.h
 *		Removal of decisions that no other site can still ask for.
 */
#ifndef DDB_SWEEP_H
#define DDB_SWEEP_H

/* In a worker: false if something is left for a later attempt. */
extern bool sweep_decisions(void);

#endif
