# A table that becomes global brings to every site all that it depends on.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Schema;
use Test::More;

my @sites = start_sites();
my ($london, $manchester, $edinburgh) = @sites;
federate($london, $manchester);

$_->sql(
	'CREATE ROLE nosy; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO nosy')
  foreach $manchester, $edinburgh;
$london->sql(<<'SQL');
CREATE ROLE keeper; CREATE ROLE "Day Staff"; CREATE ROLE ann LOGIN CREATEDB IN ROLE "Day Staff";
CREATE ROLE temp_worker;
CREATE SCHEMA mine;
CREATE SCHEMA "Zoo Park" AUTHORIZATION keeper;
GRANT USAGE ON SCHEMA "Zoo Park" TO "Day Staff";
CREATE EXTENSION citext;
SET search_path = "Zoo Park", public;
CREATE COLLATION bytewise (locale = 'C');
CREATE TYPE diet AS ENUM ('meat', 'it''s green');
CREATE FUNCTION is_sane(n numeric) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN n < 9000; END';
CREATE DOMAIN kilos AS numeric(6,1) DEFAULT 1 NOT NULL CONSTRAINT sane CHECK (is_sane(VALUE));
ALTER DOMAIN kilos ADD CONSTRAINT heavy CHECK (VALUE > 0) NOT VALID;
CREATE TYPE spot AS (x int, label text COLLATE bytewise, diets diet[]);
CREATE TYPE span AS RANGE (subtype = float8, subtype_diff = float8mi);
CREATE FUNCTION near(a int, b int) RETURNS boolean IMMUTABLE LANGUAGE sql RETURN abs(a - b) < 2;
CREATE OPERATOR ~~~ (function = near, leftarg = int, rightarg = int);
CREATE FUNCTION rank_of(diet) RETURNS int IMMUTABLE LANGUAGE sql RETURN CASE $1 WHEN 'meat' THEN 1 ELSE 2 END;
CREATE CAST (diet AS int) WITH FUNCTION rank_of(diet);
CREATE AGGREGATE product(numeric) (sfunc = numeric_mul, stype = numeric, initcond = '1');
CREATE SEQUENCE tag AS int START 100 INCREMENT 5 MINVALUE 50;

CREATE TABLE pen (scrap int, id serial PRIMARY KEY, place spot, hours span, closed span_multirange);
ALTER TABLE pen DROP COLUMN scrap;
CREATE TABLE "Animal" (
	id bigint GENERATED ALWAYS AS IDENTITY CONSTRAINT "Animal's key" PRIMARY KEY,
	pen int REFERENCES pen ON DELETE SET NULL DEFERRABLE,
	mother bigint,
	nick citext NOT NULL,
	note text COLLATE bytewise DEFAULT E'back\\slash',
	diet diet, weight kilos, tag int DEFAULT nextval('tag'),
	grams numeric GENERATED ALWAYS AS (weight * 1000) STORED,
	born timestamptz DEFAULT '2020-01-02 03:04+05',
	UNIQUE NULLS NOT DISTINCT (nick, pen), CHECK (diet::int > 0)) WITH (fillfactor = 70);
ALTER TABLE "Animal" ADD FOREIGN KEY (mother) REFERENCES "Animal" NOT VALID,
	ADD CHECK (tag > 1) NOT VALID, ALTER note SET STORAGE EXTERNAL, ALTER note SET STATISTICS 7,
	REPLICA IDENTITY FULL, OWNER TO keeper, ENABLE ROW LEVEL SECURITY;
ALTER TABLE "Animal" RENAME nick TO nickname;
CREATE INDEX ON "Animal" (lower(note)) INCLUDE (tag) WHERE is_sane(weight);
CREATE FUNCTION is_grown("Animal") RETURNS boolean IMMUTABLE LANGUAGE sql RETURN $1.weight > 5;
CREATE POLICY grown ON "Animal" FOR SELECT TO "Day Staff" USING (is_grown("Animal"));
CREATE POLICY penned ON "Animal" AS RESTRICTIVE USING (pen IN (SELECT id FROM pen));
GRANT SELECT (id, nickname), INSERT ON "Animal" TO "Day Staff" WITH GRANT OPTION;
SET ROLE "Day Staff"; GRANT INSERT ON "Animal" TO temp_worker; RESET ROLE;
REVOKE ALL ON FUNCTION is_grown FROM PUBLIC;
COMMENT ON TABLE "Animal" IS 'who lives here'; COMMENT ON COLUMN pen.place IS 'it''s where';
CREATE VIEW heavy WITH (security_barrier) AS SELECT id, weight FROM "Animal" WHERE weight > 9 WITH CHECK OPTION;
CREATE VIEW total AS SELECT product(weight) FROM heavy;
ALTER VIEW total OWNER TO keeper; GRANT SELECT ON total TO PUBLIC;
RESET search_path;

CREATE TABLE mine.diary (animal bigint);
CREATE VIEW mine.noted AS SELECT id FROM "Zoo Park"."Animal" JOIN mine.diary ON animal = id;
CREATE FUNCTION "Zoo Park".entries() RETURNS bigint LANGUAGE sql RETURN (SELECT count(*) FROM mine.diary);
SELECT ddb.distribute('"Zoo Park"."Animal"',
	ddb.fragment('near', '{manchester}', 'pen OPERATOR("Zoo Park".~~~) 1'), ddb.fragment('rest', '{london}'));
SQL

is( $manchester->sql(
		q{SELECT to_regnamespace('mine'), to_regproc('"Zoo Park".entries')}),
	'NULL|NULL',
	'what needs a local table stays local');
