# A schema change made at any site happens at all of them, as on one server.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Schema;
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;
my $oracle = start_oracle();

# Each statement ends as on one server, and all sites have one schema after.
sub change
{
	my ($site, $name, $script) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	same_answer($site, $_) foreach $script =~ /\s*(.+?);$/gms;
	return same_schema(\@sites, $name);
}

on_both($london, <<'SQL');
CREATE SCHEMA shop;
CREATE TYPE shop.grade AS ENUM ('low', 'high');
CREATE FUNCTION shop.area(code text) RETURNS text IMMUTABLE LANGUAGE sql RETURN upper(left(code, 1));
CREATE TABLE shop.part (id int PRIMARY KEY, code text, grade shop.grade, size int, note varchar(5));
CREATE TABLE shop.bolt (id int PRIMARY KEY, part int REFERENCES shop.part, spare int);
INSERT INTO shop.part VALUES (1, 'm1', 'low', 1, 'a'), (2, 'e1', 'high', 1, 'A'), (3, 'l1', 'low', NULL, NULL), (4, 'm2', 'low', NULL, 'b');
INSERT INTO shop.bolt VALUES (1, 1, 2), (2, 2, 3), (3, 3, 9);
SQL
$london->sql(<<'SQL');
SELECT ddb.distribute('shop.part', ddb.fragment('m', '{manchester,london}', $$shop.area(code) = 'M'$$),
	ddb.fragment('e', '{edinburgh}', $$shop.area(code) = 'E' AND grade = 'high'$$), ddb.fragment('rest', '{london}'));
SELECT ddb.distribute_by_parent('shop.bolt', 'shop.part');
SQL
on_both($edinburgh, 'SET search_path = shop; SET datestyle = DMY');

change($edinburgh, 'columns', <<'SQL');
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
ALTER TABLE part ADD made date NOT NULL DEFAULT '03/02/2001', ADD weight positive DEFAULT 2;
ALTER TABLE part ADD twice int GENERATED ALWAYS AS (size * 2) STORED;
ALTER TABLE part ALTER made SET DEFAULT current_date, ALTER made DROP NOT NULL;
ALTER TABLE part ALTER size SET NOT NULL;
ALTER TABLE part ALTER code SET NOT NULL, ALTER note TYPE text;
ALTER TABLE part ADD CHECK (id <> 1);
ALTER TABLE part ADD CHECK (id > 0);
ALTER DOMAIN positive ADD CHECK (VALUE > 2);
ALTER DOMAIN positive ADD CHECK (VALUE < 9);
ALTER TABLE part DROP twice;
COMMENT ON COLUMN part.made IS 'when';
BEGIN;
ALTER TABLE part DROP weight;
ROLLBACK;
DO $$ BEGIN ALTER TABLE part ADD colour text; END $$;
SELECT * FROM part;
SQL

change($edinburgh, 'unique keys', <<'SQL');
ALTER TABLE part ADD UNIQUE (size);
CREATE UNIQUE INDEX ON part (lower(note));
CREATE UNIQUE INDEX ON part (size) NULLS NOT DISTINCT WHERE id > 2;
CREATE UNIQUE INDEX ON part (size) WHERE id > 1;
ALTER TABLE part ADD UNIQUE (note);
ALTER TABLE part ALTER note TYPE text USING lower(note);
INSERT INTO part (id, code, note) VALUES (5, 'l2', 'A');
ALTER TABLE part DROP CONSTRAINT part_note_key;
CREATE INDEX ON part (made);
CREATE INDEX IF NOT EXISTS part_made_idx ON part (made);
ALTER INDEX part_made_idx RENAME TO by_day;
DROP INDEX part_size_idx;
SQL

change($edinburgh, 'foreign keys', <<'SQL');
ALTER TABLE bolt ADD FOREIGN KEY (spare) REFERENCES part;
ALTER TABLE bolt ADD FOREIGN KEY (spare) REFERENCES part NOT VALID;
ALTER TABLE bolt VALIDATE CONSTRAINT bolt_spare_fkey;
UPDATE bolt SET spare = 1 WHERE spare = 9;
ALTER TABLE bolt VALIDATE CONSTRAINT bolt_spare_fkey;
ALTER TABLE bolt ADD other int DEFAULT 99 REFERENCES part;
ALTER TABLE bolt ADD other int DEFAULT 2 REFERENCES part;
CREATE TABLE review (id serial, part int REFERENCES part);
INSERT INTO review (part) VALUES (99);
CREATE TABLE wish (part int);
INSERT INTO wish VALUES (1), (99);
ALTER TABLE wish ADD FOREIGN KEY (part) REFERENCES part;
DELETE FROM wish WHERE part = 99;
ALTER TABLE wish ADD FOREIGN KEY (part) REFERENCES part;
CREATE TABLE maker (id int PRIMARY KEY);
INSERT INTO maker VALUES (7);
ALTER TABLE part ADD maker int DEFAULT 7 REFERENCES maker;
SQL
same_answer($manchester, 'DELETE FROM shop.maker');
same_answer($manchester, 'TABLE shop.wish');

