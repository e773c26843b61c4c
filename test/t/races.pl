# Transactions at different sites that want the same key or row.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;
my ($first, $second) = map { $_->session } $manchester, $edinburgh;

$london->sql(
	q{CREATE TABLE owner (id int PRIMARY KEY, town text, visits int DEFAULT 0);
	CREATE TABLE pet (owner int REFERENCES owner, town text);
	CREATE TABLE counter (id int PRIMARY KEY, hits int);
	INSERT INTO counter VALUES (1, 0);
	SELECT ddb.replicate('counter')});
$london->sql(
	"SELECT ddb.distribute('$_', ddb.fragment('m', '{manchester}', \$\$town = 'M'\$\$),
		ddb.fragment('e', '{edinburgh}', \$\$town = 'E'\$\$), ddb.fragment('l', '{london}'))"
) foreach qw(owner pet);

# The second statement waits for the first's transaction, which ends as told.
sub race
{
	my ($holder, $waiter, $end) = @_;

	$first->sql("BEGIN; $holder");
	$second->start($waiter);
	$second->wait_until_blocked;
	$first->sql($end);

	my $result = $second->finish;
	return $result->{sqlstate} eq '00000'
	  ? "$result->{count} rows"
	  : $result->{sqlstate};
}

is( race(
		q{INSERT INTO owner VALUES (1, 'M')},
		q{INSERT INTO owner VALUES (1, 'E')},
		'COMMIT'),
	'23505',
	'a key goes to the transaction that had it first');
is( race(
		q{INSERT INTO owner VALUES (2, 'M')},
		q{INSERT INTO owner VALUES (2, 'E')},
		'ROLLBACK'),
	'1 rows',
	'or to the waiter, if that rolls back');
is( race(
		'DELETE FROM owner WHERE id = 1',
		q{INSERT INTO owner VALUES (1, 'E')},
		'ROLLBACK'),
	'23505',
	'a key is not free while its delete may roll back');
is( race(
		'DELETE FROM owner WHERE id = 1',
		q{INSERT INTO owner VALUES (1, 'L')},
		'COMMIT'),
	'1 rows',
	'and is free once that commits');

is( race(
		q{INSERT INTO pet VALUES (1, 'M')},
		'DELETE FROM owner WHERE id = 1',
		'COMMIT'),
	'23503',
	'a parent stays for a child inserted meanwhile');
is( race(
		q{INSERT INTO pet VALUES (2, 'M')},
		'DELETE FROM owner WHERE id = 2',
		'ROLLBACK'),
	'1 rows',
	'and goes if the child does not come');
$london->sql(q{INSERT INTO owner VALUES (3, 'L'), (4, 'L'), (5, 'L')});
is( race(
		'DELETE FROM owner WHERE id = 3',
		q{INSERT INTO pet VALUES (3, 'E')},
		'ROLLBACK'),
	'1 rows',
	'a child waits for a delete that rolls back');
is( race(
		'DELETE FROM owner WHERE id = 4',
		q{INSERT INTO pet VALUES (4, 'E')},
		'COMMIT'),
	'23503',
	'and fails after one that commits');

my $visit = 'UPDATE owner SET visits = visits + 1 WHERE id = 5';
is(race($visit, $visit, 'COMMIT'), '1 rows', 'an update waits for another');
is(race($visit, "$visit AND visits = 2", 'COMMIT'),
	'0 rows', 'and tests its condition again');
is(race('SELECT FROM owner WHERE id = 5 FOR UPDATE', $visit, 'COMMIT'),
	'1 rows', 'FOR UPDATE locks a row at another site');
is($london->sql('SELECT visits FROM owner WHERE id = 5'),
	4, 'no update is lost');
like(
	race(q{UPDATE owner SET town = 'M' WHERE id = 5}, $visit, 'COMMIT'),
	qr/^(40001|1 rows)$/,
	'an update does not silently miss a row that moved');

my $hit = 'UPDATE counter SET hits = hits + 1';
is(race('SELECT FROM counter FOR UPDATE', $hit, 'COMMIT'),
	'1 rows', 'FOR UPDATE on a replica locks the row for all sites');

# FOR UPDATE keeps children from a parent, whichever copy they lock.
my $oracle = start_oracle();
on_both($london, <<'SQL');
CREATE TABLE vet (id int PRIMARY KEY, calls int);
CREATE TABLE yard (id int PRIMARY KEY, code int) PARTITION BY LIST (id);
CREATE TABLE yard_rest (code int UNIQUE, id int NOT NULL);
ALTER TABLE yard ATTACH PARTITION yard_rest DEFAULT;
CREATE TABLE van (id int PRIMARY KEY, seats int, plate int UNIQUE);
CREATE TABLE visit (vet int REFERENCES vet, yard int REFERENCES yard_rest (code), van int REFERENCES van (plate));
INSERT INTO vet VALUES (1, 0), (2, 0), (3, 0); INSERT INTO yard VALUES (1, 7), (2, NULL); INSERT INTO van VALUES (1, 2, 8);
SQL
$london->sql(<<'SQL');
SELECT ddb.replicate('vet'), ddb.replicate('yard'), ddb.distribute('visit', ddb.fragment('e', '{edinburgh}')),
	ddb.distribute('van', ddb.fragment('a', '{london}', columns => '{seats}'), ddb.fragment('b', '{manchester,edinburgh}', columns => '{plate}'));
