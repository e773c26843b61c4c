/*
 * compat.h
 *		All differences between the supported PostgreSQL versions.
 */
#ifndef DDB_COMPAT_H
#define DDB_COMPAT_H

#include "access/genam.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "commands/explain.h"
#include "commands/sequence.h"
#include "executor/executor.h"
#include "libpq/libpq.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteHandler.h"
#include "storage/latch.h"
#include "storage/predicate_internals.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "ddb needs PostgreSQL 15 to 18"
#endif

/* Changed in 16. */
#if PG_VERSION_NUM >= 160000

#include "varatt.h"

typedef TU_UpdateIndexes IndexUpdates;

#define needs_index_update(updates) ((updates) != TU_None)
#define insert_index_entries(info, slot, estate, lenient, conflict) \
	ExecInsertIndexTuples(info, slot, estate, false, (lenient) != NIL, conflict, lenient, false)
#define update_index_entries(info, slot, estate, lenient, conflict, updates) \
	ExecInsertIndexTuples(info, slot, estate, true, (lenient) != NIL, conflict, lenient, \
						  (updates) == TU_Summarizing)
#define autoanalyze_count_of(counts) ((counts)->autoanalyze_count)
#define counted_relation(counts) ((counts)->id)
#define all_settings(count) get_guc_variables(count)
#define owns_this_database(role) object_ownercheck(DatabaseRelationId, MyDatabaseId, role)
#define owns_relation(relid, role) object_ownercheck(RelationRelationId, relid, role)
#define may_execute(function, role) \
	(object_aclcheck(ProcedureRelationId, function, role, ACL_EXECUTE) == ACLCHECK_OK)
#define relation_emptied_in(rel) ((rel)->rd_newRelfilelocatorSubid)
#define relation_first_emptied_in(rel) ((rel)->rd_firstRelfilelocatorSubid)
#define relation_note_new_files(rel) RelationAssumeNewRelfilelocator(rel)
#define sequence_record_set_file(record, rel) ((record).locator = (rel)->rd_locator)
#define var_forget_nulling(var) ((var)->varnullingrels = NULL)
#define var_is_nulled(var) ((var)->varnullingrels != NULL)
#define var_set_nulling(var, join) ((var)->varnullingrels = bms_make_singleton(join))
#define aggregate_forget_order(aggregate) ((aggregate)->aggpresorted = false)
#define copy_rights(to, from, rte) \
	((to)->rteperminfos = lappend((to)->rteperminfos, copyObject(rights_of_entry(from, rte))), \
	 (rte)->perminfoindex = list_length((to)->rteperminfos))
#define add_rights(query, rte) addRTEPermissionInfo(&(query)->rteperminfos, rte)
#define make_grouping_sets_path(root, rel, input, model, costs) \
	create_groupingsets_path(root, rel, input, NIL, (model)->aggstrategy, (model)->rollups, costs)

/* The view that a subquery was made of, if any. */
#define view_of_subquery(rte) ((rte)->relid)
#define subquery_forget_view(rte) ((rte)->relid = InvalidOid, (rte)->perminfoindex = 0)
#define result_check_as(info, estate) ExecGetResultRelCheckAsUser(info, estate)
#define entry_has_rights(rte) ((rte)->perminfoindex != 0)
#define rights_of_entry(query, rte) getRTEPermissionInfo((query)->rteperminfos, rte)

/* The serializable transactions that read what this one then wrote, and the reverse. */
static inline List *
sxact_readers(SERIALIZABLEXACT *sxact)
{
	List	   *readers = NIL;
	dlist_iter	iter;

	dlist_foreach(iter, &sxact->inConflicts)
		readers = lappend(readers, dlist_container(RWConflictData, inLink, iter.cur)->sxactOut);
	return readers;
}

static inline List *
sxact_overwriters(SERIALIZABLEXACT *sxact)
{
	List	   *writers = NIL;
	dlist_iter	iter;

	dlist_foreach(iter, &sxact->outConflicts)
		writers = lappend(writers, dlist_container(RWConflictData, outLink, iter.cur)->sxactIn);
	return writers;
}

/* What a statement asks of a relation. */
typedef RTEPermissionInfo RelationRights;

#define rights_of_statement(stmt) ((stmt)->permInfos)
#define has_rights_for(query) ExecCheckPermissions((query)->rtable, (query)->rteperminfos, false)
#define rights_of_item(item) ((item)->p_perminfo)
#define check_parsed_rights(pstate) \
	ExecCheckPermissions((pstate)->p_rtable, (pstate)->p_rteperminfos, true)
#define CHECK_PERMS_PARAMETERS List *rtable, List *rights, bool raise
#define CHECK_PERMS_ARGUMENTS rtable, rights, raise

