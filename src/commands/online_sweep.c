/*
 * online_sweep.c
 *		Sending the rows that have changed in a pass to where they are to go.
 *
 * A site copies the rows that it keeps from its own table.  Those that are new to a site,
 * or of which its copy may lag, come from their old primary.
 */
#include "postgres.h"

#include "access/table.h"
#include "commands/movement.h"
#include "commands/online_steps.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#define CHANGES_PER_REQUEST 200000

/* The homes of rows as one snapshot shows them and their parents. */
typedef struct Viewpoint
{
	HomeFinder	old_homes;
	HomeFinder	new_homes;
	Lookup	   *lookup;			/* may be NULL */
} Viewpoint;

/* What one of those makes of a row. */
typedef struct Placement
{
	SiteSet		dependents;
	int			home;
} Placement;

typedef struct Sweep
{
	Diff	   *diff;
	DiffScan   *scan;
	Findings   *findings;
	bool		is_assembled;
	bool		is_watched;		/* an old group, of which no row is sent */
	Relation	rel;
	GlobalTable *old;			/* the source; NULL if it was not global */
	GlobalTable *new;			/* the target */
	Viewpoint	before;
	Viewpoint	now;
	List	   *followers;
	bool		only_asks;		/* see online_lookup.c */

	TupleTableSlot *row;
	TupleTableSlot *shaped;		/* as it is sent; see new_home */
	Reshaper   *reshaper;		/* these three may be NULL */
	ColumnGroup *group;
	TupleTableSlot *whole_row;
	ShadowWriter *writer;		/* and so may this */
	MemoryContext row_context;
} Sweep;

/* That of the current row, which it leaves in "shaped". */
static int
new_home(Sweep *sweep, Viewpoint *viewpoint)
{
	int			home;

	if (sweep->reshaper == NULL)
	{
		sweep->shaped = sweep->row;
		home = new_home_of(&viewpoint->new_homes, sweep->rel, sweep->row);
		return home == UNKNOWN_HOME ? 0 : home;
	}
	if (sweep->group != NULL)
		add_part(sweep->whole_row, sweep->group, sweep->row);
	home = reshape(sweep->reshaper, sweep->group ? sweep->whole_row : sweep->row);
	sweep->shaped = sweep->reshaper->result;
	return home;
}

/* The sites that this one is to give the current row, if they are to have it; none if its copy may lag. */
static SiteSet
dependents(Sweep *sweep, Viewpoint *viewpoint)
{
	int			here = local_site();
	const Home *home;

	if (sweep->old == NULL)
		return ANY_SITE;
	home = present_home(&viewpoint->old_homes, sweep->row);
	if (home == NULL)
		return 0;
	if (sending_copy(home) == here)
		return SITE_BIT(here) | ~current_copies(home);
	if (sweep->is_assembled || SITE_IN(here, home->holders & ~current_copies(home)))
		return 0;
	return SITE_BIT(here);
}

static Placement
place_row(Sweep *sweep, Viewpoint *viewpoint, bool is_visible)
{
	Placement	placement = {is_visible ? dependents(sweep, viewpoint) : 0, NO_HOME};

	if (placement.dependents != 0 && !sweep->is_assembled)
		placement.home = new_home(sweep, viewpoint);
	return placement;
}

static void
keep_row(Sweep *sweep)
{
	TupleTableSlot *copy = shadow_next_row(sweep->writer);

	slot_getallattrs(sweep->shaped);
	for (int i = 0; i < sweep->new->desc->natts; i++)
	{
		copy->tts_values[i] = sweep->shaped->tts_values[i];
		copy->tts_isnull[i] = sweep->shaped->tts_isnull[i] || TupleDescAttr(sweep->new->desc, i)->attisdropped;
	}
	ExecMaterializeSlot(ExecStoreVirtualTuple(copy));
	shadow_insert(sweep->writer, &sweep->row->tts_tid);
}

/* The current row has come, or gone. */
static void
pass_on_row(Sweep *sweep, Placement placement, bool has_come)
{
	Findings   *findings = sweep->findings;
	ItemPointer origin = &sweep->row->tts_tid;
	SiteSet		sites;

	if (placement.dependents == 0 || sweep->only_asks)
		return;
	findings->changed++;
	if (sweep->is_assembled)
	{
		parcels_add(findings->parcels, SITE_BIT(local_site()), origin, has_come ? sweep->row : NULL);
		return;
	}
	if (has_come)
	{
		key_lists_add(findings->key_lists, sweep->row, placement.home);
		sequence_marks_note(findings->marks, sweep->row);
	}
	sites = placement.dependents & sweep->new->homes[placement.home].holders;
	parcels_add(findings->parcels, sites & other_sites(), origin, has_come ? sweep->shaped : NULL);
	if (sweep->writer == NULL || !SITE_IN(local_site(), sites))
		return;
	if (has_come)
		keep_row(sweep);
	else
		shadow_delete_known(sweep->writer, origin);
}

