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

# Hot standby.
my $standby = $manchester->clone('standby', has_streaming => 1);
is($standby->sql('SELECT id FROM book WHERE id > 100'),
	101, 'a standby reads the rows of its site');
fails_with($standby, 'TABLE book', '0A000', qr/standby/,
	'but not those of others');

# Failover.
$london->sql(
	sprintf q{SELECT ddb.alter_site('manchester',
		'host=127.0.0.1,127.0.0.1 port=%d,%d user=postgres dbname=postgres')},
	$manchester->port, $standby->port);
$london->sql('INSERT INTO book VALUES (103)');
$manchester->wait_for_catchup($standby);
$manchester->crash;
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

$standby->stop;
$manchester->start;
is_fenced($manchester, qr/taken the place/, 'the old primary');
fails_with($london, 'TABLE book', '08', qr/manchester/, 'nor does it serve');
$standby->start;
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

# Losing a site.
$edinburgh->crash;
$london->sql(q{SELECT ddb.remove_site('edinburgh', force => true)});
$edinburgh->start;
is_fenced($edinburgh, qr/removed/, 'a site that was removed');
$edinburgh->wait_until(q{SELECT fence = 'r' FROM ddb.residence_catalog});
$_->stop foreach $london, $standby;
$edinburgh->restart;
fails_with($edinburgh, 'TABLE genre', '55000', qr/removed/,
	'and it remembers that');

done_testing();
