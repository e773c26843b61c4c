# Writes to linked tables and partitioned views, compared with one server.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Flowers;
use DDB::Link;
use Test::More;

my ($london, $taipei, $taichung, $oracle) = start_flowers();
my $session = $london->session;

my $over_members = <<'SQL';
INSERT INTO @ VALUES (181, 'lily', 2, 1, 0.5, '2021-02-03');
INSERT INTO @ (id, name) VALUES (281, 'orchid'), (81, 'rose'), (182, NULL) RETURNING *;
INSERT INTO @ (id, name) VALUES (82, 'aster'), (301, 'weed');
INSERT INTO @ (id, name) SELECT id + 10, name FROM @ WHERE id % 100 BETWEEN 74 AND 76;
UPDATE @ SET price = price + 1 WHERE id BETWEEN 75 AND 205;
UPDATE @ SET name = 'x', stock = DEFAULT WHERE id = 150 RETURNING id, stock;
UPDATE @ SET stock = stock + (random() * 0)::int + 1 WHERE name = 'f1' RETURNING id, stock;
UPDATE @ SET price = (SELECT max(price) + 1 FROM @) WHERE stock = 2;
UPDATE @ f SET name = 'noted' FROM note WHERE flower = f.id RETURNING f.id, flower;
UPDATE @ f SET weight = (SELECT count(*) FROM @ g WHERE g.weight = f.weight) WHERE id % 40 = 1;
UPDATE @ SET (stock, weight) = (SELECT weight::int, stock) WHERE id % 30 = 2;
UPDATE @ SET price = 1 / (id - 250);
DELETE FROM @ WHERE price = 1 RETURNING id;
DELETE FROM @ f USING note WHERE flower = f.id + 1 RETURNING f, flower;
DELETE FROM @ WHERE id = 210;
WITH gone AS (DELETE FROM @ WHERE id % 100 = 9 RETURNING id) SELECT sum(id) FROM gone;
WITH gone AS (DELETE FROM @ WHERE id % 100 = 8) SELECT 1;
TABLE @;
SQL