SQL
my $plain = $oracle->session;
my $rival = $oracle->session;

foreach (split /\n/, <<'SQL')
SELECT id FROM vet WHERE id = 1 FOR UPDATE | INSERT INTO visit VALUES (1)
SELECT id FROM vet WHERE id = 1 FOR UPDATE | INSERT INTO visit VALUES (2)
SELECT id FROM vet FOR NO KEY UPDATE | INSERT INTO visit VALUES (1)
SELECT id FROM yard FOR UPDATE | INSERT INTO visit (yard) VALUES (7)
SELECT id FROM van FOR UPDATE | INSERT INTO visit (van) VALUES (8)
INSERT INTO visit VALUES (2) | SELECT id FROM vet FOR UPDATE NOWAIT
INSERT INTO visit VALUES (2) | SELECT id FROM vet ORDER BY id LIMIT 2 FOR UPDATE SKIP LOCKED
SQL
{
	my @steps = split / \| /;
	my @results;

	foreach (
		$steps[0] =~ /^INSERT/ ? [ $second, $london ] : [ $london, $second ],
		[ $plain, $rival ])
	{
		my ($holder, $other) = @$_;

		$holder->sql("BEGIN; $steps[0]");
		push @results,
		  $other->attempt("BEGIN; SET LOCAL lock_timeout = 100; $steps[1]");
		$_->sql('ROLLBACK') foreach $holder, $other;
	}
	same_result(@results, $steps[1], $_);
}

$second->sql('BEGIN; INSERT INTO visit VALUES (1)');
$first->start('SELECT calls FROM vet WHERE id = 1 FOR UPDATE');
$first->wait_until_blocked;
$second->sql('UPDATE vet SET calls = 5 WHERE id = 1; COMMIT');
is_deeply($first->finish->{rows},
	[5], 'it waits for a child without holding up an update of the parent');

# Under a transaction's snapshot, foreign keys answer as on one server.
my $family = q{CREATE TABLE herd (id int PRIMARY KEY, town text, name text);
	CREATE TABLE cow (herd int REFERENCES herd ON DELETE CASCADE, town text);
	CREATE TABLE calf (herd int REFERENCES herd ON DELETE CASCADE DEFERRABLE);
	CREATE TABLE farm (id int PRIMARY KEY) PARTITION BY LIST (id);
	CREATE TABLE farm_rest PARTITION OF farm DEFAULT;
	CREATE TABLE barn (farm int REFERENCES farm);
	INSERT INTO herd SELECT n, 'E' FROM generate_series(1, 9) n;
	INSERT INTO cow VALUES (7, 'L'), (8, 'L')};
on_both($london, $family);
$london->sql(
	"SELECT ddb.distribute('$_', ddb.fragment('e', '{edinburgh}', \$\$town = 'E'\$\$),
		ddb.fragment('m', '{manchester}', \$\$town = 'M'\$\$), ddb.fragment('l', '{london}'))"
) foreach qw(herd cow);
$london->sql(q{SELECT ddb.distribute_by_parent('calf', 'herd')});
$london->sql(
	q{SELECT ddb.distribute_by_hash('farm', 'id'), ddb.replicate('barn')});

sub after_snapshot
{
	my ($reader, $writer, $meanwhile, $then, $level) = @_;

	$level //= 'REPEATABLE READ';
	$reader->sql("BEGIN ISOLATION LEVEL $level; SELECT count(*) FROM herd");
	$writer->sql($meanwhile);

	my $result = $reader->attempt($then);
	$reader->sql('ROLLBACK');
	return $result;
}

