# All or nothing: rollback, savepoints, and sites that die or stall midway.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils;
use Test::More;

# Either library's hooks may be the outer ones.
my @sites = federate(
	start_site('london'),
	start_site(
		'manchester',
		conf => "shared_preload_libraries = 'ddb, pg_stat_statements'"),
	start_site(
		'edinburgh',
		conf => "shared_preload_libraries = 'pg_stat_statements, ddb'"));
my ($london, $manchester, $edinburgh) = @sites;
start_oracle();

on_both(
	$london,
	'CREATE TABLE jar (id int PRIMARY KEY, coins int CHECK (coins >= 0));
	CREATE TABLE diary (entry text UNIQUE DEFERRABLE INITIALLY DEFERRED);
	INSERT INTO jar VALUES (1, 10), (2, 10), (3, 10)');
$london->sql(
	q{SELECT ddb.distribute('jar', ddb.fragment('l', '{london}', 'id % 3 = 1'),
		ddb.fragment('m', '{manchester}', 'id % 3 = 2'), ddb.fragment('e', '{edinburgh}'))}
);

# A high command id travels in another form.
same_answers($london, <<'SQL');
BEGIN;
DO 'BEGIN FOR i IN 1..66000 LOOP DELETE FROM diary; END LOOP; END';
UPDATE jar SET coins = coins + 1 RETURNING *;
TABLE jar;
ROLLBACK;
SQL

same_answers($london, <<'SQL');
BEGIN;
UPDATE jar SET coins = coins + 1;
TABLE jar;
ROLLBACK;
TABLE jar;
BEGIN;
UPDATE jar SET coins = 20 WHERE id = 2;
SAVEPOINT a;
UPDATE jar SET coins = 30;
SAVEPOINT b;
SAVEPOINT c;
DELETE FROM jar WHERE id = 3;
RELEASE c;
ROLLBACK TO b;
TABLE jar;
UPDATE jar SET coins = -1 WHERE id = 3;
TABLE jar;
ROLLBACK TO a;
TABLE jar;
INSERT INTO jar VALUES (6, 6);
ROLLBACK TO a;
INSERT INTO jar VALUES (6, 7);
RELEASE a;
COMMIT;
TABLE jar;
BEGIN;
UPDATE jar SET coins = 0 WHERE id = 2;
UPDATE jar SET coins = -1 WHERE id = 3;
COMMIT;
BEGIN;
UPDATE jar SET coins = 1 WHERE id > 1;
INSERT INTO diary VALUES ('twice'), ('twice');
COMMIT;
BEGIN;
UPDATE jar SET coins = 1 WHERE id = 2;
INSERT INTO diary VALUES ('twice'), ('twice');
COMMIT;
TABLE jar;
DO $$ BEGIN FOR n IN 1 .. 9 LOOP BEGIN INSERT INTO jar VALUES (n, n); EXCEPTION WHEN unique_violation
	THEN UPDATE jar SET coins = coins + 1 WHERE id = n; END; END LOOP; END $$;
DO $$ BEGIN UPDATE jar SET coins = coins + 1; COMMIT; DELETE FROM jar; ROLLBACK; END $$;
UPDATE jar SET coins = 99 WHERE id = 2 \; SELECT 1 / 0;
TABLE jar;
BEGIN READ ONLY;
UPDATE jar SET coins = 0 WHERE id = 2;
ROLLBACK;
BEGIN;
DECLARE before CURSOR FOR SELECT * FROM jar;
UPDATE jar SET coins = coins + 5;
FETCH ALL FROM before;
COMMIT;
SQL

# Sites send each other that name in place of the real one.
same_answers($london, <<'SQL');
BEGIN;
UPDATE jar SET coins = coins + 1 WHERE id = 1;
PREPARE TRANSACTION 'ddb';
SELECT gid FROM pg_prepared_xacts;
COMMIT PREPARED 'ddb';
BEGIN;
DELETE FROM jar WHERE id = 1;
PREPARE TRANSACTION 'ddb';
ROLLBACK PREPARED 'ddb';
TABLE jar;
SQL

# The last two fail at one site, after the other has voted.
sub statements_after_writes
{
	same_answers($london, <<'SQL');
UPDATE jar SET coins = coins + 1;
INSERT INTO jar VALUES (2, 0), (30, 0);
INSERT INTO jar VALUES (3, 0), (20, 0);
SQL
	return map {
		$_->sql(
			q{SELECT count(*) FROM pg_stat_statements WHERE query ~ '^(PREPARE TRANSACTION|\w+ PREPARED)'}
		)
	} $manchester, $edinburgh;
}
$_->sql('CREATE EXTENSION pg_stat_statements') foreach $manchester, $edinburgh;
is_deeply(
	[ statements_after_writes() ],
	[ 3, 3 ],
	"a site's pg_stat_statements has an entry for each step of a commit"
) foreach 1, 2;

my $session = $london->session;
my $total = 'SELECT sum(coins) FROM jar';
my $coins = $session->sql("BEGIN ISOLATION LEVEL REPEATABLE READ; $total");
on_both($edinburgh, 'UPDATE jar SET coins = coins + 1 WHERE id = 3');
is($session->sql($total),
	$coins, 'REPEATABLE READ keeps its view of another site');
fails_with($session, 'UPDATE jar SET coins = 0 WHERE id = 3', '40001');
$session->sql('ROLLBACK');

$session->sql('BEGIN; UPDATE jar SET coins = 0');
same_answer($_, 'TABLE jar', $_->name . ' sees no uncommitted row')
  foreach @sites;
$session->quit;
same_answer(
	$manchester,
	'UPDATE jar SET coins = coins + 1',
	'a client that goes away releases its rows at every site');

my $blocker = $edinburgh->session;
$blocker->sql('BEGIN; SELECT FROM jar WHERE id = 3 FOR UPDATE');
$session = $london->session;
$session->sql('SET statement_timeout = 300');
fails_with($session, 'UPDATE jar SET coins = 0',
	'57014', qr/timeout/,
	'a statement that waits at another site can be cancelled');
$session->sql('RESET statement_timeout');
same_answer($session, 'TABLE jar', 'and the session goes on');

$session->start('UPDATE jar SET coins = 0');
$session->wait_until_blocked;
$edinburgh->crash;
my $result = $session->finish;
like(
	$result->{messages},
	qr/ERROR:  08.*edinburgh/,
	'a site dies in the middle of an update');
$edinburgh->start;
same_answer($session, 'TABLE jar', 'no site has changed');

$session->sql('BEGIN; UPDATE jar SET coins = 0');
$edinburgh->start;
fails_with($session, 'COMMIT', '08', qr/edinburgh/,
	'a site crashes before the commit');
same_answer($session, 'TABLE jar', 'no site has changed');

$session->sql('BEGIN; UPDATE jar SET coins = 0; SAVEPOINT a');
$edinburgh->start;
fails_with($session, 'TABLE jar', '08', qr/edinburgh/,
	'lost work is not hidden by reconnecting');
fails_with($session, 'ROLLBACK TO a; COMMIT',
	'08', qr/edinburgh/, 'nor by a savepoint');
same_answer($session, 'TABLE jar', 'no site has changed');

on_both($edinburgh,
	'INSERT INTO jar SELECT n * 3, 0 FROM generate_series(10, 200000) n');
$session->sql('BEGIN; DECLARE c CURSOR FOR SELECT * FROM jar; FETCH 10 FROM c');
$edinburgh->crash;
fails_with($session, 'MOVE ALL IN c',
	'08', qr/edinburgh/,
	'a site that dies in the middle of a scan gives no partial answer');
$session->sql('ROLLBACK');
$edinburgh->start;

$london->sql(
	q{CREATE TABLE lid AS SELECT 1 AS id;
	SELECT ddb.distribute('lid', ddb.fragment('all', '{manchester,edinburgh}'))}
);
foreach my $site ($manchester, $edinburgh)
{
	$session->sql('BEGIN; TABLE lid');
	$site->stop;
	is_deeply($session->attempt('TABLE lid')->{rows},
		[1], 'a transaction that only reads goes on without ' . $site->name);
	$session->sql('ROLLBACK');
	$site->start;
}

# The timeout lets the test go on, and wake the server, whatever happens.
$session->sql(
	q{SELECT FROM jar WHERE id = 2; SET ddb.connect_timeout = '1s'; SET statement_timeout = '30s'}
);
my @frozen = (
	slurp_file($manchester->data_dir . '/postmaster.pid') =~ /\A(\d+)/,
	split ' ',
	$manchester->sql(
		q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'}
	));
kill 'STOP', @frozen;
fails_with($session, 'SELECT FROM jar WHERE id = 2',
	'08', qr/manchester/, 'a frozen site counts as down');
kill 'CONT', @frozen;
$session->sql('RESET ALL');
same_answer($session, 'SELECT * FROM jar WHERE id = 2', 'until it wakes');

ok($_->wait_until('SELECT count(*) = 0 FROM pg_prepared_xacts'),
	$_->name . ' is left with nothing prepared')
  foreach @sites;

done_testing();