same_answers($session, $over_members =~ s/@/$_/gr) foreach qw(flower part);
same_answers($session, <<'SQL');
INSERT INTO flower (id, stock) VALUES (90, DEFAULT), (190, NULL), (191, DEFAULT), (290, 1) RETURNING id, stock;
INSERT INTO flower (id) VALUES (192), (290);
INSERT INTO flower (id) VALUES (192), (290) ON CONFLICT DO NOTHING RETURNING id;
INSERT INTO flower (name) VALUES ('nameless');
INSERT INTO flower (id, price) VALUES (193, -1);
UPDATE flower SET id = 299 WHERE id = 181 RETURNING *;
UPDATE flower SET id = (id + 105) % 300 WHERE id % 100 BETWEEN 90 AND 92;
UPDATE flower f SET id = 199 FROM note WHERE flower = f.id AND f.id = 37;
UPDATE flower SET id = id, name = name WHERE id < 120;
UPDATE flower SET id = 299 WHERE id = 1;
UPDATE flower SET id = 999 WHERE id = 101;
CREATE VIEW cheap AS SELECT id, price FROM flower WHERE price < 2 WITH CHECK OPTION;
INSERT INTO cheap VALUES (198, 1);
INSERT INTO cheap VALUES (194, 3);
UPDATE cheap SET price = price + 1 WHERE id > 100;
DELETE FROM cheap WHERE id % 3 = 0;
TABLE flower;
INSERT INTO shop (town) VALUES ('t9') RETURNING id, code;
INSERT INTO shop DEFAULT VALUES RETURNING *;
INSERT INTO shop (id, code) VALUES (DEFAULT, 'a'), (99, DEFAULT), (DEFAULT, NULL) RETURNING id, code;
INSERT INTO shop (id) VALUES (1), (98) ON CONFLICT DO NOTHING;
UPDATE shop SET tags[1] = 'z', code = DEFAULT, opened = '2021-01-01' WHERE id > 10;
UPDATE shop SET town = 'far too long a name';
UPDATE shop SET town = town || ' and far beyond';
UPDATE shop SET code = town || 'xy';
UPDATE shop SET code = id WHERE id < 9 RETURNING code;
INSERT INTO shop (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET town = shop.town || ' and far beyond';
INSERT INTO sale SELECT id + 2500, shop, flower, amount FROM sale;
UPDATE sale SET amount = amount + shop.id FROM shop WHERE shop.id = shop AND town = 't1' RETURNING sale.id, town;
UPDATE sale SET amount = length(body) FROM note WHERE note.flower = sale.flower AND body <> 'again';
UPDATE sale SET amount = id + (random() * 0)::int WHERE id > 1000;
DELETE FROM sale WHERE shop NOT IN (SELECT id FROM shop WHERE town IS NOT NULL);
UPDATE note SET body = town FROM shop WHERE id = flower % 12;
TABLE shop;
TABLE sale;
TABLE note;
SQL

# Upserts go to the members with their rows.
same_answers($session, <<'SQL');
BEGIN;
INSERT INTO flower AS f (id, name) VALUES (4, 'a'), (104, 'b'), (195, 'c'), (95, 'd') ON CONFLICT (id) DO UPDATE SET id = excluded.id, name = f.name || excluded.name, stock = DEFAULT RETURNING *;
INSERT INTO flower (id, price) SELECT n, n % 3 FROM generate_series(1, 300) n ON CONFLICT (id) DO UPDATE SET price = excluded.price, picked = current_date WHERE flower.price < excluded.price RETURNING id, price, picked;
INSERT INTO flower (id) VALUES (5), (105), (105) ON CONFLICT (id) DO NOTHING;
PREPARE restock(int, text) AS INSERT INTO flower (id) VALUES ($1), ($1 + 100) ON CONFLICT (id) DO UPDATE SET name = $2, stock = flower.stock + $1 WHERE $2 <> 'no';
SET LOCAL plan_cache_mode = force_generic_plan;
EXECUTE restock(6, 'yes');
EXECUTE restock(7, 'no');
TABLE flower;
INSERT INTO shop (id, town) VALUES (1, 'new'), (200, 'too') ON CONFLICT (id) DO UPDATE SET town = excluded.town, tags = shop.tags || 'x'::text RETURNING *;
INSERT INTO shop (id) VALUES (201) ON CONFLICT (id) DO UPDATE SET town = current_setting('no.such') RETURNING id;
ROLLBACK;
INSERT INTO flower (id) VALUES (197), (104) ON CONFLICT (id) DO UPDATE SET name = current_setting('no.such');
INSERT INTO shop (id) VALUES (202), (1) ON CONFLICT (id) DO UPDATE SET town = current_setting('no.such');
INSERT INTO shop (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET town = 'own' RETURNING tableoid::regclass;
SELECT count(*) FROM shop;
INSERT INTO sale (id) SELECT n % 500 FROM generate_series(1, 501) n ON CONFLICT (id) DO UPDATE SET amount = 1;
INSERT INTO shop (id) VALUES (1) ON CONFLICT (town) DO NOTHING;
INSERT INTO flower (id) VALUES (104) ON CONFLICT (id) DO UPDATE SET price = -1;
SQL
fails_with($session, "INSERT INTO flower (id) VALUES (104) ON CONFLICT $_",
	'0A000')
  foreach '(name) DO NOTHING', '(id) DO UPDATE SET id = 4',
  '(id) DO UPDATE SET weight = random()',
  '(id) DO UPDATE SET stock = (SELECT count(*) FROM note)';

foreach my $target ('flower (id, name)', 'part (id, name)', 'shop (id, town)')
{
	my $copy =
	  "COPY $target FROM PROGRAM 'printf \"%s,a\\n\" 88 188 288' (FORMAT csv)";

	same_answer($session, $_) foreach $copy, 'TABLE ' . $target =~ s/ .*//r;
}
same_answer($session, q{COPY flower (id) FROM PROGRAM 'seq 295 305'});
is($session->sql(q{COPY flower (id) TO PROGRAM 'cat >/dev/null'; SELECT 1}),
	1, 'COPY reads a view');

# A long load goes on as COPY, between the reads of other statements.
on_both(
	$session, 'CREATE FUNCTION peek(n int) RETURNS int STABLE LANGUAGE sql
	RETURN CASE WHEN n % 9000 = 0 THEN (SELECT min(id) FROM shop) END');
same_answers($session, <<'SQL');
INSERT INTO sale (id, shop, took) SELECT n, peek(n), n * interval '1 s' FROM generate_series(10001, 70000) n;
INSERT INTO sale (id) SELECT n FROM generate_series(70001, 150000) n UNION ALL SELECT 1 / 0;
INSERT INTO sale (id) SELECT least(n, 149990) FROM generate_series(70001, 150000) n;
DO $$ BEGIN DELETE FROM sale WHERE id = 10001; BEGIN INSERT INTO sale (id) SELECT n + 0 / (150000 - n) FROM generate_series(70001, 150000) n; EXCEPTION WHEN division_by_zero THEN END; END $$;
COPY sale (id) FROM PROGRAM 'seq 200001 260000';
SELECT count(*), sum(id), count(shop), sum(took) FROM sale;
SQL

# A local member has its defaults and foreign keys in a long load too.
$taipei->sql(
	'CREATE TABLE high (id int CHECK (id > 0), parent int, n int DEFAULT 2)');
link_to($session, $taipei);
$session->sql(
	q{CREATE TABLE low (n int DEFAULT 1, id int PRIMARY KEY CHECK (id <= 0), parent int REFERENCES low);
	SELECT ddb.create_partitioned_view('wide', 'low', 'taipei.high')});
my $load =
  'INSERT INTO wide (id, parent) SELECT n, %s FROM generate_series(-30000, 30000) n';
fails_with($session, sprintf($load, 'CASE n WHEN -5 THEN 1 END'), '23503');
$session->sql(sprintf $load, 0);
is($session->sql('SELECT count(*), sum(n) FROM wide'),
	'60001|90001', 'both members are loaded');

# Far partitions have rows at the same addresses.
$taipei->sql(
	'CREATE TABLE split (id int, n int) PARTITION BY LIST (id);
	CREATE TABLE split_1 PARTITION OF split FOR VALUES IN (1);
	CREATE TABLE split_2 PARTITION OF split FOR VALUES IN (2);
	INSERT INTO split VALUES (1, 0), (2, 0)');
$session->sql(
	'CREATE FOREIGN TABLE split (id int, n int) SERVER taipei;
	UPDATE split SET n = 1 + random() * 0 WHERE id = 1');
is($taipei->sql('SELECT sum(n) FROM split'), 1, 'one far partition is updated');

# Savepoints, and all or nothing.
$session->sql(
	'BEGIN; INSERT INTO flower (id) VALUES (89);
	SAVEPOINT a; INSERT INTO flower (id) VALUES (189), (289); ROLLBACK TO a;
	INSERT INTO flower (id) VALUES (289); COMMIT');
is($session->sql('SELECT sum(id) FROM flower WHERE id % 100 = 89'),
	378, 'a savepoint undoes far rows');
$session->sql('BEGIN; DELETE FROM flower; ROLLBACK');
isnt($taipei->sql('SELECT count(*) FROM flower_200'),
	0, 'ROLLBACK undoes far rows');

# A write to two members at one link misses all of a far transaction that commits meanwhile.
$taipei->sql(
	'CREATE TABLE jar_1 (id int CHECK (id = 1), n int); INSERT INTO jar_1 VALUES (1, 0);
	CREATE TABLE jar_3 (id int CHECK (id = 3), n int); INSERT INTO jar_3 VALUES (3, 0)'
);
link_to($session, $taipei);
$session->sql(
	q{CREATE TABLE jar_2 (id int CHECK (id = 2), n int); INSERT INTO jar_2 VALUES (2, 0);
	SELECT ddb.create_partitioned_view('jar', 'taipei.jar_1', 'jar_2', 'taipei.jar_3')}
);
my $far_rival = $taipei->session;
foreach my $sql ('UPDATE jar SET n = n + 1', 'DELETE FROM jar RETURNING id')
{
	$far_rival->sql(
		'BEGIN; UPDATE jar_1 SET n = n; INSERT INTO jar_1 VALUES (1, 9); INSERT INTO jar_3 VALUES (3, 9)'
	);
	my $rows = $session->sql('SELECT count(*) FROM jar');
	$session->start($sql);
	$taipei->poll_query_until('postgres',
		'SELECT count(*) > 0 FROM pg_locks WHERE NOT granted');
	$far_rival->sql('COMMIT');
	is($session->finish->{count}, $rows, "one snapshot: $sql");
}
is($session->attempt("UPDATE jar SET n = 0 WHERE $_->[0]")->{count},
	$_->[1], "members at one link, where $_->[0]")
  foreach [ 'n = 1', 0 ], [ 'id > 1', 1 ], [ 'id <> 2', 2 ];

# Two writers of one row queue, and neither update is lost.
my $rival = $london->session;
foreach my $id (2, 102)
{
	foreach my $set ('stock + 1', 'stock + 1 + random() * 0')
	{
		$session->sql("UPDATE flower SET stock = 0 WHERE id = $id");
		$session->sql("BEGIN; UPDATE flower SET stock = $set WHERE id = $id");
		$rival->start("UPDATE flower SET stock = $set WHERE id = $id");
		($id < 100 ? $london : $taipei)
		  ->poll_query_until('postgres',
			'SELECT count(*) > 0 FROM pg_locks WHERE NOT granted');
		$session->sql('COMMIT');
		$rival->finish;
		is($session->sql("SELECT stock FROM flower WHERE id = $id"),
			2, "both set $set for $id");
	}
}

# A writer that waits for a row which moves to an earlier member does not miss it silently.
sub after_move
{
	my ($from, $to, $write) = @_;

	$session->sql(
		"DELETE FROM flower WHERE id IN ($from, $to);
		INSERT INTO flower (id, name) VALUES ($from, 'mover');
		BEGIN; UPDATE flower SET id = $to WHERE id = $from");
	$rival->start($write);
	$rival->wait_until_blocked;
	$session->sql('COMMIT');

	my $result = $rival->finish;
	$session->sql("DELETE FROM flower WHERE id = $to");
	return $result->{sqlstate} eq '00000'
	  ? $result->{count}
	  : $result->{sqlstate};
}

is(after_move(170, 70, $_), '40001', $_)
  foreach q{UPDATE flower SET stock = 1 WHERE name = 'mover'},
  q{DELETE FROM flower WHERE name LIKE 'mov%' AND random() < 2},
  q{SELECT FROM flower WHERE name = 'mover' FOR UPDATE},
  q{DO $$ DECLARE c CURSOR FOR SELECT FROM flower WHERE name = 'mover' FOR UPDATE; BEGIN OPEN c; MOVE c; END $$},
  q{UPDATE flower SET stock = 1 WHERE name IN (SELECT 'mover' FROM note)};
is(after_move(270, 170, q{DELETE FROM flower WHERE name = 'mover'}),
	'40001', 'between links');
$session->sql(
	q{SELECT ddb.create_partitioned_view('fewer', 'flower_100', 'taipei.flower_200')}
);
is(after_move(170, 70, q{DELETE FROM fewer WHERE name = 'mover'}),
	'40001', 'through another view of both members');
is(after_move(170, 270, q{DELETE FROM fewer WHERE name = 'mover'}),
	0, 'a row that leaves that view is skipped');
$session->sql('DROP VIEW fewer');
is(after_move(170, 70, $_), 0, "one server would skip it too: $_")
  foreach 'UPDATE flower SET stock = 1 WHERE id = 170',
  q{UPDATE flower SET stock = 1 WHERE name = 'mover' AND id > 90},
  q{UPDATE flower SET stock = 1 WHERE id = (SELECT 170)},
  q{SELECT FROM flower WHERE name = 'mover' AND id > 90 FOR UPDATE},
  q{DELETE FROM flower WHERE id IN (69, 170) AND name = 'mover' AND random() < 2};

$session->sql(
	q{CREATE FUNCTION spy(id int) RETURNS bool STABLE LANGUAGE plpgsql
	AS 'BEGIN ASSERT id <> 70; RETURN true; END'});
is( after_move(170, 70, q{DELETE FROM flower WHERE name = 'mover' AND spy(id)}),
	'40001',
	'no function is shown a moved row, which row security may hide');

# A link that cannot prepare may be the only writer.
my $old = start_far('old', prepared => 0);
$old->sql('CREATE TABLE flower_400 (id int CHECK (id > 300), n int)');
link_to($session, $old);
$session->sql(
	q{CREATE TABLE flower_0 (id int CHECK (id <= 300), n int); CREATE SEQUENCE s START 301;
	SELECT ddb.create_partitioned_view('mixed', 'flower_0', 'old.flower_400')});
$session->sql(
	q{BEGIN; INSERT INTO mixed VALUES (nextval('s'), 1); SELECT FROM note FOR UPDATE; COMMIT}
);
fails_with($session, 'INSERT INTO mixed VALUES (1, 2), (302, 2)',
	'0A000', qr/link "old"/);
$session->sql('INSERT INTO mixed VALUES (1, 3)');
$session->sql('UPDATE mixed SET n = 4 WHERE n = 3');
is($session->sql('SELECT sum(n) FROM mixed'), 5, 'each wrote alone');

# A changed CHECK is noticed, and then no member answers.
$taichung->sql(
	'ALTER TABLE flower_300 DROP CONSTRAINT flower_300_id_check, ADD CHECK (id BETWEEN 201 AND 400)'
);
fails_with(
	$session, 'INSERT INTO flower (id) VALUES (287)',
	'55000', qr/CHECK.*taichung\.flower_300/);
is($taichung->sql('SELECT count(*) FROM flower_300 WHERE id = 287'),
	0, 'nothing was written');
fails_with(
	$rival, 'SELECT * FROM flower WHERE id = 1',
	'55000', qr/CHECK.*taichung\.flower_300/);
$session->sql(
	q{SELECT ddb.create_partitioned_view('flower', 'flower_100', 'taipei.flower_200', 'taichung.flower_300')}
);
is($rival->sql('INSERT INTO flower (id) VALUES (400) RETURNING id'),
	400, 'it is created again');

# Writing through a view takes the owner's rights on the member.
$session->sql(
	q{ALTER USER MAPPING FOR PUBLIC SERVER taipei OPTIONS (ADD password_required 'false');
	CREATE ROLE ann; GRANT USAGE ON SCHEMA taipei TO ann; GRANT CREATE ON SCHEMA public TO ann;
	GRANT SELECT ON flower_100, taipei.flower_200 TO ann; SET ROLE ann;
	SELECT ddb.create_partitioned_view('anns', 'flower_100', 'taipei.flower_200')}
);
fails_with($session, $_, '42501') foreach map {
	(   "INSERT INTO anns (id) VALUES ($_ + 95)",
		"UPDATE anns SET stock = 0 WHERE id = $_",
		"DELETE FROM anns WHERE id = $_ AND random() < 2")
} 2, 102;

# And not the caller's, unless the view says so.
$session->sql('RESET ROLE; GRANT ALL ON flower TO ann; SET ROLE ann');
my @local_writes = (
	'DELETE FROM flower WHERE id = 2 AND random() < 2',
	'INSERT INTO flower (id) VALUES (2)',
	'UPDATE flower SET stock = 0 WHERE id = 2');
is($session->attempt($_)->{count}, 1, "as the owner: $_") foreach @local_writes;
$session->sql(
	'RESET ROLE; ALTER VIEW flower SET (security_invoker); GRANT SELECT ON taichung.flower_300 TO ann; SET ROLE ann'
);
fails_with($session, $_, '42501', qr/flower_100/) foreach @local_writes;

done_testing();
