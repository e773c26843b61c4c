/*
 * protection.c
 *		What shields an open connection from the network.
 */
#include "postgres.h"

#include "remote/wire.h"

bool
connection_is_loopback(const Connection *connection)
{
	const char *address = PQhostaddr(connection->pg);

	/* A Unix socket has none. */
	return address == NULL || address[0] == '\0' || strcmp(address, "::1") == 0 ||
		strncmp(address, "127.", 4) == 0;
}

bool
connection_is_encrypted(const Connection *connection)
{
	return PQsslInUse(connection->pg) || PQgssEncInUse(connection->pg);
}

bool
connection_verified_server(const Connection *connection)
{
	PQconninfoOption *options = PQconninfo(connection->pg);
	bool		verifies = PQgssEncInUse(connection->pg);

	for (PQconninfoOption *option = options; option != NULL && option->keyword != NULL; option++)
		verifies |= strcmp(option->keyword, "sslmode") == 0 && option->val != NULL &&
			strncmp(option->val, "verify-", strlen("verify-")) == 0;
	PQconninfoFree(options);
	return verifies;
}
