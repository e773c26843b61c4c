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
CREATE TABLE cascaded (t int REFERENCES child ON DELETE CASCADE);
ALTER TABLE child OWNER TO keeper;
GRANT SELECT ON t TO reader;
SELECT ddb.distribute('t', ddb.fragment('low', '{manchester}', $$half(n) < 5 AND kind = 'a'$$), ddb.fragment('rest', '{london}'));
SELECT ddb.distribute_by_parent('child', 't');
CREATE VIEW v AS SELECT id FROM t;
CREATE TABLE mine.plain (id int NOT NULL, n int, kind kind, note text);
CREATE TABLE mine.parted (LIKE t) PARTITION BY LIST (id);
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
ALTER TABLE t INHERIT mine.plain
ALTER TABLE mine.plain INHERIT t
CREATE TABLE mine.heir () INHERITS (t)
ALTER TABLE mine.parted ATTACH PARTITION t DEFAULT
CREATE SCHEMA s GRANT ALL ON public.t TO reader
REVOKE ALL ON SCHEMA public, mine FROM reader
ALTER TABLE t ADD x bool DEFAULT mine.sneak(1)
ALTER EXTENSION plpgsql ADD FUNCTION half
ALTER SERVER manchester OPTIONS (SET port '1')
ALTER SERVER manchester RENAME TO salford
DROP SERVER manchester CASCADE
DROP USER MAPPING FOR PUBLIC SERVER manchester
CREATE USER MAPPING FOR reader SERVER manchester
ALTER TABLE t ADD x int, SET TABLESPACE pg_default
CREATE RULE r AS ON DELETE TO cascaded DO INSTEAD NOTHING
BEGIN ISOLATION LEVEL REPEATABLE READ; ALTER TABLE t ALTER n TYPE bigint; ROLLBACK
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
CREATE TABLE mine.snapshot AS TABLE t;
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