#else

typedef bool IndexUpdates;

#define needs_index_update(updates) (updates)
#define insert_index_entries(info, slot, estate, lenient, conflict) \
	ExecInsertIndexTuples(info, slot, estate, false, (lenient) != NIL, conflict, lenient)
#define update_index_entries(info, slot, estate, lenient, conflict, updates) \
	ExecInsertIndexTuples(info, slot, estate, true, (lenient) != NIL, conflict, lenient)
#define autoanalyze_count_of(counts) ((counts)->autovac_analyze_count)
#define counted_relation(counts) ((counts)->t_id)
#define all_settings(count) (*(count) = GetNumConfigOptions(), get_guc_variables())
#define owns_this_database(role) pg_database_ownercheck(MyDatabaseId, role)
#define owns_relation(relid, role) pg_class_ownercheck(relid, role)
#define may_execute(function, role) (pg_proc_aclcheck(function, role, ACL_EXECUTE) == ACLCHECK_OK)
#define relation_emptied_in(rel) ((rel)->rd_newRelfilenodeSubid)
#define relation_first_emptied_in(rel) ((rel)->rd_firstRelfilenodeSubid)
#define relation_note_new_files(rel) RelationAssumeNewRelfilenode(rel)
#define sequence_record_set_file(record, rel) ((record).node = (rel)->rd_node)
#define var_forget_nulling(var) ((void) 0)
#define var_is_nulled(var) false
#define var_set_nulling(var, join) ((void) 0)
#define aggregate_forget_order(aggregate) ((void) 0)
#define copy_rights(to, from, rte) ((void) 0)
#define add_rights(query, rte) (rte)
#define make_grouping_sets_path(root, rel, input, model, costs)                                \
	create_groupingsets_path(root, rel, input, NIL, (model)->aggstrategy, (model)->rollups,    \
							 costs, (model)->path.rows)

static inline Oid
view_of_subquery(const RangeTblEntry *rte)
{
	RangeTblEntry *old = rte->subquery && rte->subquery->rtable ?
		linitial(rte->subquery->rtable) :
		NULL;

	return old != NULL && old->rtekind == RTE_RELATION && old->relkind == RELKIND_VIEW ?
		old->relid :
		InvalidOid;
}

#define subquery_forget_view(rte) ((rte)->relid = InvalidOid)
#define entry_has_rights(rte) true
#define rights_of_entry(query, rte) (rte)
#define result_check_as(info, estate) \
	(exec_rt_fetch(((info)->ri_RootResultRelInfo ? (info)->ri_RootResultRelInfo : (info))->ri_RangeTableIndex, \
				   estate)->checkAsUser)

#define conflict_of(link, field) ((RWConflict) ((char *) (link) - offsetof(RWConflictData, field)))

static inline List *
sxact_readers(SERIALIZABLEXACT *sxact)
{
	List	   *readers = NIL;

	for (SHM_QUEUE *link = sxact->inConflicts.next; link != &sxact->inConflicts; link = link->next)
		readers = lappend(readers, conflict_of(link, inLink)->sxactOut);
	return readers;
}

static inline List *
sxact_overwriters(SERIALIZABLEXACT *sxact)
{
	List	   *writers = NIL;

	for (SHM_QUEUE *link = sxact->outConflicts.next; link != &sxact->outConflicts; link = link->next)
		writers = lappend(writers, conflict_of(link, outLink)->sxactIn);
	return writers;
}

typedef RangeTblEntry RelationRights;

#define rights_of_statement(stmt) ((stmt)->rtable)
#define has_rights_for(query) ExecCheckRTPerms((query)->rtable, false)
#define rights_of_item(item) ((item)->p_rte)
#define check_parsed_rights(pstate) ExecCheckRTPerms((pstate)->p_rtable, true)
#define CHECK_PERMS_PARAMETERS List *rtable, bool raise
#define CHECK_PERMS_ARGUMENTS rtable, raise

#endif