$london->sql('DROP FUNCTION "Zoo Park".entries');
same_schema([ $london, $manchester ], 'the table arrives with all it needs');
is( $manchester->sql(
		q{SELECT rolcanlogin, rolcreatedb, pg_has_role(oid, 'Day Staff', 'USAGE') FROM pg_roles WHERE rolname = 'ann'}
	),
	'f|f|t',
	'a role arrives with its membership and no attributes');

$london->sql('SELECT ddb.add_site' . $edinburgh->arguments);
same_schema(\@sites, 'a later site gets the same');
$_->sql('ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM nosy')
  foreach $manchester, $edinburgh;

# What cannot be global
$london->sql(<<'SQL');
SET search_path = mine;
CREATE TEMP TABLE fleeting (a int);
CREATE TABLE parted (a int) PARTITION BY LIST (a);
CREATE TABLE part PARTITION OF parted DEFAULT;
CREATE TABLE elder (a int); CREATE TABLE heir () INHERITS (elder);
CREATE TYPE shape AS (a int); CREATE TABLE typed OF shape;
CREATE TABLE watched (a int);
CREATE TRIGGER t BEFORE UPDATE ON watched FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
CREATE TABLE ruled (a int); CREATE RULE r AS ON DELETE TO ruled DO INSTEAD NOTHING;
CREATE TABLE booked (a int4range, EXCLUDE USING gist (a WITH &&));
CREATE TABLE guarded (a int); CREATE POLICY p ON guarded USING (a IN (SELECT animal FROM diary));
CREATE TEXT SEARCH CONFIGURATION slang (copy = english);
CREATE TABLE searched (a text, v tsvector GENERATED ALWAYS AS (to_tsvector('slang', a)) STORED);
RESET search_path;
SQL
fails_with($london, "SELECT ddb.replicate('$_->[0]')", '0A000', $_->[1])
  foreach (
	[ fleeting => qr/temporary/ ],
	[ 'mine.parted' => qr/partitioned/ ],
	[ 'mine.part' => qr/a partition/ ],
	[ 'mine.elder' => qr/inheritance/ ],
	[ 'mine.heir' => qr/inheritance/ ],
	[ 'mine.typed' => qr/typed/ ],
	[ 'mine.watched' => qr/triggers/ ],
	[ 'mine.ruled' => qr/rules/ ],
	[ 'mine.booked' => qr/exclusion/ ],
	[ 'mine.guarded' => qr/mine.diary, which is local/ ],
	[ 'mine.searched' => qr/slang, which cannot be sent/ ]);
fails_with($london, q{SELECT ddb.replicate('mine.noted')}, '42809');

# Adoption
my $sale = 'CREATE TABLE sale (id int PRIMARY KEY, n int DEFAULT 1)';
$london->sql(
	"$sale; CREATE INDEX ON sale (n); GRANT SELECT ON sale TO ann; CREATE POLICY p ON sale USING (n > 0)"
);
foreach (
	[ 'ALTER TABLE sale ALTER n TYPE bigint', qr/n integer.*n bigint/s ],
	[ 'ALTER TABLE sale ALTER n SET DEFAULT 2', qr/default of column n/ ],
	[ 'ALTER TABLE sale ALTER n SET NOT NULL', qr/NOT NULL on column n/ ],
	[ 'ALTER TABLE sale DROP CONSTRAINT sale_pkey', qr/sale_pkey is missing/ ],
	[ 'CREATE UNIQUE INDEX u ON sale (n)', qr/public.u exists only there/ ],
	[ 'CREATE POLICY q ON sale USING (true)', qr/policy q exists only/ ],
	[ 'CREATE TABLE line (sale int REFERENCES sale)', qr/line_sale_fkey/ ],
	[ 'CREATE TABLE line () INHERITS (sale)', qr/inheritance/ ])
{
	my ($change, $pattern) = @$_;

	$manchester->sql("$sale; $change");
	fails_with($london, q{SELECT ddb.distribute_by_hash('sale', 'id')},
		'42P16', qr/"manchester".*$pattern/s, "not adopted after $change");
	$manchester->sql('DROP TABLE IF EXISTS line, sale');
}
$manchester->sql(
	"$sale; INSERT INTO sale VALUES (1); GRANT ALL ON sale TO nosy");
$edinburgh->sql(q{CREATE FUNCTION tax() RETURNS int LANGUAGE sql RETURN 1});
$london->sql(q{CREATE FUNCTION tax() RETURNS int LANGUAGE sql RETURN 2});
fails_with($london, q{SELECT ddb.distribute_by_hash('sale', 'id')},
	'42710', qr/function public.tax\(\).*"edinburgh"/);
$edinburgh->sql('DROP FUNCTION tax');
$london->sql(q{SELECT ddb.distribute_by_hash('sale', 'id')});
is($edinburgh->sql('TABLE sale'), '1|1', 'an adopted table keeps its rows');
same_schema(\@sites, 'its indexes, grants and policies are brought in line');

# Withdrawal
$london->sql(<<'SQL');
CREATE VIEW sales AS SELECT * FROM sale; CREATE VIEW takings AS SELECT sum(n) FROM sales;
CREATE FUNCTION worth(sale) RETURNS int LANGUAGE sql RETURN $1.n;
SQL
$manchester->sql(q{SELECT ddb.undistribute('sale')});
is( $london->sql(
		q{SELECT to_regclass('sale'), to_regclass('takings'), to_regproc('worth')}
	),
	'NULL|NULL|NULL',
	'a withdrawn table takes its views and functions along');
$london->stop;
is( $manchester->sql(
		'TABLE takings; DROP VIEW takings; DROP FUNCTION worth; DROP TABLE sale CASCADE'
	),
	1,
	'which are local where it stays');

done_testing();
