/*
 * message.c
 *		The fields of messages between sites.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "remote/message.h"

void
put_string(StringInfo out, const char *string)
{
	if (string == NULL)
		appendStringInfoChar(out, 0);
	else
		put_bytes(out, string, strlen(string) + 1);
}

const char *
get_string(StringInfo in)
{
	int			length = 0;
	const char *string = get_bytes(in, &length);

	if (string != NULL && (length == 0 || string[length - 1] != '\0'))
		raise_malformed("string");
	return string;
}

const char *
get_required_string(StringInfo in)
{
	const char *string = get_string(in);

	require_well_formed(string != NULL, "string");
	return string;
}

void
raise_malformed(const char *what)
{
	ereport(ERROR,
			errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("malformed %s in a message from another site", what));
	pg_unreachable();
}

int
get_number(StringInfo in, int size, int limit)
{
	uint32		number = pq_getmsgint(in, size);

	if (number >= (uint32) limit)
		ereport(ERROR,
				errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("number out of range in a message from another site"));
	return (int) number;
}

void
put_tid(StringInfo out, const ItemPointerData *tid)
{
	pq_sendint32(out, ItemPointerGetBlockNumberNoCheck(tid));
	pq_sendint16(out, ItemPointerGetOffsetNumberNoCheck(tid));
}

void
get_tid(StringInfo in, ItemPointer tid)
{
	BlockNumber block = pq_getmsgint(in, sizeof(int32));

	ItemPointerSet(tid, block, pq_getmsgint(in, sizeof(int16)) % OFFSETS_PER_SITE);

	/* To read that block is to extend the table. */
	if (block == InvalidBlockNumber)
		ItemPointerSetInvalid(tid);
}