/* Changed in 17. */
#if PG_VERSION_NUM >= 170000
#define command_sets_expression(command) ((command)->subtype == AT_SetExpression)
#define may_maintain(relid, role) (pg_class_aclcheck(relid, role, ACL_MAINTAIN) == ACLCHECK_OK)
#define create_lasting_wait_set(size) CreateWaitEventSet(NULL, size)
#define named_wait_event(name) WaitEventExtensionNew(name)
#define peek_next_xid() XidFromFullTransactionId(TransamVariables->nextXid)
#define client_has_sent_more() (pq_buffer_remaining_data() > 0)
#define copy_error_count(copy) ((int64) (copy)->num_errors)
#define copy_clear_error(copy) ((copy)->escontext->error_occurred = false)
#define copy_is_silent(copy) ((int) (copy)->opts.log_verbosity < COPY_LOG_VERBOSITY_DEFAULT)
#define lock_instance_vxid(lock) ((lock)->vxid)
#define window_run_conditions(path) ((path)->runCondition)
#define is_run_condition(node) IsA(node, WindowFuncRunCondition)
#define function_took_old_oid(oid) ((oid) == F_XMLTEXT || (oid) == F_UNICODE_ASSIGNED)
#define merge_actions_with_both(info) ((info)->ri_MergeActions[MERGE_WHEN_MATCHED])
#define merge_actions_without_source(info) ((info)->ri_MergeActions[MERGE_WHEN_NOT_MATCHED_BY_SOURCE])
#define merge_actions_without_target(info) ((info)->ri_MergeActions[MERGE_WHEN_NOT_MATCHED_BY_TARGET])
#define merge_has_source(info, econtext) ExecQual((info)->ri_MergeJoinCondition, econtext)
#define merge_set_action(node, action) ((node)->mt_merge_action = (action))
#define check_page_for_old_snapshot(snapshot, rel, page) ((void) 0)
#else
#define command_sets_expression(command) ((void) (command), false)
#define may_maintain(relid, role) owns_relation(relid, role)
#define create_lasting_wait_set(size) CreateWaitEventSet(TopMemoryContext, size)
#define named_wait_event(name) ((void) (name), PG_WAIT_EXTENSION)
#define peek_next_xid() XidFromFullTransactionId(ShmemVariableCache->nextXid)
#define client_has_sent_more() pq_buffer_has_data()
#define copy_error_count(copy) INT64CONST(0)
#define copy_clear_error(copy) ((void) 0)
#define copy_is_silent(copy) true
#define function_took_old_oid(oid) false
#define merge_actions_with_both(info) ((info)->ri_matchedMergeAction)
#define merge_actions_without_source(info) NIL
#define merge_actions_without_target(info) ((info)->ri_notMatchedMergeAction)
#define merge_has_source(info, econtext) true
#define merge_set_action(node, action) ((void) 0)
#define check_page_for_old_snapshot(snapshot, rel, page) TestForOldSnapshot(snapshot, rel, page)
#define window_run_conditions(path) ((path)->winclause->runCondition)
#define is_run_condition(node) false
#define lock_instance_vxid(lock) ((VirtualTransactionId) {(lock)->backend, (lock)->lxid})
#endif

/* Does PostgreSQL 14 have this built-in?  Each release numbers its own upward. */
#define function_is_in_14(oid) ((oid) <= F_EXTRACT_TEXT_INTERVAL && !function_took_old_oid(oid))

/* Added in 15.14, 16.10 and 17.6.  Without it, only leakproof operators see statistics. */
#if PG_VERSION_NUM >= 170006 || (PG_VERSION_NUM >= 160010 && PG_VERSION_NUM < 170000) || \
	(PG_VERSION_NUM >= 150014 && PG_VERSION_NUM < 160000)
#define may_read_all_of_column(root, rti, attnum) \
	all_rows_selectable(root, rti, bms_make_singleton((attnum) - FirstLowInvalidHeapAttributeNumber))
#else
#define may_read_all_of_column(root, rti, attnum) false
#endif

/* Minor releases add this kind as WCO_VIEW_CONFLICT_CHECK; earlier ones have no such checks. */
#define VIEW_CONFLICT_CHECK ((WCOKind) (WCO_RLS_MERGE_DELETE_CHECK + 1))

/* Changed in 18. */
#if PG_VERSION_NUM >= 180000

#include "commands/explain_format.h"
#include "commands/explain_state.h"

#define DDB_NORETURN pg_noreturn
#define ERRCODE_RESTRICTED_KEY ERRCODE_RESTRICT_VIOLATION
#define function_makes_random_uuid(oid) \
	((oid) == F_GEN_RANDOM_UUID || (oid) == F_UUIDV4 || (oid) == F_UUIDV7_)
#define copy_reject_limit(copy) ((copy)->opts.reject_limit)
#define forget_partition_pruning(stmt) ((stmt)->partPruneInfos = NIL)
#define begin_index_scan(rel, index, snapshot, nkeys) \
	index_beginscan(rel, index, snapshot, NULL, nkeys, 0)
#define run_executor(query) ExecutorRun(query, ForwardScanDirection, 0)
#define EXECUTOR_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count
#define EXECUTOR_RUN_ARGUMENTS query, direction, count
#define constraint_is_enforced(form) ((form)->conenforced)
#define is_temporal_foreign_key(form) ((form)->contype == CONSTRAINT_FOREIGN && (form)->conperiod)
#define column_is_virtual(attr) ((attr)->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
#define column_has_no_nulls(desc, attnum) \
	(TupleDescCompactAttr(desc, (attnum) - 1)->attnullability == ATTNULLABLE_VALID)
