# ddb.fd_violations agrees with the definition, as one plain server computes it.
# The same layouts then serve to test ddb.diagram.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Link;
use DDB::Relay;
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;
my $oracle = start_oracle();

sub by_definition
{
	my ($table, $determinant, $dependent) = @_;
	my $same = sub {
		join ' AND ', map { "a.$_ IS NOT DISTINCT FROM b.$_" } split /,/, $_[0];
	};

	return
		"SELECT * FROM $table a WHERE EXISTS (SELECT FROM $table b WHERE "
	  . $same->($determinant)
	  . ' AND NOT ('
	  . $same->($dependent) . '))';
}

sub violations
{
	my ($table, $determinant, $dependent) = @_;

	return
	  "SELECT * FROM ddb.fd_violations(NULL::$table, '{$determinant}', '{$dependent}')";
}

# Each dependency is [determinant, dependent].  Checks them apart, then together.
sub finds
{
	my ($name, $site, $table, @dependencies) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	same_result(
		$site->attempt(violations($table, @$_)),
		$oracle->attempt(by_definition($table, @$_)),
		'', "$name: " . substr "$_->[0] -> $_->[1]",
		0, 40) foreach @dependencies;
	return same_result(
		$site->attempt(
			"SELECT determinant, dependent, (violation).* FROM ddb.check_dependencies(NULL::$table, "
			  . join(', ',
				map { "ddb.dependency('{$_->[0]}', '{$_->[1]}')" }
				  @dependencies)
			  . ')'),
		$oracle->attempt(
			join ' UNION ALL ',
			map {
				"SELECT '{$_->[0]}'::text[], '{$_->[1]}'::text[], * FROM ("
				  . by_definition($table, @$_) . ') v'
			} @dependencies),
		'',
		"$name: all together");
}

on_both(
	$london, q{
CREATE TABLE town (id int PRIMARY KEY);
INSERT INTO town SELECT generate_series(0, 6);
CREATE TABLE house (junk int, id int PRIMARY KEY, town int REFERENCES town, zip int, "The Street" text, rate numeric);
ALTER TABLE house DROP junk;
INSERT INTO house SELECT n, n % 7, nullif(n % 30, 0), repeat('street ' || n % 30, 9), round(n % 30, n % 4)
FROM generate_series(1, 150) n;
UPDATE house SET "The Street" = NULL WHERE id IN (3, 60) OR zip = 4;
UPDATE house SET rate = 0.5, town = NULL WHERE id IN (5, 6, 35)});

my @of_house = (
	[ 'zip', '"The Street"' ],
	[ 'rate', 'zip' ],
	[ 'zip', 'rate,zip' ],
	[ 'town,zip', 'rate' ],
	[ '"The Street"', 'zip' ],
	[ 'id', 'zip' ]);
my @layouts = (
	[ 'ordinary', 'SELECT' ],
	[ 'hash', q{SELECT ddb.distribute_by_hash('house', 'zip', copies => 2)} ],
	[ 'replicated', q{SELECT ddb.replicate('house')} ],
	[
		'vertical', q{SELECT ddb.distribute('house',
		ddb.fragment('a', '{manchester}', columns => '{town,zip}'),
		ddb.fragment('b', '{edinburgh}', columns => '{The Street,rate}'))}
	],
	[
		'hybrid',
		q{SELECT ddb.distribute('house', ddb.fragment('low', '{london}', 'zip < 9'),
		ddb.fragment('a', '{manchester,london}', columns => '{town,zip}'),
		ddb.fragment('b', '{edinburgh}', columns => '{The Street,rate}'))}
	],
	[
		'predicate',
		q{SELECT ddb.distribute('house', ddb.fragment('odd', '{manchester}', 'id % 2 = 1'),
		ddb.fragment('even', '{edinburgh,manchester}'))}
	],
	[
		'derived',
		q{SELECT ddb.distribute('town', ddb.fragment('north', '{edinburgh,london}', 'id < 3'),
		ddb.fragment('south', '{manchester}')); SELECT ddb.distribute_by_parent('house', 'town')}
	]);

foreach my $layout (@layouts)
{
	$london->sql($layout->[1]);
	finds($layout->[0], $london, 'house', @of_house);
}
cmp_ok($oracle->attempt(by_definition('house', @{ $of_house[0] }))->{count},
	'==', 10, 'and some rows do break them');

is($manchester->sql('SELECT ddb.diagram()'), <<'END', 'a diagram');
flowchart LR
  s0[("edinburgh")]
  s1[("london")]
  s2[("manchester")]
  subgraph t0["town"]
    t0f0["north<br>(id #60; 3)"]
    t0f1["south"]
  end
  t0f0 ==>|primary| s0
  t0f0 -.->|"sync replica"| s1
  t0f1 ==>|primary| s2
  subgraph t1["house"]
    t1f0["north"]
    t1f1["south"]
  end
  t1f0 ==>|primary| s0
  t1f0 -.->|"sync replica"| s1
  t1f1 ==>|primary| s2
  t1 -->|parent| t0
END

