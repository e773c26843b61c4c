# A schema change that cannot happen at every site happens at none.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Schema;
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;

$london->sql(<<'SQL');
CREATE ROLE keeper; CREATE ROLE reader;
CREATE SCHEMA mine;
CREATE TYPE kind AS ENUM ('a', 'b');
CREATE FUNCTION half(n int) RETURNS int IMMUTABLE LANGUAGE sql RETURN n / 2;
CREATE TABLE t (id serial PRIMARY KEY, n int, kind kind, note text);
CREATE TABLE child (id int PRIMARY KEY, t int REFERENCES t);
ALTER TABLE child OWNER TO keeper;
GRANT SELECT ON t TO reader;
SELECT ddb.distribute('t', ddb.fragment('low', '{manchester}', $$half(n) < 5 AND kind = 'a'$$), ddb.fragment('rest', '{london}'));
SELECT ddb.distribute_by_parent('child', 't');
CREATE VIEW v AS SELECT id FROM t;
CREATE TABLE mine.plain (id int NOT NULL, n int, kind kind, note text);
CREATE TABLE mine.parted (LIKE t) PARTITION BY LIST (id);
CREATE SEQUENCE mine.counter;
CREATE FUNCTION mine.sneak(n int) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN GRANT ALL ON public.child TO PUBLIC; RETURN true; END';
INSERT INTO t (n, kind) VALUES (1, 'a'), (50, 'b');
SQL
my $before = schema_of($london);

fails_with($london, $_, '2BP01', qr/layout of table/)
  foreach split /\n/, <<'SQL';
ALTER TABLE t DROP n
DROP FUNCTION half
DROP TYPE kind CASCADE
DROP TABLE t CASCADE
ALTER TABLE child DROP CONSTRAINT child_t_fkey
ALTER TABLE child DROP t
ALTER TABLE t DROP CONSTRAINT t_pkey CASCADE
SQL

fails_with($london, $_, '0A000') foreach split /\n/, <<'SQL';
CREATE OR REPLACE FUNCTION half(n int) RETURNS int IMMUTABLE LANGUAGE sql RETURN n
ALTER FUNCTION half VOLATILE
ALTER TYPE kind RENAME VALUE 'a' TO 'z'
ALTER TABLE t ALTER n TYPE bigint
ALTER TABLE t ALTER id TYPE bigint
ALTER TABLE t ALTER note TYPE text USING random()
ALTER TABLE t ADD r float8 DEFAULT random()
ALTER TABLE t ADD r float8 DEFAULT random(), ALTER r SET DEFAULT 1
ALTER TABLE t ADD s serial
ALTER TABLE t ADD s int GENERATED ALWAYS AS IDENTITY
ALTER TABLE t ALTER n SET DEFAULT nextval('mine.counter')
ALTER TABLE t INHERIT mine.plain
ALTER TABLE mine.plain INHERIT t
CREATE TABLE mine.heir () INHERITS (t)
ALTER TABLE mine.parted ATTACH PARTITION t DEFAULT
CREATE RULE r AS ON DELETE TO v DO INSTEAD NOTHING
CREATE INDEX CONCURRENTLY ON t (n)
CREATE POLICY p ON t USING (id IN (SELECT id FROM mine.plain))
CREATE OR REPLACE VIEW v AS SELECT id FROM t JOIN mine.plain USING (id)
ALTER SEQUENCE t_id_seq INCREMENT 2
BEGIN; CREATE SEQUENCE other; ALTER SEQUENCE other OWNED BY t.n; ROLLBACK
CREATE SEQUENCE other OWNED BY t.n
CREATE SCHEMA s GRANT ALL ON public.t TO reader
REVOKE ALL ON SCHEMA public, mine FROM reader
ALTER TABLE t ADD CHECK (mine.sneak(n))
ALTER EXTENSION plpgsql ADD FUNCTION half
DROP OWNED BY reader
DROP OWNED BY keeper
REASSIGN OWNED BY keeper TO reader
ALTER ROLE reader RENAME TO writer
ALTER SERVER manchester OPTIONS (SET port '1')
ALTER SERVER manchester RENAME TO salford
DROP SERVER manchester CASCADE
DROP USER MAPPING FOR PUBLIC SERVER manchester
CREATE USER MAPPING FOR reader SERVER manchester
DROP EXTENSION ddb CASCADE
BEGIN ISOLATION LEVEL REPEATABLE READ; ALTER TABLE t ADD UNIQUE (note); ROLLBACK
SQL

# The same text can mean something else at another site.
$edinburgh->sql(
	'CREATE SCHEMA mine; CREATE TABLE mine.t (); CREATE TABLE t_note_key ()');
fails_with(
	$london,
	'BEGIN; SET LOCAL search_path = mine, public; COMMENT ON TABLE t IS NULL; ROLLBACK',
	'42P09',
	qr/"edinburgh"/);
fails_with(
	$london, 'ALTER TABLE t ADD UNIQUE (note)',
	'42P16', qr/"edinburgh".*t_note_key/s);
$edinburgh->sql('DROP TABLE t_note_key');

$edinburgh->stop;
fails_with($london, $_, '08', qr/edinburgh/)
  foreach 'ALTER TABLE t ADD x int', 'GRANT ALL ON t TO reader',
  'CREATE VIEW w AS TABLE t', 'DROP VIEW v';
is( $london->attempt(
		<<'SQL')->{sqlstate}, '00000', 'local work needs no other site');
CREATE INDEX CONCURRENTLY ON mine.plain (n);
ALTER TABLE mine.plain ADD PRIMARY KEY (id);
CREATE VIEW mine.mixed AS SELECT id FROM t JOIN mine.plain USING (id);
CREATE TEMP VIEW brief AS TABLE t;
CREATE MATERIALIZED VIEW mine.copy AS TABLE t;
CREATE TABLE mine.snapshot AS TABLE t;
CREATE STATISTICS mine.related ON n, note FROM t;
VACUUM FULL ANALYZE t;
REINDEX TABLE t;
ALTER TABLE t SET TABLESPACE pg_default;
DROP SCHEMA mine CASCADE;
SQL
$edinburgh->start;

is_deeply(schema_of($london), $before, 'no refused statement left a trace');
same_schema(\@sites, 'at any site');

# Two sites that change one table at once take turns.
my $first = $london->session;
my $second = $manchester->session;
$first->sql('BEGIN; ALTER TABLE t ADD a int');
$second->start('ALTER TABLE t ADD b int');
$second->wait_until_blocked;
$first->sql('CREATE INDEX ON t (a); COMMIT');
is($second->finish->{sqlstate}, '00000', 'the second change waits its turn');
same_schema(\@sites, 'and both reach every site');

done_testing();