#define expand_virtual_columns_of(node, rel, rti) expand_generated_columns_in_expr(node, rel, rti)
#define AFTER_TRIGGERS_KEEP_ROLE true
#define var_is_old_or_new(var) ((var)->varreturningtype != VAR_RETURNING_DEFAULT)
#define rte_is_grouping_step(rte) ((rte)->rtekind == RTE_GROUP)
#define without_group_nulling(root, node) \
	remove_nulling_relids(node, bms_make_singleton((root)->group_rtindex), NULL)
#define pathkey_descends(pathkey) ((pathkey)->pk_cmptype == COMPARE_GT)
#define path_copy_disabled(to, from) ((to)->disabled_nodes = (from)->disabled_nodes)
#define init_range_table(estate, pstate) \
	ExecInitRangeTable(estate, (pstate)->p_rtable, (pstate)->p_rteperminfos, \
					   bms_make_singleton(1))

/* Supply RETURNING's OLD and NEW; either slot may be NULL. */
static inline void
set_returning_rows(ResultRelInfo *info, EState *estate, TupleTableSlot *old,
				   TupleTableSlot *new)
{
	ProjectionInfo *projection = info->ri_projectReturning;
	ExprContext *econtext = projection->pi_exprContext;

	econtext->ecxt_oldtuple = old ? old : ExecGetAllNullSlot(estate, info);
	econtext->ecxt_newtuple = new ? new : ExecGetAllNullSlot(estate, info);
	projection->pi_state.flags &= ~(EEO_FLAG_OLD_IS_NULL | EEO_FLAG_NEW_IS_NULL);
	projection->pi_state.flags |=
		(old ? 0 : EEO_FLAG_OLD_IS_NULL) | (new ? 0 : EEO_FLAG_NEW_IS_NULL);
}

#else

#define DDB_NORETURN pg_attribute_noreturn()
#define ERRCODE_RESTRICTED_KEY ERRCODE_FOREIGN_KEY_VIOLATION
#define function_makes_random_uuid(oid) ((oid) == F_GEN_RANDOM_UUID)
#define copy_reject_limit(copy) INT64CONST(0)
#define forget_partition_pruning(stmt) ((void) 0)
#define begin_index_scan(rel, index, snapshot, nkeys) \
	index_beginscan(rel, index, snapshot, nkeys, 0)
#define run_executor(query) ExecutorRun(query, ForwardScanDirection, 0, true)
#define EXECUTOR_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count, bool once
#define EXECUTOR_RUN_ARGUMENTS query, direction, count, once
#define constraint_is_enforced(form) true
#define is_temporal_foreign_key(form) false
#define column_is_virtual(attr) false
#define column_has_no_nulls(desc, attnum) (TupleDescAttr(desc, (attnum) - 1)->attnotnull)
#define expand_virtual_columns_of(node, rel, rti) (node)
#define AFTER_TRIGGERS_KEEP_ROLE false
#define var_is_old_or_new(var) false
#define rte_is_grouping_step(rte) false
#define without_group_nulling(root, node) (node)
#define pathkey_descends(pathkey) ((pathkey)->pk_strategy == BTGreaterStrategyNumber)
#define path_copy_disabled(to, from) ((void) 0)
#define set_returning_rows(info, estate, old, new) ((void) 0)
#if PG_VERSION_NUM >= 160000
#define init_range_table(estate, pstate) \
	ExecInitRangeTable(estate, (pstate)->p_rtable, (pstate)->p_rteperminfos)
#else
#define init_range_table(estate, pstate) ExecInitRangeTable(estate, (pstate)->p_rtable)
#endif

#endif

/* 16 added the number of partitions. */
#if PG_VERSION_NUM >= 160000
#define define_index_quietly(relid, stmt) \
	DefineIndex(relid, stmt, InvalidOid, InvalidOid, InvalidOid, -1, false, false, false, false, true)
#else
#define define_index_quietly(relid, stmt) \
	DefineIndex(relid, stmt, InvalidOid, InvalidOid, InvalidOid, false, false, false, false, true)
#endif

#define expand_virtual_columns(node, rel) expand_virtual_columns_of(node, rel, 1)

#if PG_VERSION_NUM >= 180000
#define find_matching_subplans(pruning) ExecFindMatchingSubPlans(pruning, false, NULL)
#else
#define find_matching_subplans(pruning) ExecFindMatchingSubPlans(pruning, false)
#endif

#endif
