# One snapshot across sites, at each isolation level.

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use DDB::Federation;
use DDB::Relay;
use Test::More;
use Time::HiRes 'sleep';

my @sites = my ($london, $manchester, $edinburgh) = start_federation();

$london->sql(
	q{CREATE TABLE account (id int PRIMARY KEY, balance int NOT NULL);
	SELECT ddb.distribute('account', ddb.fragment('a', '{london}', 'id < 10'),
		ddb.fragment('b', '{manchester}', 'id >= 10 AND id < 20'), ddb.fragment('c', '{edinburgh}'));
	INSERT INTO account VALUES (1, 100), (11, 100), (21, 100);
	CREATE FUNCTION balance_of(n int) RETURNS int STABLE LANGUAGE plpgsql
		AS 'BEGIN RETURN (SELECT balance FROM account WHERE id = n); END'});

my $reader = $london->session;
my $other = $manchester->session;
my $all = q{SELECT string_agg(balance::text, ' ' ORDER BY id) FROM account};

sub transfer
{
	my ($site, $from, $to) = @_;

	$site->sql(
		"UPDATE account SET balance = balance + CASE id WHEN $from THEN -1 ELSE 1 END WHERE id IN ($from, $to)"
	);
	return;
}

sub skew
{
	my ($site, $ms) = @_;

	$site->sql("ALTER SYSTEM SET ddb.clock_skew = $ms");
	$site->sql('SELECT pg_reload_conf()');
	$site->poll_query_until('postgres',
		"SELECT setting::int = $ms FROM pg_settings WHERE name = 'ddb.clock_skew'"
	);
	return;
}

# Sites that are first touched later show the same moment.
my $before = $reader->sql($all);
$reader->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
let_moment_pass();
$edinburgh->sql('UPDATE account SET balance = balance + 5 WHERE id = 21');
transfer($other, 11, 21);
$edinburgh->sql(
	'BEGIN; SAVEPOINT s; UPDATE account SET balance = balance - 5 WHERE id = 21; COMMIT'
);
is($reader->sql('SELECT balance FROM account WHERE id = 21'),
	100, 'a later commit at one site is not seen');
is($reader->sql($all), $before, 'nor one at several');
fails_with($reader, 'UPDATE account SET balance = 0 WHERE id = 11', '40001');
$reader->sql('ROLLBACK');

# Far more commits than a site keeps by itself, and a vacuum.
$before = $reader->sql($all);
$reader->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$edinburgh->poll_query_until('postgres',
	q{SELECT count(*) > 0 FROM pg_stat_activity WHERE query LIKE '%keep_snapshots(0%' AND state = 'idle'}
);
transfer($other, 11, 21);
$edinburgh->sql(
	'DO $$ BEGIN FOR i IN 1..40000 LOOP INSERT INTO account VALUES (100 + i, 0); COMMIT; END LOOP; END $$'
);
$edinburgh->sql('DELETE FROM account WHERE id > 100');
sleep 2.5;
$edinburgh->sql('VACUUM account');
is($reader->sql($all), $before, 'a lasting snapshot is kept at a busy site');
my $is_asleep =
  q{SELECT wait_event IS NOT NULL FROM pg_stat_activity WHERE backend_type = 'ddb horizon'};
cmp_ok(scalar(grep { $edinburgh->sql($is_asleep) eq 't' } 1 .. 20),
	'>=', 15, 'by a process that sleeps');
$reader->sql('COMMIT');
ok( $edinburgh->poll_query_until(
		'postgres',
		q{SELECT backend_xmin IS NULL FROM pg_stat_activity WHERE backend_type = 'ddb horizon'}
	),
	'and is let go afterward');

foreach my $query ('account', 'account WHERE id = 21',
	'account WHERE id = (SELECT 21)')
{
	my $expected = $reader->sql("SELECT sum(balance) FROM $query");

	$reader->sql("BEGIN; DECLARE c CURSOR FOR SELECT sum(balance) FROM $query");
	let_moment_pass();
	$edinburgh->sql('UPDATE account SET balance = balance + 1 WHERE id = 21');
	is($reader->sql('FETCH c; COMMIT'),
		$expected, "a cursor over $query shows the moment of DECLARE");
	$edinburgh->sql('UPDATE account SET balance = balance - 1 WHERE id = 21');
}

