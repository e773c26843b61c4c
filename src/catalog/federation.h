/*
 * federation.h
 *		The sites of this database's federation.
 */
#ifndef DDB_FEDERATION_H
#define DDB_FEDERATION_H

#include "catalog/residence.h"
#include "nodes/pg_list.h"
#include "port/pg_bitutils.h"

#define DDB_VERSION "1.0"
#define MAX_SITES 64
#define NO_SITE (-1)

/* A site's number is the same at every site. */
typedef uint64 SiteSet;

#define SITE_BIT(site) (UINT64CONST(1) << (site))
#define ANY_SITE (~UINT64CONST(0))
#define SITE_IN(site, set) (((set) & SITE_BIT(site)) != 0)

/* The lowest member of "set" that is at least "from", or NO_SITE. */
static inline int
site_set_next(SiteSet set, int from)
{
	if (from >= MAX_SITES || (set >> from) == 0)
		return NO_SITE;
	return from + pg_rightmost_one_pos64(set >> from);
}

/* Its lowest member alone. */
static inline SiteSet
site_set_first(SiteSet set)
{
	return set & (~set + 1);
}

#define foreach_site(site, set) \
	for (int site = site_set_next(set, 0); site != NO_SITE; \
		 site = site_set_next(set, site + 1))

typedef struct Federation
{
	uint64		id;				/* random; tells federations apart */
	int			local;			/* this site */
	SiteSet		sites;			/* all of them, this one included */
	char	   *names[MAX_SITES];	/* also the names of their foreign servers */
	uint64		tokens[MAX_SITES];	/* random; tell apart sites that had one
									 * number */
	int64		tenures[MAX_SITES]; /* the highest that have been heard of */
	bool		has_moved;		/* since "residence" was noted */
	Residence	residence;		/* as this site last noted it */
} Federation;

/* NULL unless this database is a site.  Valid until the transaction ends. */
extern const Federation *federation_get(void);
extern const Federation *federation_require(void);

/* A restored dump of a site is no site until it rejoins. */
extern bool federation_is_restored(void);
extern bool any_site_has_server(void);

extern int	local_site(void);
extern SiteSet other_sites(void);
extern const char *site_name(int site);
extern int	site_lookup(const char *name, bool missing_ok);

/* A site's libpq options, credential included, as DefElems. */
extern List *site_options(int site);

/* Changes to this site's copy of the catalog. */
extern void federation_store(uint64 id, int local);
extern void site_store(int site, const char *name, uint64 token, List *options);
extern void site_store_address(const char *name, List *options);
extern void site_prefer_host(int site, int host);
extern void site_erase(int site);

#endif
