# Copies of a site are fenced, a standby can take its place, and a site can be lost.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils;
use Test::More;

my ($london, $manchester, $edinburgh) = start_federation(
	conf => "wal_level = replica\nmax_wal_senders = 4\nlog_connections = on\n");

$london->sql(<<'SQL');
CREATE TABLE genre (name text PRIMARY KEY);
INSERT INTO genre VALUES ('crime');
SELECT ddb.replicate('genre');
CREATE TABLE book (id int PRIMARY KEY);
SELECT ddb.distribute('book', ddb.fragment('low', '{london,edinburgh}', 'id < 100'),
	ddb.fragment('high', '{manchester}'));
INSERT INTO book VALUES (1), (101);
CREATE TABLE tally (id int PRIMARY KEY);
SELECT ddb.replicate('tally', 'majority');
SQL
$manchester->sql('CREATE TABLE memo (id int)');

sub is_fenced
{
	my ($copy, $reason, $what) = @_;

	fails_with($copy, $_, '55000', $reason, "$what refuses $_")
	  foreach 'TABLE genre', 'INSERT INTO book VALUES (102)',
	  'COPY book TO STDOUT', 'TRUNCATE book', 'DROP TABLE genre';
	return;
}

# Copies.
my $clone = $manchester->clone('clone');
is_fenced($clone, qr/"manchester".*ddb\.rejoin/s, 'a base backup');
is($clone->sql('INSERT INTO memo VALUES (1); TABLE memo'),
	1, 'its ordinary tables work');
$clone->stop;

my $staging =
  $manchester->clone('staging', from => 'clone', has_streaming => 1);
$manchester->stop;
$staging->promote;
fails_with(
	$staging, 'TABLE genre', '55000',
	qr/does not lead/,
	'a promoted standby at another address is fenced');
$staging->sql("SELECT ddb.alter_site('manchester', '${\ $staging->conninfo}')");
fails_with($staging, 'TABLE genre', '55000', qr/copy of/,
	'also when it is given that address');
$staging->stop;
$manchester->start;

# Hot standby.
my $standby = $manchester->clone('standby', has_streaming => 1);
is($standby->sql('SELECT id FROM book WHERE id > 100'),
	101, 'a standby reads the rows of its site');
fails_with($standby, 'TABLE book', '0A000', qr/standby/,
	'but not those of others');
is($standby->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE genre'),
	'crime', 'it reads its replicas, also with one snapshot');
$standby->sql('COMMIT');
fails_with($standby, 'TABLE tally', '0A000', qr/standby/, 'it does not vote');

command_like(
	[ 'pg_dump', $standby->conninfo ],
	qr/^COPY public\.book .*\n101\n\\\.$/m,
	'it can be dumped');

# Failover.
$london->sql(
	sprintf q{SELECT ddb.alter_site('manchester',
		'host=127.0.0.1,127.0.0.1 port=%d,%d user=postgres dbname=postgres')},
	$manchester->port, $standby->port);
$london->sql('INSERT INTO book VALUES (103)');
$manchester->stop;
fails_with($london, 'TABLE book', '08', qr/manchester/,
	'no site uses a standby');
$standby->promote;
is($london->sql('INSERT INTO book VALUES (104); SELECT sum(id) FROM book'),
	309, 'the promoted standby is the site');
is( $standby->sql(
		q{INSERT INTO genre VALUES ('verse'); SELECT sum(id) FROM book}),
	309,
	'and uses the others');
$london->wait_until(
	"SELECT address ~ 'port=${\ $standby->port},' FROM ddb.sites WHERE name = 'manchester'"
);

$_->stop foreach $standby, $london, $edinburgh;
$manchester->start;
$manchester->sql('TABLE genre');
$london->start;
fails_with(
	$london, 'SELECT * FROM book WHERE id > 100',
	'08',
	qr/taken the place/,
	'an old primary that has heard from nobody does not serve');