# The lock holds the statement up between its reads.
$other->sql('SELECT 1');
my $holder = $london->session;
$holder->sql('SELECT pg_advisory_lock(1)');
$reader->start(
	'SELECT balance_of(1) + length(pg_advisory_xact_lock(1)::text) + balance_of(11) + balance_of(21)'
);
$reader->wait_until_blocked;
transfer($other, 1, 21);
$holder->sql('SELECT pg_advisory_unlock(1)');
is_deeply($reader->finish->{rows},
	[300], 'stable functions share the snapshot of their statement');

# Whatever the clocks say, a statement sees what has committed.
skew($manchester, 9000);
skew($london, -9000);
foreach my $begin (
	'BEGIN',
	'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1',
	'BEGIN ISOLATION LEVEL SERIALIZABLE')
{
	transfer($manchester, 11, 21);
	my $expected =
		$manchester->sql('SELECT balance FROM account WHERE id = 11') . ' '
	  . $edinburgh->sql('SELECT balance FROM account WHERE id = 21');

	like(
		$reader->sql("$begin; $all; COMMIT"),
		qr/ $expected$/,
		"a slow clock misses nothing after $begin");
}
transfer($manchester, 11, 21);
transfer($reader, 11, 21);
is($reader->sql('SELECT sum(balance) FROM account'),
	300, 'a write starts over at a later stamp, once');
skew($_, 0) foreach $london, $manchester;

# The last cursor finds no room to be announced, so no other site hears of its clock.
my $no_room = join ';', 'BEGIN',
  map { "DECLARE c$_ CURSOR FOR SELECT balance_of(21)" } 1 .. 4;
$reader->sql(
	join ';',
	$no_room,
	'SET LOCAL ddb.clock_skew = 20000',
	'DECLARE c CURSOR FOR SELECT balance_of(13) IS NULL OR balance_of(23) IS NOT NULL',
	'SELECT 1');
let_moment_pass();
$edinburgh->sql('INSERT INTO account VALUES (23, 0)');
$other->sql(
	'INSERT INTO account SELECT 13, balance FROM account WHERE id = 23');
is($reader->sql('FETCH c; COMMIT'),
	't', 'a fast clock shows no transaction without what that has read');
$reader->sql('DELETE FROM account WHERE id IN (13, 23)');

# Edinburgh has a commit with a stamp far ahead, which the cursor takes on to Manchester.
$edinburgh->sql(
	'BEGIN; SELECT balance_of(1); SET LOCAL ddb.clock_skew = 40000; INSERT INTO account VALUES (23, 0); COMMIT'
);
$reader->sql(
	"$no_room; DECLARE c CURSOR FOR SELECT balance_of(23), balance_of(13); SELECT 1"
);
let_moment_pass();
$manchester->sql('INSERT INTO account VALUES (13, 0)');
$london->sql('SELECT balance_of(13)');
is($reader->sql('FETCH c; COMMIT'),
	'0|NULL', "one site's fast clock brings in no later commit at another");
$reader->sql('DELETE FROM account WHERE id IN (13, 23)');

# A late site knows no more of a message's delay than that it is not negative.
my ($near, $beside, $far) = map { DDB::Client->new($_) } $london, $london,
  $edinburgh;
my $raise =
  'UPDATE account SET balance = balance + 1 WHERE id = 21 RETURNING balance';
my $begin_here = 'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1';
my $read_there = 'SELECT balance FROM account WHERE id = 21; COMMIT';

foreach my $delays ([ 0, 0.01 ], [ 0.01, 0 ])
{
	my $relay = DDB::Relay->new($edinburgh->port, $delays);
	my $port = $relay->port;
	my (@seen, @expected);

	$london->sql('SELECT ddb.alter_site' . $edinburgh->arguments =~
		  s/port=\K\d+/$port/r);
	foreach (1 .. 30)
	{
		push @expected, $far->sql($raise);
		$near->sql($begin_here);
		$beside->sql($raise);
		push @seen, $near->sql($read_there);
	}
	is_deeply(\@seen, \@expected,
		"a late site shows the snapshot's moment, with delays of @$delays s");
	$london->sql('SELECT ddb.alter_site' . $edinburgh->arguments);
}
$far->sql('UPDATE account SET balance = balance - 120 WHERE id = 21');

