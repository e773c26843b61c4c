# The input of a join goes from the sites that have it to those that join it.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Relay;
use JSON::PP;
use Test::More;

my @sites = my ($london, $manchester, $edinburgh) =
  start_federation(conf => "autovacuum = off\nwork_mem = 1MB");

start_oracle();
on_both(
	$london, q{
	CREATE TYPE mood AS ENUM ('calm', 'cross');
	CREATE TABLE parcel (id int PRIMARY KEY, van int, label text, mood mood);
	CREATE TABLE van (id int PRIMARY KEY, route text);
	CREATE TABLE driver (id int PRIMARY KEY, van int, name text);
	CREATE TABLE depot (id int PRIMARY KEY, name text);
	CREATE ROLE clerk;
	GRANT SELECT ON parcel, van TO clerk;
	ALTER TABLE parcel ENABLE ROW LEVEL SECURITY;
	CREATE POLICY even ON parcel USING (id % 2 = 0)});
$london->sql(
	q{SELECT ddb.distribute('parcel', ddb.fragment('a', '{manchester}'));
	SELECT ddb.distribute('van', ddb.fragment('a', '{edinburgh}'));
	SELECT ddb.distribute_by_hash('driver', 'id');
	SELECT ddb.distribute('depot', ddb.fragment('a', '{london}', 'id < 10000'),
		ddb.fragment('b', '{manchester}', 'id >= 10000 AND id < 20000'), ddb.fragment('c', '{edinburgh}'))}
);
on_both(
	$london, q{
	INSERT INTO parcel SELECT i, nullif(i, 7), repeat(md5(i::text), 4), 'calm' FROM generate_series(1, 30000) i;
	INSERT INTO van SELECT i, repeat(md5((-i)::text), 8) FROM generate_series(1, 40000) i;
	INSERT INTO driver SELECT i, nullif(i * 7 % 35000, 14), repeat(md5(i::text), 2) FROM generate_series(1, 20000) i;
	INSERT INTO depot SELECT i, repeat(md5((-i)::text), 8) FROM generate_series(1, 30000) i;
	ANALYZE});

# Gives one site alone a relay on its way to another.
sub relay_between
{
	my ($from, $to) = @_;
	my $relay = DDB::Relay->new($to->port);

	$from->sql(
		sprintf
		  q{UPDATE pg_foreign_server SET srvoptions = array_replace(srvoptions, 'port=%d', 'port=%d')},
		$to->port, $relay->port);
	return $relay;
}

my @from_origin = map { relay_between($london, $_) } $manchester, $edinburgh;
my $between = relay_between($edinburgh, $manchester);

sub session_with
{
	my ($strategy) = @_;
	my $session = $london->session;

	$session->sql("SET ddb.join_strategy = $strategy");
	return $session;
}

# The bytes of the origin, and those between the other two.
sub bytes_of
{
	my ($session, $sql, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$_->traffic foreach @from_origin, $between;
	same_answer($session, $sql, $name);
	return (
		$from_origin[0]->traffic->{bytes} + $from_origin[1]->traffic->{bytes},
		$between->traffic->{bytes});
}

sub find_join
{
	my ($node) = @_;

	return $node->{'Direct Inputs'} ? $node : map { find_join($_) }
	  @{ $node->{Plans} // [] };
}

sub join_node
{
	my ($session, $sql) = @_;

	return (
		find_join(
			decode_json($session->sql("EXPLAIN (ANALYZE, FORMAT JSON) $sql"))
			  ->[0]{Plan}))[0];
}

sub transfers
{
	my ($node) = @_;

	return join ', ', map { "$_->{From} $_->{To}" } @{ $node->{Transfers} };
}

sub nothing_is_left
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return ok(
		@sites == grep({
				$_->wait_until(
					q{SELECT NOT EXISTS (SELECT FROM pg_ls_tmpdir())
					AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE query LIKE 'SELECT ddb.read_stock%' AND xact_start IS NOT NULL)}
				)
		} @sites),
		"nothing is left $name");
}

my $size = 30_000 * 128;
my $join =
  'SELECT count(*), sum(length(p.label || v.route)), max(p.mood) FROM parcel p JOIN van v ON v.id = p.van';
my $auto = session_with('auto');
my $direct = session_with('direct');

