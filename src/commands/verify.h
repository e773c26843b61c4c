/*
 * verify.h
 *		Checking a global table's rows against its layout.
 */
#ifndef DDB_VERIFY_H
#define DDB_VERIFY_H

extern void verify_init(void);

#endif
