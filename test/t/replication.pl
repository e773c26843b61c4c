# Replicas under "async" and "snapshot": what they show, and how they catch up.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;
start_oracle();

my $regions = q{
	ddb.fragment('l', '{london,manchester,edinburgh}', 'site % 3 = 0', replication => mode),
	ddb.fragment('m', '{manchester,london}', 'site % 3 = 1', replication => mode),
	ddb.fragment('e', '{edinburgh,london}', replication => mode)};

sub by_region
{
	my ($table, $mode) = @_;

	return $london->sql(
		"SELECT ddb.distribute('$table', $regions) FROM (VALUES ('$mode')) v (mode)"
	);
}

sub all_agree
{
	my (@tables) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$london->sql('SELECT ddb.wait_for_replicas()');
	foreach my $site (@sites)
	{
		same_answer($site, "TABLE $_") foreach @tables;
	}
	return is_sound($london, @tables);
}

# Only a session's own writes are sure to show at once.
sub settled_answers
{
	my ($site, $script) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$site->sql('SELECT ddb.wait_for_replicas()');
	return same_answers($site, $script);
}

# The site can take no batch until this session commits.
sub hold_feeds
{
	my ($site) = @_;
	my $session = $site->session;

	$london->sql('SELECT ddb.wait_for_replicas()');
	$session->sql('BEGIN; LOCK ddb.intake_catalog IN SHARE MODE');
	return $session;
}

# The site sends no batch until this session commits.
sub hold_sending
{
	my ($site) = @_;
	my $session = $site->session;

	$london->sql('SELECT ddb.wait_for_replicas()');
	$session->sql('BEGIN; LOCK ddb.feed_catalog');
	$site->wait_until(
		q{SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'ddb feed' AND wait_event_type IS DISTINCT FROM 'Lock'}
	);
	return $session;
}

sub wait_for_stale_rate
{
	return $london->wait_until(
		q{SELECT state = 'stale' FROM ddb.copies WHERE relation = 'rate'::regclass AND site = 'edinburgh'}
	);
}

on_both($london, <<'SQL');
CREATE TABLE shop (id int PRIMARY KEY, site int, code text UNIQUE, takings int DEFAULT 0);
CREATE TABLE till (id int PRIMARY KEY, shop int REFERENCES shop ON DELETE CASCADE ON UPDATE CASCADE, n int);
CREATE TABLE sale (id int PRIMARY KEY, till int REFERENCES till ON DELETE CASCADE, n int);
CREATE TABLE rate (name text PRIMARY KEY, rate int);
CREATE TABLE quote (site int, name text REFERENCES rate);
INSERT INTO shop SELECT n, n, 'c' || n FROM generate_series(1, 30) n;
INSERT INTO till SELECT n, n % 30 + 1, 0 FROM generate_series(1, 60) n;
INSERT INTO sale SELECT n, n % 60 + 1, 0 FROM generate_series(1, 120) n;
INSERT INTO rate VALUES ('a', 1), ('b', 2);
SQL
by_region('shop', 'async');
$london->sql(<<'SQL');
SELECT ddb.distribute_by_parent('till', 'shop');
SELECT ddb.distribute_by_parent('sale', 'till');
SELECT ddb.replicate('rate', 'async');
SELECT ddb.distribute('quote', ddb.fragment('all', '{manchester}'));
SQL

subtest 'replicas follow every kind of write, and a session sees its own' =>
  sub {
	settled_answers($_, <<'SQL') foreach @sites;
UPDATE shop SET takings = takings + id WHERE id < 20;
SELECT sum(takings) FROM shop;
UPDATE shop SET takings = 1 WHERE id = 4;
SELECT takings FROM shop WHERE id = 4;
UPDATE shop SET site = site + 1 WHERE id % 4 = 0;
SELECT s.site, count(*) FROM shop s JOIN till t ON t.shop = s.id JOIN sale ON sale.till = t.id GROUP BY 1;
DELETE FROM shop WHERE id = (SELECT max(id) FROM shop);
INSERT INTO rate VALUES ('a', 5) ON CONFLICT (name) DO UPDATE SET rate = rate.rate + 1;
MERGE INTO rate USING (VALUES ('b')) v (n) ON name = n WHEN MATCHED THEN UPDATE SET rate = rate * 2;
TABLE rate;
SQL
	all_agree(qw(shop till sale rate));
	is_stored(\@sites, 'rate', [ 2, 2, 2 ], 'each site has a copy');
  };

