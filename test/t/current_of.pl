# WHERE CURRENT OF finds the cursor's row wherever it was read, and wherever it is now.
# So does a ctid.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my ($london, $manchester, $edinburgh) = start_federation();
start_oracle();

# London reads its own rows, a replica of Manchester's, and Edinburgh's rows.
my $by_yard = q{distribute(%s, ddb.fragment('a', '{london}', 'yard = 0'),
	ddb.fragment('b', '{manchester,london}', 'yard = 1'), ddb.fragment('c', '{edinburgh}'))};
my %layouts = (
	spread => $by_yard,
	parted => $by_yard,
	hashed => q{distribute_by_hash(%s, 'id')},
	copied => q{distribute(%s, ddb.fragment('all', '{manchester,london}'))},
	remote => q{distribute(%s, ddb.fragment('all', '{edinburgh}'))},
	here => q{distribute(%s, ddb.fragment('all', '{london}'))});

on_both($london, 'CREATE ROLE packer');
foreach my $schema (sort keys %layouts)
{
	my ($partitioning, $partitions) = $schema ne 'parted' ? ('', '') : (
		'PARTITION BY RANGE (id)',
		join '',
		map {
			"CREATE TABLE ${_}_low PARTITION OF $_ FOR VALUES FROM (0) TO (2);
			CREATE TABLE ${_}_high (spare int, LIKE $_);
			ALTER TABLE ${_}_high DROP spare;
			ALTER TABLE $_ ATTACH PARTITION ${_}_high FOR VALUES FROM (2) TO (999);"
		} qw(crate tally));

	on_both($london, <<"SQL");
CREATE SCHEMA $schema;
GRANT USAGE ON SCHEMA $schema TO packer;
SET search_path = $schema;
CREATE TABLE crate (id int PRIMARY KEY, yard int, kilos int) $partitioning;
CREATE TABLE label (id int PRIMARY KEY, crate int REFERENCES crate ON DELETE CASCADE ON UPDATE CASCADE, n int);
CREATE TABLE tally (id int, yard int, n int) $partitioning;
$partitions
INSERT INTO crate SELECT n, n % 3, n * 10 FROM generate_series(1, 6) n;
INSERT INTO label SELECT id, id, 0 FROM crate;
INSERT INTO tally SELECT n % 3, n % 3, 0 FROM generate_series(1, 9) n;
GRANT SELECT (id), UPDATE (kilos) ON crate TO packer;
ALTER TABLE crate ENABLE ROW LEVEL SECURITY;
CREATE POLICY reads ON crate FOR SELECT USING (true);
CREATE POLICY writes ON crate FOR UPDATE USING (id % 2 = 0);
SQL
	$london->sql(
		join '',
		(   map { sprintf "SELECT ddb.$layouts{$schema};", "'$_'" }
			  qw(crate tally)),
		q{SELECT ddb.distribute_by_parent('label', 'crate')});
}

# Runs the script on each layout, in a transaction that is rolled back.
sub agrees
{
	my ($name, $script) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	foreach my $schema (sort keys %layouts)
	{
		on_both($london, "BEGIN; SET LOCAL search_path = $schema");
		subtest "$schema: $name" => sub {
			same_answers($london, $script);
			is_sound($london, qw(crate label tally));
		};
		on_both($london, 'ROLLBACK');
	}
	return;
}

foreach my $locking ('', 'FOR UPDATE')
{
	agrees("a row is changed again and again $locking", <<"SQL");
DECLARE c CURSOR FOR SELECT id FROM crate ORDER BY id $locking;
FETCH c;
UPDATE crate SET kilos = kilos + 1 WHERE CURRENT OF c RETURNING *;
UPDATE crate SET id = id + 10, yard = 2 WHERE CURRENT OF c RETURNING *;
UPDATE crate SET kilos = kilos + 1 WHERE id % 2 = 1;
SAVEPOINT s;
UPDATE crate SET id = id + 10, yard = 0 WHERE CURRENT OF c RETURNING *;
ROLLBACK TO s;
UPDATE crate SET id = id + 100, yard = (yard + 2) % 3 WHERE id % 2 = 1;
UPDATE crate SET kilos = kilos + t.n FROM (SELECT count(*) FROM tally) t (n) WHERE CURRENT OF c RETURNING *;
FETCH c;
WITH gone AS (DELETE FROM crate WHERE CURRENT OF c RETURNING *) TABLE gone;
UPDATE crate SET kilos = 0 WHERE CURRENT OF c;
TABLE crate;
SQL
}

agrees('a cursor that has gone backward is on that row', <<'SQL');
DECLARE c CURSOR FOR SELECT id FROM crate ORDER BY id LIMIT 5;
MOVE 4 IN c;
FETCH PRIOR FROM c;
DELETE FROM crate WHERE CURRENT OF c RETURNING id;
FETCH FIRST FROM c;
DELETE FROM crate WHERE CURRENT OF c RETURNING id;
FETCH LAST FROM c;
DELETE FROM crate WHERE CURRENT OF c RETURNING id;
SQL

agrees('a derived row is found after it has followed its parent', <<'SQL');
DECLARE c NO SCROLL CURSOR FOR SELECT FROM label WHERE id = 4;
DECLARE j CURSOR FOR SELECT FROM label l JOIN crate ON crate.id = l.crate WHERE l.id = 5 FOR SHARE;
MOVE c;
MOVE j;
UPDATE crate SET yard = (yard + 1) % 3, id = id + 7;
UPDATE label SET n = 1 WHERE CURRENT OF c RETURNING *;
UPDATE label SET n = 2 WHERE CURRENT OF j RETURNING *;
DELETE FROM crate WHERE CURRENT OF j RETURNING *;
SQL

