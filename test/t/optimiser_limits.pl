# Where the optimiser must hold back, to give one server's answer.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use List::Util 'sum';
use Test::More;

my @sites = my ($london, $manchester, $edinburgh) =
  start_federation(conf => 'autovacuum = off');
start_oracle();

on_both(
	$london, q{
CREATE TABLE setting (id int PRIMARY KEY, kind int, name text, value text, amount numeric);
CREATE TABLE code (name varchar PRIMARY KEY, rank int);
CREATE TABLE shop (id int PRIMARY KEY, region int NOT NULL);
CREATE TABLE till (id int PRIMARY KEY, shop int REFERENCES shop DEFERRABLE);
CREATE TABLE wanted AS SELECT n AS id, 'k'::char(3) AS name, n::numeric AS amount FROM generate_series(1, 30) n;
INSERT INTO setting SELECT n, n % 50, CASE WHEN n % 50 < 49 THEN 'n' || n END,
	CASE WHEN n % 50 < 49 THEN n::text ELSE 'none' END, round(n % 5, n % 3) FROM generate_series(1, 600) n;
INSERT INTO code VALUES ('k', 1), ('k ', 2), ('K', 3);
INSERT INTO shop SELECT n, n % 3 FROM generate_series(1, 30) n;
INSERT INTO till SELECT n, nullif(n % 31, 0) FROM generate_series(1, 100) n});
$london->sql(
	q{SELECT ddb.distribute_by_hash('setting', 'id'), ddb.distribute_by_hash('code', 'name');
	SELECT ddb.distribute('shop', ddb.fragment('a', '{london,manchester}', 'region = 0'),
		ddb.fragment('b', '{manchester,edinburgh}', 'region = 1'), ddb.fragment('c', '{edinburgh,london}'));
	SELECT ddb.distribute_by_parent('till', 'shop');
	ANALYZE});

sub round_trips
{
	my ($sql) = @_;

	return sum($london->sql("EXPLAIN ANALYZE $sql") =~ /round_trips=(\d+)/g);
}

# No row asks for kind 49, whose settings have no name and no number.
foreach my $strategy (qw(auto keys gather))
{
	$london->sql("SET ddb.join_strategy = $strategy");
	same_answers(
		$london, q{
	SELECT count(DISTINCT 1), count(*) FROM setting WHERE kind < 0;
	SELECT (SELECT jsonb_object_agg(name, value) FROM setting WHERE kind = w.id + 0) FROM wanted w;
	SELECT (SELECT jsonb_object_agg(name, value) FROM setting WHERE kind = w.id) FROM wanted w;
	SELECT (SELECT count(*) FROM setting WHERE kind = w.id AND value::int > 90) FROM wanted w;
	SELECT (SELECT count(*) FROM setting WHERE kind = w.id + 0 AND 90 / (49 - kind) > 2) FROM wanted w;
	SELECT (SELECT max(n) FROM (SELECT kind, value::int AS n FROM setting) s WHERE kind = w.id) FROM wanted w;
	SELECT (SELECT rank FROM code WHERE name = w.name ORDER BY rank LIMIT 1) FROM wanted w;
	SELECT id FROM wanted WHERE amount IN (SELECT amount FROM setting WHERE scale(amount) + 0 * random() = 2);
	SELECT array_agg(id) FROM (SELECT DISTINCT ON (id) id FROM setting ORDER BY id, kind) s;
	SELECT * FROM (SELECT id FROM setting ORDER BY id DESC LIMIT ALL) s LIMIT 3;
	});
}
$london->sql('RESET ddb.join_strategy');

same_answer(
	$london, q{CREATE TEMP SEQUENCE pairs;
	SELECT count(*) FROM setting s JOIN generate_series(1, 20000) n ON n = s.kind AND nextval('pairs') + s.kind + n > 0;
	SELECT currval('pairs')}, 'a volatile condition sees each row of a join');

