# Queries give one server's answer, and need only the sites that can hold rows.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;
start_oracle();

on_both(
	$london, q{
CREATE TYPE grade AS ENUM ('low', 'high');
CREATE TYPE place AS (x int, name text);
CREATE TABLE line (code text PRIMARY KEY, fare numeric(5, 2));
CREATE TABLE train (id int PRIMARY KEY, depot text, line text REFERENCES line,
	serial text UNIQUE, seats int);
CREATE TABLE trip (id int PRIMARY KEY, train int REFERENCES train, day date, miles float8);
CREATE TABLE ticket (id bigint PRIMARY KEY, trip int, price numeric);
CREATE TABLE sample (id int, grade grade, grades grade[], place place, doc jsonb, bytes bytea,
	span interval, at timestamptz, ratio float8, class regclass, long text);
INSERT INTO line VALUES ('east', 12.5), ('west', 9), ('north', NULL);
INSERT INTO train SELECT n, (ARRAY['Euston', 'Piccadilly', 'Waverley', NULL])[n % 4 + 1],
	(ARRAY['east', 'west', NULL])[n % 3 + 1], 'S' || n, nullif(n * 10, 70) FROM generate_series(1, 40) n;
INSERT INTO trip SELECT n, nullif(n % 37, 0), date '2020-01-01' + n % 50, n / 4.0 FROM generate_series(1, 300) n;
INSERT INTO ticket SELECT n, n % 320, n % 17 * 1.25 FROM generate_series(1, 3000) n;
INSERT INTO sample SELECT n, 'high', '{low,NULL}', (n, 'a "b" \ é')::place, '{"k": [1.50]}', '\x00ff',
	'1 mon -2 days', '2020-06-01 12:00+00', (ARRAY[0.1 + 0.2, 'NaN', '-Infinity']::float8[])[n], 'train',
	repeat(md5(n::text), 9000) FROM generate_series(1, 3) n;
});
$london->sql(
	q{
SELECT ddb.replicate('line');
SELECT ddb.distribute('train',
	ddb.fragment('south', '{london}', $$depot = 'Euston' OR depot IS NULL$$),
	ddb.fragment('middle', '{manchester,edinburgh}', $$depot = 'Piccadilly'$$),
	ddb.fragment('north', '{edinburgh}'));
SELECT ddb.distribute_by_parent('trip', 'train');
SELECT ddb.distribute('ticket', ddb.fragment('a', '{london}', 'id < 1000'),
	ddb.fragment('b', '{manchester}', 'id >= 1000 AND id < 2000'), ddb.fragment('c', '{edinburgh}', 'id >= 2000'));
SELECT ddb.distribute('sample', ddb.fragment('all', '{edinburgh}'));
});
on_both(
	$manchester, q{
CREATE VIEW takings AS SELECT trip, sum(price) AS total FROM ticket GROUP BY trip;
CREATE FUNCTION sold(int) RETURNS bigint STABLE LANGUAGE plpgsql
	AS 'BEGIN RETURN (SELECT count(*) FROM ticket WHERE trip = $1); END';
});

