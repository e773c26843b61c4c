# Table locks reach every site, and a statement that waits keeps to its rows.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;
my $oracle = start_oracle();

my $is_blocked = 'SELECT bool_or(NOT granted) FROM pg_locks';

on_both($london, <<'SQL');
CREATE TABLE price (id int PRIMARY KEY, pence int);
CREATE TABLE offer (id int PRIMARY KEY, pence int);
CREATE TABLE crate (id int PRIMARY KEY, site int);
CREATE TABLE bottle (id int, crate int REFERENCES crate ON DELETE CASCADE, site int);
CREATE TABLE cask (id int PRIMARY KEY, site int);
INSERT INTO price VALUES (1, 0);
INSERT INTO offer VALUES (1, 1);
SQL
$london->sql(<<'SQL');
SELECT ddb.distribute('price', ddb.fragment('all', '{london}'));
SELECT ddb.distribute('offer', ddb.fragment('all', '{manchester}'));
SELECT ddb.distribute(t, ddb.fragment('l', '{london}', 'site = 0'), ddb.fragment('m', '{manchester}', 'site = 1'),
	ddb.fragment('e', '{edinburgh}')) FROM unnest('{crate,bottle}'::regclass[]) t;
SELECT ddb.distribute('cask', ddb.fragment('l', '{london,manchester}', 'site = 0'),
	ddb.fragment('m', '{manchester}', 'site = 1'), ddb.fragment('e', '{edinburgh}'));
SQL

my $holder = $london->session;
my $waiter = $edinburgh->session;

$holder->sql('BEGIN; LOCK TABLE crate IN SHARE MODE');
is( $_->sql(
		q{SELECT mode FROM pg_locks WHERE relation = 'crate'::regclass AND mode <> 'AccessShareLock'}
	),
	'ShareLock',
	'LOCK TABLE holds in its mode at ' . $_->name) foreach @sites;
fails_with($manchester, 'BEGIN; LOCK TABLE crate NOWAIT; ROLLBACK',
	'55P03', qr/crate/, 'NOWAIT fails at another site');
$waiter->start('INSERT INTO crate VALUES (9, 2)');
$edinburgh->wait_until($is_blocked);
is($holder->sql('SELECT count(*) FROM crate'),
	0, 'a write that needs only another site waits');
$holder->sql('COMMIT');
is($waiter->finish->{count}, 1, 'until the lock is released');

$waiter->sql('BEGIN; DELETE FROM crate WHERE site = 2');
fails_with($holder, 'BEGIN; LOCK TABLE crate IN SHARE MODE NOWAIT; ROLLBACK',
	'55P03', qr/crate/, 'LOCK TABLE meets a writer at another site');
$waiter->sql('COMMIT');

