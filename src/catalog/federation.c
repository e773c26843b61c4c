/*
 * federation.c
 *		The sites of this database's federation.
 *
 * A site's address is in the foreign server of its name, which anyone can read,
 * and its credential in that server's mapping for PUBLIC, which only superusers
 * can.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/address.h"
#include "catalog/store.h"
#include "catalog/dependency.h"
#include "catalog/federation.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_user_mapping.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#define SITE_SERVER_TYPE "site"

static uint64 cached_generation = 0;
static Federation *cached_federation = NULL;
static bool is_restored = false;

static Federation *
load_federation(void)
{
	List	   *rows = catalog_is_installed() ? catalog_read_all(CATALOG_FEDERATION) : NIL;
	List	   *sites;
	CatalogRow *row;
	MemoryContext context;
	Federation *federation;
	Residence	residence;
	ListCell   *cell;

	is_restored = rows != NIL && !residence_read(&residence);
	if (rows == NIL || is_restored)
		return NULL;
	row = linitial(rows);
	sites = catalog_read_all(CATALOG_SITE);

	context = AllocSetContextCreate(CacheMemoryContext, "ddb federation", ALLOCSET_SMALL_SIZES);
	federation = MemoryContextAllocZero(context, sizeof(Federation));
	federation->id = DatumGetUInt64(row->values[0]);
	federation->local = DatumGetInt32(row->values[1]);
	federation->residence = residence;
	federation->has_moved = residence_has_moved(&residence);
	foreach(cell, sites)
	{
		int			site;

		row = lfirst(cell);
		site = DatumGetInt32(row->values[0]);
		federation->sites |= SITE_BIT(site);
		federation->tokens[site] = DatumGetUInt64(row->values[2]);
		federation->tenures[site] = tenure_read(federation->tokens[site]);
		federation->names[site] = MemoryContextStrdup(context, TextDatumGetCString(row->values[1]));
	}
	return federation;
}

const Federation *
federation_get(void)
{
	while (cached_generation != catalog_generation)
	{
		uint64		generation = catalog_generation;
		Federation *federation = load_federation();

		if (cached_federation != NULL)
			catalog_retire(GetMemoryChunkContext(cached_federation));
		cached_federation = federation;
		cached_generation = generation;

		/* The generation keeps changing while the extension is created. */
		if (federation == NULL)
			break;
	}
	return cached_federation;
}

bool
federation_is_restored(void)
{
	return federation_get() == NULL && is_restored;
}

bool
any_site_has_server(void)
{
	Relation	rel = table_open(ForeignServerRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(rel, InvalidOid, false, NULL, 0, NULL);
	Oid			wrapper = get_foreign_data_wrapper_oid("ddb", true);
	bool		found = false;
	HeapTuple	tuple;

	while (!found && HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		ForeignServer *server = GetForeignServer(((Form_pg_foreign_server) GETSTRUCT(tuple))->oid);

		found = server->fdwid == wrapper && server->servertype != NULL &&
			strcmp(server->servertype, SITE_SERVER_TYPE) == 0;
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return found;
}

const Federation *
federation_require(void)
{
	const Federation *federation = federation_get();

	if (federation == NULL)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this database is not a site of a federation"),
				is_restored ? errhint("It was restored from a dump of one. Call ddb.rejoin() to take that site's place.") :
				errhint("Call ddb.create_federation() here, or ddb.add_site() at a site."));
	return federation;
}

int
local_site(void)
{
	return federation_require()->local;
}

SiteSet
other_sites(void)
{
	const Federation *federation = federation_require();

	return federation->sites & ~SITE_BIT(federation->local);
}

const char *
site_name(int site)
{
	const char *name = federation_require()->names[site];

	if (name == NULL)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("site number %d is not in the federation", site));
	return name;
}

static char *
site_set_names(SiteSet sites)
{
	StringInfoData names;

	initStringInfo(&names);
	foreach_site(site, sites)
		appendStringInfo(&names, "%s%s", names.len > 0 ? ", " : "", site_name(site));
	return names.data;
}

int
site_lookup(const char *name, bool missing_ok)
{
	const Federation *federation = federation_require();

	foreach_site(site, federation->sites)
	{
		if (strcmp(federation->names[site], name) == 0)
			return site;
	}
	if (!missing_ok)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("site \"%s\" does not exist", name),
				errhint("The sites are: %s.", site_set_names(federation->sites)));
	return NO_SITE;
}

/* Returns the OID of the row that "key" finds.  The system caches would show only a committed one. */
static Oid
add_options(List **options, Oid catalog, AttrNumber column, ScanKey key)
{
	Relation	rel = table_open(catalog, AccessShareLock);
	SysScanDesc scan = systable_beginscan(rel, InvalidOid, false, catalog_snapshot, 1, key);
	HeapTuple	tuple = systable_getnext(scan);
	Datum		array;
	bool		isnull;
	Oid			oid;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the foreign server of a site, or its user mapping, is missing"),
				errhint("Restore it with ddb.alter_site()."));
	oid = DatumGetObjectId(heap_getattr(tuple, 1, RelationGetDescr(rel), &isnull));
	array = heap_getattr(tuple, column, RelationGetDescr(rel), &isnull);
	*options = list_concat(*options, isnull ? NIL : untransformRelOptions(array));
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return oid;
}