is_fenced($manchester, qr/taken the place/, 'and then it');
$_->start foreach $standby, $edinburgh;
is($london->sql('SELECT sum(id) FROM book'), 309, 'the new one is preferred');
$manchester->stop;

# Autonomy, and a copy in the same server.
$_->stop foreach $london, $edinburgh;
$standby->restart;
is( $standby->sql('INSERT INTO book VALUES (105); SELECT count(*) FROM genre'),
	2, 'a site that restarts alone works');
$_->start foreach $london, $edinburgh;

$edinburgh->restart;
$edinburgh->session(dbname => 'template1')
  ->sql('CREATE DATABASE staging TEMPLATE postgres');
is_fenced(
	$edinburgh->session(dbname => 'staging'),
	qr/copy of site "edinburgh"/,
	'a template copy');

# A site whose catalog is as a restored dump's.
$london->sql('DELETE FROM ddb.residence_catalog');
$london->restart;
is($standby->session->sql($_), 1, "another copy serves $_")
  foreach 'SELECT id FROM book WHERE id < 100', 'SELECT min(id) FROM book';
$london->sql('SELECT ddb.rejoin()');

# A voter goes back to a base backup, while another is down.
$edinburgh->backup('old');
$london->sql(q{INSERT INTO tally VALUES (1); INSERT INTO book VALUES (2)});
$edinburgh->stop;
my $restored = $edinburgh->clone('restored', from => 'old');
$restored->sql(
	"SELECT ddb.alter_site('edinburgh', '${\ $restored->conninfo}')");
$london->stop;
fails_with($restored, 'SELECT ddb.rejoin()',
	'08', qr/london/, 'rejoining needs the other sites');
$london->start;
$restored->sql('SELECT ddb.rejoin()');
is_stored(
	[$restored], $_->[0],
	[ $_->[1] ],
	"a restored copy of $_->[0] is current"
) foreach [ tally => 1 ], [ book => 2 ];
is($london->sql('INSERT INTO tally VALUES (2); SELECT count(*) FROM tally'),
	2, 'and it votes');

# Disk snapshots are rolled back in place, where the files keep their identity.
sub go_back_over
{
	my ($site, $work) = @_;
	my ($data, $snapshot) = ($site->data_dir, PostgreSQL::Test::Utils::tempdir);

	$site->stop;
	system_or_bail('cp', '-a', "$data/.", $snapshot);
	$site->start;
	$work->();
	$site->stop;
	system_or_bail('rm', '-r', grep { !/PG_VERSION$/ } glob "$data/*");
	return system_or_bail('cp', '-a', "$snapshot/.", $data);
}

go_back_over($restored, sub { $london->sql('INSERT INTO book VALUES (3)') });
$london->restart;
$restored->start;
is_fenced(
	$restored,
	qr/lost commits.*ddb\.rejoin/s,
	'a participant that has gone back');
$restored->sql('SELECT ddb.rejoin()');
is($restored->sql('SELECT sum(id) FROM book WHERE id < 100'),
	6, 'rejoining mends it');

# Only batches of changes tell of this one.
$london->sql(
	q{CREATE TABLE news (id int PRIMARY KEY); SELECT ddb.replicate('news', 'async')}
);
go_back_over(
	$london,
	sub {
		$london->sql($_)
		  foreach 'INSERT INTO news VALUES (1)',
		  'SELECT ddb.wait_for_replicas()';
	});
$london->start;
fails_with(
	$london, 'TABLE news', '55000',
	qr/lost commits/,
	'a primary that is behind its replicas is fenced');
$london->sql('SELECT ddb.rejoin()');
is($london->sql('TABLE news'), 1, 'and takes their rows when it rejoins');

go_back_over($london, sub { $london->sql('DELETE FROM book WHERE id = 3') });
$_->stop foreach $restored, $standby;
$london->start;
$london->sql('TABLE genre');
$_->start foreach $restored, $standby;
isnt($london->attempt('INSERT INTO book VALUES (4)')->{sqlstate},
	'00000',
	'an origin that has gone back, and could not ask, changes no other copy');
