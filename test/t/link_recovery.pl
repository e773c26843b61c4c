# A commit with links ends all-or-nothing, by itself, whichever server fails.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Link;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep);

# With a slow WAL writer, a crash loses what was not flushed on purpose.
my ($london, $leeds) = start_sites(
	names => [qw(london leeds)],
	conf => q{
synchronous_commit = off
wal_writer_delay = 10s
wal_level = replica
max_wal_senders = 1
});
my $taipei = start_far('taipei', passwords => 1);
my $tainan = start_far('tainan', conf => 'log_connections = on');
my @frozen;

END { kill 'CONT', @frozen }

# PREPARE waits in the trigger while someone holds advisory lock 1.
$_->sql(
	q{
	CREATE TABLE deposit (id int);
	CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		PERFORM set_config('client_connection_check_interval', '0', false);
		PERFORM pg_sleep(0.25) FROM pg_locks WHERE locktype = 'advisory';
		PERFORM pg_advisory_xact_lock_shared(1);
		RETURN NULL;
	END $$;
	CREATE CONSTRAINT TRIGGER pause AFTER INSERT ON deposit
		INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pause()}
) foreach $taipei, $tainan;
my $as_ann = far_login($taipei, 'ann', 'ann-secret');
far_login($taipei, 'bob', 'bob-secret');

