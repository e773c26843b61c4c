/*
 * policy.h
 *		What a table's owner has set for its replicas.  Every site has it.
 */
#ifndef DDB_POLICY_H
#define DDB_POLICY_H

#include "catalog/federation.h"

typedef struct Policy
{
	int64		refresh_ms;		/* 0 for never */
	List	   *priority;		/* names of sites, the strongest first */
	char	   *resolver;		/* its signature, or NULL */
} Policy;

/* A partition has its root's, and a column group its table's. */
extern Oid	table_with_policy(Oid relid);
extern Policy policy_read(Oid relid);

/* Store it at "sites". */
extern void policy_send(Oid relid, const Policy *policy, SiteSet sites);

/* Have the refreshing job look at the tables, which waits for this transaction first. */
extern void schedule_refresh(void);
extern void await_policies(void);

/* The function that a policy names; raises 42883 if it has gone. */
extern Oid	policy_resolver(const Policy *policy);

/* A list of two OIDs for each table that has one: the table's and the function's. */
extern List *policy_resolvers(void);

/* At this site, under its present name.  InvalidOid is for none. */
extern void policy_store_resolver(Oid relid, Oid function);

#endif
