# SQL and values mean the same at the site that they are sent to.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my ($london, $manchester) = start_federation(names => [qw(london manchester)]);
start_oracle();

# A statement can be sent whole to the tables of "remote", and only in parts to
# those of "spread".
my %layouts = (
	remote => q{distribute(%s, ddb.fragment('all', '{manchester}'))},
	spread => q{distribute_by_hash(%s, 'id')});

on_both($london, 'CREATE EXTENSION citext');
foreach my $schema (sort keys %layouts)
{
	on_both($london,
		"CREATE SCHEMA $schema; SET search_path = $schema, public");
	on_both($london, <<'SQL');
CREATE DOMAIN amount AS int NOT NULL;
CREATE TABLE item (id int, shelf int, label text COLLATE "en-x-icu", tag citext, note text, added timestamp);
CREATE TABLE stock (id int, amount amount);
CREATE TABLE oddity (id int, oids oidvector, numbers int2vector, search tsquery, body xml);
INSERT INTO item SELECT n, n % 3, (ARRAY['a', 'B', 'c', 'D'])[n % 4 + 1], (ARRAY['A', 'a', 'b'])[n % 3 + 1], '',
	timestamp '2020-01-01' + n * interval '1 month' FROM generate_series(1, 12) n;
INSERT INTO stock SELECT n, n FROM generate_series(1, 6) n;
CREATE FUNCTION refuse() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RAISE ''called''; END';
CREATE FUNCTION add_bonus(total int, n int) RETURNS int VOLATILE LANGUAGE plpgsql
	AS 'BEGIN RETURN total + n + (SELECT points FROM bonus); END';
CREATE AGGREGATE sum_with_bonus(int) (sfunc = add_bonus, stype = int, initcond = 0);
CREATE TABLE bonus AS SELECT 100 AS points;
SQL
	$london->sql(sprintf "SELECT ddb.$layouts{$schema}", "'$_'")
	  foreach qw(item stock oddity);
}

# Runs the script on each layout, in a transaction that is rolled back.
sub agrees
{
	my ($name, $script) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	foreach my $schema (sort keys %layouts)
	{
		on_both($london, "BEGIN; SET LOCAL search_path = $schema, public");
		subtest "$schema: $name" => sub { same_answers($london, $script) };
		on_both($london, 'ROLLBACK');
	}
	return;
}

agrees('a row of nothing but nulls is inserted', <<'SQL');
INSERT INTO item DEFAULT VALUES RETURNING *;
SELECT count(*) FROM item;
SQL

agrees('a scan of one column feeds joins and aggregates', <<'SQL');
SELECT shelf FROM item GROUP BY shelf;
SELECT id FROM item JOIN stock USING (id);
SELECT tableoid::regclass, count(*) FROM item GROUP BY 1;
SQL

agrees('dates are compared with timestamps', <<'SQL');
SELECT id FROM item WHERE added::date < timestamp '2020-03-01';
SELECT id FROM item WHERE added::date < timestamp '2020-03-01 00:00:01';
SELECT id FROM item WHERE added::date >= date '2020-01-01' + interval '6 months';
SELECT count(*) FROM item WHERE added::date = timestamp '2020-03-01';
SELECT count(*) FROM item WHERE added::date <> timestamp '2020-03-01';
SELECT count(*) FROM item WHERE added::date - 7365 > timestamp '1999-12-31 12:00';
SELECT count(*) FROM item WHERE added::date - 7366 <= timestamp '1999-12-31';
SELECT count(*) FROM item WHERE added::date < timestamp 'infinity';
SQL

agrees('a condition still guards the next', <<'SQL');
SELECT count(*) FROM item WHERE shelf::text <> '0' AND (6 / shelf)::text = '3' AND id > 2;
SELECT id FROM item WHERE shelf <> 0 AND 6 / shelf = 3 AND id > 2;
SQL