# Types whose equal values differ, or that cannot be hashed or sorted.
my $has_icu =
  $london->sql(q{SELECT count(*) FROM pg_collation WHERE collprovider = 'i'});
my $caseless =
  $has_icu
  ? q{provider = icu, locale = 'und-u-ks-level2', deterministic = false}
  : q{locale = 'C'};

on_both(
	$london, qq{
CREATE EXTENSION citext;
CREATE COLLATION caseless ($caseless);
CREATE TYPE mood AS ENUM ('m0', 'm1', 'm2');
CREATE TYPE pair AS (a numeric, b text);
CREATE TABLE odd (id int, n int, ci citext, nd text COLLATE caseless, f float8, i interval, j jsonb, x xid,
	m money, a numeric[], e mood, p pair, c bpchar, spot point) PARTITION BY RANGE (id);
CREATE TABLE odd_low PARTITION OF odd FOR VALUES FROM (0) TO (6);
CREATE TABLE odd_high PARTITION OF odd DEFAULT;
INSERT INTO odd SELECT id, CASE id WHEN 12 THEN 1 ELSE k END, w, w, (z || k)::float8 * 0 + k * (z || 1)::float8 ^ 2,
	(k * CASE z WHEN '-' THEN 24 ELSE 1 END || CASE z WHEN '-' THEN 'h' ELSE 'd' END)::interval, to_jsonb(r), k::text::xid,
	k, ARRAY[r], ('m' || k)::mood, ROW(r, NULL)::pair, k || replace(z, '-', ' ')
FROM generate_series(1, 14) id, LATERAL (SELECT CASE WHEN id < 13 THEN id % 3 END, repeat('-', id % 2)) s (k, z),
	LATERAL (SELECT CASE z WHEN '-' THEN 'W' ELSE 'w' END || k, round(k, id % 2)) t (w, r);
CREATE VIEW odd_view AS TABLE odd});
$london->sql(q{SELECT ddb.distribute_by_hash('odd', 'id')});
foreach my $column (qw(ci nd f i j x m a e p c))
{
	finds('types', $edinburgh, $_, [ $column, 'n' ], [ 'n', $column ])
	  foreach 'odd', 'odd_view';
}

on_both($london, 'DROP EXTENSION citext CASCADE');

my $columns = join ',', map { "w$_" } 1 .. 210;
on_both($london,
		'CREATE TABLE wide (id int, '
	  . $columns =~ s/\w+\K/ int DEFAULT 0/gr
	  . '); INSERT INTO wide (id, w1, w210) VALUES (1, 0, 0), (2, 1, 0), (1, 1, 0), (2, 1, 1)'
);
$london->sql(q{SELECT ddb.distribute_by_hash('wide', 'w1')});
finds('many columns', $london, 'wide', [ 'id', $columns ], [ $columns, 'id' ]);

fails_with($london, violations(@$_[ 0 .. 2 ]), @$_[ 3, 4 ])
  foreach (
	[ 'house', 'zip', 'street', '42703', qr/"street"/ ],
	[ 'house', 'ctid', 'zip', '42703', qr/"ctid"/ ],
	[ 'house', '', 'zip', '22023', qr/determinant must not be empty/ ],
	[ 'house', 'zip', '', '22023', qr/dependent must not be empty/ ],
	[ 'house', 'zip', 'NULL', '22004', qr/element of dependent/ ],
	[ 'odd', 'n', 'spot', '42883', qr/point.*"spot"/s ],
	[ 'int', 'a', 'b', '42809', qr/NULL::my_table/ ],
	[ 'pair', 'a', 'b', '42809', qr/table or view/ ]);
fails_with($london,
	'SELECT ddb.check_dependencies(NULL::house, NULL::ddb.dependency)',
	'22004');

# A partitioned view, with a member at a server that lacks ddb.
my $far = start_far('far');
my $member =
  q{CREATE TABLE %s (id int CHECK (id %s 70), town int, zip int, "The Street" text, rate numeric)};

$far->sql(sprintf $member, 'far_house', '>');
link_to($london, $far);
$london->sql(
	sprintf($member, 'near_house', '<=')
	  . q{; SELECT ddb.create_partitioned_view('houses', 'near_house', 'far.far_house');
	INSERT INTO houses TABLE house});
$oracle->sql('CREATE VIEW houses AS TABLE house');
finds('partitioned view', $london, 'houses', @of_house);
like(
	$london->sql(q{SELECT ddb.diagram('houses')}),
	qr/s3\[\("far"\)\]\n  t0f0 ==>\|primary\| s3/,
	'a diagram shows links');

# Rights are the caller's.
on_both($london, 'CREATE ROLE clerk; GRANT SELECT (id, zip) ON house TO clerk');
fails_with($edinburgh, 'SET ROLE clerk; ' . violations('house', 'id', 'zip'),
	'42501');
on_both(
	$london,
	q{GRANT SELECT ON house TO clerk; ALTER TABLE house ENABLE ROW LEVEL SECURITY;
	CREATE POLICY some_houses ON house USING (id <> 3)});
