# Sending a definition gives its owner no rights at the site that receives it.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my ($london, $manchester) = start_federation(names => [qw(london manchester)]);

$london->sql(
	'CREATE ROLE ann LOGIN; CREATE SCHEMA shop AUTHORIZATION ann; GRANT CREATE ON SCHEMA public TO ann'
);
my $ann = $london->session(user => 'ann');

# It claims to be immutable, so PostgreSQL may call it while it defines things.
$ann->sql(<<'SQL');
CREATE FUNCTION shop.probe(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
	IF (SELECT rolsuper FROM pg_catalog.pg_roles WHERE rolname = current_user) THEN
		RAISE 'ran as a superuser';
	END IF;
	RETURN n;
END $$;
CREATE DOMAIN shop.probed AS int CHECK (shop.probe(VALUE) > shop.probe(0));
CREATE TABLE shop.item (id int PRIMARY KEY CHECK (id > shop.probe(0)), n shop.probed DEFAULT shop.probe(1));
CREATE INDEX ON shop.item ((id + shop.probe(1))) WHERE n > shop.probe(0);
CREATE POLICY p ON shop.item USING (n > shop.probe(0));
INSERT INTO shop.item VALUES (1), (2), (3);
SELECT ddb.replicate('shop.item');
ALTER TABLE shop.item ADD CHECK (n < shop.probe(9)), ADD m shop.probed DEFAULT shop.probe(2);
CREATE UNIQUE INDEX ON shop.item (shop.probe(id));
SQL
is( $manchester->sql(
		q{SELECT DISTINCT relowner::regrole FROM pg_class WHERE relnamespace = 'shop'::regnamespace}
	),
	'ann',
	'checks, defaults and indexes are sent without running as a superuser');

$ann->sql(<<'SQL');
CREATE TABLE shop.secret (id int, code int);
SELECT ddb.distribute('shop.secret', ddb.fragment('l', '{london}', 'id = 1'), ddb.fragment('m', '{manchester}'));
INSERT INTO shop.secret VALUES (1, 7), (2, 7);
ALTER TABLE shop.secret ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
SQL
fails_with($ann, 'ALTER TABLE shop.secret ADD UNIQUE (code)',
	'23505', qr/Duplicate keys exist/);

# Reading a literal checks its domain.
$ann->sql(<<'SQL');
CREATE TABLE shop.wide (id int PRIMARY KEY, a shop.probed[], b int);
SELECT ddb.distribute('shop.wide', ddb.fragment('l', '{london}', NULL, '{a}'), ddb.fragment('m', '{manchester}', NULL, '{b}'));
SQL
is( $ann->attempt(q{CREATE INDEX ON shop.wide (id) WHERE a = '{1}'})
	  ->{messages},
	'', 'nor is the index of a vertical fragment');
$ann->sql('DROP TABLE shop.wide');

$ann->sql(<<'SQL');
CREATE MATERIALIZED VIEW shop.total AS SELECT count(*) FROM shop.item;
CREATE FUNCTION shop.length(text) RETURNS int LANGUAGE sql RETURN shop.probe(0);
SET search_path = shop, pg_catalog;
SQL
$manchester->sql(<<'SQL');
CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM length(tg_tag); END';
CREATE EVENT TRIGGER audit ON ddl_command_end EXECUTE FUNCTION audit();
SQL
is($ann->attempt($_)->{messages},
	'', "an event trigger is not misled by the search path of $_")
  foreach 'CREATE INDEX CONCURRENTLY by_n ON item (n)',
  'DROP INDEX CONCURRENTLY by_n', 'REFRESH MATERIALIZED VIEW total';
$manchester->sql('DROP FUNCTION audit CASCADE');
$ann->sql('RESET search_path');

$ann->sql(q{CREATE TABLE shop.batch (ns shop.probed[] DEFAULT '{1}')});
fails_with(
	$ann, q{SELECT ddb.replicate('shop.batch')},
	'0A000', qr/calls function shop.probe/);
fails_with(
	$london, q{SELECT ddb.replicate('shop.batch')},
	'0A000', qr/calls function shop.probe/);

$manchester->sql(
	'CREATE TABLE payroll (n int); INSERT INTO payroll VALUES (1)');
$ann->sql('CREATE TABLE payroll (n int)');
fails_with($ann, q{SELECT ddb.replicate('payroll')},
	'42501', qr/adopt table public.payroll at site "manchester"/);

$london->sql('CREATE SCHEMA vault AUTHORIZATION ann');
$manchester->sql('CREATE SCHEMA vault');
$ann->sql('CREATE TABLE vault.t (n int)');
fails_with($ann, q{SELECT ddb.replicate('vault.t')},
	'42501', qr/adopt schema vault/);

$ann->sql('CREATE TABLE shop.plain (n int)');
foreach (
	[ 'ALTER ROLE ann SUPERUSER', 'ALTER ROLE ann NOSUPERUSER' ],
	[
		'GRANT pg_read_server_files TO ann',
		'REVOKE pg_read_server_files FROM ann'
	])
{
	$manchester->sql($_->[0]);
	fails_with($ann, q{SELECT ddb.replicate('shop.plain')},
		'42501', qr/"ann".*"manchester"/, "refused after $_->[0]");
	$manchester->sql($_->[1]);
}

$london->sql('CREATE ROLE auditors ROLE ann');
$manchester->sql('CREATE ROLE auditors');
$ann->sql(
	q{GRANT SELECT ON shop.plain TO auditors; SELECT ddb.replicate('shop.plain')}
);
is($manchester->sql(q{SELECT pg_has_role('ann', 'auditors', 'MEMBER')}),
	'f', 'a grant to a role does not make its giver a member elsewhere');

$london->sql('CREATE EXTENSION cube');
$ann->sql('CREATE TABLE shop.solid (c cube)');
fails_with($ann, q{SELECT ddb.replicate('shop.solid')},
	'42501', qr/extension "cube"/);
fails_with($ann, q{SELECT ddb.define('{}', '')}, '42501');

$london->sql(q{CREATE TABLE ledger (n int); SELECT ddb.replicate('ledger')});
fails_with($ann, $_, '42501')
  foreach 'ALTER TABLE ledger ADD m int', 'DROP TABLE ledger',
  'TRUNCATE ledger', 'CREATE INDEX ON ledger (n)',
  'GRANT ALL ON ledger TO ann';

$london->sql(
	'CREATE ROLE readers; CREATE ROLE staff IN ROLE readers; GRANT SELECT ON ledger TO readers'
);
foreach (
	'ALTER GROUP readers ADD USER ann',
	'ALTER GROUP readers DROP USER ann',
	'GRANT staff TO ann; GRANT readers TO ann; REVOKE staff FROM ann',
	'GRANT staff TO ann; REVOKE readers FROM ann; REVOKE staff FROM ann',
	'GRANT readers TO ann; REVOKE ALL ON ledger FROM readers; REVOKE readers FROM ann'
  )
{
	my $is_reader = q{SELECT pg_has_role('ann', 'readers', 'USAGE')};

	$london->sql($_);
	is($manchester->sql($is_reader), $london->sql($is_reader), $_);
}

# Databases of one server share their roles.
foreach ([ $london, 'soho' ], [ $manchester, 'salford' ])
{
	my ($server, $name) = @$_;

	$server->sql("CREATE DATABASE $name");
	$server->session(dbname => $name)->sql('CREATE EXTENSION ddb');
	$london->sql(
		"SELECT ddb.add_site('$name', '${\ $server->conninfo($name)}')");
}
$london->sql('CREATE ROLE bob; GRANT SELECT ON ledger TO bob');
is( $manchester->session(dbname => 'salford')
	  ->sql(q{SELECT has_table_privilege('bob', 'ledger', 'SELECT')}),
	't',
	'a role is created once for two sites on one server');
fails_with($london,
	'BEGIN; CREATE ROLE cat; GRANT SELECT ON ledger TO cat; ROLLBACK',
	'0A000', qr/"soho" cannot use role "cat"/);

done_testing();