# The second statement waits for the first to commit, here and at the oracle.
sub same_after_wait
{
	my ($first, $second, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my @results;

	foreach my $server ($london, $oracle)
	{
		my $session = $server->session;

		$server->sql("BEGIN; $first");
		$session->start($second);
		$server->wait_until($is_blocked);
		$server->sql('COMMIT');
		push @results, $session->finish;
	}
	return same_result(@results, $second, $name);
}

my $reprice = 'UPDATE price SET pence = 0; UPDATE offer SET pence = pence + 1';
my $offered = '(SELECT pence FROM offer WHERE offer.id = price.id)';
same_after_wait(
	$reprice,
	"UPDATE price SET pence = $offered RETURNING pence",
	'an update that has waited reads other sites with its first snapshot');
same_after_wait(
	$reprice,
	"SELECT $offered FROM price FOR UPDATE",
	'so does FOR UPDATE');
same_after_wait(
	'UPDATE price SET pence = 5',
	q{SELECT price.pence FROM price, offer WHERE offer.tableoid = 'offer'::regclass FOR UPDATE OF price},
	'a joined row of another site keeps its tableoid through the wait');

# Manchester's extra row makes its address for cask 7 London's for cask 4.  Its
# snapshot is taken later than London's, and shows both.
on_both($manchester, 'INSERT INTO cask VALUES (1, 1)');
$holder->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
on_both($manchester, "INSERT INTO cask VALUES ($_, 0)") foreach 7, 4;
is($holder->attempt('DELETE FROM cask WHERE id = 7')->{count},
	0, 'a row that the primary does not show is not found at its replica');
$holder->sql('COMMIT');
same_answer($_, 'TABLE cask', $_->name . ' has lost no other row in its place')
  foreach $london, $manchester;
is_sound($london, 'cask');

# The cascade finds bottle 3, and waits twice before it comes to delete it.
# Meanwhile the bottle goes, and new rows try to take its address.
my $fill = 'INSERT INTO bottle SELECT n, 2, 2 FROM generate_series(101, 400) n';
$london->sql(
	"INSERT INTO crate VALUES (1, 0), (2, 0);
	INSERT INTO bottle VALUES (1, 1, 1), (2, 1, 2); $fill; INSERT INTO bottle VALUES (3, 1, 2)"
);
$manchester->sql('BEGIN; UPDATE bottle SET id = id WHERE site = 1');
$holder->start('DELETE FROM crate WHERE site = 0 AND id = 1');
$manchester->wait_until($is_blocked);
$edinburgh->sql('DELETE FROM bottle WHERE site = 2 AND id = 3');
$waiter->sql('BEGIN; SELECT FROM bottle WHERE site = 2 AND id = 2 FOR UPDATE');
$manchester->sql('COMMIT');
$edinburgh->wait_until($is_blocked);
$edinburgh->sql("VACUUM bottle; $fill");
$waiter->sql('COMMIT');
is($holder->finish->{messages}, '', 'a cascade outlasts one of its rows');
is($london->sql('SELECT crate, count(*) FROM bottle GROUP BY crate'),
	'2|600', 'and deletes no row stored since');

on_both(
	$london,
	q{CREATE TABLE job (id int PRIMARY KEY, rank int, row_home int);
	INSERT INTO job SELECT n, nullif(n % 7, 0) FROM generate_series(1, 900) n;
	CREATE FUNCTION spoil(id int) RETURNS int LANGUAGE sql
		AS 'DELETE FROM job WHERE id IN (3, 7) AND $1 = 5; SELECT $1'});
$london->sql(q{SELECT ddb.distribute_by_hash('job', 'id')});

same_answer($london,
	'SELECT id FROM job ORDER BY row_home, id LIMIT 3 FOR UPDATE');

my $free = 'SELECT count(*), sum(id) FROM (TABLE job FOR UPDATE SKIP LOCKED) s';
my $oracle_holder = $oracle->session;
my $in_order = 'SELECT id FROM job ORDER BY id';

foreach my $sql (
	'SELECT id FROM job ORDER BY rank DESC, id OFFSET 3 LIMIT 400 FOR UPDATE',
	"SELECT * FROM ($in_order FOR UPDATE) s WHERE id % 5 = 0 LIMIT 2",
	"WITH s AS ($in_order FOR UPDATE) SELECT * FROM s LIMIT 3",
	"SELECT EXISTS ($in_order FOR UPDATE), ARRAY($in_order DESC LIMIT 4 FOR SHARE)",
	"DECLARE c CURSOR FOR $in_order FOR UPDATE; FETCH 5 c; MOVE 2 c; DELETE FROM job WHERE CURRENT OF c",
	"SELECT n, (SELECT sum(id) FROM (SELECT id FROM job WHERE id > n * 9 ORDER BY id LIMIT 4 FOR UPDATE) s) FROM generate_series(1, 3) n",
	'SELECT a.id FROM job a LEFT JOIN price ON false JOIN job b ON b.id = a.rank WHERE a.id > 850 FOR UPDATE OF a, b',
	'SELECT spoil(id) FROM (SELECT id FROM job WHERE id < 9 ORDER BY id FOR UPDATE) s'
  )
{
	same_result((map { $_->attempt("BEGIN; $sql") } $holder, $oracle_holder),
		'', $sql);
	same_answer($manchester, $free, 'and it locks the same rows');
	$_->sql('ROLLBACK') foreach $holder, $oracle_holder;
}

$_->sql('BEGIN; UPDATE job SET rank = 9 WHERE id <= 700')
  foreach $holder, $oracle_holder;
same_answer($manchester, "$in_order LIMIT 5 FOR UPDATE SKIP LOCKED");
$_->sql('ROLLBACK') foreach $holder, $oracle_holder;

$holder->sql(
	'BEGIN; UPDATE job SET rank = 9 WHERE id = 500; DELETE FROM job WHERE id = 600'
);
$waiter->start(
	'SELECT count(*), max(rank) FROM (SELECT rank FROM job ORDER BY id FOR UPDATE) s'
);
$waiter->wait_until_blocked;
is( $manchester->sql(
		'SELECT count(*), min(id) FROM (TABLE job FOR UPDATE SKIP LOCKED) s'),
	'399|501',
	'a statement that waits for a row holds those before it, and no later one');
$holder->sql('COMMIT');
is($waiter->finish->{rows}[0], '899|9', 'and then sees the changes');

done_testing();
