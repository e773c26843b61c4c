/*
 * member_sql.h
 *		The statements of a member writer.
 */
#ifndef DDB_MEMBER_SQL_H
#define DDB_MEMBER_SQL_H

#include "executor/member_writer.h"

/* The last that was made for one operation. */
typedef struct RecentSql
{
	Bitmapset  *defaults;
	int			nrows;
	bool		is_move;
	char	   *sql;
} RecentSql;

typedef struct MemberSql
{
	TupleDesc	desc;
	const Member *member;
	const WriteOptions *options;
	MemoryContext context;
	RecentSql	recent[CMD_DELETE + 1];
	Bitmapset  *recent_defaults;	/* see inserted_columns */
	Bitmapset  *recent_columns;
} MemberSql;

extern void member_sql_init(MemberSql *sql, TupleDesc desc, const Member *member,
							const WriteOptions *options);

/*
 * Its parameters are an upsert's values and, for each row, the inserted columns; or else the row's key
 * columns or address, then the assigned ones, and then the old values of the guarded
 * ones.  It lasts until the next call.
 */
extern const char *member_sql(MemberSql *sql, CmdType operation, const Bitmapset *defaults,
							  int nrows, bool is_move);

/*
 * Unless it takes all its rows at once, so that far keys and triggers act after the last.
 * It then takes an array of ctids and one of homes, and returns each row's number last.
 */
extern bool lists_rows(const MemberSql *sql, CmdType operation, bool is_move);

extern const Bitmapset *inserted_columns(MemberSql *sql, const Bitmapset *defaults);
extern Bitmapset *assigned_columns(const MemberSql *sql, const Bitmapset *defaults);
extern const Bitmapset *guarded_columns(const MemberSql *sql);
extern TupleDesc address_desc(void);
extern TupleDesc returned_desc(const MemberSql *sql);

#endif