subtest 'writes and constraints do not rely on a copy that lags' => sub {
	my $hold = hold_feeds($london);
	my $reader = $london->session;
	my $old = $reader->sql('SELECT site FROM shop WHERE id = 1');

	on_both($manchester, 'DELETE FROM shop WHERE id = 1');
	on_both($manchester, q{INSERT INTO shop VALUES (101, 1, 'new')});
	is($reader->sql('SELECT site FROM shop WHERE id IN (1, 101)'),
		$old, 'a read shows the replica');
	is( $reader->sql(
			'BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT id FROM shop WHERE id IN (1, 101); COMMIT'
		),
		101,
		'but not a serializable one');
	like(
		$reader->sql(
			q{SELECT state, lag > '0' FROM ddb.copies WHERE relation = 'shop'::regclass AND fragment = 'm' AND NOT is_primary}
		),
		qr/^lagging\|t$/,
		'ddb.copies shows the lag');
	same_answers($london, <<'SQL');
UPDATE shop SET takings = 7 WHERE id = 1;
UPDATE shop SET takings = 7 WHERE code = 'c1' RETURNING id;
SELECT id FROM shop WHERE id IN (1, 101) FOR UPDATE;
INSERT INTO shop VALUES (101, 0, 'other');
INSERT INTO till VALUES (500, 1, 0);
WITH u AS (UPDATE shop SET takings = takings + 1 RETURNING id) SELECT count(*) FROM u;
INSERT INTO shop VALUES (1, 0, 'c1');
SELECT count(*) FROM till WHERE shop = 1;
UPDATE shop SET site = 0 WHERE id = 7;
SELECT count(*) FROM shop JOIN till ON till.shop = shop.id;
SQL
	$hold->sql('COMMIT');

	$hold = hold_feeds($manchester);
	on_both($london,
		q{DELETE FROM rate WHERE name = 'b'; INSERT INTO rate VALUES ('c', 3)});
	same_answers($manchester, <<'SQL');
INSERT INTO quote VALUES (1, 'b');
INSERT INTO quote VALUES (1, 'c');
INSERT INTO quote SELECT 2, name FROM rate;
TABLE quote;
CREATE FUNCTION pg_temp.is_rated(text) RETURNS bool LANGUAGE sql AS 'SELECT $1 IN (SELECT name FROM rate)';
CREATE TEMP TABLE bid (name text CHECK (pg_temp.is_rated(name)));
SQL
	same_answer($manchester, "COPY bid FROM STDIN;\n$_\n\\.", "COPY checks $_")
	  foreach qw(b c);
	same_answer($manchester,
		q{ALTER TABLE bid ADD CHECK (NOT pg_temp.is_rated('b'))});
	$hold->sql('COMMIT');
	all_agree(qw(shop till sale rate));
};

my $repeatable = 'BEGIN ISOLATION LEVEL REPEATABLE READ';

my $applications = 0;

# Two sessions of a new application.
sub pool_at
{
	my ($site) = @_;
	my @sessions = ($site->session, $site->session);

	$applications++;
	$_->sql("SET application_name = 'application $applications'")
	  foreach @sessions;
	return @sessions;
}

# The site's replica lacks a change to the row that is read.
sub cannot_follow_read
{
	my ($site, $read, @statements) = @_;
	my $current = $site->sql("$read FOR SHARE");

	foreach my $statement (@statements)
	{
		my ($session, $other) = pool_at($site);

		fails_with($session, "$repeatable; $read; $statement; ROLLBACK",
			'40001', qr/lagging replica/, $statement);
		$other->sql("$repeatable; $read; COMMIT");
		is($other->sql("$repeatable; $read; $statement; ROLLBACK"),
			$current,
			'the next try reads the primary, in any session of the pool');
	}
	return;
}

