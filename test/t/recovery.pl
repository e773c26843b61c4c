# A crash at any step of commit ends all-or-nothing, by itself.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils;
use Test::More;

# With a slow WAL writer, a crash loses what was not committed synchronously.
my @sites = start_federation(
	conf => q{
synchronous_commit = off
wal_writer_delay = 10s
wal_level = replica
max_wal_senders = 1
});
my ($london, $manchester, $edinburgh) = @sites;

$london->sql(
	q{
	CREATE TABLE account (id int PRIMARY KEY, balance int);
	SELECT ddb.distribute('account',
		ddb.fragment('a', '{london}', 'id = 1'),
		ddb.fragment('b', '{manchester}', 'id = 2'),
		ddb.fragment('c', '{edinburgh}', 'id = 3'));
	INSERT INTO account VALUES (1, 0), (2, 0), (3, 0);
	CREATE ROLE teller LOGIN;
	GRANT ALL ON account TO teller});
$_->sql('CHECKPOINT') foreach @sites;

my $prepared = q{pg_prepared_xacts WHERE gid LIKE 'ddb%' AND owner <> 'teller'};
my $deposit = 'UPDATE account SET balance = balance + 1';
my $balance = 0;

sub settles_as
{
	my ($committed, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$_->wait_until("SELECT count(*) = 0 FROM $prepared") foreach @sites;

	$balance += $committed;
	return is(
		$london->sql('SELECT balance FROM account ORDER BY id'),
		join("\n", ($balance) x 3),
		"$name: all or nothing");
}

sub crash_origin_at
{
	my ($point, $sql) = @_;
	my $result = $london->session->attempt("SET ddb.crash_at = '$point'; $sql");

	$london->crash;
	return is($result->{sqlstate}, 'lost', "$point: the origin crashes");
}

# Leaves the deposit prepared at both participants, and the origin waiting for a
# synchronous standby to confirm the decision.
sub begin_held_commit
{
	$london->sql(q{ALTER SYSTEM SET synchronous_standby_names = 'nobody'});
	$london->restart;

	my $session = $london->session;
	$session->start($deposit);
	$london->wait_until(
		q{SELECT bool_or(wait_event = 'SyncRep') FROM pg_stat_activity});
	return $session;
}

sub release_commit
{
	my ($session) = @_;

	$london->sql(
		'ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()'
	);
	return $session->finish;
}

# The second name is a near miss of ddb's own.
$manchester->sql(
	q{
	SET ROLE teller;
	BEGIN; PREPARE TRANSACTION 'mine';
	BEGIN; PREPARE TRANSACTION 'ddb_1_0_1_01_1';
	RESET ROLE});

foreach my $point (qw(before_prepare after_prepare after_decision_record))
{
	crash_origin_at($point, $deposit);
	$london->start;
	settles_as(0, $point);
}

crash_origin_at('after_commit', $deposit);
$manchester->wait_until(
	q{SELECT bool_or(state = 'in doubt') FROM ddb.transactions});
like(
	$manchester->sql('SELECT origin, reason FROM ddb.transactions'),
	qr/\Alondon\|could not ask the origin: .+\z/,
	'ddb.transactions says what is in doubt, and why');
fails_with($manchester->session, "SET lock_timeout = 50; $deposit WHERE id = 2",
	'55P03', undef, 'rows in doubt stay locked');
$edinburgh->crash;
$edinburgh->start;
$london->start;
settles_as(1, 'after_commit, and a participant crashes meanwhile');

is($manchester->sql('SELECT gid FROM pg_prepared_xacts ORDER BY gid'),
	"ddb_1_0_1_01_1\nmine", q{a user's prepared transactions are left alone});

$edinburgh->arm('participant_prepare');
fails_with($london->session, $deposit, '08', qr/edinburgh/,
	'a participant that crashes at PREPARE fails the commit');
$edinburgh->start;
settles_as(0, 'participant_prepare');

my $session = begin_held_commit();
$edinburgh->crash;
$edinburgh->start;
sleep 1;
is( $edinburgh->sql('SELECT state, origin FROM ddb.transactions'),
	'prepared|london',
	'a transaction is not settled while its origin is still committing');
$edinburgh->crash;
is(release_commit($session)->{sqlstate},
	'00000', 'a commit succeeds although a prepared participant is down');

$london->session(user => 'teller')->sql("$deposit WHERE id < 3");
$london->sql('UPDATE account SET balance = balance - 1 WHERE id < 3');
$london->wait_until('SELECT count(*) <= 1 FROM ddb.decision_catalog');
is($london->sql('SELECT count(*) FROM ddb.decision_catalog'),
	1, 'only the decision that a site still needs is kept');
my $kept_gid = $london->sql(
	q{SELECT format('ddb_%s_0_1_%s_0_0', to_hex(f.id), to_hex(token)) FROM ddb.decision_catalog, ddb.federation_catalog f}
);
$edinburgh->start;
settles_as(1, 'a participant crashes after PREPARE');

$london->restart;
ok($london->wait_until('SELECT count(*) = 0 FROM ddb.decision_catalog'),
	'decisions from before a restart are deleted');
isnt($london->sql("SELECT ddb.recall_commit('$kept_gid', 0)"),
	0, 'and a snapshot that left one out is not told that it never committed');

fails_with(
	$london->session(user => 'teller'),
	q{SET ddb.crash_at = 'after_commit'},
	'42501', undef, 'only a superuser may crash the server');

# An origin that may have forgotten its decision is not believed.
crash_origin_at('after_prepare', $deposit);
$london->set_standby_mode;
$london->start;
ok( $manchester->wait_until(
		q{SELECT bool_or(reason LIKE '%standby%') FROM ddb.transactions}),
	'a standby does not speak for the origin');
is( $london->sql(
		q{SELECT count(*) FROM pg_stat_activity WHERE backend_type LIKE 'ddb%'}
	),
	0,
	'a standby runs no workers');
$london->promote;
ok( $manchester->wait_until(
		q{SELECT bool_or(reason LIKE '%timeline%') FROM ddb.transactions}),
	'abort is not presumed across timelines');

$manchester->sql(sprintf q{ROLLBACK PREPARED '%s'},
	$manchester->sql('SELECT gid FROM ddb.transactions'));
$london->sql('SELECT ddb.settle()');
settles_as(0, 'settled by hand, and by ddb.settle');

unlike(
	slurp_file($_->logfile),
	qr/terminated by signal|PANIC|leak|resource was not closed/,
	$_->name . ': the log is clean') foreach @sites;

done_testing();
