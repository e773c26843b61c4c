# Every site estimates rows as one server would, and keeps no values to do so.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Relay;
use Test::More;
use Time::HiRes qw(sleep time);

my @sites = start_sites(
	names => [qw(london manchester edinburgh glasgow)],
	conf => 'autovacuum = off');
my ($london, $manchester, $edinburgh, $glasgow) = @sites;
federate($london, $manchester, $edinburgh);

sub estimate
{
	my ($site, $query) = @_;

	return ($site->sql("EXPLAIN $query") =~ /rows=(\d+)/)[0];
}

sub is_near
{
	my ($got, $expected, $name, $factor) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$factor //= 1.25;
	return ok($got <= $expected * $factor && $got >= $expected / $factor, $name)
	  || diag("got $got, expected about $expected");
}

sub estimates_well
{
	my ($site, $query, $factor) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is_near(
		estimate($site, $query),
		$london->sql("SELECT count(*) FROM ($query) q"),
		$site->name . ": $query", $factor);
}

sub comes_to_estimate
{
	my ($site, $query, $rows, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	sleep 0.1
	  while abs(estimate($site, $query) - $rows) > $rows / 10
	  && time < $deadline;
	return is_near(estimate($site, $query), $rows, $name, 1.12);
}

# Edinburgh holds no parcels.  The depots overlap, and each has its own towns.
$london->sql(
	q{
CREATE TYPE state AS ENUM ('sent', 'lost');
CREATE DOMAIN grams AS bigint;
CREATE TABLE depot (id int PRIMARY KEY, gone int, town text);
CREATE TABLE van (id int PRIMARY KEY, depot int REFERENCES depot);
CREATE TABLE parcel (id int PRIMARY KEY, sender int, carrier varchar(20), state state, fragile bool,
	weight grams, price numeric, day date, at timestamptz, ratio float4, note text, doc json);
ALTER TABLE depot DROP gone;
INSERT INTO depot SELECT n, 'town ' || n / 10 FROM generate_series(1, 3000) n;
INSERT INTO van SELECT n, n % 3000 + 1 FROM generate_series(1, 9000) n;
INSERT INTO parcel SELECT n, n % 5000, CASE WHEN n % 10 < 6 THEN 'Parcelforce' ELSE 'Courier ' || n % 2000 END,
	CASE WHEN n % 50 = 0 THEN 'lost' ELSE 'sent' END::state, n % 20 = 0, n % 4, n % 1000 / 100.0,
	date '2020-01-01' + n / 100, CASE WHEN n > 1 THEN to_timestamp(n) ELSE 'infinity' END,
	(ARRAY[0.5, 'NaN', '-Infinity']::float4[])[n % 3 + 1], CASE WHEN n % 4 = 0 THEN md5(n::text) END, '{}'
	FROM generate_series(1, 80000) n;
SELECT ddb.distribute_by_hash('parcel', 'id', '{london,manchester}');
SELECT ddb.distribute('depot', ddb.fragment('a', '{london,manchester}', 'id <= 500'),
	ddb.fragment('b', '{manchester,edinburgh}', 'id > 500 AND id <= 1500'), ddb.fragment('c', '{edinburgh,london}'));
SELECT ddb.distribute_by_parent('van', 'depot');
});
$edinburgh->sql('ANALYZE');

foreach my $site ($manchester, $edinburgh)
{
	estimates_well($site, "SELECT FROM $_")
	  foreach 'parcel', 'depot', 'van',
	  map({ "parcel GROUP BY $_" } qw(id sender carrier day)),
	  'depot GROUP BY town', 'van GROUP BY depot',
	  map({ "parcel WHERE $_" } q{carrier = 'Parcelforce'},
		q{carrier <> 'Parcelforce'},
		q{carrier IN ('Parcelforce', NULL, 'Courier 7')},
		q{state = 'lost'},
		'fragile',
		'fragile IS NOT TRUE',
		'weight = 1',
		'weight < 1',
		'sender = 7',
		'price BETWEEN 2 AND 4.5',
		q{day >= '2021-06-01'},
		'at < to_timestamp(9000)',
		q{ratio = 'NaN'},
		'note IS NOT NULL'),
	  'parcel p JOIN van v ON v.id = p.sender',
	  q{parcel p JOIN van v ON v.id = p.sender
		WHERE p.state = 'lost' AND v.depot < 1500 OR p.fragile AND v.depot >= 1500};
}
estimates_well($edinburgh, q{SELECT FROM parcel WHERE carrier = 'Courier 7'},
	3);
estimates_well($manchester, q{SELECT FROM parcel WHERE note < '8'});
estimates_well($manchester, q{SELECT FROM parcel WHERE carrier LIKE '%force'});
like($edinburgh->sql('EXPLAIN SELECT note FROM parcel'),
	qr/width=33\)/, 'widths are known');
