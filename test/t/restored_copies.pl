# A site that comes out of a backup neither loses rows that others have, nor brings back old ones.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils;
use Test::More;

my @sites = my ($london, $manchester) = start_federation(
	names => [qw(london manchester)],
	conf => "wal_level = replica\nmax_wal_senders = 4\n");
my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';
my ($site, $database) = ($london->session, 'postgres');

$site->sql(<<'SQL');
CREATE TABLE news (id int PRIMARY KEY, n int);
CREATE TABLE report (LIKE news INCLUDING ALL);
CREATE TABLE contact (LIKE news INCLUDING ALL);
CREATE TABLE post (LIKE news INCLUDING ALL);
CREATE TABLE reply (id int PRIMARY KEY, post int REFERENCES post);
CREATE TABLE member (id serial PRIMARY KEY);
CREATE TABLE visit (member int REFERENCES member);
SELECT ddb.replicate('news', 'async'), ddb.replicate('report', 'snapshot'), ddb.replicate('contact', 'merge');
SELECT ddb.distribute('post', ddb.fragment('drafts', '{london}', 'n = 0'),
	ddb.fragment('public', '{london,manchester}', replication => 'async'));
SELECT ddb.distribute_by_parent('reply', 'post');
SELECT ddb.distribute('member', ddb.fragment('all', '{london}'));
SELECT ddb.distribute('visit', ddb.fragment('all', '{manchester}'));
SQL

sub write_to
{
	my ($tables, $sql) = @_;

	return $site->sql(join ';', map { $sql =~ s/\bt\b/$_/r } split ' ',
		$tables);
}

sub back_up
{
	return system_or_bail('pg_dump', '-Fc', '-f', $dump,
		$london->conninfo($database));
}

# Puts the dump in london's place.  A hold on batches lasts until the old database has gone.
sub restore
{
	my ($hold) = @_;
	my $old = $database;
	my $admin = $london->session(dbname => 'template1');

	$database .= '_';
	$admin->sql("DROP DATABASE $old WITH (FORCE); CREATE DATABASE $database");
	$manchester->wait_until(
		q{SELECT count(*) = 0 FROM pg_stat_activity WHERE query ~ '^SELECT ddb.receive'}
	);
	$hold->sql('COMMIT') if $hold;
	system_or_bail('pg_restore', '-d', $london->conninfo($database), $dump);
	$site = $london->session(dbname => $database);
	$site->sql(
		"SELECT ddb.alter_site('london', '${\ $london->conninfo($database)}')");
	return $site->sql('SELECT ddb.rejoin()');
}

