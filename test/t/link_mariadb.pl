# A partitioned view with members of other wrappers, in a federation.
#
# Its members are a local table, a linked table, a CSV file and a MariaDB table.
# The last needs mysql_fdw, and may be left out unless DDB_NEEDS_MARIADB is set.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Link;
use DDB::MariaDB;
use PostgreSQL::Test::Utils;
use Test::More;

# An analysis would discard the generic plans.
my ($london, $manchester) = start_federation(
	names => [qw(london manchester)],
	conf => 'autovacuum = off');
my $taipei = start_far('taipei');
my $oracle = start_oracle();
my $session = $london->session;
my $csv = PostgreSQL::Test::Utils::tempdir() . '/flower_300.csv';

my $columns =
  'id int NOT NULL, name varchar(20), price numeric(8, 2), shop int';
my @members = qw(flower_100 taipei.flower_200 flower_300);

# Member n holds the ids after (n - 1) * 100.  These are the first half of them.
sub rows_of
{
	my ($n) = @_;

	return
	  "SELECT n, nullif('f' || n % 7, 'f3'), (n % 17 / 4.0)::numeric(8, 2), nullif(n % 6, 0)
		FROM generate_series($n * 100 - 99, $n * 100 - 50) n";
}

sub bounds_of
{
	my ($n) = @_;

	return sprintf 'CHECK (id BETWEEN %d AND %d)', $n * 100 - 99, $n * 100;
}

sub create_view
{
	$london->sql("SELECT ddb.create_partitioned_view('flower', '"
		  . join("', '", @members)
		  . "')");
	$oracle->sql(
		'INSERT INTO flower ' . rows_of($_) . ' ON CONFLICT DO NOTHING')
	  foreach 1 .. @members;
	return;
}

sub check_reads
{
	same_answers($session, <<'SQL');
TABLE flower;
SELECT * FROM flower WHERE id IN (5, 105, 205, 305, 405);
SELECT name, count(*), sum(price), avg(price), max(id) FROM flower GROUP BY name;
SELECT id, price FROM flower WHERE name = 'f2' AND price > 1 ORDER BY price DESC, id LIMIT 9;
SELECT town, count(*), sum(price) FROM flower f JOIN shop s ON s.id = f.shop GROUP BY town;
SELECT s.id, f.name, amount * price FROM sale s LEFT JOIN flower f ON f.id = s.flower;
SELECT id FROM flower f WHERE id > 190 AND NOT EXISTS (SELECT FROM sale WHERE flower = f.id);
SELECT id, (SELECT name FROM flower f WHERE f.id = s.flower) FROM sale s WHERE amount = 1;
SQL
	return;
}

