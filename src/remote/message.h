/*
 * message.h
 *		The fields of messages between sites.
 *
 * A field of bytes is its length plus one, or zero for null, in base 128, and
 * then those bytes.  Whatever is read is checked against the message's end.
 */
#ifndef DDB_MESSAGE_H
#define DDB_MESSAGE_H

#include "compat.h"
#include "fmgr.h"
#include "lib/stringinfo.h"
#include "storage/itemptr.h"

/* Strings of any length, or NULL, in the server's encoding. */
extern void put_string(StringInfo out, const char *string);
extern const char *get_string(StringInfo in);
extern const char *get_required_string(StringInfo in);

/* Raises 08P01; "what" is a noun. */
DDB_NORETURN extern void raise_malformed(const char *what);

static inline void
require_well_formed(bool is_well_formed, const char *what)
{
	if (unlikely(!is_well_formed))
		raise_malformed(what);
}

/* An integer of "size" bytes, which must be less than "limit". */
extern int	get_number(StringInfo in, int size, int limit);

/* A ctid that a user reads has its site in its offset, in multiples of this; get_tid drops that. */
#define OFFSETS_PER_SITE 1200

extern void put_tid(StringInfo out, const ItemPointerData *tid);
extern void get_tid(StringInfo in, ItemPointer tid);

/* A buffer that reads bytes owned by someone else. */
static inline StringInfoData
reading_buffer(const char *data, int length)
{
	return (StringInfoData)
	{
		.data = unconstify(char *, data),.len = length
	};
}

/* The same for a copy of a bytea. */
static inline StringInfoData
reading_bytea(Datum datum)
{
	bytea	   *bytes = DatumGetByteaPCopy(datum);

	return reading_buffer(VARDATA(bytes), (int) VARSIZE(bytes) - VARHDRSZ);
}

static inline bool
buffer_has_more(const StringInfoData *in)
{
	return in->cursor < in->len;
}

/* Makes room for the length and the bytes, and returns where those go. */
static inline char *
put_length(StringInfo out, uint32 length)
{
	uint32		code = length + 1;
	char	   *position;

	if (unlikely((int64) out->len + length + 6 > out->maxlen))
		enlargeStringInfo(out, (int) length + 5);
	position = out->data + out->len;
	for (; code >= 0x80; code >>= 7)
		*position++ = (char) (code | 0x80);
	*position++ = (char) code;
	out->len = position + length - out->data;
	return position;
}

static inline void
put_bytes(StringInfo out, const char *bytes, uint32 length)
{
	memcpy(put_length(out, length), bytes, length);
}

/* NULL for a null. */
static inline const char *
get_bytes(StringInfo in, int *length)
{
	uint64		code = 0;

	for (int shift = 0; in->cursor < in->len && shift < 35; shift += 7)
	{
		uint8		byte = in->data[in->cursor++];

		code |= (uint64) (byte & 0x7f) << shift;
		if (byte >= 0x80)
			continue;
		if (code > (uint64) (in->len - in->cursor) + 1)
			break;
		*length = code == 0 ? 0 : (int) code - 1;
		in->cursor += *length;
		return code == 0 ? NULL : in->data + in->cursor - *length;
	}
	raise_malformed("value");
}

#endif