static List *
uncommitted_options(const char *name)
{
	List	   *options = NIL;
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_foreign_server_srvname, BTEqualStrategyNumber, F_NAMEEQ,
				DirectFunctionCall1(namein, CStringGetDatum(name)));
	ScanKeyInit(&key, Anum_pg_user_mapping_umserver, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(add_options(&options, ForeignServerRelationId,
											 Anum_pg_foreign_server_srvoptions, &key)));
	(void) add_options(&options, UserMappingRelationId, Anum_pg_user_mapping_umoptions, &key);
	return options;
}

List *
site_options(int site)
{
	ForeignServer *server;

	if (catalog_snapshot != NULL)
		return uncommitted_options(site_name(site));
	server = GetForeignServerByName(site_name(site), false);
	return list_concat(server->options, GetUserMapping(InvalidOid, server->serverid)->options);
}

void
federation_store(uint64 id, int local)
{
	Datum		values[] = {UInt64GetDatum(id), Int32GetDatum(local)};

	catalog_insert(CATALOG_FEDERATION, values, NULL);
	catalog_changed();
}

/* Only options that are known to be harmless are shown to everyone. */
static bool
option_is_credential(const char *name)
{
	return strcmp(name, "host") != 0 && strcmp(name, "hostaddr") != 0 &&
		strcmp(name, "port") != 0 && strcmp(name, "dbname") != 0 &&
		strcmp(name, "service") != 0 && strcmp(name, "sslmode") != 0;
}

/* No SQL text is made, so the credential cannot reach a log or an error. */
static void
create_server(const char *name, List *options)
{
	CreateForeignServerStmt *server = makeNode(CreateForeignServerStmt);
	CreateUserMappingStmt *mapping = makeNode(CreateUserMappingStmt);
	ListCell   *cell;

	server->servername = mapping->servername = pstrdup(name);
	server->fdwname = "ddb";
	server->servertype = SITE_SERVER_TYPE;
	mapping->user = makeNode(RoleSpec);
	mapping->user->roletype = ROLESPEC_PUBLIC;
	foreach(cell, options)
	{
		DefElem    *option = lfirst_node(DefElem, cell);

		if (option_is_credential(option->defname))
			mapping->options = lappend(mapping->options, option);
		else
			server->options = lappend(server->options, option);
	}
	(void) CreateForeignServer(server);
	CommandCounterIncrement();
	(void) CreateUserMapping(mapping);
}

void
site_store(int site, const char *name, uint64 token, List *options)
{
	Datum		values[] = {Int32GetDatum(site), CStringGetTextDatum(name), UInt64GetDatum(token)};

	/* A site that had the number before counted its transactions differently. */
	if (catalog_read(CATALOG_SITE, values[0]) == NIL)
	{
		catalog_delete(CATALOG_INTAKE, catalog_read(CATALOG_INTAKE, values[0]));
		catalog_delete(CATALOG_FEED, catalog_read(CATALOG_FEED, values[0]));
		catalog_delete(CATALOG_HALF, catalog_read(CATALOG_HALF, values[0]));
	}
	site_erase(site);
	if (GetForeignServerByName(name, true) != NULL)
		ereport(ERROR,
				errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("cannot name a site \"%s\": a foreign server has that name", name),
				errhint("Choose another name, or rename the server."));
	create_server(name, options);
	catalog_insert(CATALOG_SITE, values, NULL);
	catalog_changed();
}

/* It reads no cache, so that it also serves a restored dump. */
void
site_store_address(const char *name, List *options)
{
	ListCell   *cell;

	foreach(cell, catalog_read_all(CATALOG_SITE))
	{
		Datum	   *values = ((CatalogRow *) lfirst(cell))->values;

		if (strcmp(TextDatumGetCString(values[1]), name) != 0)
			continue;
		site_store(DatumGetInt32(values[0]), name, DatumGetUInt64(values[2]), options);
		return;
	}
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("site \"%s\" does not exist", name));
}

void
site_prefer_host(int site, int host)
{
	AlterForeignServerStmt *stmt = makeNode(AlterForeignServerStmt);
	ListCell   *cell;

	stmt->servername = pstrdup(site_name(site));
	stmt->options = address_led_by(GetForeignServerByName(stmt->servername, false)->options, host);
	foreach(cell, stmt->options)
		lfirst_node(DefElem, cell)->defaction = DEFELEM_SET;
	(void) AlterForeignServer(stmt);
	catalog_changed();
}

void
site_erase(int site)
{
	List	   *rows = catalog_read(CATALOG_SITE, Int32GetDatum(site));
	ObjectAddress server;
	char	   *name;

	if (rows == NIL)
		return;
	name = TextDatumGetCString(((CatalogRow *) linitial(rows))->values[1]);
	catalog_delete(CATALOG_SITE, rows);
	catalog_changed();

	ObjectAddressSet(server, ForeignServerRelationId, get_foreign_server_oid(name, false));
	performDeletion(&server, DROP_CASCADE, PERFORM_DELETION_INTERNAL | PERFORM_DELETION_QUIETLY);
	CommandCounterIncrement();
}