sub both_show
{
	my ($tables, $expected, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$site->sql('SELECT ddb.wait_for_replicas()');
	foreach my $table (split ' ', $tables)
	{
		my $query = "SELECT string_agg(t::text, '' ORDER BY id) FROM $table t";

		is( join(' ', map { $_->sql($query) } $site, $manchester),
			"$expected $expected",
			"$name: $table");
	}
	return;
}

# Manchester takes no batch until this session commits.
sub hold_batches
{
	my $session = $manchester->session;

	$site->sql('SELECT ddb.wait_for_replicas()');
	$session->sql('BEGIN; LOCK ddb.intake_catalog IN SHARE MODE');
	return $session;
}

my $all = 'news report contact';

write_to("$all post", 'INSERT INTO t VALUES (1, 0), (2, 0)');
$site->sql('INSERT INTO reply VALUES (1, 1)');
back_up();
write_to($all, $_)
  foreach 'UPDATE t SET n = 1', 'DELETE FROM t WHERE id = 2',
  'INSERT INTO t VALUES (3, 1)';
$site->sql(<<'SQL');
UPDATE post SET n = 1 WHERE id = 1;
WITH m AS (INSERT INTO member DEFAULT VALUES RETURNING id) INSERT INTO visit TABLE m;
SELECT ddb.refresh('report'), ddb.wait_for_replicas();
SQL
restore();
both_show($all, '(1,1)(3,1)', 'replicas that are newer than the backup stand');
both_show('post', '(1,1)(2,0)', 'a row has moved');
both_show('reply', '(1,1)', 'and another has followed it');
is( $site->sql(
		'INSERT INTO member DEFAULT VALUES; SELECT count(*) FROM visit JOIN member ON member = id'
	),
	0,
	'the key of a lost row is not given out while others reference it');

my $hold = hold_batches();
write_to($all, $_)
  foreach 'DELETE FROM t WHERE id = 3', 'INSERT INTO t VALUES (4, 2)';
back_up();
restore($hold);
$site->sql(q{SELECT ddb.refresh('report')});
both_show($all, '(1,1)(4,2)', 'writes that only the backup has stand');

# The copies are made equal, and forget who wrote what.
$hold = hold_batches();
write_to('news contact', 'UPDATE t SET n = 3');
back_up();
$hold->sql('COMMIT');
write_to('news contact', $_)
  foreach 'UPDATE t SET n = 4', 'DELETE FROM t WHERE id = 4',
  q{SELECT ddb.repair('t')};
restore();
both_show('news contact', '(1,4)', 'older writes do not come back');

# Both sites are restored, as a staging copy.
sub restore_as
{
	my ($server, $file, $name) = @_;

	$server->session(dbname => 'template1')->sql("CREATE DATABASE $name");
	system_or_bail('pg_restore', '-d', $server->conninfo($name), $file);

	my $copy = $server->session(dbname => $name);

	$copy->sql(
		"SELECT ddb.alter_site('${\ $_->name}', '${\ $_->conninfo($name)}')")
	  foreach @sites;
	return $copy;
}

subtest
  'an older backup does not rejoin before a newer one that it would undo' =>
  sub {
	$site->sql(<<'SQL');
CREATE TABLE price (LIKE news INCLUDING ALL);
CREATE TABLE van (LIKE news INCLUDING ALL);
INSERT INTO price VALUES (1, 0);
INSERT INTO van VALUES (1, 0);
SELECT ddb.replicate('price');
SELECT ddb.distribute('van', ddb.fragment('south', '{london}', 'n = 0'), ddb.fragment('north', '{manchester}'));
SQL
	back_up();
	my $older = restore_as($london, $dump, 'staging');
	my $newer;

	# Each is undone before the next, but for the last.
	foreach (
		[
			'UPDATE price SET n = 1',
			'UPDATE price SET n = 0',
			'rows of table "price"'
		],
		[
			'UPDATE van SET n = 1',
			'UPDATE van SET n = 0',
			'rows of table "van"'
		],
		[
			'GRANT SELECT ON van TO PUBLIC',
			'REVOKE ALL ON van FROM PUBLIC',
			'definition of table public.van'
		],
		[
			'ALTER TABLE van ADD m int',
			'ALTER TABLE van DROP m',
			'definition of table public.van'
		],
		[
			'CREATE FUNCTION fee() RETURNS int RETURN 1',
			'DROP FUNCTION fee',
			'definition of ROUTINE public.fee'
		],
		[
			q{UPDATE report SET n = -n; COMMIT; SELECT ddb.refresh('report')},
			q{UPDATE report SET n = -n; COMMIT; SELECT ddb.refresh('report')},
			'rows of table "report"'
		],
		[
			q{UPDATE contact SET n = 5; COMMIT; SELECT ddb.repair('contact')},
			'UPDATE contact SET n = 4',
			'rows of table "contact"'
		],
		[ 'UPDATE news SET n = 5', undef, 'rows of table "news"' ])
	{
		my ($change, $undoing, $detail) = @$_;

		$site->sql($_)
		  foreach split(/ COMMIT;/, $change), 'SELECT ddb.wait_for_replicas()';
		system_or_bail('pg_dump', '-Fc', '-f', $dump, $manchester->conninfo);
		$manchester->sql('DROP DATABASE IF EXISTS staging WITH (FORCE)');
		$newer = restore_as($manchester, $dump, 'staging');
		fails_with($older, 'SELECT ddb.rejoin()',
			'55000', qr/"manchester" has a newer backup.*\Q$detail/s, $change);
		$site->sql($_) foreach split / COMMIT;/, $undoing // '';
	}
	fails_with($newer, q{SELECT ddb.read_backup('-', 'SELECT 1')}, '2D000');
	like(
		$older->attempt('BEGIN; SELECT ddb.rejoin(force => true); ROLLBACK')
		  ->{messages},
		qr/\A(?!.*ERROR).*WARNING: .*newer backup/s,
		'force only warns');
	$_->sql('SELECT ddb.rejoin()') foreach $newer, $older;
	is($older->sql('TABLE news'), '1|5', 'in that order, the newer rows stand');
	$site->sql('UPDATE news SET n = 4');
	$_->session(dbname => 'template1')
	  ->sql('DROP DATABASE staging WITH (FORCE)')
	  foreach @sites;
  };

# A standby that lagged is promoted while no other site can tell it so.
$site->sql(<<'SQL');
CREATE DATABASE postgres;
CREATE TABLE repaired (id int PRIMARY KEY, a int, b int);
CREATE TABLE widened (LIKE repaired INCLUDING ALL);
CREATE TABLE retyped (LIKE repaired INCLUDING ALL);
CREATE TABLE moved (LIKE repaired INCLUDING ALL);
SELECT ddb.replicate('repaired', 'async'), ddb.replicate('moved', 'async');
SELECT ddb.replicate('widened', 'merge'), ddb.replicate('retyped', 'merge');
SQL
my $settled = 'repaired widened retyped moved';
my $standby = $london->clone('standby', has_streaming => 1);
$site->sql(
	sprintf
	  q{SELECT ddb.alter_site('london', 'host=127.0.0.1,127.0.0.1 port=%d,%d user=postgres dbname=%s')},
	$london->port, $standby->port, $database);
$hold = hold_batches();
write_to($settled, 'INSERT INTO t VALUES (1, 0, 0), (2, 0, 0), (3, 0, 0)');
$london->wait_for_catchup($standby);
$standby->stop;
$hold->sql('COMMIT');
write_to($settled, 'UPDATE t SET a = 1 WHERE id = 1');
$site->sql(<<'SQL');
INSERT INTO news VALUES (5, 5), (6, 5);
SELECT ddb.repair('repaired'), ddb.promote('moved', 'manchester');
ALTER TABLE widened ADD c int DEFAULT 7;
ALTER TABLE retyped ALTER id TYPE bigint;
SQL
$site->sql('SELECT ddb.wait_for_replicas()');
$_->stop foreach @sites;
$standby->start;
$standby->promote;
$site = $standby->session(dbname => $database);
$site->sql('INSERT INTO news VALUES (6, 6)');
write_to($settled, $_)
  foreach 'DELETE FROM t WHERE id = 2', 'INSERT INTO t VALUES (4, 4, 4)';
$site->sql('UPDATE widened SET b = 2 WHERE id = 1');
$standby->poll_query_until($database,
	'SELECT timeline = 2 FROM ddb.residence_catalog');
$manchester->start;
$standby->poll_query_until($database,
	q{SELECT fence = 'b' FROM ddb.residence_catalog});
fails_with(
	$site, 'TABLE news', '55000',
	qr/lost commits/,
	'it is fenced once one can');
my $rejoined = $site->attempt(
	q{SELECT ddb.rejoin(changes => 'ALTER TABLE retyped ALTER id TYPE bigint')}
);
both_show('news', '(1,4)(5,5)(6,6)', 'the writes of both servers stand');
is( $manchester->sql(
		q{SELECT winning_value, losing_value FROM ddb.conflicts WHERE relation = 'news'::regclass}
	),
	'(6,6)|(6,5)',
	'of two rows with one key, the earlier is saved');
like($rejoined->{messages}, qr/WARNING: .*"news" give way/, 'with a warning');
both_show('repaired', '(1,1,0)(3,0,0)(4,4,4)', 'also after a repair');
both_show('widened', '(1,1,2,7)(3,0,0,7)(4,4,4,7)', 'or a new column');
both_show(
	'moved retyped',
	'(1,1,0)(2,0,0)(3,0,0)',
	'but not after a new layout or type');
is( join(' ',
		sort $rejoined->{messages} =~ /WARNING: .* writes to table "(\w+)"/g),
	'moved retyped',
	'a warning tells of that');
is( $site->sql(
		'SELECT relation, key, losing_value FROM ddb.conflicts ORDER BY 1, 2'),
	join("\n",
		map { ("$_|(id)=(2)|NULL", "$_|(id)=(4)|(4,4,4)") } qw(retyped moved)),
	'and those writes are saved');

$site->sql(
	'WITH m AS (INSERT INTO member SELECT FROM generate_series(1, 9) RETURNING id) INSERT INTO visit TABLE m'
);
$standby->stop;
$manchester->sql(q{SELECT ddb.remove_site('london', force => true)});
is( $manchester->sql(
		'INSERT INTO member SELECT FROM generate_series(1, 30); SELECT count(*) FROM visit JOIN member ON member = id'
	),
	0,
	'a site that is lost leaves no referenced key to be given out');

done_testing();
