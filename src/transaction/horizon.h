/*
 * horizon.h
 *		The process whose xmin keeps old row versions for other sites' snapshots.
 */
#ifndef DDB_HORIZON_H
#define DDB_HORIZON_H

extern void horizon_init(void);

#endif
