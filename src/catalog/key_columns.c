/*
 * key_columns.c
 *		Reading keys from PostgreSQL's catalogs.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/key_columns.h"
#include "catalog/partition.h"
#include "catalog/partitions.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "catalog/sequence.h"
#include "commands/trigger.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

Bitmapset *
add_expr_columns(Bitmapset *columns, Node *expr, int natts)
{
	ListCell   *cell;

	foreach(cell, pull_var_clause(expr, 0))
	{
		AttrNumber	attnum = lfirst_node(Var, cell)->varattno;

		columns = attnum > 0 ? bms_add_member(columns, attnum) : bms_add_range(columns, 1, natts);
	}
	return columns;
}

/* Add a value that compares as column "position" of "index" does. */
static void
add_key_column(KeyColumns *key, Relation rel, Node *expr, Relation index, int position)
{
	int			i = key->ncolumns++;

	key->relid = RelationGetRelid(rel);
	key->exprs = lappend(key->exprs, expr);
	key->columns = add_expr_columns(key->columns, expr, RelationGetNumberOfAttributes(rel));
	key->attnums[i] = IsA(expr, Var) ? ((Var *) expr)->varattno : 0;
	key->has_expressions |= key->attnums[i] == 0;
	key->families[i] = index->rd_opfamily[position];
	key->operand_types[i] = index->rd_opcintype[position];
	key->collations[i] = index->rd_indcollation[position];
}

static void
describe_values(KeyColumns *key)
{
	key->desc = CreateTemplateTupleDesc(key->ncolumns);
	for (int i = 0; i < key->ncolumns; i++)
		TupleDescInitEntry(key->desc, (AttrNumber) (i + 1), NULL,
						   exprType(list_nth(key->exprs, i)), -1, 0);
}

static Form_pg_constraint
copy_constraint(Oid constraint, HeapTuple *tuple, Deferral *deferral)
{
	Form_pg_constraint form;

	*tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(constraint));
	if (!HeapTupleIsValid(*tuple))
		elog(ERROR, "cache lookup failed for constraint %u", constraint);
	form = (Form_pg_constraint) GETSTRUCT(*tuple);
	deferral->constraint = constraint;
	deferral->is_deferrable = form->condeferrable;
	deferral->initially_deferred = form->condeferred;
	return form;
}

Oid
declared_constraint(Oid constraint)
{
	Oid			parent = GetSysCacheOid1(CONSTROID, Anum_pg_constraint_conparentid,
										 ObjectIdGetDatum(constraint));

	return OidIsValid(parent) ? declared_constraint(parent) : constraint;
}

/* The table of the highest valid index that this one is, or is a partition of. */
static Oid
table_declaring(Oid index)
{
	Oid			parent = get_rel_relispartition(index) ? get_partition_parent(index, true) :
		InvalidOid;

	return OidIsValid(parent) && get_index_isvalid(parent) ? table_declaring(parent) :
		IndexGetRelation(index, false);
}

static void
load_conflicts(KeyColumns *key, Relation index)
{
	Oid		   *operators;

	RelationGetExclusionInfo(index, &operators, &key->conflict_functions,
							 &key->conflict_strategies);
	for (int i = 0; i < key->ncolumns; i++)
	{
		TypeCacheEntry *type = lookup_type_cache(exprType(list_nth(key->exprs, i)),
												 TYPECACHE_EQ_OPR | TYPECACHE_BTREE_OPFAMILY);

		key->families[i] = operators[i] == type->eq_opr ? type->btree_opf : InvalidOid;
		key->operand_types[i] = type->btree_opintype;
	}
}

static UniqueKey *
unique_key_of_index(Relation rel, Relation index)
{
	UniqueKey  *unique = palloc0(sizeof(UniqueKey));
	KeyColumns *key = &unique->key;
	List	   *expressions = RelationGetIndexExpressions(index);
	int			next_expression = 0;
	HeapTuple	tuple;

	for (int i = 0; i < index->rd_index->indnkeyatts; i++)
	{
		AttrNumber	attnum = index->rd_index->indkey.values[i];

		add_key_column(key, rel,
					   attnum != 0 ? (Node *) column_var(RelationGetDescr(rel), attnum) :
					   list_nth(expressions, next_expression++),
					   index, i);
		key->indexed_values[i] = i;
		if (attnum != 0 && !index->rd_index->indisexclusion)
			unique->sequences[i] = sequence_of_column(rel, attnum);
	}
	if (index->rd_index->indisexclusion)
		load_conflicts(key, index);
	describe_values(key);
	key->index = RelationGetRelid(index);
	key->nindexed = key->ncolumns;
	unique->declared_on = table_declaring(key->index);

	unique->predicate = RelationGetIndexPredicate(index);
	unique->columns = add_expr_columns(bms_copy(key->columns), (Node *) unique->predicate,
									   RelationGetNumberOfAttributes(rel));
	unique->nulls_are_equal = index->rd_index->indnullsnotdistinct;
	if (!index->rd_index->indimmediate)
		(void) copy_constraint(get_index_constraint(key->index), &tuple, &unique->deferral);
	return unique;
}

