/*
 * strategy.h
 *		Settings that overrule the optimiser's choices.
 */
#ifndef DDB_STRATEGY_H
#define DDB_STRATEGY_H

typedef enum JoinStrategy
{
	STRATEGY_AUTO,
	STRATEGY_GATHER,			/* sites only filter their tables */
	STRATEGY_COLOCATED,			/* they are sent no rows or keys */
	STRATEGY_SHIP,				/* through the origin */
	STRATEGY_DIRECT,
	STRATEGY_KEYS,
	STRATEGY_BLOOM
} JoinStrategy;

extern int	ddb_join_strategy;
extern bool ddb_decorrelate;

#endif
