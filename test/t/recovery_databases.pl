# Recovery when one server holds more sites than it has worker slots.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep);

my ($hub, $stuck, $healthy) = start_sites(
	names => [qw(hub stuck healthy)],
	conf => "wal_level = replica\nmax_wal_senders = 1\n");

# Each database is one federation, of a site at "origin" and one at the hub.
sub make_federation
{
	my ($origin, $database) = @_;
	my ($here, $there) = map { $_->conninfo($database) } $origin, $hub;

	foreach my $server ($origin, $hub)
	{
		$server->sql("CREATE DATABASE $database");
		$server->session(dbname => $database)->sql('CREATE EXTENSION ddb');
	}
	return $origin->session(dbname => $database)->sql(
		qq{
		SELECT ddb.create_federation('origin', '$here');
		SELECT ddb.add_site('hub', '$there');
		CREATE TABLE t (id int PRIMARY KEY);
		SELECT ddb.replicate('t')});
}

# Crashes "origin" with a commit decided in each database, and told to nobody.
sub strand
{
	my ($origin, @databases) = @_;
	my @sessions;

	$origin->sql(q{ALTER SYSTEM SET synchronous_standby_names = 'nobody'});
	$origin->restart;
	$origin->sql('ALTER SYSTEM RESET synchronous_standby_names');
	@sessions = map { $origin->session(dbname => $_) } @databases;
	$_->start('INSERT INTO t VALUES (1)') foreach @sessions;
	$origin->wait_until(
		"SELECT count(*) = ${\ scalar @databases} FROM pg_stat_activity
		 WHERE wait_event = 'SyncRep' AND backend_type = 'client backend'");
	return $origin->crash;
}

sub wait_until_prepared
{
	my ($count) = @_;

	return $hub->wait_until("SELECT count(*) = $count FROM pg_prepared_xacts");
}

my @databases = map { "db$_" } 1 .. 9;
make_federation($stuck, $_) foreach @databases;
make_federation($healthy, 'other');
strand($stuck, @databases);
$healthy->session(dbname => 'other')
  ->attempt(q{SET ddb.crash_at = 'after_prepare'; INSERT INTO t VALUES (1)});
$healthy->crash;

# A frozen server accepts connections and never answers.  No timeout comes to the rescue.
$hub->sql(q{ALTER SYSTEM SET ddb.connect_timeout = '1h'});
$hub->stop;
$stuck->start;
$stuck->sql('SELECT 1');
kill 'STOP', $stuck->{_pid};
END { kill 'CONT', $stuck->{_pid} if $stuck && $stuck->{_pid} }
$hub->start;
$hub->wait_until(
	q{SELECT count(*) > 1 FROM pg_stat_activity WHERE backend_type LIKE 'ddb %' AND datname LIKE 'db_'}
);

$healthy->start;
ok(wait_until_prepared(scalar @databases),
	'a frozen site does not hold up other federations');
$hub->sql('ALTER SYSTEM RESET ddb.connect_timeout; SELECT pg_reload_conf()');

kill 'CONT', $stuck->{_pid};
wait_until_prepared(0);
is($hub->session(dbname => $_)->sql('SELECT count(*) FROM t'),
	1, "$_ is committed")
  foreach @databases;
is($hub->session(dbname => 'other')->sql('SELECT count(*) FROM t'),
	0, 'the undecided transaction is rolled back');

is($hub->attempt('CREATE DATABASE copy TEMPLATE db1')->{sqlstate},
	'00000', 'a site can be copied');

# The origin's address now leads to a site of another federation.
$healthy->session(dbname => 'other')
  ->attempt(q{SET ddb.crash_at = 'after_commit'; INSERT INTO t VALUES (2)});
$healthy->crash;
$hub->stop;
$healthy->start;
$healthy->sql('ALTER DATABASE other RENAME TO genuine; CREATE DATABASE other');
$healthy->session(dbname => 'other')->sql(
	qq{
	CREATE EXTENSION ddb;
	SELECT ddb.create_federation('origin', '${\ $healthy->conninfo('other')}')});
$hub->start;

my $participant = $hub->session(dbname => 'other');
for (1 .. 100)
{
	last
	  if $participant->sql('SELECT state FROM ddb.transactions') ne 'prepared';
	sleep 0.1;
}
like(
	$participant->sql('SELECT reason FROM ddb.transactions'),
	qr/another database/,
	'a stranger at the address of the origin is not believed');
fails_with(
	$participant, q{SELECT ddb.remove_site('origin')},
	'55000',
	qr/COMMIT PREPARED/,
	'only force removes a site while its transaction is in doubt');

wait_until_prepared(0);
is($participant->sql('SELECT id FROM t'),
	2, 'an origin that cannot be asked delivers its decision');

# A database is dropped while its decisions wait to be deleted.
$stuck->session(dbname => 'db1')->sql('INSERT INTO t VALUES (2)');
my $log_size = -s $stuck->logfile;
is($stuck->attempt('DROP DATABASE db1')->{sqlstate},
	'00000', 'a site can be dropped');

$stuck->session(dbname => 'db2')->sql('INSERT INTO t VALUES (2)');
$hub->sql('ALTER SYSTEM SET log_connections = on; SELECT pg_reload_conf()');
my $origin = $stuck->session(dbname => 'db2');
my $hub_log_size = -s $hub->logfile;
for (1 .. 300)
{
	last if $origin->sql('SELECT count(*) FROM ddb.decision_catalog') == 0;
	sleep 0.1;
}
is($origin->sql('SELECT count(*) FROM ddb.decision_catalog'),
	0, 'decisions are deleted');
unlike(
	slurp_file($hub->logfile, $hub_log_size),
	qr/connection received/,
	'deleting confirmed decisions needs no network');
unlike(slurp_file($stuck->logfile, $log_size),
	qr/FATAL|ERROR|WARNING/, 'no worker stumbles over the dropped database');

done_testing();
