/*
 * diagram.c
 *		A picture of the layouts, as a Mermaid flowchart.
 *
 * It shows only what the public views do.  Nodes are named by numbers, so users'
 * names appear only as escaped labels.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "catalog/session.h"
#include "commands/arguments.h"
#include "commands/local_sql.h"
#include "executor/spi.h"
#include "mb/pg_wchar.h"
#include "nodes/value.h"
#include "utils/builtins.h"

/* By default, Mermaid refuses over 500 edges or 50,000 characters. */
#define MAX_EDGES 480
#define MAX_BYTES 48000
#define MAX_BOXES_PER_TABLE 16
#define MAX_LABEL_CHARACTERS 100

/* What a box stands for. */
typedef enum Detail
{
	EACH_FRAGMENT,
	EACH_PRIMARY,
	WHOLE_TABLE
} Detail;

typedef struct DrawnFragment
{
	char	   *name;
	char	   *predicate;		/* these two may be NULL */
	char	   *columns;
	char	   *replication;
	List	   *sites;			/* Strings, the primary first */
} DrawnFragment;

typedef struct DrawnTable
{
	char	   *name;
	char	   *parent;			/* may be NULL */
	List	   *fragments;
} DrawnTable;

typedef struct Picture
{
	StringInfoData text;
	int			nedges;
	List	   *sites;			/* Strings: the places that have a node */
	List	   *tables;			/* likewise */
} Picture;

PG_FUNCTION_INFO_V1(ddb_diagram);

static bool
is_letter_or_digit(char c)
{
	return IS_HIGHBIT_SET(c) || isalnum((unsigned char) c);
}

static bool
follows(const char *start, const char *position, const char *word)
{
	Size		length = strlen(word);

	return (Size) (position - start) >= length && pg_strncasecmp(position - length, word, length) == 0;
}

/* Labels are also read as Markdown and HTML, and "direction" is a keyword even within quotes. */
static bool
stands_for_itself(const char *start, const char *position)
{
	if (*position == '_' || *position == '.')
		return position > start && is_letter_or_digit(position[-1]) && is_letter_or_digit(position[1]) &&
			!follows(start, position, "www");
	if (*position == ' ')
		return position > start && position[1] != ' ';
	if (position == start && isdigit((unsigned char) *position))
		return false;
	return is_letter_or_digit(*position) || strchr("=(),'", *position) != NULL;
}

static char *
escaped(const char *source)
{
	int			length = pg_mbcharcliplen(source, (int) strlen(source), MAX_LABEL_CHARACTERS);
	StringInfo	label = makeStringInfo();

	for (const char *position = source; position < source + length; position++)
	{
		if (stands_for_itself(source, position) &&
			!(follows(source, position + 1, "direction") && !isalnum((unsigned char) position[1])))
			appendStringInfoChar(label, *position);
		else
			appendStringInfo(label, "#%d;", *position < ' ' ? ' ' : *position);
	}
	if (source[length] != '\0')
		appendStringInfoString(label, "...");
	return label->data;
}

/* -1 if it is not there. */
static int
position_of(List *names, const char *name)
{
	ListCell   *cell;

	foreach(cell, name ? names : NIL)
	{
		if (strcmp(strVal(lfirst(cell)), name) == 0)
			return foreach_current_index(cell);
	}
	return -1;
}

static int
node_of_site(Picture *picture, char *name)
{
	if (position_of(picture->sites, name) < 0)
	{
		appendStringInfo(&picture->text, "  s%d[(\"%s\")]\n", list_length(picture->sites), escaped(name));
		picture->sites = lappend(picture->sites, makeString(name));
	}
	return position_of(picture->sites, name);
}

static bool
share_box(const DrawnFragment *a, const DrawnFragment *b, Detail detail)
{
	return detail == WHOLE_TABLE || (detail == EACH_PRIMARY && equal(linitial(a->sites), linitial(b->sites)));
}

