# Lock waits that form a cycle over several sites cost exactly one victim.

use strict;
use warnings FATAL => 'all';

use DDB::Deadlock;
use DDB::Federation;
use Test::More;

my @sites = start_federation(conf => "deadlock_timeout = 200ms\n");
my ($london, $manchester, $edinburgh) = @sites;

# The fourth site shares London's server.
$london->sql('CREATE DATABASE annex');
$london->session(dbname => 'annex')->sql('CREATE EXTENSION ddb');
$london->sql(
	qq{
	SELECT ddb.add_site('annex', '${\ $london->conninfo('annex')}');
	CREATE TABLE account (id int PRIMARY KEY, balance int);
	SELECT ddb.distribute('account',
		ddb.fragment('a', '{london}', 'id < 10'),
		ddb.fragment('b', '{manchester}', 'id >= 10 AND id < 20'),
		ddb.fragment('c', '{edinburgh}', 'id >= 20 AND id < 30'),
		ddb.fragment('d', '{annex}', 'id >= 30'));
	INSERT INTO account SELECT id, 0 FROM generate_series(1, 39) id;
	CREATE TABLE note (id int PRIMARY KEY, body text);
	SELECT ddb.distribute('note', ddb.fragment('all', '{manchester}'))});

sub touch
{
	my (@ids) = @_;

	return join '',
	  map { "UPDATE account SET balance = balance + 1 WHERE id = $_;" } @ids;
}

my $messages = loses_one(
	'both wait at the other site',
	1,
	[ $london, touch(1, 21), touch(11) ],
	[ $manchester, touch(11, 22), touch(1) ]);
like(
	$messages,
	qr/DETAIL: +Process \d+ at site "london" waits for ShareLock on transaction .*
Process \d+ at site "manchester" waits/,
	'the detail gives the cycle');
is( $london->sql(
		'SELECT id, balance FROM account WHERE balance > 0 ORDER BY id'),
	"1|1\n11|1\n21|1",
	'the victim is undone at every site');

$messages = loses_one(
	'both wait at their origin',
	1,
	[ $london, touch(11), touch(1) ],
	[ $manchester, touch(1), touch(11) ]);
like(
	$messages,
	qr/at site "manchester".*\n.*at site "london"/,
	'the origin gives the cycle too');

loses_one(
	'three sites', 2,
	[ $london, touch(1, 12), touch(11) ],
	[ $manchester, touch(11, 22), touch(21) ],
	[ $edinburgh, touch(21, 2), touch(1) ]);

$messages = loses_one(
	'a purely local transaction is part of the cycle',
	2,
	[ $london, touch(1, 21), touch(11) ],
	[ $manchester, touch(11), touch(12) ],
	[ $edinburgh, touch(12), touch(1) ]);
like($messages, qr/by way of process \d+/, 'the detail names it');

# The third is ahead of the second in the queue for the first one's row.
my ($older, $younger, $bystander) = map { $_->session } @sites;
$older->sql('BEGIN;' . touch(1, 21));
$younger->sql('BEGIN;' . touch(11, 22));
$bystander->start(touch(1));
wait_for_waiters(1);
$younger->start(touch(1) . 'COMMIT');
wait_for_waiters(2);
$older->start(touch(11) . 'COMMIT');
is( join(' ', map { $_->finish->{sqlstate} } $older, $younger, $bystander),
	'00000 40P01 00000',
	'a transaction that only queues is spared');

loses_one(
	'two databases of one server',
	1,
	[ $london, touch(1, 21), touch(31) ],
	[ $london, touch(31), touch(1) ]);

loses_one(
	'a table lock against a row lock',
	1,
	[ $london, touch(1, 21), q{INSERT INTO note VALUES (1, 'a');} ],
	[ $manchester, 'ALTER TABLE note ADD COLUMN author text', touch(21) ]);

# The younger prepares at Manchester, while its check at Edinburgh has to wait.
$london->sql(
	q{
	CREATE TABLE seat (id int UNIQUE DEFERRABLE INITIALLY DEFERRED);
	SELECT ddb.distribute('seat', ddb.fragment('all', '{edinburgh}'))});
my ($booker, $committer) = map { $london->session } 1, 2;
$booker->sql('BEGIN; INSERT INTO seat VALUES (1)');
$committer->sql('BEGIN; INSERT INTO seat VALUES (1);' . touch(11));
$committer->start('COMMIT');
wait_for_waiters(1);
$booker->start(touch(11) . 'COMMIT');
is(join(' ', map { $_->finish->{sqlstate} } $booker, $committer),
	'00000 40P01', 'a prepared transaction is part of the cycle');

my @results = collide([ $london, touch(11), touch(12) ],
	[ $edinburgh, touch(12), touch(11) ]);
is(join(' ', sort map { $_->{sqlstate} } @results),
	'00000 40P01', 'a cycle within one server has one victim');
unlike(
	join('', map { $_->{messages} } @results),
	qr/in one transaction with/,
	'and PostgreSQL chooses it');

# A chain over three sites, with no cycle.
my ($holder, $middle, $end) = map { $_->session } @sites;
$holder->sql('BEGIN;' . touch(11));
$middle->sql('BEGIN;' . touch(1));
$middle->start(touch(11) . 'COMMIT');
$end->start(touch(1));
wait_for_waiters(2);
sleep 1;
is( $manchester->sql(
		q{SELECT origin FROM ddb.transactions WHERE state = 'open' ORDER BY 1}),
	"london\nmanchester",
	'ddb.transactions shows open transactions');
$holder->sql('COMMIT');
is(join(' ', map { $_->finish->{sqlstate} } $middle, $end),
	'00000 00000', 'long waits are left alone');

# A frozen server accepts connections and never answers.
kill 'STOP', $edinburgh->{_pid};
END { kill 'CONT', $edinburgh->{_pid} if $edinburgh && $edinburgh->{_pid} }
loses_one(
	'another site is frozen',
	1,
	[ $london, touch(11), touch(1) ],
	[ $manchester, touch(1), touch(11) ]);
kill 'CONT', $edinburgh->{_pid};

done_testing();
