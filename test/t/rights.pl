# Work at another site has the caller's rights, and credentials stay hidden.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils;
use Test::More;

my @sites = start_sites(conf => 'log_statement = none');
my ($london, $manchester, $edinburgh) = @sites;
my $oracle = start_oracle();

my $password = 'opensesame';
$london->sql(
	"SELECT ddb.create_federation('london', '${\ $london->conninfo} password=$password')"
);
$london->sql(
	"SELECT ddb.add_site('${\ $_->name}', '${\ $_->conninfo} password=$password')"
) foreach $manchester, $edinburgh;

$_->sql(
	'CREATE ROLE keeper LOGIN; CREATE ROLE nurse LOGIN; CREATE ROLE porter LOGIN; CREATE ROLE visitor LOGIN'
) foreach @sites, $oracle;
on_both(
	$london, q{
CREATE TABLE patient (id int PRIMARY KEY, ward int, carer name, illness text);
CREATE TABLE dose (id int PRIMARY KEY, patient int REFERENCES patient ON DELETE CASCADE, carer name);
INSERT INTO patient SELECT n, n % 3, (ARRAY['nurse', 'other'])[n % 2 + 1], 'secret ' || n FROM generate_series(1, 12) n;
INSERT INTO dose SELECT id, 13 - id, carer FROM patient;
ALTER TABLE patient OWNER TO keeper;
ALTER TABLE dose OWNER TO keeper;
GRANT SELECT (id), UPDATE (carer) ON patient TO porter;
GRANT SELECT, INSERT, UPDATE, DELETE ON dose TO nurse;
ALTER TABLE dose ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON dose USING (carer = current_user);
});
my $layout =
  q{SELECT ddb.distribute('patient', ddb.fragment('a', '{london}', 'ward = 0'),
	ddb.fragment('b', '{manchester,edinburgh}', 'ward = 1'), ddb.fragment('c', '{edinburgh}'))};
fails_with($london->session(user => 'porter'),
	$layout, '42501', qr/owner/, 'a layout takes the owner');
$london->session(user => 'keeper')
  ->sql("$layout; SELECT ddb.distribute_by_hash('dose', 'id')");
on_both(
	$london, q{
CREATE VIEW census WITH (security_barrier) AS SELECT id, ward FROM patient WHERE id > 6;
CREATE VIEW own_census WITH (security_invoker) AS SELECT ward FROM patient;
CREATE FUNCTION headcount() RETURNS bigint SECURITY DEFINER LANGUAGE sql AS 'SELECT count(*) FROM patient';
CREATE FUNCTION peek(int) RETURNS boolean IMMUTABLE COST 0.001 LANGUAGE sql AS 'SELECT 1 / ($1 - 5) IS NOT NULL';
ALTER VIEW census OWNER TO keeper;
GRANT SELECT, UPDATE ON census, own_census TO visitor;
});

same_answers($_->session, <<'SQL') foreach @sites;
SET SESSION AUTHORIZATION visitor;
SELECT count(*) FROM patient;
SELECT id FROM patient WHERE ward = 2;
COPY patient TO STDOUT;
INSERT INTO patient VALUES (20, 2);
UPDATE patient SET illness = NULL;
DELETE FROM patient WHERE ward = 2;
TABLE census;
TABLE own_census;
SELECT id FROM census WHERE peek(id);
UPDATE census SET ward = (ward + 1) % 3;
SELECT headcount();
SET SESSION AUTHORIZATION porter;
SELECT id FROM patient;
SELECT illness FROM patient WHERE id = 2;
SELECT id FROM patient WHERE ward = 2;
SELECT p FROM patient p;
UPDATE patient SET carer = 'porter' WHERE id < 4 RETURNING id;
UPDATE patient SET carer = 'porter' RETURNING illness;
UPDATE patient SET ward = 0;
SET SESSION AUTHORIZATION nurse;
TABLE dose;
SELECT id FROM dose WHERE peek(id);
SELECT current_user, session_user, id FROM dose WHERE id = 2;
COPY dose TO STDOUT;
BEGIN;
INSERT INTO dose SELECT 20 + n, n, 'nurse' FROM generate_series(1, 6) n;
UPDATE dose SET id = id + 100 RETURNING id;
DELETE FROM dose;
ROLLBACK;
INSERT INTO dose VALUES (30, 1, 'other');
INSERT INTO dose VALUES (30, 99, 'nurse');
UPDATE dose SET carer = 'other' WHERE id = 2;
UPDATE dose SET patient = 1 WHERE id = 3;
SET row_security = off;
TABLE dose;
RESET row_security;
RESET SESSION AUTHORIZATION;
BEGIN;
SELECT count(*) FROM dose;
SAVEPOINT s;
SET ROLE nurse;
SELECT count(*) FROM dose;
ROLLBACK TO s;
SELECT count(*) FROM dose;
COMMIT;
TABLE patient;
SQL