/* A list of fragments for each; NIL if they would be too many. */
static List *
boxes_of(const DrawnTable *table, Detail detail)
{
	List	   *boxes = NIL;
	ListCell   *cell;

	foreach(cell, table->fragments)
	{
		int			i = 0;

		while (i < list_length(boxes) && !share_box(linitial(list_nth(boxes, i)), lfirst(cell), detail))
			i++;
		if (i == MAX_BOXES_PER_TABLE)
			return NIL;
		if (i == list_length(boxes))
			boxes = lappend(boxes, NIL);
		lfirst(list_nth_cell(boxes, i)) = lappend(list_nth(boxes, i), lfirst(cell));
	}
	return boxes;
}

static char *
box_label(List *fragments)
{
	DrawnFragment *first = linitial(fragments);
	List	   *lines = list_make1(escaped(first->name));

	if (list_length(fragments) > 1)
		return psprintf("%s<br>and %d more", escaped(first->name), list_length(fragments) - 1);
	if (first->predicate != NULL)
		lines = lappend(lines, escaped(first->predicate));
	if (first->columns != NULL)
		lines = lappend(lines, escaped(psprintf("columns %s", first->columns)));
	return join_strings(lines, "<br>");
}

static void
draw_copies(Picture *picture, const char *box, List *fragments)
{
	List	   *edges = NIL;
	ListCell   *cell;
	ListCell   *site;

	foreach(cell, fragments)
	{
		DrawnFragment *fragment = lfirst(cell);

		foreach(site, picture->nedges + list_length(edges) > MAX_EDGES ? NIL : fragment->sites)
		{
			char	   *arrow = site == list_head(fragment->sites) ? "==>|primary|" :
				psprintf("-.->|\"%s replica\"|", escaped(fragment->replication));
			int			node = node_of_site(picture, strVal(lfirst(site)));

			edges = list_append_unique(edges, makeString(psprintf("%s s%d", arrow, node)));
		}
	}
	foreach(cell, edges)
		appendStringInfo(&picture->text, "  %s %s\n", box, strVal(lfirst(cell)));
	picture->nedges += list_length(edges);
}

/* Leaves the picture as it was, unless the table fits. */
static bool
draw_table(Picture *picture, const DrawnTable *table, Detail detail)
{
	List	   *boxes = boxes_of(table, detail);
	int			number = list_length(picture->tables);
	int			length = picture->text.len;
	int			nedges = picture->nedges;
	int			nsites = list_length(picture->sites);
	int			parent = position_of(picture->tables, table->parent);
	ListCell   *cell;

	appendStringInfo(&picture->text, "  subgraph t%d[\"%s\"]\n", number, escaped(table->name));
	foreach(cell, boxes)
		appendStringInfo(&picture->text, "    t%df%d[\"%s\"]\n", number, foreach_current_index(cell),
						 box_label(lfirst(cell)));
	appendStringInfoString(&picture->text, "  end\n");
	foreach(cell, boxes)
		draw_copies(picture, psprintf("t%df%d", number, foreach_current_index(cell)), lfirst(cell));
	if (parent >= 0)
	{
		appendStringInfo(&picture->text, "  t%d -->|parent| t%d\n", number, parent);
		picture->nedges++;
	}

	if (boxes != NIL && picture->nedges <= MAX_EDGES && picture->text.len <= MAX_BYTES)
	{
		picture->tables = lappend(picture->tables, makeString(table->name));
		return true;
	}
	picture->text.data[picture->text.len = length] = '\0';
	picture->nedges = nedges;
	picture->sites = list_truncate(picture->sites, nsites);
	return false;
}

static char *
field(uint64 row, const char *name)
{
	return SPI_getvalue(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, SPI_fnumber(SPI_tuptable->tupdesc, name));
}

static DrawnFragment *
read_fragment(uint64 row)
{
	DrawnFragment *fragment = palloc0(sizeof(DrawnFragment));
	bool		isnull;
	Datum		sites = SPI_getbinval(SPI_tuptable->vals[row], SPI_tuptable->tupdesc,
									  SPI_fnumber(SPI_tuptable->tupdesc, "sites"), &isnull);
	ListCell   *cell;

	fragment->name = field(row, "name");
	fragment->predicate = field(row, "predicate");
	fragment->columns = field(row, "columns");
	fragment->replication = field(row, "replication");
	foreach(cell, array_argument(sites, "sites"))
		fragment->sites = lappend(fragment->sites, makeString(text_to_cstring(lfirst(cell))));
	return fragment;
}

