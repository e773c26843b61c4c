# Cursors and loops over another site's rows, which are read ahead.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my ($london, $manchester) = start_federation(names => [qw(london manchester)]);
start_oracle();

# The jobs fill several batches.
on_both($london, <<'SQL');
CREATE TABLE job (id int PRIMARY KEY, payload text);
CREATE TABLE office (city text);
INSERT INTO job SELECT n, repeat('x', 1000) FROM generate_series(1, 1000) n;
INSERT INTO office VALUES ('London'), ('Manchester');
CREATE FUNCTION dawdle(id int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
	AS 'BEGIN IF id % 250 = 0 THEN PERFORM pg_sleep(0.1); END IF; RETURN true; END';
SQL
$london->sql(<<'SQL');
SELECT ddb.distribute('job', ddb.fragment('all', '{manchester}'));
SELECT ddb.distribute('office', ddb.fragment('l', '{london}', $$city = 'London'$$), ddb.fragment('m', '{manchester}'));
SQL

subtest 'a SCROLL cursor goes backward' => sub {
	same_answers($london, <<'SQL');
BEGIN;
DECLARE c SCROLL CURSOR FOR SELECT id FROM job ORDER BY id;
FETCH 3 FROM c;
FETCH BACKWARD 1 FROM c;
FETCH LAST FROM c;
MOVE ABSOLUTE 0 IN c;
FETCH 1 FROM c;
COMMIT;
SQL
};

subtest 'so does a simple one that does not say NO SCROLL' => sub {
	same_answers($london, <<'SQL');
BEGIN;
DECLARE c CURSOR FOR SELECT id FROM job WHERE id > 2 ORDER BY id;
FETCH 3 FROM c;
FETCH PRIOR FROM c;
DECLARE j CURSOR FOR SELECT id, city FROM job, office ORDER BY id + 0, city;
FETCH LAST FROM j;
FETCH RELATIVE -3 FROM j;
DECLARE n NO SCROLL CURSOR FOR SELECT id FROM job ORDER BY id;
FETCH 2 FROM n;
FETCH PRIOR FROM n;
ROLLBACK;
SQL
};

subtest 'a held cursor keeps its rows and its place' => sub {
	same_answers($london, <<'SQL');
BEGIN;
DECLARE h CURSOR WITH HOLD FOR SELECT id FROM job ORDER BY id;
DECLARE n NO SCROLL CURSOR WITH HOLD FOR SELECT id, city FROM job, office ORDER BY id, city;
FETCH 2 FROM h;
FETCH 2 FROM n;
COMMIT;
BEGIN;
DELETE FROM job;
FETCH h;
FETCH LAST FROM h;
FETCH FIRST FROM h;
FETCH n;
MOVE ALL IN n;
ROLLBACK;
CLOSE ALL;
SQL
};

subtest 'a stable condition is evaluated at the first FETCH' => sub {
	same_answers($london, <<'SQL');
BEGIN;
SET LOCAL app.city = 'Manchester';
DECLARE c CURSOR FOR SELECT * FROM office WHERE city = current_setting('app.city');
SET LOCAL app.city = 'London';
FETCH ALL FROM c;
COMMIT;
SQL
};

subtest 'a cursor outlives the rollback of a later savepoint' => sub {
	same_answers($london, <<'SQL');
BEGIN;
DECLARE c CURSOR FOR SELECT * FROM job WHERE dawdle(id);
SAVEPOINT s;
MOVE 1 IN c;
ROLLBACK TO s;
MOVE ALL IN c;
COMMIT;
SQL
};

subtest 'also if it was declared in a savepoint since released' => sub {
	same_answers($london, <<'SQL');
BEGIN;
SAVEPOINT a;
DECLARE c CURSOR FOR SELECT * FROM job WHERE dawdle(id);
RELEASE a;
SAVEPOINT b;
MOVE 1 IN c;
ROLLBACK TO b;
MOVE ALL IN c;
COMMIT;
SQL
};

same_answer($london, <<'SQL', 'a loop outlives an error caught in its body');
DO $$ DECLARE r record; BEGIN
	FOR r IN SELECT * FROM job WHERE dawdle(id) LOOP
		CONTINUE WHEN r.id % 100 <> 1;
		BEGIN
			PERFORM 1 / (length(city) - length(city)) FROM office;
		EXCEPTION WHEN division_by_zero THEN NULL;
		END;
	END LOOP;
END $$
SQL

same_answer($london, <<'SQL', 'rows left unread do not spoil a later rollback');
DO $$ DECLARE r record; BEGIN
	INSERT INTO office VALUES ('Salford');
	SELECT * INTO r FROM job WHERE dawdle(id);
	BEGIN
		PERFORM 1 / (length(city) - length(city)) FROM office;
	EXCEPTION WHEN division_by_zero THEN NULL;
	END;
	PERFORM FROM office;
END $$
SQL

# The number of jobs that the statement leaves locked.
sub locked_by
{
	my ($sql) = @_;

	$london->sql("BEGIN; $sql");

	my $free = $manchester->sql(
		'SELECT count(*) FROM (SELECT FROM job FOR UPDATE SKIP LOCKED) j');
	$london->sql('ROLLBACK');
	return 1000 - $free;
}

is( locked_by(
		'DO $$ DECLARE r record; BEGIN SELECT * INTO r FROM job ORDER BY id FOR UPDATE SKIP LOCKED; END $$'
	),
	1,
	'SELECT INTO locks one row');
is( locked_by(
		'DECLARE c CURSOR FOR SELECT id FROM job FOR UPDATE; FETCH 1 FROM c; FETCH 2 FROM c'
	),
	3,
	'a cursor locks only the rows that are fetched');
is(locked_by('SELECT id FROM job FOR UPDATE'),
	1000, 'a plain query locks all its rows');

done_testing();
