# Dump and restore, and recovery to a restore point.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Library;
use PostgreSQL::Test::Utils;
use Test::More;

my @sites = start_sites(
	names => [qw(london manchester)],
	conf => "wal_level = replica\nmax_wal_senders = 2\n");
my ($london, $manchester) = @sites;
my $directory = PostgreSQL::Test::Utils::tempdir;

$_->enable_archiving foreach @sites;
$_->restart foreach @sites;
federate(@sites);
make_library($london);
$london->sql(<<'SQL');
CREATE ROLE reader;
CREATE ROLE guest IN ROLE reader;
GRANT SELECT ON genre TO guest;
GRANT SELECT ON shelf TO reader;
ALTER TABLE review ADD remark text CHECK (remark <> '');
CREATE FUNCTION fee() RETURNS int RETURN 1;
CREATE FUNCTION fine() RETURNS int RETURN 2;
CREATE TABLE draft (id serial PRIMARY KEY, genre text REFERENCES genre);
CREATE TABLE card (id int PRIMARY KEY, front text, back text);
INSERT INTO card VALUES (1, 'front', 'back');
SELECT ddb.distribute('card', ddb.fragment('all', '{manchester}'));
CREATE DATABASE supplier;
SQL
$london->session(dbname => 'supplier')->sql('CREATE TABLE stock (id int)');
$london->sql(
	"SELECT ddb.link('supplier', '${\ $london->conninfo('supplier')}')");
my $original = library_contents($london);

sub run_client
{
	my ($program, $site, $database, @arguments) = @_;
	my ($output, $errors) =
	  run_command([ $program, '-d', $site->conninfo($database), @arguments ]);

	is($errors, '', "$program @arguments" =~ s{$directory/}{}r);
	return $output;
}

sub move
{
	my ($session, $name, $conninfo) = @_;

	return $session->sql("SELECT ddb.alter_site('$name', '$conninfo')");
}

# What the clients write.
is( run_client('psql', $london, 'postgres', '-Xc',
		'\copy (TABLE author) TO stdout') =~ tr/\n//,
	19,
	'\copy of a query gives all rows');
is( run_client('psql', $london, 'postgres', '-Xc', '\copy author TO stdout') =~
	  tr/\n//,
	19,
	'and so does that of a table');
is( () =
	  run_client('pg_dump', $london, 'postgres', qw(-a -t author --inserts)) =~
	  /^INSERT/mg,
	10,
	'pg_dump gives the rows of its site');
is( () =
	  run_client('pg_dump', $london, 'postgres', qw(-a -t review --inserts)) =~
	  /^INSERT/mg,
	2,
	'those of its replicas too');

$_->backup('base') foreach @sites;
run_client('pg_dump', $london, 'postgres', -f => "$directory/london.sql");
run_client('pg_dump', $manchester, 'postgres', qw(-Fd -j2 -f),
	"$directory/manchester");
is( $london->sql(
		q{SELECT string_agg(site, ' ') FROM ddb.create_restore_point('noon')}),
	'london manchester',
	'a restore point is made at every site');

$_->wait_until(
	q{SELECT count(*) = 0 FROM pg_ls_archive_statusdir() WHERE name ~ 'ready'})
  foreach @sites;

# A second federation, from the dumps.
$_->sql('CREATE DATABASE restored') foreach @sites;
my @copies = map { $_->session(dbname => 'restored') } @sites;
$copies[0]->sql('SELECT FROM pg_class');
run_client('psql', $london, 'restored', qw(-X1 -f), "$directory/london.sql");
run_client('pg_restore', $manchester, 'restored', '-j2',
	"$directory/manchester");

fails_with($copies[0], $_, '55000', qr/restored from a dump.*ddb\.rejoin/s)
  foreach 'TABLE author', 'TABLE totals', 'DELETE FROM genre', 'TRUNCATE loan',
  'TABLE supplier.stock', 'INSERT INTO supplier.stock VALUES (1)';
fails_with(
	$copies[0], 'SELECT ddb.rejoin()',
	'55006',
	qr/own address/,
	'a copy does not take the place of a working site');
move($copies[0], 'london', $london->conninfo('restored'));
fails_with(
	$copies[0], 'SELECT ddb.rejoin()',
	'55006',
	qr/"manchester" uses it/,
	'nor does it while another site uses that one');

foreach my $copy (@copies)
{
	move($copy, $_->name, $_->conninfo('restored')) foreach @sites;
	$copy->sql('SELECT ddb.rejoin()');
}
is(library_contents($_), $original, 'restored dumps give the same tables')
  foreach @copies;
library_works($copies[1]);
is($copies[0]->sql('SELECT count(*) FROM supplier.stock'),
	0, 'its links work once it has rejoined');
is(library_contents($london),
	$original, 'and the first federation is untouched');