# Some providers keep the system identifier from their users.
$taipei->sql(
	'REVOKE ALL ON FUNCTION pg_control_system FROM PUBLIC;
	 ALTER ROLE ann SET search_path = public, pg_catalog');
$london->sql(
	"SELECT ddb.link('taipei', '$as_ann'); CREATE TABLE deposit (id int)");
link_to($london, $tainan);
$london->sql('CHECKPOINT');
$taipei->sql(
	q{
	BEGIN; PREPARE TRANSACTION 'other';
	SET ROLE ann;
	BEGIN; PREPARE TRANSACTION 'ddb_link_1_5_1_1_1';
	RESET ROLE});

my %server = (
	'taipei.deposit' => $taipei,
	'tainan.deposit' => $tainan,
	deposit => $london,
	ledger => $leeds);
my @links = qw(taipei.deposit tainan.deposit);
my $ours =
  q{pg_prepared_xacts WHERE gid NOT IN ('other', 'ddb_link_1_5_1_1_1')};
my ($id, @tables);

# The SQL of a new transaction.  settles_as checks the latest.
sub deposit
{
	@tables = @_;
	$id++;
	return join '', 'BEGIN;', (map { "INSERT INTO $_ VALUES ($id);" } @tables),
	  'COMMIT';
}

sub holds
{
	my ($server, $count) = @_;

	return $server->wait_until("SELECT count(*) = $count FROM $ours");
}

sub settles_as
{
	my ($committed, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	holds($server{$_}, 0) foreach @tables;

	my @counts = map {
		$server{$_}
		  ->sql('SELECT count(*) FROM ' . s/.*\.//r . " WHERE id = $id")
	} @tables;
	$london->wait_until(
		q{SELECT count(*) = 0 FROM ddb.transactions WHERE state = 'in doubt'});
	return is("@counts", join(' ', ($committed) x @tables),
		"$name: all or nothing");
}

sub crash_origin_at
{
	my ($point, $sql) = @_;
	my $result = $london->session->attempt("SET ddb.crash_at = '$point'; $sql");

	die "no crash at $point: $result->{messages}"
	  if $result->{sqlstate} ne 'lost';
	return $london->crash;
}

sub is_in_doubt
{
	my ($link, $reason, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return ok(
		$london->wait_until(
			"SELECT bool_or(state = 'in doubt' AND link = '$link' AND reason ~ '$reason')
			 FROM ddb.transactions"),
		$name);
}

# Returns a session whose commit waits in PREPARE at "far", and one to release it.
sub begin_held_commit
{
	my ($far, $sql) = @_;
	my ($session, $holder) = ($london->session, $far->session);

	$holder->sql('SELECT pg_advisory_lock(1)');
	$session->start($sql);
	$far->wait_until('SELECT bool_or(NOT granted) FROM pg_locks');
	return ($session, $holder);
}

# Leaves a decided commit prepared at Taipei alone, which is down.
sub strand_at_taipei
{
	my ($session, $holder) = begin_held_commit($tainan, deposit(@links));

	holds($taipei, 1);
	$taipei->crash;
	$holder->quit;
	return $session->finish;
}

sub crash_at_each_step
{
	my ($shape, @written) = @_;

	foreach my $point (
		qw(before_prepare after_decision_record after_prepare after_commit))
	{
		crash_origin_at($point, deposit(@written));
		$london->start;
		settles_as($point eq 'after_commit' ? 1 : 0, "$shape, $point");
	}
	return;
}

crash_at_each_step('two links', @links);
crash_at_each_step('a link and a local table', 'taipei.deposit', 'deposit');

# The origin looks while its PREPARE is still running.
my ($session, $holder) = begin_held_commit($tainan, deposit(@links));
my $log_size = -s $london->logfile;
$london->crash;
$london->start;
holds($taipei, 0);
sleep 0.3;
$holder->quit;
$tainan->wait_until(
	q{SELECT count(*) = 0 FROM pg_stat_activity
	  WHERE state = 'active' AND query LIKE 'PREPARE%'});
settles_as(0, 'a PREPARE outlives its origin');
like(
	slurp_file($london->logfile, $log_size),
	qr/rolled back at link "tainan"/,
	'and is found when it ends');

($session, $holder) = begin_held_commit($taipei, deposit(@links));
$taipei->crash;
like($session->finish->{sqlstate},
	qr/^08/, 'a link that crashes in PREPARE fails the commit');
is_in_doubt('taipei', 'could not ask', 'it may hold the transaction');
$taipei->start;
settles_as(0, 'a link crashes before it has prepared');

$log_size = -s $london->logfile;
my $result = strand_at_taipei();
like(
	"$result->{sqlstate} $result->{messages}",
	qr/^00000 WARNING.*has committed, but link "taipei"/,
	'a commit succeeds although a prepared link is down');
is_in_doubt('taipei', 'could not ask', 'ddb.transactions says why');
my $gid = $london->sql('SELECT gid FROM ddb.transactions');
sleep 1.2;
$taipei->start;
settles_as(1, 'a link crashes after it has prepared');
like(
	slurp_file($london->logfile, $log_size),
	qr/"$gid" was committed/,
	'ddb.transactions had its name');
is(() = slurp_file($london->logfile, $log_size) =~ /in doubt:/g,
	1, 'the doubt is logged once');

# A frozen server accepts connections and never answers.  No timeout comes to the rescue.
$london->sql(q{ALTER SYSTEM SET ddb.connect_timeout = '1h'});
crash_origin_at('after_commit', deposit(@links));
kill 'STOP', @frozen = $tainan->{_pid};
$london->start;
ok(holds($taipei, 0), 'a frozen link does not hold up another');
kill 'CONT', @frozen;
$london->sql('ALTER SYSTEM RESET ddb.connect_timeout; SELECT pg_reload_conf()');
settles_as(1, 'a link is frozen after it has prepared');

# The PREPARE lies unread in the socket of a frozen process.
$session = $london->session;
$session->sql(deposit(@links) =~ s/COMMIT//r);
kill 'STOP',
  @frozen = $tainan->sql(
	q{SELECT pid FROM pg_stat_activity WHERE state = 'idle in transaction'});
$session->start('COMMIT');
holds($taipei, 1);
$london->crash;
$london->start;
holds($taipei, 0);
sleep 0.3;
is($london->sql(q{SELECT link FROM ddb.watch_catalog WHERE link = 'tainan'}),
	'tainan', 'a link that could still prepare is not forgotten');
kill 'CONT', @frozen;
$london->wait_until('SELECT count(*) = 0 FROM ddb.watch_catalog');
settles_as(0, 'a link is frozen before it has prepared');

# The mapping changes while a commit is in doubt.
my $mapping = 'USER MAPPING FOR PUBLIC SERVER taipei';
strand_at_taipei();
$london->sql(
	"ALTER $mapping OPTIONS (SET user 'bob', SET password 'bob-secret')");
$taipei->start;
is_in_doubt('taipei', 'role "ann"', 'another far role cannot finish it');

my $address = sprintf q{host '%s', port '%d', dbname 'postgres'}, $taipei->host,
  $taipei->port;
$london->sql(
	qq{
	CREATE ROLE eve;
	CREATE SERVER eves FOREIGN DATA WRAPPER ddb OPTIONS ($address);
	CREATE USER MAPPING FOR eve SERVER eves OPTIONS (user 'postgres', password 'unasked');
	CREATE USER MAPPING FOR postgres SERVER eves OPTIONS (user 'postgres');
	ALTER SERVER eves OWNER TO eve});
sleep 0.7;
is($taipei->sql("SELECT count(*) FROM $ours"),
	1, q{an ordinary role's mappings do not get the server's login});
$london->sql(
	q{ALTER USER MAPPING FOR eve SERVER eves OPTIONS (SET user 'ann', SET password 'ann-secret')}
);
settles_as(1, 'another mapping has the right far role');
$london->sql(
	"DROP SERVER eves CASCADE;
	 ALTER $mapping OPTIONS (SET user 'ann', SET password 'ann-secret')");

strand_at_taipei();
$london->sql(
	"ALTER SERVER taipei OPTIONS (SET port '${\ $tainan->port}');
	ALTER $mapping OPTIONS (SET user 'postgres')");
$taipei->start;
is_in_doubt('taipei', 'another address', 'a stranger is not believed');
$london->sql(q{SELECT ddb.unlink('taipei')});
$london->restart;
is_in_doubt('taipei', 'dropped', 'the decision outlasts its link');
$london->sql("SELECT ddb.link('taipei', '$as_ann hostaddr=127.0.0.1')");
settles_as(1, 'the link is made again, with its address spelt differently');

crash_origin_at('after_prepare', deposit(@links));
$london->backup_fs_cold('files');
my $copy = $london->clone('copy', from => 'files');
$copy->wait_until(
	q{SELECT count(*) = 2 FROM ddb.transactions WHERE reason ~ 'a copy'});
is($taipei->sql("SELECT count(*) FROM $ours"),
	1, 'a copy of the origin rolls nothing back');
$copy->stop;
$london->start;
settles_as(0, 'the origin itself does');

federate($london, $leeds);
$london->sql(
	q{
	CREATE TABLE ledger (id int);
	SELECT ddb.distribute('ledger', ddb.fragment('all', '{leeds}'));
	CHECKPOINT});
crash_at_each_step('a link and a site', 'tainan.deposit', 'ledger');

$london->wait_until('SELECT count(*) = 0 FROM ddb.watch_catalog');
$session = $london->session;
$session->sql(deposit(@links, 'ledger'));
$log_size = -s $tainan->logfile;
ok( $london->wait_until(
		'SELECT NOT EXISTS (TABLE ddb.decision_catalog) AND NOT EXISTS (TABLE ddb.watch_catalog)'
	),
	'decisions are deleted');
$london->restart;
sleep 0.3;
unlike(
	slurp_file($tainan->logfile, $log_size),
	qr/connection received/,
	'neither that nor a restart contacts an idle link');

# An origin that may have forgotten its decision presumes nothing.
crash_origin_at('after_prepare', deposit(@links));
$london->append_conf('postgresql.conf', 'max_worker_processes = 0');
$london->start;
$london->sql(q{DELETE FROM ddb.watch_catalog WHERE link = 'tainan'});
$london->stop;
$london->append_conf('postgresql.conf', 'max_worker_processes = 8');
$london->set_standby_mode;
$london->start;
$london->promote;
is_in_doubt('taipei', 'timeline', 'abort is not presumed across timelines');
is_in_doubt('tainan', 'timeline', 'what a failover lost is found');

foreach my $far ($taipei, $tainan)
{
	$gid = $london->sql(
		"SELECT gid FROM ddb.transactions WHERE link = '${\ $far->name}'");
	$far->sql("ROLLBACK PREPARED '$gid'");
}
settles_as(0, 'settled by hand');

is($taipei->sql('SELECT gid FROM pg_prepared_xacts ORDER BY gid'),
	"ddb_link_1_5_1_1_1\nother",
	q{others' prepared transactions are left alone});

# The test server logs the client's own statements.
unlike(
	slurp_file($london->logfile) =~ s/^.* statement: .*\n(?:\t.*\n)*//gmr,
	qr/-secret|terminated by signal|PANIC|leak|\] ERROR|was not closed/,
	'the log is clean');

done_testing();