SKIP:
{
	skip 'no ICU', 1
	  unless $london->sql(
		q{SELECT count(*) FROM pg_collation WHERE collprovider = 'i'});
	same_answer(
		$london,
		q{CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		ALTER TABLE code ADD note text COLLATE caseless;
		CREATE TABLE word (name text COLLATE caseless);
		INSERT INTO word VALUES ('x'), ('k'), ('K');
		SELECT (SELECT sum(rank + 1) FROM code WHERE name = w.name COLLATE "C") FROM word w},
		'a batch of keys is compared as the subquery compares them');
}

my $by_region =
  'SELECT (SELECT sum(t.id + 1) FROM till t JOIN shop s ON s.id = t.shop WHERE s.region = w.id % 3) FROM wanted w';
cmp_ok(round_trips($by_region), '<', 10,
	'a subquery that only prunes by the outer row stops asking');
same_answer($london, $by_region);

# Every site holds a home of the derived table that another is asked for.
like($london->sql('EXPLAIN SELECT * FROM till'),
	qr/EXISTS.*row_home/,
	'copies of derived rows are left out by their parents');
same_answer($_,
	'BEGIN; SET CONSTRAINTS ALL DEFERRED; DELETE FROM shop WHERE id < 4; SELECT * FROM till; ROLLBACK'
) foreach @sites;

sub lay_out
{
	my ($table, $low, $high) = @_;

	return $london->sql(
		"SELECT ddb.distribute('$table', ddb.fragment('a', '{$low}', 'id < 5'),
		ddb.fragment('b', '{$high}', 'id >= 5 AND id < 9'), ddb.fragment('c', '{london}'))"
	);
}

foreach my $table (qw(job batch))
{
	$london->sql("CREATE TABLE $table (id int PRIMARY KEY)");
	lay_out($table, 'manchester', 'edinburgh');
	$london->sql("INSERT INTO $table SELECT generate_series(1, 8)");
}

# Each copy has its older rows first.
lay_out('batch', ('manchester,edinburgh') x 2);

my $chosen = '(SELECT id FROM batch WHERE id < 9 LIMIT 2)';

$london->sql('SET ddb.join_strategy = colocated');
is($london->sql("SELECT count(*) FROM job JOIN $chosen b USING (id)"),
	2, 'a join takes one choice of rows');
is( $london->attempt("DELETE FROM job WHERE id < 9 AND id IN $chosen")->{count},
	2, 'and so does a write');
$london->sql('RESET ALL');

my @parameters = map { "\$$_" } 1 .. 33_000;
my $arguments = join ', ', 1 .. @parameters;

foreach my $mode (qw(custom generic))
{
	is( $london->attempt(
			"SET plan_cache_mode = force_${mode}_plan;
			PREPARE $mode AS SELECT count(*) FROM batch WHERE id < 9 AND id IN (${\ join ', ', @parameters});
			EXECUTE $mode ($arguments)")->{rows}[0],
		8,
		"a $mode plan takes a very long list of parameters");
}
$london->sql('RESET plan_cache_mode');

# A view takes the operator to every site.
$london->sql(
	q{CREATE FUNCTION tell(text, text) RETURNS bool IMMUTABLE STRICT LANGUAGE plpgsql
		AS $$BEGIN IF $1 = 'none' THEN RAISE 'saw a hidden row'; END IF; RETURN true; END$$;
	CREATE OPERATOR === (function = tell, leftarg = text, rightarg = text, restrict = eqsel);
	CREATE VIEW told AS SELECT id FROM setting WHERE value === '';
	CREATE ROLE clerk;
	GRANT SELECT ON setting TO clerk;
	ALTER TABLE setting ENABLE ROW LEVEL SECURITY;
	CREATE POLICY numbers ON setting USING (kind < 49)});
my $result = $london->attempt(
	q{SET ROLE clerk;
	SELECT count(*) FROM (SELECT id, value FROM setting GROUP BY id) s WHERE value === '';
	SELECT count(*) FROM (SELECT value, rank() OVER (PARTITION BY id) FROM setting) s WHERE value === '';
	RESET ROLE});
is( "@{ $result->{rows} }$result->{messages}",
	'588 588',
	"a site's planner shows no operator the hidden rows");

done_testing();