$oracle->sql('SET ROLE clerk');
finds('row security', $edinburgh, 'house', @of_house);
on_both($edinburgh, 'RESET ROLE');

# Both passes have one snapshot.  The policy holds up the first, after it has begun.
$london->sql(
	q{CREATE TABLE slow (id int, x int, y int);
	SELECT ddb.distribute('slow', ddb.fragment('one', '{manchester}', 'id = 1'), ddb.fragment('two', '{edinburgh}'));
	INSERT INTO slow VALUES (1, 0, 1), (2, 0, 2);
	CREATE FUNCTION pause() RETURNS boolean LANGUAGE plpgsql
		AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN true; END';
	ALTER TABLE slow ENABLE ROW LEVEL SECURITY;
	CREATE POLICY pause ON slow USING (pause());
	GRANT SELECT ON slow TO clerk;
	SELECT pg_advisory_lock(1)});
my $reader = $london->session;
$reader->start(
	'SET ROLE clerk; ' . violations('slow', 'x', 'y') . ' ORDER BY 1');
$reader->wait_until_blocked;
$london->sql('UPDATE slow SET y = 7; SELECT pg_advisory_unlock(1)');
is("@{ $reader->finish->{rows} }", '1|0|1 2|0|2', 'a call has one snapshot');

# Traffic, and groups that outgrow work_mem.
$london->sql(
	q{CREATE TABLE big (id int, zip int, half int, street text);
	SELECT ddb.distribute_by_hash('big', 'half', '{manchester,edinburgh}');
	INSERT INTO big SELECT n, n % 100, n / 2, repeat(md5((n % 100)::text), 3) FROM generate_series(0, 19999) n;
	INSERT INTO big VALUES (-1, 100, -1, 'one'), (-2, 100, -2, 'other')});
is( $london->sql(
		q{BEGIN; SET LOCAL work_mem = 64; SELECT count(*) FROM ddb.fd_violations(NULL::big, '{half}', '{zip}'); COMMIT}
	),
	20000,
	'many suspects');

my $relay = DDB::Relay->new([ map { $_->port } @sites ]);
my @ports = $relay->ports;
$london->sql('SELECT ddb.alter_site' . $sites[$_]->arguments =~
	  s/port=\K\d+/$ports[$_]/r)
  foreach 0 .. $#sites;
foreach my $case (
	[ violations('big', 'zip', 'street'), 2 ],
	[ violations('big', 'half,zip', 'street'), 0 ],
	[
		q{SELECT * FROM ddb.check_dependencies(NULL::big, ddb.dependency('{zip}', '{street}'),
		ddb.dependency('{street}', '{zip}'))}, 2
	])
{
	my ($count, $bytes);

	# Statistics may be on their way too, so the best run counts.
	for (1 .. 8)
	{
		$relay->traffic;
		$count = $london->attempt($case->[0])->{count};
		$bytes = $relay->traffic->{bytes};
		last if $bytes < 40_000;
	}
	is($count, $case->[1], 'in a table of 2 MB');
	cmp_ok($bytes, '<', 40_000, 'only summaries travel');
}

# Diagrams keep names as text, and stay within what Mermaid draws.
$london->sql(
	q{CREATE TABLE "a""] --> <b>" (id int);
	SELECT ddb.distribute('"a""] --> <b>"', ddb.fragment(E'`$$x$$`\n_y_ direction TB#;', '{london}'))}
);
is( join("\n",
		$london->sql(q{SELECT ddb.diagram('"a""] --> <b>"')}) =~
		  /t0\w*\["(.*)"\]/g),
	"#34;a#34;#34;#93; #45;#45;#62; #60;b#62;#34;\n#96;#36;#36;x#36;#36;#96;#32;#95;y#95; directio#110; TB#35;#59;",
	'names are escaped');
fails_with($london, q{SELECT ddb.diagram('near_house')},
	'42809', qr/near_house/);
unlike($london->sql('SELECT ddb.diagram()'),
	qr/odd_low/, 'partitions are left out');

$london->sql(
	q{CREATE TABLE fine (id int);
	SELECT ddb.distribute('fine', VARIADIC ARRAY(SELECT ddb.fragment('f' || n,
		CASE n % 4 WHEN 0 THEN '{london,edinburgh}' ELSE '{manchester}' END::text[], 'id = ' || n)
		FROM generate_series(1, 2000) n))});
is( join(' ', $london->sql(q{SELECT ddb.diagram('fine')}) =~ /and (\d+) more/g),
	'1499 499',
	'many fragments share a box for each primary');
$london->sql(
	q{DO $$BEGIN FOR t IN 1 .. 165 LOOP
		EXECUTE format('CREATE TABLE many_%s ()', t);
		PERFORM ddb.replicate(('many_' || t)::regclass);
	END LOOP; END$$});
my $crowded = $london->sql('SELECT ddb.diagram()');
cmp_ok(scalar(() = $crowded =~ />\|/g), '<=', 500, 'edges are bounded');
like($crowded, qr/and \d+ more tables/, 'and the picture says what it lacks');

done_testing();
