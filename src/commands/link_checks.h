/*
 * link_checks.h
 *		Noticing, in the background, that the far CHECKs of a member have changed.
 */
#ifndef DDB_LINK_CHECKS_H
#define DDB_LINK_CHECKS_H

extern void link_checks_init(void);

#endif
