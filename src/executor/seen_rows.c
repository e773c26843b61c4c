/*
 * seen_rows.c
 *		The members' rows that a write has come to, as a join may repeat them.
 */
#include "postgres.h"

#include "catalog/placement.h"
#include "common/sha2.h"
#include "executor/seen_rows.h"
#include "remote/codec.h"
#include "utils/builtins.h"

typedef struct RowAddress
{
	Oid			member;
	Oid			home;
	ItemPointerData tid;
	uint8		key_digest[PG_SHA256_DIGEST_LENGTH];	/* if it has no address */
} RowAddress;

HTAB *
seen_rows_create(void)
{
	HASHCTL		control = {.keysize = sizeof(RowAddress),
		.entrysize = sizeof(RowAddress),
	.hcxt = CurrentMemoryContext};

	return hash_create("ddb old rows", 256, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static void
digest_key(const Member *member, TupleTableSlot *row, uint8 *digest)
{
	StringInfoData key;

	initStringInfo(&key);
	slot_getallattrs(row);
	for (int attnum = -1; (attnum = bms_next_member(member->key_columns, attnum)) >= 0;)
		put_string(&key,
				   row->tts_isnull[attnum - 1] ?
				   NULL :
				   value_text(row->tts_values[attnum - 1], false,
							  TupleDescAttr(row->tts_tupleDescriptor, attnum - 1)
							  ->atttypid));
	memcpy(digest,
		   VARDATA(DatumGetPointer(DirectFunctionCall1(sha256_bytea,
													   PointerGetDatum(cstring_to_text_with_len(key.data, key.len))))),
		   PG_SHA256_DIGEST_LENGTH);
}

bool
was_seen(HTAB *seen, const Member *member, const OldRow *old)
{
	RowAddress	address;
	bool		found;

	memset(&address, 0, sizeof(address));
	address.member = member->relid;
	address.home = old->home;
	address.tid = old->tid;
	if (member->key_columns != NULL)
		digest_key(member, old->values, address.key_digest);
	(void) hash_search(seen, &address, HASH_ENTER, &found);
	return found;
}