on_both($edinburgh, 'CREATE ROLE clerk; CREATE ROLE boss; CREATE ROLE ann');
change($edinburgh, 'views, functions and rights', <<'SQL');
CREATE FUNCTION big(n int) RETURNS boolean LANGUAGE sql AS 'SELECT n > 2';
CREATE VIEW large AS SELECT id FROM part WHERE big(id);
CREATE OR REPLACE VIEW large AS SELECT id, code FROM part WHERE big(id);
CREATE OR REPLACE FUNCTION big(n int) RETURNS boolean LANGUAGE sql AS 'SELECT n > 1';
ALTER FUNCTION big STABLE;
ALTER VIEW large SET (security_barrier);
CREATE SCHEMA report CREATE VIEW tally AS SELECT count(*) FROM shop.large;
GRANT USAGE, CREATE ON SCHEMA shop, report TO clerk;
REVOKE CREATE ON SCHEMA shop FROM clerk, ann;
GRANT SELECT, DELETE ON ALL TABLES IN SCHEMA shop TO clerk;
REVOKE DELETE ON part FROM clerk;
GRANT UPDATE (note) ON part TO clerk;
REVOKE ALL ON FUNCTION big FROM PUBLIC;
ALTER TABLE review OWNER TO boss;
ALTER TYPE grade OWNER TO boss;
ALTER TABLE part ENABLE ROW LEVEL SECURITY;
CREATE POLICY low ON part TO clerk USING (grade = 'low');
ALTER POLICY low ON part USING (grade = 'low' AND id > 1);
CREATE POLICY none ON part AS RESTRICTIVE USING (false);
DROP POLICY none ON part;
GRANT clerk TO ann;
SQL
on_both($manchester, 'SET ROLE ann');
same_answer($manchester, $_)
  foreach 'SELECT id FROM shop.part', 'DELETE FROM shop.part';
on_both($manchester, 'RESET ROLE');
on_both($edinburgh, 'REVOKE clerk FROM ann');
on_both($manchester, 'SET ROLE ann');
same_answer($manchester, 'SELECT id FROM shop.part');
on_both($manchester, 'RESET ROLE');
same_answer($manchester, 'TABLE report.tally');

change($edinburgh, 'renames', <<'SQL');
ALTER TYPE grade ADD VALUE 'middle' BEFORE 'high';
ALTER TABLE part RENAME code TO "Post Code";
ALTER FUNCTION area RENAME TO region;
ALTER TYPE grade RENAME TO quality;
ALTER TABLE bolt RENAME CONSTRAINT bolt_part_fkey TO belongs;
ALTER TABLE part RENAME TO piece;
CREATE SCHEMA attic;
ALTER FUNCTION region SET SCHEMA attic;
ALTER TABLE review SET SCHEMA attic;
ALTER SCHEMA shop RENAME TO store;
RESET search_path;
SQL
change($manchester, 'renamed objects are still shared', <<'SQL');
INSERT INTO store.piece (id, "Post Code", grade) VALUES (6, 'e2', 'high'), (7, 'm3', 'middle');
INSERT INTO store.bolt VALUES (6, 6);
SELECT id FROM store.piece WHERE attic.region("Post Code") = 'E';
ALTER TYPE store.quality ADD VALUE 'best';
COMMENT ON FUNCTION attic.region IS 'first letter';
SQL
is_sound($london, 'store.piece', 'store.bolt');

$london->sql('ALTER SEQUENCE attic.review_id_seq RESTART WITH 5000');
is($_->sql(q{SELECT nextval('attic.review_id_seq') >= 5000}),
	't', $_->name . ' goes on from RESTART')
  foreach @sites;
$london->sql(<<'SQL');
CREATE TABLE ticket (id int GENERATED BY DEFAULT AS IDENTITY);
SELECT ddb.distribute_by_hash('ticket', 'id');
ALTER TABLE ticket ALTER id RESTART WITH 700;
SQL
is($manchester->sql('INSERT INTO ticket DEFAULT VALUES RETURNING id >= 700'),
	't', 'an identity column restarts');
$london->sql('TRUNCATE ticket RESTART IDENTITY');
$_->sql('INSERT INTO ticket SELECT FROM generate_series(1, 20)') foreach @sites;
is($london->sql('SELECT count(*), count(DISTINCT id) FROM ticket'),
	'60|60', 'values are still unique after RESTART IDENTITY');
$london->sql('DROP TABLE ticket');

# A temporary table hides the global one; statements may name both kinds.
change($london, 'truncate and drop', <<'SQL');
SET search_path = store;
CREATE TEMP TABLE wish (a int);
ALTER TABLE wish ADD b int;
TRUNCATE wish;
TABLE store.wish;
TRUNCATE wish, store.wish;
TABLE store.wish;
DROP TABLE wish, store.wish;
TRUNCATE piece;
TRUNCATE piece CASCADE;
TABLE bolt;
DROP TYPE positive CASCADE;
DROP FUNCTION big;
DROP FUNCTION big CASCADE;
SELECT to_regclass('report.tally');
DROP TABLE maker CASCADE;
SQL
change(
	$manchester,
	'dropped schemas',
	'DROP SCHEMA store, attic, report CASCADE;');
is( $_->sql(
		q{SELECT (SELECT count(*) FROM ddb.layout_catalog), (SELECT count(*) FROM ddb.sequence_catalog),
			(SELECT count(*) FROM ddb.view_catalog), (SELECT string_agg(label, ',') FROM ddb.object_catalog)}
	),
	'0|0|0|SCHEMA public',
	$_->name . ' forgets what was dropped') foreach @sites;

done_testing();