subtest 'REPEATABLE READ shows one state of a table' => sub {
	my $read = 'SELECT takings FROM shop WHERE site = 10';
	my $write = 'UPDATE shop SET takings = 0 WHERE site = 10';
	my $hold = hold_feeds($london);
	my $old = $london->sql($read);

	is($london->session->sql("$repeatable; $read; $write; $read; ROLLBACK"),
		"$old\n0", 'a replica that lacks nothing may be read before a write');
	on_both($manchester, 'UPDATE shop SET takings = takings + 1 WHERE id = 10');
	is( $london->session->sql(
			"$repeatable; $read; UPDATE shop SET takings = 0 WHERE site = 3; $read; UPDATE quote SET site = 0; ROLLBACK"
		),
		"$old\n$old",
		'and one that lags before a write to other rows');
	is( $london->session->sql(
			"$repeatable; CREATE TEMP TABLE seen (n int); INSERT INTO seen $read; $read; ROLLBACK"
		),
		$old + 1,
		'a transaction that has used the primary keeps to it');
	cannot_follow_read(
		$london,
		$read,
		$write,
		'DELETE FROM shop WHERE id = 10',
		'WITH u AS (UPDATE shop SET site = 5 WHERE id = 10) SELECT WHERE false',
		'INSERT INTO shop VALUES (10, 10) ON CONFLICT (id) DO UPDATE SET takings = 0',
		'WITH u AS (INSERT INTO shop VALUES (10, 10) ON CONFLICT (id) DO UPDATE SET takings = 0) SELECT WHERE false',
		"INSERT INTO shop VALUES (300, 1); $read AND takings = 0");

	my ($session, $other) = pool_at($london);

	$other->sql("$repeatable; $read");
	fails_with($session, "$repeatable; $read; $read FOR UPDATE; ROLLBACK",
		'40001');
	is($other->sql("$read; COMMIT; $repeatable READ ONLY; $read; COMMIT"),
		"$old\n$old", 'running and read-only transactions keep to the replica');
	is($london->sql("$repeatable; $read; COMMIT"),
		$old, 'and so do other applications');
	$hold->sql('COMMIT');
};

subtest 'a key may pass between two lagging copies in any order' => sub {
	my $hold = hold_feeds($london);

	on_both($manchester, <<'SQL');
UPDATE shop SET site = 3 - site % 3 WHERE site % 3 <> 0;
UPDATE shop SET code = 'swap' WHERE id = 2;
UPDATE shop SET code = 'c2' WHERE id = 10;
UPDATE till SET shop = 2 WHERE shop = 10;
UPDATE shop SET id = id + 1000 WHERE id = 13;
SQL
	$hold->sql('COMMIT');
	all_agree(qw(shop till sale));
};

subtest 'a transaction at two primaries shows whole or not at all' => sub {
	my %readers = map { $_->name => $_->session } @sites;
	my $reads = <<'SQL';
TABLE shop;
SELECT id FROM shop WHERE id = 200;
SELECT till.id FROM shop JOIN till ON till.shop = shop.id WHERE till.id = 200;
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT id FROM shop WHERE site % 3 = 0;
SELECT id FROM shop WHERE site % 3 = 1;
COMMIT;
SQL

	on_both($london,
		'INSERT INTO shop VALUES (200, 0); INSERT INTO till VALUES (200, 200)');

	# From the reader's own fragment, between two replicas, and to a fragment that it lacks.
	foreach my $case (
		[ $manchester, 1, 'london' ],
		[ $edinburgh, 2, 'london', 1 ],
		[ $manchester, 0, 'london' ],
		[ $london, 1, 'edinburgh' ])
	{
		my ($late, $destination, $reader, $awaits_half) = @$case;
		my $hold = hold_sending($late);

		on_both($manchester,
			"UPDATE shop SET site = $destination WHERE id = 200");
		$london->wait_until('SELECT site = 2 FROM shop WHERE id = 200')
		  if $awaits_half;
		same_answers($readers{$reader}, $reads);
		$hold->sql('COMMIT');
	}

	my $hold = hold_sending($manchester);
	my $query = 'SELECT sum(takings) FROM shop WHERE site % 3 = 1';
	my $before = $readers{london}->sql($query);

	on_both($manchester, 'UPDATE shop SET takings = takings + 1');
	is($readers{london}->sql($query),
		$before, 'a read of one fragment still uses its replica');
	$hold->sql('COMMIT');

	$hold = hold_sending($london);
	$query = 'SELECT takings FROM shop WHERE id = 1';
	$before = $readers{edinburgh}->sql($query);
	on_both($london, 'UPDATE shop SET takings = takings + 1 WHERE id = 1');
	is( $readers{edinburgh}
		  ->sql("BEGIN; DECLARE c CURSOR FOR $query; FETCH c; COMMIT"),
		$before, 'and so does a cursor that finds its key there');
	is($readers{edinburgh}->sql("$query AND site = (SELECT 0)"),
		$before, 'and a read whose fragment a subquery names');
	is( $readers{edinburgh}->sql(
			"SET default_transaction_isolation = 'repeatable read'; $query AND site = 0; RESET ALL"
		),
		$before,
		'and one that is all of its transaction');
	$hold->sql('COMMIT');
	all_agree(qw(shop till));
	ok($london->wait_until('SELECT count(*) = 0 FROM ddb.half_catalog'),
		'and in the end all do');
};

