# Writes over links that meet their own effects, odd columns, and errors that come late.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Flowers;
use DDB::Link;
use PostgreSQL::Test::Utils;
use Test::More;

my ($london, $taipei, $taichung, $oracle) = start_flowers();
my $session = $london->session;

sub create_far_table
{
	my ($name, $sql) = @_;

	on_both($taipei, $sql);
	$session->sql(
		"IMPORT FOREIGN SCHEMA public LIMIT TO ($name) FROM SERVER taipei INTO public"
	);
	return;
}

# A statement does not see its own rows.
my $own_rows = <<'SQL';
WITH i AS (INSERT INTO @ (id) VALUES (181) RETURNING id) SELECT id FROM i UNION ALL SELECT id FROM @ WHERE id = 181;
WITH d AS (DELETE FROM @ WHERE id % 100 = 3 RETURNING id) SELECT (SELECT count(*) FROM d), (SELECT count(*) FROM @);
WITH u AS (UPDATE @ SET stock = 50 WHERE id % 100 = 4 RETURNING id, stock) SELECT u.stock, f.stock FROM u JOIN @ f USING (id);
WITH u AS (UPDATE @ SET stock = 51 WHERE id % 100 = 4 RETURNING id) UPDATE @ SET stock = 52 WHERE id IN (SELECT id + 1 FROM u);
WITH u AS (UPDATE @ SET stock = 53 WHERE id = 106 RETURNING id) UPDATE @ SET stock = 54 WHERE id IN (SELECT id FROM u);
WITH a AS (DELETE FROM @ WHERE id = 107), b AS (INSERT INTO note SELECT count(*) FROM @) SELECT 1;
WITH a AS (DELETE FROM @ WHERE id = 108), b AS (DELETE FROM @ WHERE id = 109) SELECT 1;
WITH a AS (INSERT INTO @ (id) VALUES (999)), b AS (DELETE FROM @ WHERE id = 111) SELECT 1;
WITH a AS (DELETE FROM @ WHERE id = 110 RETURNING *) INSERT INTO @ (id) SELECT id FROM a;
INSERT INTO @ (id) VALUES (182), (183) RETURNING id, (SELECT count(*) FROM @);
WITH m AS MATERIALIZED (TABLE @) UPDATE @ f SET stock = 60 WHERE id IN (112, 113) RETURNING (SELECT stock FROM m WHERE m.id = f.id);
UPDATE @ f SET stock = 0 WHERE id IN (112, 113) RETURNING (SELECT stock FROM @ g WHERE g.id = f.id);
SELECT sum(id), sum(stock), (SELECT sum(flower) FROM note) FROM @;
SQL
same_answers($session, $own_rows =~ s/@/$_/gr) foreach qw(flower part);
same_answer($session,
	'WITH d AS (DELETE FROM sale WHERE id > 2000 RETURNING id) SELECT count(*), sum(id) FROM (TABLE d UNION ALL SELECT id FROM sale) s'
);

# The second partition is taken to be small, and is written before its scan is read.
on_both($session,
	'INSERT INTO part (id, name) SELECT 150, n FROM generate_series(1, 3000) n'
);
same_answer($session, $_)
  foreach (
	'INSERT INTO part (id, weight) SELECT 150, 9 FROM part WHERE id % 149 = 1 RETURNING id',
	'SELECT count(*) FROM part');