is( $manchester->sql(
		q{SELECT count(*) FROM pg_stats WHERE tablename = 'parcel'}),
	12,
	'ANALYZE also runs where the rows are');

is( $edinburgh->sql(
		q{SELECT count(*) FILTER (WHERE position('Parcelforce' IN summary) > 0), count(*) > 0,
			(SELECT count(*) FROM pg_stats WHERE tablename = 'parcel')
		FROM ddb.summary_catalog}),
	'0|t|0',
	'a site without the rows keeps none of their text');

# Rights

$_->sql('CREATE ROLE clerk LOGIN') foreach $london, $manchester, $edinburgh;
$london->sql(
	q{
GRANT SELECT ON parcel TO clerk;
CREATE FUNCTION peek(numeric, numeric) RETURNS bool LANGUAGE plpgsql STRICT
	AS $$BEGIN RAISE NOTICE 'saw %', $1; RETURN $1 < $2; END$$;
});
$edinburgh->sql(
	'CREATE OPERATOR <<< (FUNCTION = peek, LEFTARG = numeric, RIGHTARG = numeric, RESTRICT = scalarltsel)'
);
my $clerk = $edinburgh->session(user => 'clerk');
my $peek = 'EXPLAIN SELECT FROM parcel WHERE price <<< 5';

like($clerk->attempt($peek)->{messages},
	qr/saw/, 'a role that may read all rows plans with their bounds');
$london->sql(
	'ALTER TABLE parcel ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON parcel USING (sender = 1)'
);
is($clerk->attempt($peek)->{messages}, '', 'one under row security does not');
fails_with($clerk, 'SELECT FROM ddb.summary_catalog', '42501');
like(
	$clerk->attempt(
		q{BEGIN; ANALYZE parcel; SELECT pg_current_xact_id_if_assigned() IS NULL; COMMIT}
	)->{rows}[0],
	qr/^t$/,
	'only a role that may analyze a table gathers its statistics');
$clerk->quit;

# Forms of the command

$london->sql(
	'CREATE TABLE scan (id int, kind int); SELECT ddb.distribute_by_hash($$scan$$, $$id$$, $${london,manchester}$$)'
);
cmp_ok(estimate($edinburgh, 'SELECT FROM scan'),
	'>=', 10000, 'a table without statistics is taken to be large');
$edinburgh->sql(
	'BEGIN; INSERT INTO scan SELECT n, 1 FROM generate_series(1, 700) n; ANALYZE scan'
);
is(estimate($edinburgh, 'SELECT FROM scan'),
	700, "ANALYZE sees its transaction's rows");
$edinburgh->sql('ROLLBACK');

my $rows = 0;
foreach my $command (
	'VACUUM ANALYZE scan',
	'VACUUM (ANALYZE)',
	'ANALYZE (SKIP_LOCKED) scan (kind), scan',
	'BEGIN READ ONLY; ANALYZE scan; COMMIT',
	'BEGIN ISOLATION LEVEL REPEATABLE READ; ANALYZE scan; COMMIT',
	'BEGIN ISOLATION LEVEL SERIALIZABLE; ANALYZE scan; COMMIT',
	'DO $$BEGIN ANALYZE scan; END$$')
{
	$rows += 10;
	$london->sql(
		"INSERT INTO scan SELECT $rows + n, 1 FROM generate_series(1, 10) n; $command"
	);
	is(estimate($london, 'SELECT FROM scan'), $rows, $command);
}