subtest 'async writes at one primary leave nothing to await' => sub {
	my $hold = hold_sending($manchester);

	# Manchester takes part in each: with another table, as the origin, or with a lock.
	foreach my $case (
		[
			$london,
			q{UPDATE rate SET rate = 31 WHERE name = 'c'; INSERT INTO quote VALUES (3, 'c')}
		],
		[
			$manchester,
			q{UPDATE rate SET rate = 32 WHERE name = 'c'; DELETE FROM quote WHERE site = 3}
		],
		[
			$edinburgh,
			q{UPDATE rate SET rate = 33 WHERE name = 'c'; SELECT FROM shop WHERE site % 3 = 1 FOR UPDATE}
		])
	{
		on_both($case->[0], "BEGIN; $case->[1]; COMMIT");
	}
	$_->wait_until(q{SELECT rate = 33 FROM rate WHERE name = 'c'})
	  foreach $london, $manchester;
	is($_->sql('SELECT count(*) FROM ddb.half_catalog'), 0, 'at ' . $_->name)
	  foreach @sites;
	$hold->sql('COMMIT');
};

subtest 'a site that sends nothing leaves few notes' => sub {
	my $hold = hold_sending($manchester);

	on_both($london,
		'UPDATE shop SET takings = takings + 1 WHERE id IN (3, 5, 6, 10);' x
		  110);
	ok( $london->wait_until(
			'SELECT count(*) BETWEEN 1 AND 100 FROM ddb.half_catalog'),
		'one stands for many');
	same_answer($london->session, 'TABLE shop');
	$hold->sql('COMMIT');
	all_agree('shop');
};

subtest 'schema changes meet replicas that lag' => sub {
	on_both($london, q{UPDATE rate SET rate = -1; UPDATE rate SET rate = 1});
	on_both($manchester, <<'SQL');
BEGIN;
UPDATE rate SET rate = 9 WHERE name = 'a';
ALTER TABLE rate ADD CHECK (rate > 0), ADD note text DEFAULT 'x';
UPDATE rate SET note = 'y' WHERE name = 'c';
CREATE UNIQUE INDEX ON rate (rate);
COMMIT;
UPDATE sale SET n = 5;
ALTER TABLE sale ALTER id TYPE bigint;
UPDATE sale SET n = 6 WHERE id < 9;
ALTER TABLE sale RENAME n TO amount;
UPDATE sale SET amount = 7 WHERE id < 5;
SQL
	all_agree(qw(rate sale));
	on_both($edinburgh, 'UPDATE sale SET amount = 8; TRUNCATE sale');
	all_agree('sale');
	fails_with($london, 'ALTER TABLE sale DROP CONSTRAINT sale_pkey',
		'0A000', qr/no primary key/);
};

subtest 'reads go on without the primary, and writes without a replica' => sub {
	$manchester->crash;
	same_answer($_, 'SELECT site, count(*) FROM shop GROUP BY 1')
	  foreach $london, $edinburgh;
	fails_with($london, 'UPDATE shop SET takings = 0', '08', qr/manchester/);
	on_both($london, q{UPDATE rate SET note = 'away'});
	$london->crash;
	$london->start;
	fails_with($london, q{SELECT ddb.wait_for_replicas('0.1 s')},
		'08', qr/manchester/);
	$edinburgh->sql("$repeatable;" . 'SELECT FROM shop WHERE site = 1;' x 2);
	$manchester->start;
	fails_with($edinburgh,
		'UPDATE shop SET takings = 0 WHERE site = 1; ROLLBACK',
		'40001', undef, 'no write follows a read of a stand-in');
	all_agree('rate');
};

