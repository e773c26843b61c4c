/*
 * legs.h
 *		The plan node that runs a whole statement at a link, or at each member of a view.
 */
#ifndef DDB_EXECUTOR_LEGS_H
#define DDB_EXECUTOR_LEGS_H

extern void legs_init(void);

#endif
