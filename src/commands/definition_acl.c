/*
 * definition_acl.c
 *		Giving an object the privileges that it has at another site.
 *
 * The list is stored as it came.  Replaying it as GRANTs would have to undo
 * this site's default privileges, and act as each grantor in a workable order.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "commands/definition_parts.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/syscache.h"

/* Where the privileges of an object or column are stored. */
typedef struct AclCell
{
	Relation	catalog;
	HeapTuple	tuple;
	int			attnum;
} AclCell;

static AclCell
open_cell(ObjectAddress *object, const char *column)
{
	AclCell		cell;

	if (*column != '\0')
	{
		cell.catalog = table_open(AttributeRelationId, RowExclusiveLock);
		cell.tuple = SearchSysCacheCopyAttName(object->objectId, column);
		cell.attnum = Anum_pg_attribute_attacl;
	}
	else
	{
		cell.catalog = table_open(object->classId, RowExclusiveLock);
		cell.tuple = get_catalog_object_by_oid(cell.catalog,
											   get_object_attnum_oid(object->classId),
											   object->objectId);
		cell.attnum = get_object_attnum_acl(object->classId);
	}
	if (!HeapTupleIsValid(cell.tuple))
		elog(ERROR, "could not find the privileges of object %u", object->objectId);
	if (*column != '\0')
		object->objectSubId = ((Form_pg_attribute) GETSTRUCT(cell.tuple))->attnum;
	return cell;
}

static Acl *
read_cell(AclCell cell)
{
	bool		isnull;
	Datum		value = heap_getattr(cell.tuple, cell.attnum,
									 RelationGetDescr(cell.catalog), &isnull);

	return isnull ? NULL : DatumGetAclPCopy(value);
}

static void
write_cell(AclCell cell, Acl *acl)
{
	Datum		value = PointerGetDatum(acl);
	bool		isnull = acl == NULL;

	CatalogTupleUpdate(cell.catalog, &cell.tuple->t_self,
					   heap_modify_tuple_by_cols(cell.tuple, RelationGetDescr(cell.catalog),
												 1, &cell.attnum, &value, &isnull));
}

/* NULL stands for the default privileges, which is not the same as none. */
static Acl *
parse_acl(char *text)
{
	Acl		   *acl;

	if (*text == '\0')
		return NULL;

	/* A site of a later version may have granted MAINTAIN. */
	if (strchr(ACL_ALL_RIGHTS_STR, 'm') == NULL)
		text = unwrap(text, "(=[a-zA-Z*]*)m\\*?(?=/)");

	acl = DatumGetAclP(OidInputFunctionCall(F_ARRAY_IN, text, ACLITEMOID, -1));
	return ARR_NDIM(acl) == 0 ? make_empty_acl() : acl;
}

static bool
same_acl(const Acl *a, const Acl *b)
{
	return (a == NULL) == (b == NULL) && aclequal(a, b);
}

static void
record_roles(ObjectAddress object, Oid owner, const Acl *before, const Acl *after)
{
	Oid		   *old_roles;
	Oid		   *new_roles;
	int			nold = aclmembers(before, &old_roles);
	int			nnew = aclmembers(after, &new_roles);

	updateAclDependencies(object.classId, object.objectId, object.objectSubId, owner,
						  nold, old_roles, nnew, new_roles);
}

void
privileges_set(ObjectAddress object, const Part *part, Oid owner, bool only_add)
{
	AclCell		cell = open_cell(&object, part->name);
	Acl		   *before = read_cell(cell);
	Acl		   *after = parse_acl(part->text);

	if (only_add && before != NULL)
		after = aclmerge(before, after, owner);
	if (!same_acl(before, after))
	{
		/* VACUUM changes pg_class rows in place; keep it out, and read anew. */
		if (object.classId == RelationRelationId)
		{
			LockRelationOid(object.objectId, ShareUpdateExclusiveLock);
			table_close(cell.catalog, NoLock);
			cell = open_cell(&object, part->name);
		}
		write_cell(cell, after);
		record_roles(object, owner, before, after);
		CommandCounterIncrement();
	}
	table_close(cell.catalog, NoLock);
}