UniqueKey *
unique_key_load(Relation rel, Oid index_oid)
{
	Relation	index = index_open(index_oid, AccessShareLock);
	UniqueKey  *unique = NULL;

	if ((index->rd_index->indisunique || index->rd_index->indisexclusion) &&
		index->rd_index->indisready)
		unique = unique_key_of_index(rel, index);
	index_close(index, AccessShareLock);
	return unique;
}

bool
collations_equate_alike(Oid a, Oid b)
{
	return a == b ||
		(OidIsValid(a) && OidIsValid(b) &&
		 get_collation_isdeterministic(a) && get_collation_isdeterministic(b));
}

/* How many leading columns of the index are values of the key. */
static int
match_index(const KeyColumns *key, Relation index, int *values)
{
	int			matched = 0;

	if (index->rd_rel->relam != BTREE_AM_OID || !index->rd_index->indisvalid ||
		index->rd_index->indcheckxmin || RelationGetIndexPredicate(index) != NIL)
		return 0;

	for (; matched < index->rd_index->indnkeyatts; matched++)
	{
		int			i = 0;

		while (i < key->ncolumns &&
			   !(key->attnums[i] != 0 &&
				 key->attnums[i] == index->rd_index->indkey.values[matched] &&
				 key->families[i] == index->rd_opfamily[matched] &&
				 key->operand_types[i] == index->rd_opcintype[matched] &&
				 collations_equate_alike(key->collations[i], index->rd_indcollation[matched])))
			i++;
		if (i == key->ncolumns)
			break;
		values[matched] = i;
	}
	return matched;
}

void
key_choose_index(KeyColumns *key, Relation rel)
{
	ListCell   *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		Relation	index = index_open(lfirst_oid(cell), AccessShareLock);
		int			values[INDEX_MAX_KEYS];
		int			matched = match_index(key, index, values);

		if (matched > key->nindexed)
		{
			key->index = lfirst_oid(cell);
			key->nindexed = matched;
			memcpy(key->indexed_values, values, matched * sizeof(int));
		}
		index_close(index, AccessShareLock);
	}
}

KeyColumns *
key_in_partition(const KeyColumns *key, Oid partition)
{
	KeyColumns *own = memcpy(palloc(sizeof(KeyColumns)), key, sizeof(KeyColumns));
	Relation	table = table_open(key->relid, AccessShareLock);
	Relation	rel = table_open(partition, AccessShareLock);
	ListCell   *cell;

	own->relid = partition;
	own->exprs = map_partition_varattnos(key->exprs, 1, rel, table);
	own->columns = translate_columns(key->columns, key->relid, partition, 0);
	own->home_queries[0] = own->home_queries[1] = NULL;
	for (int i = 0; i < key->ncolumns; i++)
	{
		if (key->attnums[i] != 0)
			own->attnums[i] = list_nth_node(Var, own->exprs, i)->varattno;
	}
	foreach(cell, RelationGetIndexList(rel))
	{
		if (is_partition_of(lfirst_oid(cell), key->index))
			own->index = lfirst_oid(cell);
	}
	key_choose_index(own, rel);
	table_close(rel, AccessShareLock);
	table_close(table, AccessShareLock);
	return own;
}

static int
index_position(Relation index, AttrNumber attnum)
{
	for (int i = 0; i < index->rd_index->indnkeyatts; i++)
	{
		if (index->rd_index->indkey.values[i] == attnum)
			return i;
	}
	elog(ERROR, "index \"%s\" lacks a referenced column", RelationGetRelationName(index));
	return -1;
}

/* The child's column as the right operand of the key's equality operator. */
static Node *
child_operand(Relation child, AttrNumber attnum, Oid operand_type)
{
	Var		   *var = column_var(RelationGetDescr(child), attnum);

	if (IsBinaryCoercible(var->vartype, operand_type) || IsPolymorphicType(operand_type))
		return (Node *) var;
	return coerce_to_target_type(NULL, (Node *) var, var->vartype, operand_type, -1,
								 COERCION_IMPLICIT, COERCE_IMPLICIT_CAST, -1);
}