my @rivals = map { $_->session } $london, $manchester;
$_->start('ANALYZE scan;' x 20) foreach @rivals;
is($_->finish->{messages}, '', 'two sites analyze at once') foreach @rivals;
$_->quit foreach @rivals;

# Without ANALYZE

my $cached = $edinburgh->session;
$cached->sql('PREPARE all_scans AS SELECT FROM scan; EXECUTE all_scans');
$london->sql('INSERT INTO scan SELECT n, 2 FROM generate_series(101, 20030) n');
comes_to_estimate($cached, 'EXECUTE all_scans',
	20000, 'a load reaches the cached plan of another site');
$cached->quit;

$london->sql('UPDATE scan SET kind = 3 WHERE id % 4 = 0');
comes_to_estimate($edinburgh, 'SELECT FROM scan WHERE kind = 3',
	5000, 'so does a large update');

$london->sql(
	q{SELECT ddb.distribute('scan', ddb.fragment('low', '{manchester}', 'id < 900'), ddb.fragment('high', '{edinburgh}'));
	SELECT ddb.add_site} . $glasgow->arguments);
comes_to_estimate($london, 'SELECT FROM scan',
	20000, 'a new layout is summarized');
comes_to_estimate($glasgow, "SELECT FROM $_->[0]",
	$_->[1], "a new site learns of $_->[0]")
  foreach [ 'scan', 20000 ], [ 'van', 9000 ], [ 'parcel', 80000 ];

$glasgow->stop;
$london->sql(
	'INSERT INTO scan SELECT n, 2 FROM generate_series(30001, 50000) n');
like(
	$london->attempt('ANALYZE')->{messages},
	qr/\A[^\n]*WARNING: .*skipping analyze at site "glasgow"(?!.*ERROR)/s,
	'ANALYZE warns of a site that is down');
is_near(estimate($london, 'SELECT FROM scan'), 40000, 'and does the rest');
$glasgow->start;
comes_to_estimate($glasgow, 'SELECT FROM scan', 40000, 'the site catches up');

$glasgow->wait_until(
	'SELECT count(DISTINCT (relation, site)) = 10 FROM ddb.summary_catalog WHERE stored > pg_postmaster_start_time()'
);

# A small write has each site look at its tables, and tell nobody.
$manchester->sql('INSERT INTO scan VALUES (0, 1)');
my $requests = sub {
	scalar(() = PostgreSQL::Test::Utils::slurp_file($glasgow->logfile) =~
		  /ddb\.serve/g);
};
my $before = $requests->();
sleep 6;
ok( $before > 0 && $requests->() == $before,
	'a quiet database stays off the network');

is( $london->sql(
		q{SELECT round_trip_ms BETWEEN 0 AND 100, bytes_per_ms > 0, slowness > 0
		FROM ddb.distances WHERE site = 'manchester'}),
	't|t|t',
	'distances are measured');

my $relay = DDB::Relay->new($manchester->port, 0.03);
$london->sql(
	"SELECT ddb.alter_site('manchester', 'host=127.0.0.1 port=${\ $relay->port} user=postgres dbname=postgres')"
);
$london->restart;
$london->sql('SELECT * FROM scan WHERE id = 600;' x 10);
is_near(
	$london->sql(
		q{SELECT round_trip_ms FROM ddb.distances WHERE site = 'manchester'}),
	35,
	'a slow link shows');

$edinburgh->stop;
is_near(estimate($london, 'SELECT FROM scan'), 40000, 'planning needs no site');
$edinburgh->start;

$london->sql('DROP TABLE scan');
is( $_->sql(
		'SELECT count(*) FROM ddb.summary_catalog WHERE relation NOT IN (SELECT oid FROM pg_class)'
	),
	0,
	$_->name . ': summaries go with their table') foreach @sites;

done_testing();