agrees('equal rows are each changed on their own', <<'SQL');
DO $$ DECLARE c CURSOR (wanted int) FOR SELECT * FROM tally WHERE yard <> wanted; BEGIN
	FOR r IN c(9) LOOP UPDATE tally SET n = n + 1 WHERE CURRENT OF c
	; UPDATE tally SET yard = (yard + 1) % 3, id = id + 1 WHERE CURRENT OF c
	; UPDATE tally SET n = n + 10 WHERE CURRENT OF c
	; END LOOP; END $$;
TABLE tally;
DECLARE c SCROLL CURSOR FOR SELECT FROM tally WHERE yard = 1;
MOVE LAST IN c;
UPDATE tally SET n = n + 100 WHERE CURRENT OF c;
UPDATE tally SET n = n + 100 WHERE CURRENT OF c;
MOVE PRIOR IN c;
UPDATE tally SET n = n + 1000 WHERE CURRENT OF c;
TABLE tally;
SQL

agrees('row security and column privileges hold', <<'SQL');
SET LOCAL ROLE packer;
DECLARE c CURSOR FOR SELECT id FROM crate ORDER BY id;
FETCH c;
UPDATE crate SET kilos = 1 WHERE CURRENT OF c;
FETCH c;
UPDATE crate SET kilos = 2 WHERE CURRENT OF c;
RESET ROLE;
TABLE crate;
SQL

# Partitions share addresses on one server too.
delete $layouts{parted};
on_both(
	$london, q{CREATE TABLE bin (id int, yard int) PARTITION BY LIST (id);
	CREATE TABLE bin_all PARTITION OF bin DEFAULT; INSERT INTO bin VALUES (1, 0)});
$london->sql(
	q{SELECT ddb.distribute('bin', ddb.fragment('l', '{london}', 'yard = 0'), ddb.fragment('m', '{manchester}'))}
);
same_answers($london, <<'SQL');
BEGIN;
DECLARE c CURSOR FOR SELECT * FROM bin FOR UPDATE;
FETCH c;
UPDATE bin_all SET yard = 1;
DELETE FROM bin WHERE CURRENT OF c RETURNING *;
ROLLBACK;
SQL

agrees('ctid tells the rows of all sites apart', <<'SQL');
SELECT count(DISTINCT ctid) FROM tally;
DELETE FROM crate WHERE ctid IN (SELECT ctid FROM crate ORDER BY id LIMIT 2) RETURNING id;
UPDATE crate SET yard = yard + 1 WHERE ctid = (SELECT ctid FROM crate ORDER BY id LIMIT 1 FOR UPDATE) RETURNING id;
DO $$ DECLARE c CURSOR FOR SELECT ctid FROM crate WHERE id > 4 ORDER BY id; BEGIN
	FOR r IN c LOOP UPDATE crate SET kilos = kilos + 1 WHERE ctid = r.ctid; END LOOP; END $$;
TABLE crate;
DELETE FROM tally a USING tally b WHERE a.id = b.id AND a.ctid > b.ctid;
TABLE tally;
SQL

on_both($london, 'SET search_path = spread');
foreach my $mistake (
	'SELECT',
	'DECLARE c CURSOR FOR TABLE crate',
	'DECLARE c CURSOR FOR TABLE crate; MOVE ALL IN c',
	'DECLARE c CURSOR FOR TABLE crate FOR UPDATE',
	'DECLARE c CURSOR FOR TABLE tally; MOVE c',
	'DECLARE c CURSOR FOR SELECT FROM crate GROUP BY yard; MOVE c',
	'DECLARE c CURSOR FOR SELECT FROM crate JOIN tally USING (id); MOVE c',
	'DECLARE c CURSOR FOR SELECT FROM crate a, crate b FOR UPDATE; MOVE c',
	'DECLARE c CURSOR WITH HOLD FOR TABLE crate; COMMIT; BEGIN; MOVE c')
{
	same_answer($london,
		"BEGIN; $mistake; DELETE FROM crate WHERE CURRENT OF c; ROLLBACK; CLOSE ALL"
	);
}

# Puts a cursor at London on crate 1, which another transaction then changes.
sub after_rival
{
	my ($change, $level) = @_;

	$london->sql(
		"BEGIN ISOLATION LEVEL $level; DECLARE c CURSOR FOR SELECT FROM crate WHERE id = 1; MOVE c"
	);
	$edinburgh->sql("UPDATE spread.crate SET $change WHERE id = 1");

	my $result = $london->attempt(
		'UPDATE crate SET kilos = kilos + 1 WHERE CURRENT OF c RETURNING kilos; ROLLBACK'
	);
	return $result->{rows}[0] // $result->{sqlstate};
}

is(after_rival('kilos = 500', 'READ COMMITTED'),
	501, "another transaction's change is built on");
is(after_rival('kilos = 600', 'REPEATABLE READ'),
	'40001', 'unless the snapshot must hold');
is(after_rival('yard = 2', 'READ COMMITTED'),
	'40001', 'or that transaction has moved the row');

$_->stop foreach $manchester, $edinburgh;
is( $london->sql(
		q{SET plan_cache_mode = force_generic_plan;
		DO $$ DECLARE c CURSOR (y int) FOR SELECT * FROM tally WHERE yard = y; BEGIN
			FOR r IN c(0) LOOP UPDATE tally SET n = 5 WHERE CURRENT OF c; END LOOP;
		END $$;
		SELECT sum(n) FROM tally WHERE yard = 0}),
	15,
	'local rows need no other site');

done_testing();