my ($origin_bytes, $direct_bytes) =
  bytes_of(session_with('ship'), $join, 'a join through the origin');
cmp_ok($origin_bytes, '>', 2 * $size, 'its rows cross the network twice');

($origin_bytes, $direct_bytes) =
  bytes_of($auto, $join, 'the same join by cost');
cmp_ok($origin_bytes, '<', $size / 50, 'the origin only coordinates');
ok($direct_bytes > $size && $direct_bytes < 1.2 * $size, 'the rows cross once')
  or diag $direct_bytes;
nothing_is_left('after a statement');

my $node = join_node($auto, $join);
is(transfers($node), 'manchester edinburgh', 'EXPLAIN tells the way');
is($node->{Transfers}[0]{Rows}, 30_000, 'and the rows');
ok(abs($node->{Transfers}[0]{Bytes} - $direct_bytes) < $size / 50,
	'and the bytes');
like(
	$auto->sql("EXPLAIN ANALYZE $join"),
	qr/From manchester to edinburgh: rows=30000 bytes=\d+/,
	'also as text');
like(
	$auto->sql("EXPLAIN $join"),
	qr/Direct Inputs: input1/,
	'a plan shows the choice');
unlike(
	$auto->sql("EXPLAIN $join WHERE p.id < 100"),
	qr/Direct Inputs/,
	'a small input goes through the origin');

is( join_node($auto, "$join WHERE p.id / 20 < 1")->{'Gathered Here As'},
	'they were few',
	'so does one that turns out small');
same_answer($auto, "$join WHERE p.id / 20 < 1");

# Every site has rows of both sides.
my $routed =
  'SELECT count(*), sum(length(d.name || e.name)) FROM depot e LEFT JOIN driver d ON d.van = e.id';

$node = join_node($direct, $routed);
is( transfers($node),
	'manchester london, manchester edinburgh, edinburgh london, edinburgh manchester',
	'each site fetches from the others');
cmp_ok((sort { $b <=> $a } map { $_->{Rows} } @{ $node->{Transfers} })[0],
	'<', 3000, 'only the rows for its own homes');
same_answers(
	$direct, qq{
	$routed;
	SELECT count(*), sum(length(d.name || e.name)) FROM depot e LEFT JOIN driver d ON d.van = e.id + 1 AND d.id % 9 = e.id % 9;
	SELECT count(*) FROM depot e WHERE NOT EXISTS (SELECT FROM driver d WHERE d.van = e.id);
	SELECT e.id, d.id FROM depot e JOIN driver d ON d.van = e.id WHERE d.id < 50;
	SELECT count(*) FROM depot e JOIN driver d ON d.van = e.id WHERE d.id < 0;
	SELECT count(*) FROM depot e LEFT JOIN (SELECT FROM driver WHERE id < 9) d ON e.id < 3;
	SELECT count(*), max(p.label || d.name || e.name) FROM depot e JOIN driver d ON d.van = e.id JOIN parcel p ON p.van = d.id;
	$join WHERE 1 / (p.id - 29000) < 5;
	BEGIN; DECLARE c CURSOR WITH HOLD FOR $routed; COMMIT; FETCH c; CLOSE c;
	BEGIN; DECLARE c SCROLL CURSOR FOR $routed; FETCH c; FETCH FIRST c; COMMIT;
	SET ROLE clerk; $join; RESET ROLE;
});
nothing_is_left('after an error');

$direct->sql("BEGIN; DECLARE c CURSOR FOR $join");
$manchester->wait_until('SELECT EXISTS (SELECT FROM pg_ls_tmpdir())');
is( $direct->sql(
		'SAVEPOINT s; SELECT count(*) FROM parcel; ROLLBACK TO s; FETCH c'),
	"30000\n" . $london->sql($join),
	'kept rows outlast a later savepoint');
nothing_is_left('once they are fetched');
$direct->sql("DECLARE d CURSOR FOR $join");
$manchester->wait_until('SELECT EXISTS (SELECT FROM pg_ls_tmpdir())');
$direct->sql('CLOSE d');
nothing_is_left('of a join that never ran');
$direct->sql('COMMIT');

foreach my $level ('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE')
{
	same_answer(
		$direct,
		"BEGIN ISOLATION LEVEL $level; DELETE FROM parcel WHERE id < 100; DELETE FROM van WHERE id > 29000; $join; ROLLBACK",
		"$level: the transaction's writes are seen");
}