# Writers of the same rows queue, whichever site they start from.
$reader->sql('BEGIN; UPDATE account SET balance = balance WHERE id = 1');
$other->start('UPDATE account SET balance = balance + 1');
$london->poll_query_until('postgres',
	q{SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND waitstart < now() - interval '50 ms'}
);
$reader->sql('UPDATE account SET balance = balance - 1; COMMIT');
is($other->finish->{count},
	3, 'a write that waits at one site holds no later one');
is($reader->sql('SELECT sum(balance) FROM account'),
	300, 'and both took effect');

# Write skew, with each half of it local or remote.
foreach my $rows ([ 1, 11 ], [ 11, 1 ], [ 21, 11 ])
{
	$_->sql(
		'BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT sum(balance) FROM account')
	  foreach $reader, $other;
	$reader->sql(
		"UPDATE account SET balance = balance WHERE id = $rows->[0]; COMMIT");
	fails_with($other,
		"UPDATE account SET balance = balance WHERE id = $rows->[1]; COMMIT",
		'40001');
	$other->attempt('ROLLBACK');
}

# The reader has seen the second writer, and not the first, which did not see the second.
my $pivot = $manchester->session;
my $serializable = 'BEGIN ISOLATION LEVEL SERIALIZABLE';
my $undone = 'SAVEPOINT s; DELETE FROM account WHERE id = 13; ROLLBACK TO s';
my $disconnect =
  q{SELECT pg_terminate_backend(pid, 10000) FROM ddb.transactions WHERE origin = 'london'};
my $close_cycle = 'INSERT INTO account VALUES (12, 0); COMMIT';

sub begin_cycle
{
	my ($more) = @_;

	$pivot->sql("$serializable; SELECT FROM account WHERE id = 13");
	$other->sql("$serializable; INSERT INTO account VALUES (13, 0); COMMIT");
	return $reader->sql(
		"$serializable; SELECT FROM account WHERE id IN (12, 13); $more");
}

begin_cycle('');
$manchester->sql($disconnect);
fails_with($pivot, $close_cycle, '40001', undef,
	"a reader's predicate locks outlast its connection");
$reader->sql('COMMIT; DELETE FROM account WHERE id IN (12, 13)');

begin_cycle("$undone; COMMIT");
fails_with($pivot, $close_cycle, '40001', undef,
	'one that has undone a write commits with its locks');
$reader->sql('DELETE FROM account WHERE id IN (12, 13)');

begin_cycle($undone);
$manchester->sql($disconnect);
$pivot->sql($close_cycle);
fails_with($reader, 'COMMIT', '08', qr/manchester/, 'and not without them');
$reader->sql('DELETE FROM account WHERE id IN (12, 13)');

$before = $reader->sql($all);
$reader->sql("$serializable; SELECT FROM account WHERE id = 11");
let_moment_pass();
transfer($other, 11, 21);
$edinburgh->sql('INSERT INTO account VALUES (22, 0)');
is_deeply($reader->attempt("$all; COMMIT")->{rows},
	[$before], 'a serializable snapshot dates from the first statement');
$reader->sql(
	"CREATE TABLE card (account int REFERENCES account); $serializable; SELECT 1"
);
let_moment_pass();
$edinburgh->sql('INSERT INTO account VALUES (23, 0)');
fails_with($reader, 'INSERT INTO card VALUES (23); ROLLBACK',
	'23503', undef, 'also for a foreign key');
$reader->sql('DROP TABLE card; DELETE FROM account WHERE id > 21');