/* Which parents it looks up must not depend on the answers.  A suspect that is to be assembled is always sent. */
static void
place_version(Sweep *sweep, const DiffEntry *version)
{
	Placement	was = place_row(sweep, &sweep->before, version->was_visible);
	Placement	is = place_row(sweep, &sweep->now, version->is_visible);

	if (version->was_visible != version->is_visible || sweep->is_assembled ||
		(was.dependents != 0 && is.dependents != 0 && was.home != is.home))
	{
		pass_on_row(sweep, was, false);
		pass_on_row(sweep, is, true);
		if (was.dependents != 0)
			warn_followers(sweep->followers, sweep->row, version->is_visible ? NO_HOME : was.home);
	}
}

static void
sweep_version(Sweep *sweep, const DiffEntry *version)
{
	MemoryContext caller = MemoryContextSwitchTo(sweep->row_context);

	CHECK_FOR_INTERRUPTS();
	sweep->row = diff_fetch(sweep->scan, version);
	if (!sweep->is_watched)
		place_version(sweep, version);
	else if (home_sent_from_here(&sweep->now.old_homes, sweep->row) != NO_HOME)
	{
		sweep->findings->changed++;
		warn_followers(sweep->followers, sweep->row, NO_HOME);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(sweep->row_context);
}

static void
note_questions_in(Sweep *sweep, StringInfo questions)
{
	sweep->before.lookup->questions = sweep->now.lookup->questions = questions;
	sweep->only_asks = questions != NULL;
}

static void
ask_about_batch(Sweep *sweep)
{
	note_questions_in(sweep, &sweep->findings->questions);
	for (int i = 0; i < sweep->diff->count; i++)
		sweep_version(sweep, &sweep->diff->versions[i]);
	note_questions_in(sweep, NULL);
}

/* Unless there is something to ask, a batch is one page, which is then read only once. */
static bool
sweep_versions(Sweep *sweep)
{
	Findings   *findings = sweep->findings;
	Diff	   *diff = sweep->diff;

	while (findings->parcels->size < REPLY_BYTES && findings->changed < CHANGES_PER_REQUEST &&
		   findings->questions.len == 0)
	{
		if (diff->ntaken < diff->count)
			sweep_version(sweep, &diff->versions[diff->ntaken++]);
		else if (!diff_find_more(sweep->scan, sweep->now.lookup ? VERSIONS_PER_BATCH : 1))
			return false;
		else if (sweep->now.lookup != NULL)
			ask_about_batch(sweep);
	}
	return true;
}

static void
viewpoint_init(Viewpoint *viewpoint, const Sweep *sweep, SiteMove *move, Snapshot snapshot)
{
	home_finder_init(&viewpoint->old_homes, sweep->old, snapshot);
	home_finder_init(&viewpoint->new_homes, sweep->new, snapshot);
	viewpoint->lookup = sweep->is_assembled ? NULL : lookup_begin(sweep->new, &move->answers, snapshot != move->now);
	viewpoint->new_homes.far = viewpoint->lookup ? &viewpoint->lookup->far : NULL;
}

static void
viewpoint_end(Viewpoint *viewpoint)
{
	home_finder_end(&viewpoint->old_homes);
	home_finder_end(&viewpoint->new_homes);
}

static void
begin_reshaping(Sweep *sweep, const Transfer *transfer)
{
	if (transfer->source == transfer->target || transfer->is_assembled)
		return;
	sweep->reshaper = reshaper_begin(transfer);
	sweep->group = source_group(transfer);
	sweep->whole_row = empty_row(sweep->reshaper->table);
}

bool
sweep_table(SiteMove *move, Relocation *relocation, Findings *findings)
{
	const Transfer *transfer = &relocation->transfer;
	Sweep		sweep = {.diff = &move->diff,.findings = findings,.is_assembled = transfer->is_assembled};
	bool		has_more;

	sweep.rel = table_open(transfer->source, NoLock);
	sweep.old = old_table(transfer->source);
	sweep.new = table_require(transfer->target);
	sweep.is_watched = sweep.old != NULL && sweep.old->layout.method == LAYOUT_GROUP && transfer->source == transfer->target;
	sweep.scan = diff_begin(move, relocation, sweep.rel);
	viewpoint_init(&sweep.before, &sweep, move, move->before);
	viewpoint_init(&sweep.now, &sweep, move, move->now);
	sweep.followers = followers_begin(move, sweep.new, sweep.now.lookup, &findings->departures);
	begin_reshaping(&sweep, transfer);
	sweep.writer = relocation->shadow ? shadow_writer_begin(relocation->shadow, local_site()) : NULL;
	sweep.row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row", ALLOCSET_DEFAULT_SIZES);

	has_more = sweep_versions(&sweep);

	if (sweep.writer != NULL)
		shadow_writer_end(sweep.writer);
	if (sweep.reshaper != NULL)
		reshaper_end(sweep.reshaper);
	followers_end(sweep.followers);
	viewpoint_end(&sweep.before);
	viewpoint_end(&sweep.now);
	diff_end(sweep.scan);
	table_close(sweep.rel, NoLock);
	return has_more;
}