subtest 'a replica that is away too long is rebuilt' => sub {
	$london->sql(
		q{ALTER SYSTEM SET ddb.max_backlog = '20kB'; SELECT pg_reload_conf()});
	$edinburgh->crash;
	on_both($london,
		q{INSERT INTO rate SELECT 'r' || n, n + 10 FROM generate_series(1, 20000) n}
	);
	wait_for_stale_rate();
	$london->wait_until('SELECT count(*) = 0 FROM ddb.change_catalog');
	on_both($london, q{DELETE FROM rate WHERE rate > 100});
	$edinburgh->start;
	all_agree(qw(rate shop));
	is($london->sql(q{SELECT DISTINCT state FROM ddb.copies}),
		'current', 'all copies are current');
};

subtest 'so is one that is slow, or that fails' => sub {
	my $obstacle = $edinburgh->session;
	my $rows = q{INSERT INTO rate SELECT 'r' || n, n + 10 FROM generate_series};

	on_both($london, <<'SQL');
CREATE FUNCTION hindered(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
	WHILE NOT pg_try_advisory_xact_lock_shared(1) LOOP PERFORM pg_sleep(0.01); END LOOP;
	IF NOT pg_try_advisory_xact_lock_shared(2) THEN RAISE 'out of order'; END IF;
	RETURN n; END $$;
CREATE INDEX hindrance ON rate (hindered(rate)) WHERE rate = 77777;
SQL
	$obstacle->sql('SELECT pg_advisory_lock(1)');
	on_both($london, q{INSERT INTO rate VALUES ('slow', 77777)});
	$edinburgh->wait_until(
		q{SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'}
	);
	on_both($london, q{UPDATE rate SET note = 'on' WHERE name = 'a'});
	ok( $manchester->wait_until(
			q{SELECT note = 'on' FROM rate WHERE name = 'a'}),
		'a slow replica holds up no other');
	on_both($london, "$rows($_, $_ + 9999) n") foreach 1000, 11_000;
	ok(wait_for_stale_rate(), 'the log is not kept for a slow replica');
	$obstacle->sql('SELECT pg_advisory_unlock(1)');
	on_both($london, 'DELETE FROM rate WHERE rate > 100');
	all_agree('rate');

	$london->sql('ALTER SYSTEM RESET ddb.max_backlog; SELECT pg_reload_conf()');
	$obstacle->sql('SELECT pg_advisory_lock(1)');
	on_both($london,
		q{INSERT INTO rate SELECT 'r' || n, n, repeat('x', 300000) FROM generate_series(77777, 77806) n}
	);
	ok( $manchester->wait_until(
			'SELECT count(*) = 30 FROM rate WHERE rate > 100'),
		'nor does it within a large batch');
	$obstacle->sql('SELECT pg_advisory_unlock(1)');
	$london->sql('SELECT ddb.wait_for_replicas()');
	same_answer($edinburgh, 'SELECT count(*), sum(length(note)) FROM rate');
	on_both($london, 'DELETE FROM rate WHERE rate > 100');

	$obstacle->sql('SELECT pg_advisory_lock(2)');
	on_both($london, q{INSERT INTO rate VALUES ('bad', 77777)});
	$edinburgh->wait_until(q{SELECT count(*) = 1 FROM rate WHERE name = 'bad'});
	ok(wait_for_stale_rate(), 'reads pass over one that fails');
	like(
		$london->sql('SELECT detail FROM ddb.doctor()'),
		qr/edinburgh cannot take .* out of order/,
		'the doctor says why');
	$obstacle->sql('SELECT pg_advisory_unlock(2)');
	all_agree('rate');
	on_both($london,
		q{DROP INDEX hindrance; DELETE FROM rate WHERE name = 'bad'});
};

subtest 'partitions and column groups have replicas too' => sub {
	on_both($london, <<'SQL');
CREATE TABLE event (id int, site int, day int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE early PARTITION OF event FOR VALUES FROM (0) TO (10);
CREATE TABLE late PARTITION OF event DEFAULT;
CREATE TABLE part (id int PRIMARY KEY, a int, b int);
SQL
	by_region('event', 'async');
	$london->sql(
		q{SELECT ddb.distribute('part', ddb.fragment('a', '{london,edinburgh}', NULL, '{a}', 'async'),
			ddb.fragment('b', '{manchester,edinburgh}', NULL, '{b}', 'async'))});
	settled_answers($_, <<'SQL') foreach $london, $edinburgh;
INSERT INTO event SELECT n + (SELECT count(*) FROM event), n, n FROM generate_series(1, 15) n;
UPDATE event SET day = day + 3 WHERE site % 3 = 0;
DELETE FROM event WHERE site = 3;
SELECT count(*) FROM (TABLE early UNION ALL TABLE late) u;
INSERT INTO part SELECT n + (SELECT count(*) FROM part), n, n FROM generate_series(1, 5) n;
UPDATE part SET a = b + 1, b = a * 2;
TABLE part;
SQL
	all_agree(qw(event part));
};

subtest 'odd keys and a table\'s own functions do not stop a feed' => sub {
	on_both($london, <<'SQL');
CREATE FUNCTION inner_step(numeric) RETURNS numeric IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';
CREATE FUNCTION outer_step(numeric) RETURNS numeric IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN inner_step($1); END';
CREATE TABLE odd (id numeric PRIMARY KEY);
INSERT INTO odd VALUES (1), (2);
SQL
	$london->sql(q{SELECT ddb.replicate('odd', 'async')});
	on_both($london, 'UPDATE odd SET id = id * 1.0');
	all_agree('odd');
	on_both($london,
		'TRUNCATE odd; CREATE INDEX ON odd (outer_step(id)); INSERT INTO odd VALUES (3)'
	);
	all_agree('odd');
	$london->sql(
		q{SELECT ddb.distribute('odd', ddb.fragment('low', '{london,edinburgh}', 'outer_step(id) < 5', NULL, 'async'),
			ddb.fragment('high', '{london}'))});
	on_both($london, 'INSERT INTO odd VALUES (4), (6)');
	all_agree('odd');
	on_both($london, 'DROP TABLE odd');
};

subtest 'a snapshot changes only when it is refreshed' => sub {
	my $reader = $edinburgh->session;

	on_both($london,
		'CREATE TABLE price (n int, amount int); INSERT INTO price SELECT n / 2, 1 FROM generate_series(1, 999) n'
	);
	$london->sql(q{SELECT ddb.replicate('price', 'snapshot')});
	on_both($manchester,
		'UPDATE price SET amount = 2 WHERE n < 5; DELETE FROM price WHERE n = 7'
	);
	is($reader->sql('SELECT sum(amount) FROM price'), 999, 'it is as it was');
	is( $reader->sql(
			'BEGIN; UPDATE price SET amount = 0; SELECT sum(amount) FROM price; ROLLBACK'
		),
		0,
		'but a transaction sees its own writes');
	cannot_follow_read(
		$edinburgh,
		'SELECT amount FROM price WHERE n = 0',
		'UPDATE price SET amount = 0 WHERE n = 0');
	$manchester->sql(q{BEGIN; SELECT ddb.refresh('price')});
	is($reader->sql('SELECT sum(amount) FROM price'),
		999, 'a refresh blocks no reader');
	$manchester->sql('COMMIT');
	all_agree('price');
	is( $reader->sql(
			"$repeatable; SELECT sum(amount) FROM price; UPDATE price SET amount = 0; ROLLBACK"
		),
		1006,
		'one that is fresh may be read before a write');

	$london->sql(q{SELECT ddb.refresh_every('price', '0.1 s')});
	$london->sql('UPDATE price SET amount = 3');
	ok($_->wait_until('SELECT min(amount) = 3 FROM price'),
		'it refreshes itself')
	  foreach $manchester, $edinburgh;
	$london->sql(q{SELECT ddb.refresh_every('price', NULL)});
	fails_with($london, q{SELECT ddb.refresh_every('price', '0')}, '22023');
	fails_with($london, q{SELECT ddb.refresh('rate')}, '55000');

	$london->sql(<<'SQL');
CREATE TABLE halves (id int PRIMARY KEY, a int, b int);
SELECT ddb.distribute('halves', ddb.fragment('a', '{london,edinburgh}', NULL, '{a}', 'snapshot'),
	ddb.fragment('b', '{manchester,edinburgh}', NULL, '{b}', 'snapshot'));
INSERT INTO halves VALUES (1, 1, 1);
SELECT ddb.refresh_every('halves', '0.1 s');
SQL
	$edinburgh->wait_until('SELECT count(a + b) = 1 FROM halves');
	is( $edinburgh->sql(
			q{SELECT count(DISTINCT xmin::text) FROM ddb.refresh_catalog WHERE relation::text ~ 'halves.'}
		),
		1,
		'column groups are refreshed together');
	$london->sql('DROP TABLE halves');

	by_region('event', 'snapshot');
	on_both($london,
		'DELETE FROM late; CREATE TABLE middle PARTITION OF event FOR VALUES FROM (10) TO (20)'
	);
	all_agree('event');

	by_region('shop', 'snapshot');
	on_both($manchester,
		'UPDATE shop SET site = site + 1; DELETE FROM till WHERE id < 9');
	$edinburgh->sql(q{SELECT ddb.refresh('till')});
	all_agree(qw(shop till));
};

subtest 'the mode can change, and a replica be promoted' => sub {
	foreach my $mode (qw(sync async snapshot async))
	{
		on_both($edinburgh, 'UPDATE shop SET takings = takings + 1');
		by_region('shop', $mode);
		same_answer($london, 'TABLE shop');
	}
	on_both($london, q{UPDATE rate SET note = 'last'});
	$london->sql(q{SELECT ddb.promote('rate', 'manchester')});
	is( $london->sql(
			q{SELECT site FROM ddb.copies WHERE relation = 'rate'::regclass AND is_primary}
		),
		'manchester',
		'the primary has changed');
	on_both($london, q{UPDATE rate SET note = note || '!'});
	all_agree(qw(shop till rate));
};

subtest 'a damaged copy is found and mended' => sub {
	$london->sql(q{SELECT ddb.replicate('part')});
	foreach my $case ([ $edinburgh, '' ], [ $london, q{, 'london'} ])
	{
		my ($site, $argument) = @$case;

		$site->sql(
			q{CREATE EXTENSION IF NOT EXISTS pg_surgery;
			SELECT heap_force_kill('part', ARRAY(SELECT format('(0,%s)', n)::tid FROM generate_series(1, 2) n))}
		);
		like(
			$london->sql(q{SELECT DISTINCT problem FROM ddb.verify('part')}),
			qr/^differing copy$/,
			'it differs');
		is($manchester->sql(qq{SELECT ddb.repair('part'$argument)}),
			2, 'two rows are added');
		all_agree('part');
	}
};

subtest 'the replicas of a primary that is lost take over' => sub {
	$london->sql(q{SELECT ddb.replicate('quote')});

	# The first replica is not the one that has got furthest.
	my $hold = hold_feeds($london);

	on_both($manchester, q{UPDATE rate SET note = 'late'});
	$edinburgh->wait_until(q{SELECT bool_and(note = 'late') FROM rate});
	$manchester->crash;
	$london->wait_until(
		q{SELECT count(*) = 0 FROM pg_stat_activity WHERE query ~ '^SELECT ddb.receive'}
	);
	$hold->sql('COMMIT');
	$london->sql(q{SELECT ddb.remove_site('manchester', force => true)});
	@sites = ($london, $edinburgh);
	on_both($edinburgh,
		q{UPDATE rate SET rate = rate + 1000; UPDATE shop SET takings = 3});
	all_agree(qw(rate shop till));

	my ($successor) = start_sites(names => ['leeds']);

	$london->sql('BEGIN; SELECT ddb.add_site' . $successor->arguments);
	is( $london->sql(
			q{SELECT count(*) FROM ddb.intake_catalog JOIN ddb.site_catalog ON source = site WHERE name = 'leeds'}
		),
		0,
		'a new site does not inherit the progress of the lost one');
	$london->sql('COMMIT');
};

done_testing();