foreach (split /\n/, <<'SQL')
INSERT INTO herd VALUES (14, 'E') | INSERT INTO cow VALUES (14, 'L') | SERIALIZABLE
INSERT INTO herd VALUES (15, 'M') | INSERT INTO calf VALUES (15) | SERIALIZABLE
INSERT INTO herd VALUES (16, 'L') | INSERT INTO cow VALUES (9, 'L') | SERIALIZABLE
INSERT INTO herd VALUES (10, 'E') | INSERT INTO cow VALUES (10, 'L')
INSERT INTO herd VALUES (11, 'M') | INSERT INTO cow VALUES (11, 'L')
INSERT INTO herd VALUES (12, 'L') | INSERT INTO calf VALUES (12)
INSERT INTO farm VALUES (1) | INSERT INTO barn VALUES (1)
DELETE FROM herd WHERE id = 1 | INSERT INTO cow VALUES (1, 'M')
UPDATE herd SET name = 'a' WHERE id = 2 | INSERT INTO cow VALUES (2, 'M'); INSERT INTO calf VALUES (2)
INSERT INTO cow VALUES (3, 'L') | DELETE FROM herd WHERE id = 3
DELETE FROM cow WHERE herd = 7 | DELETE FROM herd WHERE id IN (7, 8)
SELECT 1 | WITH h AS (INSERT INTO herd VALUES (13, 'L')) INSERT INTO cow VALUES (13, 'E'); DELETE FROM herd
SQL
{
	my @steps = split / \| /;

	same_result(
		after_snapshot($first, $london, @steps),
		after_snapshot($plain, $oracle, @steps),
		$steps[1], $_);
}

# A deferred key locks its parent only at the commit.
on_both($london, <<'SQL');
ALTER TABLE visit ALTER CONSTRAINT visit_vet_fkey INITIALLY DEFERRED;
SQL
foreach my $step (
	'0 BEGIN; INSERT INTO visit VALUES (2), (3)',
	'1 SELECT id FROM vet FOR UPDATE NOWAIT',
	'1 DELETE FROM vet WHERE id = 3',
	'0 COMMIT',
	'0 BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO visit VALUES (2); SAVEPOINT a; LOCK vet; ALTER TABLE vet ADD n int; ROLLBACK TO a; COMMIT',
	'0 BEGIN; INSERT INTO visit VALUES (2); ALTER TABLE vet ADD name text; COMMIT'
  )
{
	my ($who, $sql) = split / /, $step, 2;

	same_result(
		($first, $second)[$who]->attempt($sql),
		($plain, $rival)[$who]->attempt($sql),
		$sql, $sql);
}

# A NO ACTION key is checked before the actions that one server would run later.
on_both($london, <<'SQL');
CREATE TABLE club (id int PRIMARY KEY);
CREATE TABLE team (id int PRIMARY KEY, club int REFERENCES club ON DELETE CASCADE);
CREATE TABLE player (team int REFERENCES team ON DELETE CASCADE, club int REFERENCES club);
CREATE TABLE tie (home int REFERENCES club, payer int REFERENCES club ON DELETE CASCADE, away int REFERENCES club);
INSERT INTO club SELECT generate_series(1, 6); INSERT INTO team VALUES (1, 1), (2, 2), (6, 6);
INSERT INTO player VALUES (1, 1), (2, NULL), (6, 6); INSERT INTO tie VALUES (3, 3, NULL), (NULL, 4, 4), (NULL, 5, 5);
SQL
$london->sql(
	q{SELECT ddb.distribute_by_hash('club', 'id'), ddb.distribute_by_parent('team', 'club'),
		ddb.distribute_by_parent('player', 'team'), ddb.distribute_by_hash('tie', 'home')}
);
same_answer($first, "DELETE FROM club WHERE id IN ($_)")
  foreach 1, '1, 2, 6', 2, 3, '4, 5';

# Runs a script at every site at once; returns the SQLSTATEs of the failures.
sub stampede
{
	my ($script_for) = @_;
	my @sessions = map { $_->session } @sites;

	$_->start($script_for->(uc substr $_->name, 0, 1)) foreach @sessions;
	return map { $_->finish->{messages} =~ /^ERROR:  (\w+)/gm } @sessions;
}

is_deeply([ stampede(sub { "$hit;\n" x 100 }) ],
	[], 'updates of a replicated row all succeed');
is($_->sql('SELECT hits FROM counter'), 301, $_->name . ' has them all')
  foreach @sites;

my @failures = stampede(
	sub {
		my ($town) = @_;
		join '', map { "INSERT INTO owner VALUES ($_, '$town');\n" } 101 .. 200;
	});
is( $london->sql(
		'SELECT count(*), count(DISTINCT id) FROM owner WHERE id > 100'),
	'100|100',
	'one of three simultaneous inserts wins each key');
is_deeply(\@failures, [ ('23505') x 200 ], 'the others see a duplicate');

stampede(
	sub {
		my ($town) = @_;
		join '', map {
			$town eq 'L'
			  ? "DELETE FROM owner WHERE id = $_;\n"
			  : "INSERT INTO pet VALUES ($_, '$town');\n"
		} 101 .. 200;
	});
is( $london->sql(
		'SELECT count(*) FROM pet WHERE owner NOT IN (SELECT id FROM owner)'),
	0,
	'deletes racing with inserts leave no orphan');
is_sound($london, qw(owner pet counter));

done_testing();