# A far foreign key's action changes rows that the statement has yet to write.
create_far_table(
	'tree',
	'CREATE TABLE tree (id int PRIMARY KEY, up int REFERENCES tree ON DELETE SET NULL ON UPDATE CASCADE);
	INSERT INTO tree SELECT n, nullif(n - 1, 0) FROM generate_series(1, 9) n');
same_answers($session, <<'SQL');
UPDATE tree SET id = id + 10 + (random() * 0)::int RETURNING id;
DELETE FROM tree WHERE id < 15 + random() * 0;
TABLE tree;
SQL

# It acts only once a DELETE has had all its rows.
create_far_table(
	'vine',
	'CREATE TABLE vine (id int PRIMARY KEY, up int REFERENCES vine ON DELETE CASCADE, twin int REFERENCES vine);
	CREATE INDEX ON vine (up); CREATE INDEX ON vine (twin);
	INSERT INTO vine SELECT n, nullif(n / 2, 0), CASE n WHEN 3 THEN 2 END FROM generate_series(1, 1500) n'
);
same_answers($session, <<'SQL');
DELETE FROM vine USING note WHERE id = flower AND flower > 40 AND body <> 'again' RETURNING id, up, body;
DELETE FROM vine WHERE id % 5 = 0 AND id > 5 AND random() < 2 RETURNING 1;
DELETE FROM vine WHERE random() < 2;
SQL

# A far trigger changes later rows too, and another skips rows.
create_far_table(
	'chain',
	q{CREATE TABLE chain (id int PRIMARY KEY, n int DEFAULT 0, note text, facts json);
	INSERT INTO chain SELECT generate_series(1, 3);
	CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS
	'BEGIN UPDATE chain SET n = n + 1 WHERE id = new.id + 1; RETURN NULL; END';
	CREATE TRIGGER pass_on AFTER UPDATE OF note ON chain FOR EACH ROW EXECUTE FUNCTION pass_on();
	CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
	CREATE TRIGGER skip BEFORE INSERT ON chain FOR EACH ROW WHEN (new.id % 3 = 0) EXECUTE FUNCTION skip()}
);
fails_with($session,
	q{UPDATE chain SET note = 'a', n = n + 1 WHERE random() < 2},
	'0A000', qr/far trigger/);
same_answers($session, <<'SQL');
UPDATE chain SET note = 'b', facts = '{}' WHERE random() < 2;
TABLE chain;
COPY chain (id) FROM PROGRAM 'seq 10 20';
COPY chain (id) FROM PROGRAM 'seq 100 40000';
SQL

# A cursor shows the link as it was when declared.
same_answer(
	$session,
	"BEGIN; DECLARE c CURSOR FOR $_; SAVEPOINT a; DELETE FROM sale; ROLLBACK TO a;
	DELETE FROM flower; DELETE FROM part; DELETE FROM sale; FETCH ALL c; ROLLBACK"
  )
  foreach 'SELECT id FROM sale WHERE id < 9', 'SELECT count(*) FROM flower',
  'SELECT id FROM part WHERE id % 50 = 1',
  'SELECT count(*) FROM sale JOIN shop ON shop.id = shop',
  'SELECT flower, (SELECT count(*) FROM sale) FROM note',
  'SELECT id FROM sale WHERE id < (SELECT count(*) FROM note)',
  'SELECT id FROM part WHERE id = (SELECT count(*) + 100 FROM note)',
  'SELECT id FROM flower WHERE id > (SELECT max(flower) - 200 FROM note JOIN sale USING (flower))',
  'SELECT id FROM flower WHERE id = 120 FOR UPDATE',
  'SELECT flower, (SELECT count(*) FROM sale WHERE sale.flower = note.flower) FROM note',
  'SELECT flower, (SELECT name FROM flower f WHERE f.id = note.flower) FROM note',
  'SELECT flower, (SELECT id FROM sale WHERE id > note.flower AND shop = 3 ORDER BY id LIMIT 1) FROM note',
  'SELECT flower, s.* FROM note, LATERAL (SELECT sum(amount) FROM sale JOIN shop ON shop.id = shop WHERE sale.id < note.flower) s',
  'SELECT flower, (SELECT max(id) FROM sale WHERE id < (SELECT count(*) FROM note)) FROM note';
same_answers($session, <<'SQL');
BEGIN;
CREATE FUNCTION spoil(n int) RETURNS int LANGUAGE sql AS 'UPDATE sale SET amount = n WHERE id < 400; SELECT 1';
SELECT (SELECT amount FROM sale WHERE id = note.flower), spoil(length(body)) FROM note;
DO $$ DECLARE r record; BEGIN FOR r IN SELECT (SELECT sum(amount) FROM sale WHERE id < n) FROM generate_series(1, 80) n LOOP
	BEGIN UPDATE sale SET amount = r.sum % 1000 WHERE id < 99; PERFORM 1 / (r.sum % 3); EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$;
SELECT sum(amount) FROM sale;
SELECT (SELECT sum(amount) FROM sale WHERE id < note.flower), spoil(length(body)) FROM note;
ROLLBACK;
SQL

# Nor does a statement see what far triggers write, or lose its place in a rollback.
create_far_table(
	'bell',
	q{CREATE TABLE bell (n int);
	CREATE FUNCTION ring() RETURNS trigger LANGUAGE plpgsql AS
	'BEGIN UPDATE sale SET amount = amount + 1 WHERE id < 400; RETURN NULL; END';
	CREATE TRIGGER ring AFTER INSERT ON bell FOR EACH ROW EXECUTE FUNCTION ring()}
);
same_answers($session, <<'SQL');
BEGIN;
CREATE FUNCTION toll() RETURNS int LANGUAGE sql AS 'INSERT INTO bell VALUES (1) RETURNING n';
SELECT (SELECT sum(amount) FROM sale WHERE id < note.flower), toll() FROM note;
SELECT (SELECT amount FROM sale WHERE id = note.flower FOR SHARE), toll() FROM note;
INSERT INTO bell VALUES (1), (2) RETURNING (SELECT sum(amount) FROM sale WHERE id < n * 9);
ROLLBACK;
SQL
same_answer(
	$session,
	'BEGIN; DECLARE c CURSOR FOR SELECT (SELECT count(*) FROM sale WHERE id > n) FROM generate_series(1, 3) n;
	SAVEPOINT a; SELECT FROM shop; MOVE c; ROLLBACK TO a; FETCH ALL c; ROLLBACK');

# The login has no rights on the far partition.
$taipei->sql(
	'CREATE TABLE split (id int) PARTITION BY LIST (id); CREATE TABLE split_1 PARTITION OF split DEFAULT;
	INSERT INTO split VALUES (1); CREATE ROLE clerk LOGIN; GRANT ALL ON split TO clerk'
);
$session->sql("SELECT ddb.link('clerk', '" . $taipei->conninfo =~
	  s/user=\w+/user=clerk/r =~ s/'/''/gr . "')");
is( $session->sql('UPDATE clerk.split SET id = 2 + random() * 0 RETURNING id'),
	2, 'rights on the parent are enough');

# Columns whose types or values only the far end has.
create_far_table(
	'odd',
	q{CREATE TYPE mood AS ENUM ('a', 'b'); CREATE DOMAIN code AS varchar(5) NOT NULL DEFAULT 'd';
	CREATE TABLE odd (id int GENERATED ALWAYS AS IDENTITY, m mood, ms mood[], c code, cs code[], t text,
		g int GENERATED ALWAYS AS (id * 2) STORED)});
same_answers($session, <<'SQL');
INSERT INTO odd (m, ms, cs) VALUES ('a', '{a}', '{x}'), (NULL, NULL, NULL) RETURNING *;
INSERT INTO odd (id) VALUES (5);
INSERT INTO odd (id) OVERRIDING SYSTEM VALUE VALUES (50) RETURNING id, g;
UPDATE odd SET id = DEFAULT WHERE id = 50 RETURNING id, g;
UPDATE odd SET m = 'b', ms = '{b}' WHERE id = 1 RETURNING m, ms;
UPDATE odd SET ms = '{a,b}', t = repeat(md5(id::text), 100000) WHERE random() < 2 RETURNING ms, md5(t);
UPDATE odd SET c = NULL;
SQL

# Two members at one link take turns at its connection, also with an exception block between.
my $columns =
  'id int PRIMARY KEY, t text, g int GENERATED ALWAYS AS (id + 1) STORED';
$taipei->sql("CREATE TABLE third_$_ ($columns, CHECK (id % 3 = $_))")
  foreach 0, 1;
link_to($session, $taipei);
$session->sql(
	"CREATE TABLE third_2 ($columns, CHECK (id % 3 = 2));
	SELECT ddb.create_partitioned_view('thirds', 'taipei.third_0', 'taipei.third_1', 'third_2')"
);
$oracle->sql("CREATE TABLE thirds ($columns)");
on_both(
	$session,
	q{CREATE FUNCTION guarded(n int) RETURNS int STABLE LANGUAGE plpgsql AS
	'BEGIN PERFORM 1 / (id - id) FROM shop; RETURN n; EXCEPTION WHEN OTHERS THEN RETURN n; END'}
);
same_answers($session, <<'SQL');
INSERT INTO thirds (id, t) SELECT CASE n % 9000 WHEN 0 THEN guarded(n) ELSE n END, repeat('x', 50) FROM generate_series(9, 60000) n;
UPDATE thirds SET id = id + 60001 WHERE id < 4000;
UPDATE thirds SET id = 1, g = 1 WHERE id = 6000;
UPDATE thirds SET id = 1, g = DEFAULT WHERE id = 6000 RETURNING g;
COPY thirds FROM PROGRAM 'printf "%s,a\n" 2 3 4' (FORMAT csv);
SELECT count(*), sum(id), sum(g) FROM thirds;
DELETE FROM thirds WHERE id <> 3;
COPY thirds TO STDOUT;
INSERT INTO thirds VALUES (2);
SQL
$session->sql('ALTER TABLE third_2 ADD extra int DEFAULT 4');
fails_with(
	$session, 'UPDATE thirds SET id = 1 WHERE id = 2',
	'55000', qr/third_2, which has columns that the view lacks/);

# A statement that fails has written nothing.
$session->sql('SET client_encoding = LATIN1');
fails_with($session, $_, '22P05')
  foreach q{INSERT INTO shop (id, town) VALUES (50, U&'\4e2d') RETURNING town},
  q{UPDATE shop SET id = 50, town = U&'\4e2d' WHERE id = 1 RETURNING town};
$session->sql('RESET client_encoding');
fails_with($session, "INSERT INTO shop (id) VALUES (50) RETURNING $_",
	'0A000', qr/system column/)
  foreach qw(xmin ctid);
fails_with($session, 'INSERT INTO shop (id) VALUES (50) \; SELECT 1 / 0',
	'22012');
$session->sql(
	'BEGIN; INSERT INTO shop (id) VALUES (40); SAVEPOINT a; SET LOCAL statement_timeout = 300'
);
fails_with($session,
	'INSERT INTO shop (id) SELECT generate_series(50, 100000000)', '57014');
$session->sql('ROLLBACK TO a; COMMIT');
is($taipei->sql('SELECT max(id) FROM shop'),
	40, 'only the row before the savepoint is stored');

my $script = $london->basedir . '/pipeline';
append_to_file($script,
	"\\startpipeline\nINSERT INTO shop (id) VALUES (50);\nSELECT 1 / 0;\n\\endpipeline\n"
);
command_fails_like(
	[ qw(pgbench -n -t 1 -M extended -f), $script, $london->conninfo ],
	qr/division by zero/,
	'a pipeline fails');
is($taipei->sql('SELECT max(id) FROM shop'),
	40, 'its first statement is undone');

# Commits leave nothing behind in a procedure's memory.
$session->sql(
	q{DO $$ BEGIN
		FOR i IN 1..200 LOOP UPDATE flower SET stock = i WHERE id IN (1, 101); COMMIT; END LOOP;
		CREATE TABLE used AS SELECT sum(used_bytes) FROM pg_backend_memory_contexts WHERE name = 'SPI Proc';
	END $$});
cmp_ok($session->sql('TABLE used'),
	'<', 50_000, 'a procedure that commits does not grow');

SKIP:
{
	skip 'RETURNING OLD needs PostgreSQL 18', 1
	  if $london->sql('SHOW server_version_num') < 180000;
	on_both($session, 'DELETE FROM shop WHERE id > 12');
	same_answers($session, <<'SQL');
UPDATE shop SET town = 'q' WHERE id = 1 RETURNING old.town, new.town;
UPDATE shop SET town = 'r' WHERE id = 1 + random() * 0 RETURNING old.*, new.town;
DELETE FROM shop WHERE id = 2 RETURNING old.town, new.town;
UPDATE part SET stock = 99 WHERE id IN (30, 130) RETURNING old.stock, new.stock;
DELETE FROM part WHERE id IN (32, 132) RETURNING old.id, new.id;
UPDATE flower SET stock = 99 WHERE id IN (30, 130) RETURNING old.stock, new.stock;
UPDATE flower SET id = id + 154 WHERE id IN (31, 131) RETURNING old, new;
DELETE FROM flower WHERE id IN (32, 132) RETURNING old.id, new.id, new;
INSERT INTO flower (id) VALUES (32), (132) RETURNING old.id, new.id, old;
UPDATE flower SET stock = 98 WHERE id IN (30, 130) RETURNING WITH (OLD AS o) o.stock, (SELECT o.stock + new.stock);
UPDATE flower SET id = 187 WHERE id = 33 RETURNING old.name;
SQL
}

done_testing();