# While member n is out of reach, the others still answer, whatever the plan.
# A generic plan is made beforehand, since mysql_fdw connects to make one.
sub check_pruning
{
	my ($n, $take_away, $error) = @_;
	my ($from, $to) = ($n * 100 - 99, $n * 100);
	my $prepared = $london->session;

	$prepared->sql(
		'SET plan_cache_mode = force_generic_plan;
		PREPARE one AS SELECT id FROM flower WHERE id = $1;
		PREPARE below AS SELECT count(*) FROM flower WHERE id < $1;
		EXECUTE one(1); EXECUTE below(1)');
	$take_away->();
	same_answers($london->session, <<"SQL");
SELECT count(*), sum(price) FROM flower WHERE id NOT BETWEEN $from AND $to;
SELECT town, f.id FROM flower f JOIN shop s ON s.id = f.shop WHERE f.id < 120 OR f.id > $to;
UPDATE flower SET price = price + 1 WHERE id IN (7, 107);
SQL
	is($prepared->sql("EXECUTE one($_)"),
		$_, "a generic plan finds $_ without member $n")
	  foreach map { $_ * 100 - 95 } grep { $_ != $n } 1 .. @members;
	is($prepared->sql('EXECUTE below(111)'),
		60, "a generic plan reads a range without member $n");
	fails_with($prepared, $_, '', $error)
	  foreach "EXECUTE one($from)", 'SELECT count(*) FROM flower';
	return;
}

on_both(
	$london,
	'CREATE TABLE shop (id int PRIMARY KEY, town text);
	CREATE TABLE sale (id int PRIMARY KEY, flower int, amount int)');
$london->sql(
	q{SELECT ddb.replicate('shop'); SELECT ddb.distribute_by_hash('sale', 'id')}
);
on_both(
	$manchester,
	q{INSERT INTO shop SELECT n, 't' || n % 3 FROM generate_series(1, 5) n;
	INSERT INTO sale SELECT n, n * 13 % 420, n % 4 FROM generate_series(1, 90) n});

$oracle->sql("CREATE TABLE flower ($columns, PRIMARY KEY (id))");
$_->[0]->sql(
	"CREATE TABLE flower_$_->[1]00 ($columns, PRIMARY KEY (id), ${\ bounds_of($_->[1])});
	INSERT INTO flower_$_->[1]00 ${\ rows_of($_->[1])}"
) foreach [ $london, 1 ], [ $taipei, 2 ];
link_to($london, $taipei);
$london->sql(
	"COPY (${\ rows_of(3)}) TO '$csv' (FORMAT csv);
	CREATE EXTENSION file_fdw;
	CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
	CREATE FOREIGN TABLE flower_300 ($columns, ${\ bounds_of(3)})
		SERVER files OPTIONS (filename '$csv', format 'csv')");
create_view();

check_reads();
check_pruning(3, sub { rename $csv, "$csv.away" }, qr/could not open file/);
rename "$csv.away", $csv or die "could not rename $csv: $!";

# A file is read-only, which stops only the writes that would change it.
same_answers($session, <<'SQL');
INSERT INTO flower VALUES (60, 'rose', 1, 1), (160, 'lily', 2, 2);
UPDATE flower SET price = price + 1 WHERE name = 'rose';
UPDATE flower SET id = 161 WHERE name = 'rose';
DELETE FROM flower WHERE name = 'lily';
SQL
fails_with($session, $_, '0A000', qr/flower_300|server "files"/)
  foreach 'INSERT INTO flower (id) VALUES (260)',
  'DELETE FROM flower WHERE id = 201',
  'INSERT INTO flower (id) VALUES (61), (162), (260)',
  'UPDATE flower SET price = 0',
  'DELETE FROM flower WHERE id % 100 = 1',
  'UPDATE flower SET id = 260 WHERE id = 1',
  'UPDATE flower SET id = 61 WHERE id = 201';
same_answer($session, 'TABLE flower', 'refused writes have changed no member');

unless ($ENV{DDB_NEEDS_MARIADB} || DDB::MariaDB::is_available_to($london))
{
	diag('MariaDB is not tested: this server has no mysql_fdw to reach it');
	done_testing();
	exit;
}

my $maria = DDB::MariaDB->create;

$maria->sql(
	"CREATE TABLE flower_400 ($columns, PRIMARY KEY (id), ${\ bounds_of(4)}) COLLATE utf8mb4_nopad_bin;
	INSERT INTO flower_400 SELECT seq, nullif(concat('f', seq % 7), 'f3'), seq % 17 / 4, nullif(seq % 6, 0)
		FROM seq_301_to_350");
$maria->serve($london, 'maria');
$london->sql(
	"CREATE FOREIGN TABLE flower_400 ($columns, ${\ bounds_of(4)})
		SERVER maria OPTIONS (dbname 'test', table_name 'flower_400')");
push @members, 'flower_400';
create_view();

check_reads();
check_pruning(4, sub { $maria->stop }, qr/MySQL/);
$maria->start;

# mysql_fdw does not replace a connection that has been lost.
$session = $london->session;

sub has_oracles_rows
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	is( $maria->sql('SELECT * FROM flower_400 ORDER BY id'),
		$oracle->sql('SELECT * FROM flower WHERE id > 300 ORDER BY id'),
		"$name, at MariaDB");
	same_answer($session, "TABLE $_", "$name, in $_") foreach qw(flower sale);
	return;
}

# It may be the only writer, even of a statement that reads everything else.
same_answers($session, <<'SQL');
INSERT INTO flower VALUES (360, 'iris', 2.5, 1);
INSERT INTO flower (id, name) VALUES (361, 'it''s'), (362, NULL);
INSERT INTO flower SELECT 370 + id / 100, name, price, shop FROM flower WHERE id % 100 = 2;
UPDATE flower SET price = price + 1, shop = NULL WHERE id BETWEEN 310 AND 320;
UPDATE flower SET price = 9 WHERE name = 'iris';
UPDATE flower f SET name = town FROM shop s WHERE s.id = f.shop AND f.id > 340;
UPDATE flower f SET name = 'sold' FROM sale WHERE amount = 1 AND f.id = 330;
DELETE FROM flower WHERE id IN (301, 362);
DELETE FROM flower WHERE id > 300 AND id IN (SELECT flower FROM sale);
COPY flower (id, name) FROM PROGRAM 'printf "%s,poppy\n" 380 381 382' (FORMAT csv);
BEGIN; INSERT INTO flower (id) VALUES (383); DELETE FROM flower WHERE id = 382; COMMIT;
SQL
has_oracles_rows('the only writer has written');

# A statement with another writer is refused before MariaDB gets any row.
fails_with($session, $_, '0A000', qr/server "maria"/)
  foreach 'INSERT INTO flower (id) VALUES (390), (90)',
  'INSERT INTO flower (id) VALUES (390), (190)',
  'UPDATE flower SET price = 0 WHERE id IN (3, 303)',
  'DELETE FROM flower WHERE id IN (103, 303)',
  q{COPY flower (id) FROM PROGRAM 'printf "%s\n" 390 190'};
fails_with($session, "UPDATE flower SET id = $_->[1] WHERE id = $_->[0]",
	'0A000', qr/cannot move a row.*flower_400/)
  foreach [ 303, 90 ], [ 303, 190 ], [ 3, 390 ], [ 103, 390 ];

my @other_writes = (
	'INSERT INTO flower (id) VALUES (90)',
	'UPDATE flower SET price = 0 WHERE id = 103',
	'DELETE FROM taipei.flower_200',
	'UPDATE flower_100 SET price = 0',
	'UPDATE sale SET amount = 0');

# So is a transaction that has written elsewhere already.
fails_with($session, "BEGIN; $_; INSERT INTO flower (id) VALUES (390); COMMIT",
	'0A000', qr/server "maria"/)
  foreach @other_writes;
has_oracles_rows('refused writes have left nothing');

# mysql_fdw commits each row as it is written, so that nothing undoes it.
my $id = 390;
foreach my $write (@other_writes)
{
	my $insert = 'INSERT INTO flower (id) VALUES (' . $id++ . ')';

	fails_with($session, "BEGIN; $insert; $write; COMMIT",
		'0A000', qr/server "maria"/);
	$oracle->sql($insert);
}
has_oracles_rows('a later writer is undone, and an earlier row stays');

$session->sql('BEGIN; INSERT INTO flower (id) VALUES (396); ROLLBACK');
fails_with($session, 'INSERT INTO flower (id) VALUES (397), (303), (398)',
	'HV', qr/Duplicate entry/);
$oracle->sql('INSERT INTO flower (id) VALUES (396), (397)');
has_oracles_rows('rows stay after a rollback or an error');

same_answer(
	$session,
	'INSERT INTO flower (id) VALUES (90), (190)',
	'the next transaction may write elsewhere');

done_testing();