agrees('an average counts only values', <<'SQL');
ALTER TABLE item ALTER id SET NOT NULL;
UPDATE item SET shelf = NULL WHERE id < 5;
SELECT avg(id), avg(shelf), avg(id) FILTER (WHERE shelf = 1), var_pop(id), count(*) FROM item;
SELECT avg(DISTINCT id), count(*) FROM item;
SELECT avg(b.id), count(*) FROM item a LEFT JOIN item b ON a.id = b.id AND b.shelf = 1;
SQL

on_both(
	$london, q{CREATE DOMAIN initials AS varchar(2);
	CREATE FUNCTION signed(initials) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END'}
);
foreach my $schema (sort keys %layouts)
{
	on_both($london,
		"ALTER TABLE $schema.stock ADD code varchar(2), ADD codes varchar(2)[]"
	);
	subtest "$schema: a value that is too long is not cut short" => sub {
		same_answers($london, <<"SQL");
INSERT INTO $schema.stock (id, amount, code) SELECT id, 1, label || 'xy' FROM $schema.item;
INSERT INTO $schema.stock (id, amount, codes) SELECT id, 1, ARRAY[label || 'xy'] FROM $schema.item;
UPDATE $schema.stock SET codes = ARRAY[id || 'xy'];
ALTER TABLE $schema.item ADD days varchar(2)[] DEFAULT ARRAY[current_date::text];
ALTER TABLE $schema.item ALTER note TYPE text USING signed(note || 'xyz') || current_date;
SELECT count(*) FROM $schema.item WHERE signed(note || 'xyz') = 'xy';
SELECT signed((note || 'xyz')::initials), signed(note || 'x') FROM $schema.item;
SQL
	};
	on_both($london, "ALTER TABLE $schema.stock DROP code, DROP codes");
}

agrees('a guarded expression is not evaluated early', <<'SQL');
SET LOCAL plan_cache_mode = force_generic_plan;
PREPARE pick(text) AS SELECT id FROM item WHERE $1 = 'all' OR id = $1::int;
EXECUTE pick('all');
EXECUTE pick('3');
DEALLOCATE pick;
PREPARE named(text) AS SELECT id FROM item WHERE $1 <> '' AND note = current_setting($1);
EXECUTE named('');
DEALLOCATE named;
SELECT (SELECT count(*) FROM stock WHERE shelf = 0 OR stock.id = 4 / shelf) FROM item;
SELECT CASE WHEN id > 100 THEN current_setting('no.such') END FROM item;
SELECT coalesce(id, refuse()) FROM item;
SELECT id FROM item WHERE CASE WHEN id > 0 THEN true ELSE shelf = refuse() END;
SQL

agrees('a comparison keeps its collation', <<'SQL');
SELECT id FROM item WHERE label > 'b';
SELECT id FROM item WHERE label > ('b' COLLATE "default");
SQL

agrees('a record keeps its field names', <<'SQL');
SELECT row_to_json(j.*) FROM item JOIN stock USING (id) AS j;
SQL

agrees('records compare their nulls as equal', <<'SQL');
SELECT id FROM (SELECT id, ROW(id, NULL::int) a, ROW(id + 0, NULL::int) b FROM item) r WHERE a = b;
SELECT id FROM item WHERE ROW(id, NULL::int)::record = ROW(1, NULL::int)::record;
SQL

agrees('a column is not taken for an alias of the same name', <<'SQL');
SELECT -id AS id FROM item ORDER BY item.id LIMIT 3;
SELECT to_char(added, 'Mon') AS added FROM item ORDER BY item.added;
SELECT -id AS id FROM stock a FULL JOIN stock b USING (id) AS j ORDER BY j.id LIMIT 2;
SELECT DISTINCT ON (item.shelf) 0 AS shelf FROM item;
SQL

agrees('an operator that is not written out is still the type\'s own', <<'SQL');
SELECT id FROM item WHERE tag IS DISTINCT FROM 'a';
SELECT id FROM item WHERE nullif(tag, 'a') IS NULL;
SELECT id FROM item WHERE CASE tag WHEN 'a' THEN true END;
SELECT count(*) FROM item a JOIN item b USING (tag);
SELECT count(*) FROM item NATURAL JOIN (SELECT tag FROM item) t;
SELECT id FROM item WHERE (tag, id) > ('a', 5);
SELECT id FROM item WHERE (tag, id) IN (SELECT 'a'::citext, id FROM stock);
SQL

agrees('a view that is joined may have gained columns since', <<'SQL');
CREATE VIEW narrow AS SELECT id FROM item;
CREATE VIEW joined AS SELECT * FROM (narrow JOIN stock USING (id)) j (p, q);
CREATE OR REPLACE VIEW narrow AS SELECT id, shelf, note FROM item;
TABLE joined;
SQL

agrees('CASE tests a boolean', <<'SQL');
SELECT id FROM item WHERE CASE shelf = 1 WHEN true THEN true END;
SELECT id FROM item WHERE CASE shelf = 1 WHEN false THEN true END;
SQL

agrees('equal grouping expressions stay apart', <<'SQL');
SELECT shelf, shelf FROM item GROUP BY GROUPING SETS ((1), (2));
SELECT * FROM (SELECT 1 x, shelf, count(*) FROM item GROUP BY GROUPING SETS (1, 2)) s WHERE x = 1;
SELECT shelf::text::xid, shelf::bit(4), count(*) FROM item GROUP BY GROUPING SETS (1, 2);
SQL

agrees('an aggregate with a volatile step runs where it was called', <<'SQL');
SELECT sum_with_bonus(id) FROM item;
SELECT sum_with_bonus(id) OVER (ORDER BY id) FROM item;
SQL

agrees('expressions follow the settings of the session', <<'SQL');
SET LOCAL timezone_abbreviations = 'Australia';
SELECT added AT TIME ZONE 'EST' FROM item;
SET LOCAL array_nulls = off;
SELECT (('{NULL}' || note)::text[])[1] IS NULL FROM item;
SET LOCAL quote_all_identifiers = on;
SELECT quote_ident('a' || note), format('%I', 'a' || note) FROM item;
SET LOCAL xmlbinary = hex;
SELECT xmlelement(name b, int4send(id)) FROM item;
SQL

agrees('the text "now" is read by the clock of the session', <<'SQL');
SELECT ('now' || note)::timestamptz = now() FROM item;
SQL

agrees('empty vectors and searches, and XML content, cross', <<'SQL');
INSERT INTO oddity SELECT n, '', '', '', 'text and <b>markup</b>' FROM generate_series(1, 6) n;
SELECT id FROM item WHERE to_tsvector('english', note) @@ plainto_tsquery('the');
SET LOCAL xmloption = document;
TABLE oddity;
SQL

agrees('a computed array of a NOT NULL domain may hold nulls', <<'SQL');
SELECT array_agg(amount ORDER BY id) FROM item LEFT JOIN stock USING (id);
SQL

on_both($london, 'CREATE TABLE remote.bare (); INSERT INTO remote.bare SELECT');
$london->sql(sprintf "SELECT ddb.$layouts{remote}", q{'remote.bare'});
same_answer(
	$london,
	'SELECT count(*) FROM remote.bare b, LATERAL (VALUES (b.*)) v',
	'VALUES may have no columns');

on_both($london,
	'CREATE VIEW pairs AS SELECT count(*) FROM item a JOIN item b USING (tag)');
same_answer($london, 'TABLE pairs', 'a view may join USING a citext column');
is($manchester->sql(q{SELECT to_regclass('spread.pairs')}),
	'NULL', 'and stays local, as it would mean something else elsewhere');
fails_with(
	$london,
	q{ALTER TABLE item ADD CHECK (tag IS DISTINCT FROM 'z')},
	'0A000',
	qr/user-defined operator/,
	'a constraint with such an operator is refused');
fails_with(
	$london,
	q{SELECT ddb.distribute('item', ddb.fragment('a', '{london}', $$tag IS DISTINCT FROM 'a'$$),
		ddb.fragment('b', '{manchester}'))},
	'0A000',
	qr/user-defined operator/,
	'so is a predicate');

done_testing();