foreach my $site (@sites)
{
	same_answers($site->session, <<'SQL');
SELECT * FROM train;
SELECT * FROM ONLY trip;
SELECT FROM train;
SELECT t FROM train t WHERE seats > 300;
SELECT * FROM sample;
SELECT s.*, t.depot FROM sample s JOIN train t USING (id);
SELECT count(*), count(seats), sum(seats), avg(seats), min(id), max(id) FROM train;
SELECT min(id), max(id) FROM ticket;
SELECT count(*), sum(price) FROM ticket WHERE false;
SELECT depot, line, count(DISTINCT seats) FROM train GROUP BY ROLLUP (depot, line) HAVING count(*) > 2;
SELECT DISTINCT ON (line) line, id FROM train ORDER BY line, seats DESC NULLS LAST;
SELECT id FROM ticket ORDER BY price DESC, id LIMIT 7 OFFSET 100;
SELECT id, rank() OVER (PARTITION BY line ORDER BY seats) FROM train;
SELECT depot, sum(miles) FROM train JOIN trip ON trip.train = train.id GROUP BY depot;
SELECT t.id, p.id FROM train t FULL JOIN trip p ON p.train = t.id AND t.depot = 'Waverley';
SELECT code, count(id) FROM line LEFT JOIN train ON line = code AND depot = 'Piccadilly' GROUP BY code;
SELECT id FROM train WHERE NOT EXISTS (SELECT FROM trip WHERE train = train.id);
SELECT id FROM train WHERE id NOT IN (SELECT train FROM trip);
SELECT id, (SELECT max(day) FROM trip WHERE train = train.id) FROM train;
SELECT t.id, l.id FROM train t, LATERAL (SELECT id FROM ticket WHERE trip = t.id ORDER BY id DESC LIMIT 2) l;
SELECT trip FROM ticket EXCEPT SELECT id FROM trip;
SELECT id FROM train UNION ALL SELECT train FROM trip WHERE id < 9;
WITH RECURSIVE r AS (SELECT 1::bigint AS n UNION SELECT id * 3 FROM r JOIN ticket ON id = n) TABLE r;
WITH c AS MATERIALIZED (SELECT * FROM train) SELECT count(*) FROM c a JOIN c b USING (depot);
SELECT * FROM takings WHERE total > 100;
SELECT id, sold(id) FROM trip WHERE id < 6;
SELECT id FROM ticket WHERE id > 999.5 AND id <= 1001::smallint;
SELECT id FROM train WHERE depot COLLATE "POSIX" > 'F' AND depot LIKE '%y';
SELECT id FROM train WHERE depot IS DISTINCT FROM 'Euston';
SELECT id FROM train WHERE serial = 'S2' FOR UPDATE;
SELECT id FROM train WHERE serial = 'none';
SELECT 1 / (id - 2500) FROM ticket;
SELECT (SELECT id FROM ticket WHERE id IN (1, 2500));
SQL
}

my $session = $london->session;
on_both(
	$session, q{
CREATE TEMP TABLE wanted AS SELECT n * 450 AS id FROM generate_series(1, 9) n;
SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -3;
});
same_answers($session, <<'SQL');
SELECT * FROM wanted LEFT JOIN ticket USING (id);
SELECT at::text, ratio, ratio = 0.3 FROM sample WHERE at::date = '01/06/2020' AND extract(hour FROM at) = 21;
BEGIN;
DECLARE one SCROLL CURSOR FOR SELECT id FROM ticket ORDER BY id;
DECLARE two CURSOR WITH HOLD FOR SELECT trip > -1 FROM ticket;
MOVE 1500 IN one;
FETCH 3 FROM two;
FETCH BACKWARD 2 FROM one;
SELECT count(*) FROM ticket;
COMMIT;
MOVE ALL IN two;
CREATE TEMP TABLE kept AS SELECT * FROM train;
TABLE kept;
COPY train TO STDOUT;
COPY (SELECT id FROM trip WHERE miles > 70) TO STDOUT (FORMAT csv);
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SELECT count(*), sum(price) FROM ticket;
SET plan_cache_mode = force_generic_plan;
PREPARE by_id(bigint) AS SELECT * FROM ticket WHERE id = $1;
PREPARE by_range(bigint, bigint) AS SELECT count(*) FROM ticket WHERE id BETWEEN $1 AND $2;
PREPARE by_list(text[]) AS SELECT id FROM train WHERE depot = ANY ($1);
EXECUTE by_id(5);
EXECUTE by_id(2005);
EXECUTE by_range(900, 2100);
SQL

on_both(
	$london, q{CREATE TABLE delay (at timestamptz);
	INSERT INTO delay VALUES ('2020-03-01 00:00+00'), ('2020-12-31 20:00+00'), ('2021-03-01 00:00+00')}
);
$london->sql(
	q{SELECT ddb.distribute('delay', ddb.fragment('old', '{london}', $$at < '2021-01-01 00:00+00'$$),
		ddb.fragment('new', '{edinburgh}'))});

