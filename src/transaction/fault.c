/*
 * fault.c
 *		Named points at which tests make a server crash.
 */
#include "postgres.h"

#include <signal.h>

#include "datatype/timestamp.h"
#include "miscadmin.h"
#include "transaction/fault.h"

char	   *ddb_crash_at;
char	   *ddb_switch_off;

bool
is_switched_off(const char *part)
{
	return ddb_switch_off != NULL && strcmp(ddb_switch_off, part) == 0;
}

/*
 * An immediate shutdown loses what a power cut would, and the server stays down
 * until the test starts it.
 */
void
fault_point(const char *name)
{
	if (ddb_crash_at == NULL || strcmp(ddb_crash_at, name) != 0)
		return;

	ereport(LOG, errmsg("crashing at fault point \"%s\"", name));
	kill(PostmasterPid, SIGQUIT);
	for (;;)
		pg_usleep(USECS_PER_SEC);
}
