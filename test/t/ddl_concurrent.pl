# Schema changes among running transactions.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = start_federation(
	names => [qw(london manchester)],
	conf => 'deadlock_timeout = 100ms');
my ($london, $manchester) = @sites;

$london->sql(<<'SQL');
CREATE TABLE t (id serial PRIMARY KEY, site text, n int, m int);
CREATE TABLE u (id int PRIMARY KEY);
SELECT ddb.distribute('t', ddb.fragment('l', '{london}', $$site = 'l'$$), ddb.fragment('m', '{manchester}'));
SELECT ddb.replicate('u');
INSERT INTO t (site, n, m) VALUES ('l', 1, 1), ('m', 2, 1), ('m', 3, 2);
SQL
my $changer = $london->session;
my $writer = $manchester->session;

sub waits_at
{
	my ($site, $lock) = @_;

	return $site->wait_until(
		"SELECT bool_or(NOT granted AND $lock) FROM pg_locks");
}

sub succeeds
{
	my ($result, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is($result->{messages}, '', $name);
}

# With this much patience, only being let through can end the writer's wait.
$_->sql(q{SET deadlock_timeout = '1h'}) foreach $changer, $writer;
$writer->sql(q{BEGIN; INSERT INTO t (site) VALUES ('m')});
$changer->start('ALTER TABLE t ADD a int DEFAULT 7');
waits_at($manchester, q{mode = 'AccessExclusiveLock'});
succeeds(
	$writer->attempt(q{INSERT INTO t (site) VALUES ('l'); COMMIT}),
	'a transaction in progress goes on to a site that the change has locked');
succeeds($changer->finish, 'and the change follows it');

$writer->sql('BEGIN; DELETE FROM u');
$changer->start('ALTER TABLE t ADD FOREIGN KEY (m) REFERENCES u NOT VALID');
waits_at($manchester, q{mode = 'ShareRowExclusiveLock'});
succeeds($writer->attempt('UPDATE t SET a = 8; COMMIT'),
	'also to another of its tables');
succeeds($changer->finish, 'and the change follows it');
$london->sql('ALTER TABLE t DROP CONSTRAINT t_m_fkey');

$changer->sql('RESET deadlock_timeout');
$writer->sql('BEGIN; SELECT FROM t');
fails_with($changer, q{SET lock_timeout = 100; ALTER TABLE t DROP a}, '55P03');
$changer->start('RESET lock_timeout; ALTER TABLE t DROP a');
waits_at($manchester, q{locktype = 'virtualxid'});
succeeds(
	$writer->attempt('ALTER TABLE u ADD b int; COMMIT'),
	'a change gives its turn to the transaction that it waits for');
succeeds($changer->finish, 'and takes it again');

my $blind = $london->session;
$blind->sql(q{BEGIN; SELECT FROM t WHERE site = 'l'});
$changer->start('VACUUM FULL t');
waits_at($london, q{mode = 'AccessExclusiveLock'});
succeeds(
	$writer->attempt(q{INSERT INTO t (site) VALUES ('l')}),
	'work for another site is not kept in the queue behind VACUUM FULL');
$blind->sql('COMMIT');
succeeds($changer->finish, 'which then has its turn');

sub index_states
{
	my ($name) = @_;

	return join ' ', map {
		$_->sql(
			"SELECT count(*) || ':' || coalesce(bool_or(indisvalid)::text, '')
			FROM pg_index WHERE indexrelid = to_regclass('$name')")
	} @sites;
}

$writer->sql(q{BEGIN; INSERT INTO t (site, n) VALUES ('m', 4)});
$changer->start('CREATE UNIQUE INDEX CONCURRENTLY ON t (n)');
waits_at($manchester, q{locktype = 'virtualxid'});
succeeds($london->attempt(q{INSERT INTO t (site, n) VALUES ('l', 5), ('m', 6)}),
	'writers go on while an index is built');
is(index_states('t_n_idx'), '1:false 1:false', 'which is valid nowhere');
$writer->sql('COMMIT');
succeeds($changer->finish, 'until all have it');
is(index_states('t_n_idx'), '1:true 1:true', 'and then everywhere');
fails_with($manchester, q{INSERT INTO t (site, n) VALUES ('m', 5)}, '23505');

# The origin's site has a writer that knows nothing of the key.
$writer->sql(q{BEGIN; INSERT INTO t (site) VALUES ('m')});
$changer->start(
	'CREATE UNIQUE INDEX CONCURRENTLY late ON t ((n + 1)) WHERE n > 2');
waits_at($manchester, q{locktype = 'virtualxid'});
$blind->sql(q{BEGIN; INSERT INTO t (site) VALUES ('l')});
$writer->sql('COMMIT');
waits_at($london, q{locktype = 'virtualxid'});
is($manchester->sql('SELECT count(*) FROM ddb.index_catalog'),
	1, 'a key is enforced while its old rows await their check');
$blind->sql('COMMIT');
succeeds($changer->finish, 'and then becomes valid');

fails_with($changer, 'CREATE UNIQUE INDEX CONCURRENTLY t_m ON t (m)',
	'23505', qr/\(m\)=\(1\)/);
is(index_states('t_m'), '1:false 1:false', 'a failure leaves it invalid');
succeeds($manchester->attempt(q{INSERT INTO t (site, m) VALUES ('m', 2)}),
	'and not enforced');
fails_with($london, $_, '0A000', qr/t_m/)
  foreach 'REINDEX TABLE t', 'REINDEX INDEX CONCURRENTLY t_m';
$manchester->sql('DROP INDEX CONCURRENTLY t_m');
is(index_states('t_m'), '0: 0:', 'any site can drop it');

fails_with($manchester, 'CREATE UNIQUE INDEX CONCURRENTLY t_m ON t (m)',
	'23505', qr/\(m\)=\(2\)/);
$london->sql('DROP INDEX t_m');
is(index_states('t_m'), '0: 0:', 'also if it failed at the origin');

$manchester->sql(
	'ALTER TABLE t ADD CONSTRAINT n_key UNIQUE USING INDEX t_n_idx');
fails_with($london, 'DROP INDEX CONCURRENTLY n_key', '2BP01');
fails_with($london, 'BEGIN; DROP INDEX CONCURRENTLY late; ROLLBACK', '25001');
is( index_states('n_key') . index_states('late'),
	'1:true 1:true' x 2,
	'a drop that is refused changes nothing');
is_sound($london, 't');

done_testing();