/*
 * Parents come before their children.  Partitions have the layout of their root, and
 * so are left out unless they are named.
 */
static List *
read_tables(Datum relations, bool reads_all)
{
	static const char sql[] =
	"WITH RECURSIVE fragment AS (SELECT * FROM ddb.fragments), "
	"family (relation, path) AS ("
	" SELECT relation, ARRAY[relation::pg_catalog.text] FROM fragment WHERE parent IS NULL"
	" UNION SELECT f.relation, path || f.relation::pg_catalog.text"
	" FROM (SELECT DISTINCT relation, parent FROM fragment) f JOIN family ON f.parent = family.relation) "
	"SELECT relation, parent, name, predicate, pg_catalog.array_to_string(columns, ', ') AS columns,"
	" replication, sites "
	"FROM fragment JOIN family USING (relation) JOIN pg_catalog.pg_class c ON c.oid = relation "
	"WHERE coalesce(relation = ANY ($1), NOT relispartition) AND sites <> '{}' "
	"ORDER BY path COLLATE pg_catalog.\"C\", name COLLATE pg_catalog.\"C\"";
	Oid			type = REGCLASSARRAYOID;
	List	   *tables = NIL;
	DrawnTable *table = NULL;

	if (SPI_execute_with_args(sql, 1, &type, &relations, reads_all ? "n" : " ", true, 0) < 0)
		elog(ERROR, "could not run: %s", sql);
	for (uint64 row = 0; row < SPI_processed; row++)
	{
		if (table == NULL || strcmp(table->name, field(row, "relation")) != 0)
		{
			tables = lappend(tables, table = palloc0(sizeof(DrawnTable)));
			table->name = field(row, "relation");
			table->parent = field(row, "parent");
		}
		table->fragments = lappend(table->fragments, read_fragment(row));
	}
	return tables;
}

static void
require_drawn(Datum relations, List *tables)
{
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, tables)
		names = lappend(names, makeString(((DrawnTable *) lfirst(cell))->name));
	foreach(cell, array_argument(relations, "relations"))
	{
		char	   *name = DatumGetCString(DirectFunctionCall1(regclassout, PointerGetDatum(lfirst(cell))));

		if (position_of(names, name) < 0)
			ereport(ERROR,
					errcode(ERRCODE_WRONG_OBJECT_TYPE),
					errmsg("relation %s is neither a global table nor a partitioned view", name));
	}
}

/* Returns how many do not fit. */
static int
draw_all(Picture *picture, List *tables, Detail finest)
{
	ListCell   *cell;

	resetStringInfo(&picture->text);
	picture->nedges = 0;
	picture->sites = picture->tables = NIL;
	appendStringInfoString(&picture->text, "flowchart LR\n");
	foreach(cell, local_sql("SELECT name FROM ddb.sites ORDER BY name COLLATE \"C\""))
		(void) node_of_site(picture, lfirst(cell));
	foreach(cell, tables)
	{
		Detail		detail = finest;

		while (detail <= WHOLE_TABLE && !draw_table(picture, lfirst(cell), detail))
			detail++;
		if (detail > WHOLE_TABLE)
			break;
	}
	return list_length(tables) - list_length(picture->tables);
}

Datum
ddb_diagram(PG_FUNCTION_ARGS)
{
	Picture		picture;
	List	   *tables;
	int			left_out;

	initStringInfo(&picture.text);
	SPI_connect();
	tables = read_tables(PG_GETARG_DATUM(0), PG_ARGISNULL(0));
	if (!PG_ARGISNULL(0))
		require_drawn(PG_GETARG_DATUM(0), tables);

	left_out = draw_all(&picture, tables, EACH_FRAGMENT);
	if (left_out > 0)
		left_out = draw_all(&picture, tables, WHOLE_TABLE);
	if (left_out > 0)
		appendStringInfo(&picture.text, "  rest[\"and %d more tables, which ddb.diagram draws by name\"]\n", left_out);
	SPI_finish();
	PG_RETURN_TEXT_P(cstring_to_text(picture.text.data));
}