# One site is restored, while the other has gone on.
$manchester->sql(<<'SQL');
INSERT INTO genre VALUES ('verse');
DELETE FROM genre WHERE name = 'farce';
INSERT INTO author (city, name) VALUES ('London', 'late'), ('London', 'later');
UPDATE review SET stars = 5 WHERE id = 1;
INSERT INTO review VALUES (4, 4);
UPDATE author SET city = 'London' WHERE id = 19;
UPDATE author SET name = 'old' WHERE id = 17;
UPDATE author SET name = '17' WHERE id = 18;
UPDATE shelf SET books = 21 WHERE id = 2;
SQL
$manchester->sql(q{ALTER TYPE binding ADD VALUE 'spiral'});
$manchester->sql(<<'SQL');
CREATE TYPE mood AS ENUM ('calm', 'cross');
ALTER TABLE author ADD mood mood NOT NULL DEFAULT 'calm';
ALTER TABLE author ALTER mood SET DEFAULT 'cross';
ALTER TABLE author RENAME name TO surname;
ALTER TABLE edition ADD pages int DEFAULT 100;
ALTER TABLE loan ADD weeks int DEFAULT 3, ADD CHECK (day > 0);
CREATE INDEX ON loan (book);
CREATE TABLE first_loan PARTITION OF loan FOR VALUES FROM (-10) TO (0);
ALTER TABLE review DROP remark;
ALTER TABLE book DROP CONSTRAINT book_genre_fkey;
CREATE OR REPLACE VIEW busy AS SELECT author, count(*), sum(weeks) FROM book JOIN loan ON book = id GROUP BY 1;
CREATE OR REPLACE FUNCTION fee() RETURNS int RETURN 5;
DROP FUNCTION fine;
DROP TABLE draft;
ALTER TABLE review ALTER stars TYPE bigint;
SELECT ddb.distribute('card', ddb.fragment('front', '{london}', columns => '{front}'),
	ddb.fragment('back', '{manchester}', columns => '{back}'));
CREATE TABLE prize (id serial PRIMARY KEY, binding binding, genre text REFERENCES genre);
INSERT INTO prize (binding, genre) VALUES ('spiral', 'verse');
SELECT ddb.replicate('prize');
CREATE MATERIALIZED VIEW prizes AS SELECT count(*) FROM prize;
SELECT ddb.distribute('author', ddb.fragment('south', '{london}', $$city = 'London' OR id < 9$$),
	ddb.fragment('north', '{manchester}'));
SELECT ddb.distribute('loan', ddb.fragment('most', '{london}', 'ddb.hash_bucket(day, 2) = 0 OR day < 12'),
	ddb.fragment('rest', '{manchester}'));
CREATE TABLE news (id int PRIMARY KEY);
INSERT INTO news VALUES (1);
SELECT ddb.replicate('news', 'async');
REVOKE SELECT ON genre FROM guest;
REVOKE reader FROM guest;
GRANT SELECT ON author TO guest;
ALTER TABLE author ENABLE ROW LEVEL SECURITY;
CREATE POLICY few ON author USING (id < 3);
SQL
$manchester->sql('SELECT ddb.wait_for_replicas()');
my $later = library_contents($london);

$manchester->sql('CREATE DATABASE second');
run_client('pg_restore', $manchester, 'second', "$directory/manchester");
$manchester->restart;
$manchester->session(dbname => 'second')
  ->sql('DROP DATABASE postgres WITH (FORCE)');

my $second = $manchester->session(dbname => 'second');
move($second, 'manchester', $manchester->conninfo('second'));
$second->sql('GRANT reader TO guest');

# Each refusal's hint is followed, until none is left.
my ($attempt, @changes);
foreach (1 .. 4)
{
	$attempt = $second->attempt(
		"SELECT ddb.rejoin(changes => nullif('${\ join ';', @changes}', ''))");
	push @changes, $attempt->{messages} =~ /changes => \$\$(.*)\$\$/;
}
like(
	join("\n", sort @changes),
	qr/RENAME name TO surname\n.*TYPE bigint\nCREATE TABLE saved.*\nDROP TABLE public.draft/,
	'rejoining does not guess what became of stored values'
) or diag $attempt->{messages};
my $changes = join ';', @changes;
fails_with($second, "SELECT ddb.rejoin(changes => '$changes')",
	'23505', qr/\(surname\)=\(17\)/,
	'nor does it bring back a key that is taken');
$second->sql(
	"SELECT ddb.rejoin(changes => \$\$$changes; UPDATE author SET surname = 'old' WHERE id = 17\$\$)"
);
is($second->sql('TRUNCATE card; INSERT INTO card TABLE saved; TABLE card'),
	'1|front|back', 'the rows of a table that was split can be put back');
is($second->sql('SELECT * FROM ddb.doctor()'), '', 'the schemas are alike');
is( $second->sql(
		q{INSERT INTO prize (genre) VALUES ('verse'); 
		SELECT fee(), count, (SELECT count(DISTINCT id) FROM prize), (TABLE news) FROM prizes}
	),
	'5|1|2|1',
	'it has the newer objects, and as a new primary the rows of its replica');
my $guest = $manchester->session(dbname => 'second');
$guest->sql('SET ROLE guest');
fails_with($guest, "TABLE $_", '42501') foreach qw(genre shelf);
is($guest->sql('SELECT count(*) FROM author'), 2, 'and the newer rights');
is(library_contents($_), $later, 'it has every row, under the newer layouts')
  foreach $london, $second;
library_works($second);

fails_with(
	$london,
	q{SET check_function_bodies = off; SELECT set_config('search_path', '', false); DROP TABLE public.loan},
	'0A000',
	qr/empty database/,
	'a restore drops nothing at a working site');

# Point-in-time recovery, of all sites.
$_->stop foreach @sites;
my @recovered = map {
	$_->clone(
		$_->name . '_at_noon',
		from => 'base',
		has_restoring => 1,
		standby => 0,
		conf =>
		  "recovery_target_name = 'noon'\nrecovery_target_action = promote\narchive_mode = off"
	)
} @sites;
$_->wait_until('SELECT NOT pg_is_in_recovery()') foreach @recovered;
fails_with(
	$recovered[0], 'TABLE genre', '55000',
	qr/copy of site/,
	'a recovered site is fenced');
foreach my $copy (@recovered)
{
	move($copy, $sites[$_]->name, $recovered[$_]->conninfo) foreach 0, 1;
	$copy->sql('SELECT ddb.rejoin()');
}
is(library_contents($_), $original, 'all sites are at the restore point')
  foreach @recovered;

done_testing();