is_fenced($london, qr/lost commits/, 'and then it');
$london->sql('SELECT ddb.rejoin()');
$london->backup('early');

# The origin of a commit is lost, when it has told one participant.
$standby->sql('CREATE TABLE note (id int PRIMARY KEY)');
$standby->sql(q{SELECT ddb.replicate('note', 'async')});
$_->switch_off('recovery') foreach $london, $restored;
$standby->attempt(
	q{SET ddb.crash_at = 'between_commits'; INSERT INTO genre VALUES ('satire')}
);
$standby->crash;
my $removal =
  $london->attempt(q{SELECT ddb.remove_site('manchester', force => true)});
$_->switch_off('') foreach $london, $restored;
like($removal->{messages}, $_, "force reports $_")
  foreach qr/committed a transaction/, qr/"high" of table "book" is lost/,
  qr/"note" loses any changes/;
is($_->sql('SELECT count(*) FROM genre'), 3, 'the commit is at every site')
  foreach $london, $restored;
is($restored->sql('INSERT INTO book VALUES (110); SELECT sum(id) FROM book'),
	113, 'the lost fragment starts again');

# It cannot ask anyone when it starts, and finds out by its feed.
$_->stop foreach $london, $restored;
$standby->start;
$standby->sql('INSERT INTO note VALUES (1)');
$_->start foreach $london, $restored;
$standby->wait_until(q{SELECT fence = 'r' FROM ddb.residence_catalog});
is_fenced($standby, qr/removed/, 'a site that was removed');
is($london->sql('TABLE note'), '', 'its late writes go nowhere');
$standby->sql(q{SELECT ddb.remove_site('manchester', force => true)});
$london->sql("SELECT ddb.add_site('manchester', '${\ $standby->conninfo}')");
is($standby->sql('SELECT sum(id) FROM book'), 113, 'it can be added afresh');

# An origin is lost before it has told any.
$restored->attempt(
	q{SET ddb.crash_at = 'after_commit'; INSERT INTO genre VALUES ('saga')});
$restored->crash;
like(
	$london->attempt(q{SELECT ddb.remove_site('edinburgh', force => true)})
	  ->{messages},
	qr/rolled back a transaction/,
	'a commit that nobody was told of is rolled back');
is($standby->sql('SELECT count(*) FROM genre'), 3, 'at every site');
$restored->start;
is_fenced($restored, qr/removed/, 'from its start, a removed site');
$restored->wait_until(q{SELECT fence = 'r' FROM ddb.residence_catalog});
$_->stop foreach $london, $standby;
$restored->restart;
fails_with($restored, $_, '55000', qr/removed/, "it remembers that for $_")
  foreach 'TABLE genre', 'SELECT ddb.rejoin()';

# A backup from before sites came and went.
$standby->start;
my $new_london = $london->clone('new_london', from => 'early');
$new_london->sql(
	"SELECT ddb.alter_site('london', '${\ $new_london->conninfo}')");
$new_london->sql('SELECT ddb.rejoin()');
is( $new_london->sql(
		q{SELECT string_agg(name, ' ' ORDER BY name), (SELECT count(*) FROM genre), (SELECT count(*) FROM note) FROM ddb.sites}
	),
	'london manchester|3|0',
	'it learns the sites and tables of today');

# A site is removed while it runs, cut off and idle.
my $gate = $standby->session(dbname => 'template1');
$standby->sql('TABLE genre');
$gate->sql(
	q{ALTER DATABASE postgres ALLOW_CONNECTIONS false;
	SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'ddb'}
);
$new_london->sql(q{SELECT ddb.remove_site('manchester', force => true)});
$gate->sql('ALTER DATABASE postgres ALLOW_CONNECTIONS true');
$new_london->wait_until(
	"SELECT NOT EXISTS (SELECT FROM ddb.farewell_catalog WHERE 'port=${\ $standby->port}' = ANY (options))"
);
is_fenced($standby, qr/removed/, 'once it can be reached, it');

done_testing();