fails_with(
	$london->session(user => 'nurse'),
	q{INSERT INTO dose VALUES (5, 1, 'nurse') ON CONFLICT (id) DO UPDATE SET patient = 1 WHERE peek(dose.id)},
	'42501',
	qr/row-level security/,
	"an upsert's condition sees no hidden row");

# The visitor may read "notice" but not "chart", and both are at one other site.
on_both($london, <<'SQL');
CREATE TABLE notice AS SELECT 1 AS id;
CREATE TABLE chart AS SELECT 'secret' AS entry;
GRANT SELECT ON notice TO visitor;
SQL
$london->sql("SELECT ddb.distribute('$_', ddb.fragment('all', '{manchester}'))")
  foreach qw(notice chart);
on_both($london,
	q{CREATE FUNCTION entries() RETURNS SETOF text IMMUTABLE LANGUAGE sql AS 'SELECT entry FROM chart'}
);

subtest 'a subquery that planning has dropped reads nothing' => sub {
	same_answers($london->session, <<'SQL');
SET SESSION AUTHORIZATION visitor;
CREATE FUNCTION pg_temp.is_on() RETURNS boolean IMMUTABLE LANGUAGE plpgsql
	AS 'BEGIN RETURN current_setting(''app.switch''); END';
SET app.switch = off;
PREPARE q AS SELECT CASE WHEN pg_temp.is_on() THEN (SELECT entry FROM chart) END FROM notice;
EXECUTE q;
SET app.switch = on;
EXECUTE q;
SQL
};
subtest 'an inlined function reads no table that its caller cannot' => sub {
	same_answers($london->session, <<'SQL');
SET SESSION AUTHORIZATION visitor;
SELECT e FROM notice, entries() e;
CREATE TEMP TABLE chart AS SELECT 'own' AS entry;
SELECT e FROM notice, entries() e;
DROP TABLE pg_temp.chart;
SELECT e FROM notice, entries() e;
RESET SESSION AUTHORIZATION;
SQL
};

on_both($london, <<'SQL');
CREATE FUNCTION is_urgent(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 = 1; END';
REVOKE ALL ON FUNCTION is_urgent FROM PUBLIC;
GRANT EXECUTE ON FUNCTION is_urgent TO visitor;
CREATE ROLE relative LOGIN IN ROLE visitor;
SQL
same_answer(
	$london,
	'SET ROLE relative; SELECT id FROM notice WHERE is_urgent(id)',
	'a role created IN ROLE has that role\'s rights at other sites');
on_both($london, 'RESET ROLE');

my $porter = $london->session(user => 'porter');
$london->sql('GRANT UPDATE (id) ON patient TO porter');
unlike(
	$porter->attempt("UPDATE patient SET id = NULL WHERE id = $_")->{messages},
	qr/secret|\A\z/,
	"an error about row $_ shows no hidden column") foreach 1 .. 3;
$manchester->sql('REVOKE SELECT (id) ON patient FROM porter');
fails_with($porter, 'SELECT id FROM patient',
	'42501', qr/patient/, 'a REVOKE holds at every site');

my $keeper = $london->session(user => 'keeper');
fails_with($keeper, $_, '42501')
  foreach 'SELECT ddb.add_site' . $oracle->arguments,
  'SELECT ddb.alter_site' . $manchester->arguments,
  q{SELECT ddb.remove_site('manchester')}, 'DELETE FROM ddb.fragment_catalog';
fails_with($porter, "SELECT ddb.$_('patient')", '42501')
  foreach qw(replicate undistribute verify);

my $catalogs =
  'TABLE pg_foreign_server; TABLE pg_user_mappings; TABLE pg_stat_activity';
foreach my $site (@sites)
{
	unlike($site->sql('TABLE ddb.sites'),
		qr/$password/, $site->name . ': ddb.sites shows no password');
	unlike($site->session(user => 'keeper')->sql($catalogs),
		qr/$password/, 'nor do the catalogs');
}
unlike($keeper->sql('EXPLAIN (VERBOSE) TABLE patient'),
	qr/$password/, 'nor does EXPLAIN');
$edinburgh->stop;
fails_with($keeper, 'TABLE patient',
	'08', qr/\A(?!.*$password)/s, 'nor does an error');
unlike(slurp_file($_->logfile), qr/$password/, 'nor the log of ' . $_->name)
  foreach @sites;

done_testing();