static void
load_foreign_key_columns(ForeignKey *key, HeapTuple tuple)
{
	Form_pg_constraint form = (Form_pg_constraint) GETSTRUCT(tuple);
	Relation	child = table_open(form->conrelid, AccessShareLock);
	Relation	parent = table_open(form->confrelid, AccessShareLock);
	Relation	index = index_open(form->conindid, AccessShareLock);
	AttrNumber	parent_attnums[INDEX_MAX_KEYS];
	AttrNumber	set_attnums[INDEX_MAX_KEYS];
	Oid			operators[INDEX_MAX_KEYS];
	int			ncolumns;
	int			nset;

	DeconstructFkConstraintRow(tuple, &ncolumns, key->child_attnums, parent_attnums,
							   operators, NULL, NULL, &nset, set_attnums);
	for (int i = 0; i < ncolumns; i++)
	{
		int			position = index_position(index, parent_attnums[i]);
		Oid			left;
		Oid			right;

		op_input_types(operators[i], &left, &right);
		add_key_column(&key->parent, parent,
					   (Node *) column_var(RelationGetDescr(parent), parent_attnums[i]),
					   index, position);
		add_key_column(&key->child, child, child_operand(child, key->child_attnums[i], right),
					   index, position);
		key->child.operand_types[i] = right;
	}
	for (int i = 0; i < nset; i++)
		key->delete_set_columns = bms_add_member(key->delete_set_columns, set_attnums[i]);
	if (nset == 0)
		key->delete_set_columns = key->child.columns;

	describe_values(&key->parent);
	describe_values(&key->child);
	key_choose_index(&key->parent, parent);
	key_choose_index(&key->child, child);

	index_close(index, AccessShareLock);
	table_close(parent, AccessShareLock);
	table_close(child, AccessShareLock);
}

ForeignKey *
foreign_key_load(Oid constraint)
{
	ForeignKey *key = palloc0(sizeof(ForeignKey));
	HeapTuple	tuple;
	Form_pg_constraint form = copy_constraint(constraint, &tuple, &key->deferral);

	key->name = NameStr(form->conname);
	key->referenced = &key->parent;
	key->declared = declared_constraint(constraint);
	key->declared_on = GetSysCacheOid1(CONSTROID, Anum_pg_constraint_conrelid,
									   ObjectIdGetDatum(key->declared));
	key->is_validated = form->convalidated;
	key->on_update = form->confupdtype;
	key->on_delete = form->confdeltype;
	key->match = form->confmatchtype;
	load_foreign_key_columns(key, tuple);
	return key;
}

/*
 * The constraints in either direction; each has triggers on both its tables.
 * One that refers to a partitioned table counts for its partitions too.
 */
static List *
foreign_key_oids(Oid relid, List **neighbours)
{
	Relation	rel = table_open(relid, AccessShareLock);
	List	   *constraints = NIL;

	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		Trigger    *trigger = &rel->trigdesc->triggers[i];
		int			side = RI_FKey_trigger_type(trigger->tgfoid);

		if (side == RI_TRIGGER_NONE)
			continue;
		constraints = list_append_unique_oid(constraints, side == RI_TRIGGER_PK ?
											 declared_constraint(trigger->tgconstraint) :
											 trigger->tgconstraint);
		*neighbours = list_append_unique_oid(*neighbours, trigger->tgconstrrelid);
	}
	table_close(rel, AccessShareLock);
	return constraints;
}

/* In the order in which their triggers would fire. */
List *
foreign_keys_of(Oid relid)
{
	List	   *neighbours = NIL;
	List	   *keys = NIL;
	ListCell   *cell;

	foreach(cell, foreign_key_oids(relid, &neighbours))
		keys = lappend(keys, foreign_key_load(lfirst_oid(cell)));
	return keys;
}

List *
foreign_key_closure(List *relids)
{
	List	   *closure = list_copy(relids);

	for (int i = 0; i < list_length(closure); i++)
	{
		Oid			relid = list_nth_oid(closure, i);

		(void) foreign_key_oids(relid, &closure);
		closure = get_rel_relispartition(relid) ?
			list_append_unique_oid(closure, partition_root(relid)) :
			list_concat_unique_oid(closure, partition_tree(relid));
	}
	return closure;
}

/* Can the child's column stand for the parent's in an expression? */
static bool
foreign_key_column_matches(const ForeignKey *key, int column)
{
	Node	   *child = list_nth(key->child.exprs, column);
	Node	   *parent = list_nth(key->parent.exprs, column);

	return IsA(child, Var) && exprType(child) == exprType(parent) &&
		exprCollation(child) == exprCollation(parent);
}

bool
key_carries_placement(const GlobalTable *parent, const ForeignKey *key)
{
	for (int i = 0; i < key->parent.ncolumns; i++)
	{
		if (bms_is_member(key->parent.attnums[i], parent->placement_columns) &&
			!foreign_key_column_matches(key, i))
			return false;
	}
	return parent->predicates != NULL &&
		bms_is_subset(parent->placement_columns, key->parent.columns) &&
		predicate_set_determined_by(parent->predicates, key->parent.columns);
}

static Node *
translate_var(Node *node, void *context)
{
	const ForeignKey *key = context;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, translate_var, context);

	for (int i = 0; i < key->parent.ncolumns; i++)
	{
		if (key->parent.attnums[i] == ((Var *) node)->varattno)
			return copyObject(list_nth(key->child.exprs, i));
	}
	elog(ERROR, "column %d is not in foreign key \"%s\"", ((Var *) node)->varattno, key->name);
	return NULL;
}

List *
foreign_key_translate(const ForeignKey *key, List *parent_exprs)
{
	return (List *) translate_var((Node *) parent_exprs, unconstify(ForeignKey *, key));
}