$edinburgh->stop;
same_answers($session, <<'SQL');
SELECT count(*) FROM ticket WHERE id < 2000;
SELECT count(*) FROM ticket WHERE NOT (id >= 2000 OR id IS NULL);
SELECT id FROM ticket WHERE id IN (3, 1999, NULL) OR id BETWEEN 10 AND 12;
SELECT id FROM ticket WHERE id > 2500 AND id < 2400;
SELECT id FROM train WHERE depot IS NULL OR depot = 'Piccadilly';
SELECT a.id, b.price FROM ticket a JOIN ticket b USING (id) WHERE a.id = 1500;
SELECT count(*) FROM trip JOIN train ON train = train.id WHERE depot = 'Piccadilly';
SELECT id FROM ticket WHERE id = (SELECT max(id) FROM ticket WHERE id < 1200);
EXECUTE by_id(1005);
EXECUTE by_id(NULL);
EXECUTE by_range(900, 1100);
EXECUTE by_list('{Euston,Piccadilly}');
SQL
same_answer(
	$session,
	"SELECT * FROM delay WHERE at < $_ '2021-01-01'",
	"a $_ prunes by timestamptz, in the session's time zone"
) foreach qw(date timestamp);
fails_with($session, $_, '08', qr/edinburgh/)
  foreach 'SELECT count(*) FROM ticket', 'EXECUTE by_id(2005)',
  q{EXECUTE by_list('{Euston,Waverley}')},
  q{SELECT * FROM train WHERE depot <> 'Euston'};

$manchester->stop;
same_answers($session, <<'SQL');
SELECT * FROM line;
SELECT id, fare FROM train JOIN line ON code = line WHERE depot = 'Euston';
SELECT * FROM train WHERE id = 4;
SELECT * FROM train WHERE serial = 'S8';
SELECT * FROM train WHERE id = 4 AND depot = 'Piccadilly';
UPDATE train SET serial = serial WHERE id = 4 AND depot = 'Waverley';
PREPARE in_depot(int, text) AS SELECT * FROM train WHERE id = $1 AND depot = $2;
BEGIN; SET LOCAL plan_cache_mode = force_generic_plan; EXECUTE in_depot(4, 'Piccadilly'); COMMIT;
EXECUTE by_id(5);
SQL
fails_with($session, 'SELECT * FROM train WHERE id = 1',
	'08', qr/manchester|edinburgh/);

$edinburgh->start;
same_answer($session, $_, "from the replica: $_")
  foreach 'SELECT * FROM train', 'SELECT * FROM trip',
  q{SELECT id FROM train WHERE depot = 'Piccadilly'};

$manchester->start;
$edinburgh->restart;
same_answer(
	$session,
	'SELECT count(*) FROM ticket',
	'connections that died while idle are reopened');

on_both($london, <<'SQL');
CREATE TABLE badge (id int PRIMARY KEY, code text UNIQUE, town text);
INSERT INTO badge VALUES (1, 'a', 'here'), (2, 'b', 'here'), (3, 'c', 'there');
SQL
$london->sql(
	q{SELECT ddb.distribute('badge', ddb.fragment('here', '{london}', $$town = 'here'$$),
	ddb.fragment('there', '{manchester}'))});
same_answers($london, <<'SQL');
SELECT * FROM badge WHERE id IN (1, 3);
SELECT * FROM badge WHERE id IN (1, 9);
SELECT * FROM badge WHERE id <> ALL ('{1,2}');
SQL
$manchester->crash;
subtest 'a list of keys whose rows are all here needs no other site' => sub {
	same_answers($london, <<'SQL');
SELECT * FROM badge WHERE id IN (1, 2, NULL);
SELECT * FROM badge WHERE id = ANY ('{2}'::bigint[]);
UPDATE badge SET town = town WHERE code IN ('a', 'b') RETURNING id;
DELETE FROM badge WHERE id IN (1, 2);
SQL
};
fails_with($london, 'SELECT * FROM badge WHERE id IN (3, 4)',
	'08', qr/manchester/, 'but one with a row that is not here does');

done_testing();
