/*
 * prepared.c
 *		Statements that a link is sent more than once.
 *
 * Names never repeat, so a statement can be forgotten here whatever has become
 * of it there.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "remote/wire.h"
#include "utils/hsearch.h"

#define MAX_STATEMENTS_SEEN 2000
#define MAX_STATEMENTS_THERE 200

typedef struct SeenStatement
{
	uint64		hash;
	char		name[16];		/* empty until it is prepared */
	char	   *sql;
	int			ntypes;
	Oid		   *types;
} SeenStatement;

/* After an error it is not known which of them were prepared. */
void
prepared_forget(Connection *connection)
{
	if (connection->statements != NULL)
		MemoryContextDelete(connection->statements_context);
	connection->statements = NULL;
}

static void
make_room(Connection *connection)
{
	HASHCTL		control = {.keysize = sizeof(uint64),.entrysize = sizeof(SeenStatement)};

	if (connection->statements_there >= MAX_STATEMENTS_THERE)
	{
		connection_post(connection, "DEALLOCATE ALL");
		connection->statements_there = 0;
		prepared_forget(connection);
	}
	if (connection->statements != NULL &&
		hash_get_num_entries(connection->statements) >= MAX_STATEMENTS_SEEN)
		prepared_forget(connection);
	if (connection->statements != NULL)
		return;
	control.hcxt = connection->statements_context =
		AllocSetContextCreate(connection->context, "ddb statements", ALLOCSET_SMALL_SIZES);
	connection->statements = hash_create("ddb statements", 64, &control,
										 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static void
prepare(Connection *connection, SeenStatement *statement, const char *sql, const Parameters *params)
{
	Size		size = params->count * sizeof(Oid);

	statement->sql = MemoryContextStrdup(connection->statements_context, sql);
	statement->ntypes = params->count;
	statement->types = size ?
		memcpy(MemoryContextAlloc(connection->statements_context, size), params->types, size) :
		NULL;
	snprintf(statement->name, sizeof(statement->name), "ddb%x", ++connection->last_statement);
	connection->statements_there++;
	connection->posts++;
	connection_check_sent(connection,
						  PQsendPrepare(connection->pg, statement->name, sql, params->count,
										params->types));
}

const char *
prepared_name(Connection *connection, const char *sql, const Parameters *params)
{
	int			size = (int) (params->count * sizeof(Oid));
	uint64		hash = hash_bytes_extended((const unsigned char *) sql, (int) strlen(sql),
										   hash_bytes((const unsigned char *) params->types, size));
	SeenStatement *statement;
	bool		was_seen;

	make_room(connection);
	statement = hash_search(connection->statements, &hash, HASH_ENTER, &was_seen);
	if (!was_seen)
		statement->name[0] = '\0';
	else if (statement->name[0] == '\0' && connection->state == LINK_OPEN)
		prepare(connection, statement, sql, params);
	if (statement->name[0] == '\0' || statement->ntypes != params->count ||
		strcmp(statement->sql, sql) != 0 ||
		(size != 0 && memcmp(statement->types, params->types, size) != 0))
		return "";
	return statement->name;
}