# Two readers must not see two sites' own commits in opposite orders.
sub touch
{
	my ($site, $id) = @_;

	return $site->sql(
		"BEGIN ISOLATION LEVEL SERIALIZABLE; UPDATE account SET balance = balance WHERE id = $id; COMMIT"
	);
}
foreach my $mode ('', 'READ ONLY', 'READ ONLY DEFERRABLE')
{
	foreach my $first ([ $london, 1 ], [ $manchester, 11 ])
	{
		my $begin =
		  "BEGIN ISOLATION LEVEL SERIALIZABLE $mode; SELECT FROM account WHERE id = $first->[1]";
		my $second = 'SELECT FROM account WHERE id = 21';

		$reader->sql($begin);
		touch(@$first);
		fails_with($reader, "$second; COMMIT", '40001', undef,
			"a reader $mode restarts if row $first->[1] changes before it reaches its last site"
		);
		$reader->sql("$begin; $second");
		let_moment_pass();
		touch($edinburgh, 21);
		touch(@$first);
		is($reader->attempt('COMMIT')->{sqlstate},
			'00000', 'but not if it changes afterward');
	}
}
is( $reader->sql(
		"BEGIN ISOLATION LEVEL SERIALIZABLE; SAVEPOINT s; SET TRANSACTION READ ONLY; PREPARE early AS SELECT;
		ROLLBACK TO s; SELECT current_setting('transaction_read_only'); COMMIT"),
	'off',
	'watching its reads does not make a transaction read-only');
is( $reader->sql(
		"BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY DEFERRABLE; SELECT sum(balance) FROM account; COMMIT"
	),
	300,
	'a deferrable transaction reads other sites');

sub export_snapshot
{
	my ($level, $first) = @_;
	my $name = (
		split /\n/,
		$holder->sql(
			"BEGIN ISOLATION LEVEL $level; $first; SELECT pg_export_snapshot()")
	)[-1];

	return
	  "BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '$name'";
}

foreach my $first ('SELECT 1', $all)
{
	$before = $reader->sql($all);
	my $import = export_snapshot('REPEATABLE READ', $first);

	transfer($reader, 1, 11);
	$reader->sql('UPDATE account SET balance = balance + 1 WHERE id = 21');
	$reader->sql($import);
	$holder->sql('ROLLBACK');
	is($reader->sql("$all; COMMIT"),
		$before,
		'an imported snapshot shows all sites as its exporter saw them');
	$reader->sql('UPDATE account SET balance = balance - 1 WHERE id = 21');
}
$reader->sql(export_snapshot('READ COMMITTED', 'SELECT 1'));
like($reader->sql('SELECT balance FROM account WHERE id = 1'),
	qr/^\d+$/, 'that of a single statement shows this site');
fails_with($reader, $all, '0A000', qr/REPEATABLE READ/);
$_->sql('ROLLBACK') foreach $reader, $holder;

# Edinburgh's transfer is in doubt at one site or at both.
$edinburgh->attempt(
	q{SET ddb.crash_at = 'after_commit'; UPDATE account SET balance = balance + CASE id WHEN 1 THEN -1 ELSE 1 END WHERE id < 20}
);
my $two = 'SELECT sum(balance) FROM account WHERE id < 20';
my $sum = $reader->sql($two);
like($sum, qr/^\d+$/, 'a read goes on where no site has heard');
$manchester->switch_off('recovery');
$london->sql("COMMIT PREPARED '"
	  . $london->sql('SELECT gid FROM pg_prepared_xacts')
	  . "'");
fails_with($reader, $two, '08',
	qr/"manchester" has yet to hear from site "edinburgh"/);
my $name =
  $other->sql(
	'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_export_snapshot()');
$manchester->sql('ALTER SYSTEM RESET ddb.switch_off; SELECT pg_reload_conf()');
$manchester->wait_until('SELECT count(*) = 0 FROM pg_prepared_xacts');
is($reader->sql($two), $sum, 'and all is whole once it has heard from London');
$manchester->sql(
	'DO $$ BEGIN FOR i IN 1..33000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$'
);
fails_with(
	$manchester,
	"BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '$name'; $two; ROLLBACK",
	'40001',
	undef,
	'a snapshot that left it out stays unfit when that commit is forgotten');
$other->sql('ROLLBACK');

$edinburgh->start;
$edinburgh->attempt(
	q{SET ddb.crash_at = 'between_prepares'; BEGIN; UPDATE account SET balance = 0 WHERE id < 20; COMMIT}
);
$london->wait_until('SELECT count(*) = 1 FROM pg_prepared_xacts');
is($_->sql($two), $sum, 'a read goes on where only one site has prepared')
  foreach $london, $manchester;

done_testing();