my $before = $direct->sql("BEGIN ISOLATION LEVEL REPEATABLE READ; $join");
nothing_is_left('in an open transaction');
on_both($london, 'DELETE FROM parcel WHERE id BETWEEN 100 AND 199');
is($direct->sql("$join; COMMIT"),
	$before, "the rows are those of the statement's snapshot");

# The planner expects a third of the rows to pass each condition.
on_both($london,
	q{UPDATE parcel SET label = repeat(label, 10); ANALYZE parcel});
my $surprise = 'SELECT count(*), sum(length(p.label || v.route)) FROM van v
	LEFT JOIN parcel p ON v.id = p.van AND p.id + 0 > 0 AND p.id + 1 > 0 AND p.id + 2 > 0';
$node = join_node($auto, $surprise);
is( $node->{'Planned Again As'},
	'an input was larger than expected',
	'a surprise is planned again'
) or diag $auto->sql("EXPLAIN ANALYZE $surprise");
same_answer($auto, $surprise);
on_both($london, q{UPDATE parcel SET label = left(label, 128); ANALYZE parcel});

$between->cut;
my $session = session_with('direct');
foreach my $time ('first', 'second')
{
	($origin_bytes) = bytes_of($session, $join,
		"sites that cannot reach each other, the $time time");
	ok($origin_bytes > 1.9 * $size && $origin_bytes < 2.4 * $size,
		'the rows go through the origin')
	  or diag $origin_bytes;
}
is( join_node($session, $join)->{'Gathered Here As'},
	'edinburgh could not fetch from manchester',
	'EXPLAIN says why');
same_answer(session_with('direct'), $routed, 'a routed input falls back too');
$london->sql(
	q{BEGIN; SET LOCAL ddb.online_threshold = 0;
	SELECT ddb.distribute('driver', ddb.fragment('a', '{edinburgh}'))});
same_answer(
	$london,
	'SELECT count(*), sum(van), max(name) FROM driver',
	'and so does a change of layout');
$london->sql('ROLLBACK');
nothing_is_left('after a fallback');

$between->stall;
same_answer(session_with('direct'), $join, 'a silent way is given up');

sub start_stalled_join
{
	my ($opening) = @_;
	my $stalled = session_with('direct');
	my $pid = $stalled->sql("$opening; SELECT pg_backend_pid()");

	$between->stall;
	$stalled->start($join);
	$manchester->wait_until('SELECT EXISTS (SELECT FROM pg_ls_tmpdir())');
	$edinburgh->wait_until(
		q{SELECT EXISTS (SELECT FROM pg_stat_activity WHERE query LIKE 'SELECT ddb.serve%' AND wait_event_type = 'Extension')}
	);
	return ($stalled, $pid);
}

my $pid;
($session, $pid) =
  start_stalled_join('BEGIN; DELETE FROM van WHERE id = 1; SAVEPOINT s');
$london->sql("SELECT pg_cancel_backend($pid)");
is($session->finish->{sqlstate},
	'57014', 'a join can be cancelled while sites fetch');
nothing_is_left('of a savepoint that failed');
$between->mend;
is($session->sql("ROLLBACK TO s; $join") =~ s/\|.*//r,
	29_898, 'its transaction goes on');
$session->sql('ROLLBACK');
nothing_is_left('after a cancel');

($session, $pid) = start_stalled_join('RESET lock_timeout');
$london->sql("SELECT pg_terminate_backend($pid)");
$session->finish;
nothing_is_left('after the origin has gone');

($session) = start_stalled_join('RESET lock_timeout');
$manchester->crash;
$between->mend;
my $result = $session->finish;
like(
	"$result->{sqlstate} $result->{messages}",
	qr/^08.*site "manchester"/s,
	'a site that crashes is named');
$manchester->start;
nothing_is_left('after a crash');

fails_with($manchester,
	q{SET ROLE clerk; SELECT ddb.read_stock(''); RESET ROLE},
	'42501', qr/read_stock/, 'only sites can fetch');
fails_with(
	$manchester,
	q{SELECT ddb.read_stock('\x00'::bytea || '\x11' || 'postgresql.conf' || decode(repeat('00', 37), 'hex'))},
	'08',
	qr/has lost the rows/,
	'and only with the token');

done_testing();
