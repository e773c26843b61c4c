/*
 * rejoin_schema.h
 *		Giving a site that rejoins the schema changes that came after its backup.
 */
#ifndef DDB_REJOIN_SCHEMA_H
#define DDB_REJOIN_SCHEMA_H

/*
 * Make the shared objects here like those at site "model".  Raises 55000 where
 * that would take a guess at what became of stored values.
 */
extern void adopt_schema(int model);

/* For a difference that the caller has to mend. */
extern void refuse_to_guess(const char *label, int model, const char *detail, const char *example);

/* rejoin_columns.c: the same for one table.  Its partitions follow. */
extern void adopt_columns(Oid relid, int model);

/* rejoin_columns.c: add the values that an enum has gained at its end. */
extern void adopt_enum_values(Oid type, int model);

/* Change this site alone, and tell the caller. */
extern void mend_here(Oid role, const char *sql);

#endif
