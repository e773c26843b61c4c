# The session's state reaches the code that a statement runs, wherever the rows are.
# COPY and TABLESAMPLE take the options that they take on one server.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils;
use Test::More;

my ($london, $manchester) = start_federation(names => [qw(london manchester)]);
start_oracle();

on_both($london, <<'SQL');
CREATE TABLE rate (id int PRIMARY KEY, percent int);
CREATE FUNCTION tenant() RETURNS int IMMUTABLE LANGUAGE plpgsql
	AS $$ BEGIN RETURN ltrim('"' || current_setting('app.tenant'), '"'); END $$;
CREATE FUNCTION is_own(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 = tenant(); END';
CREATE FUNCTION rate_of(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN (SELECT percent FROM rate WHERE id = $1);
CREATE FUNCTION announce(int) RETURNS boolean LANGUAGE plpgsql
	AS $$ BEGIN PERFORM pg_notify('bills', $1::text); RETURN true; END $$;
CREATE FUNCTION remark(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
	AS $$ BEGIN RAISE INFO 'at %', $1; RAISE NOTICE 'at %', $1; RETURN $1; END $$;
CREATE FUNCTION words(text) RETURNS tsvector IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN to_tsvector($1); END';
CREATE DOMAIN capped AS int CHECK (VALUE <= current_setting('app.cap')::int);
CREATE TABLE bill (id int PRIMARY KEY CHECK (announce(id)), tenant int, rate int CHECK (rate_of(rate) IS NOT NULL));
CREATE TABLE credit (id int PRIMARY KEY, amount capped, opened timestamptz CHECK (opened = now()));
CREATE TABLE reading (id int PRIMARY KEY, note text DEFAULT 'none', level int);
INSERT INTO rate SELECT n, n * 5 FROM generate_series(1, 4) n;
INSERT INTO reading (id) SELECT generate_series(1, 2000);
SQL
$london->sql(<<'SQL');
SELECT ddb.distribute_by_hash('rate', 'id'), ddb.distribute_by_hash('reading', 'id');
SELECT ddb.distribute(t, ddb.fragment('all', '{manchester}')) FROM unnest('{bill,credit}'::regclass[]) t;
SQL

subtest 'functions and constraints use settings and other tables' => sub {
	same_answers($london, <<'SQL');
SET app.tenant = 1;
SET app.cap = 10;
INSERT INTO bill SELECT n, n % 2, n FROM generate_series(1, 4) n;
INSERT INTO bill VALUES (5, 1, 5);
UPDATE bill SET rate = 5 - rate;
SELECT id FROM bill WHERE is_own(tenant);
SELECT sum(rate_of(rate)) FROM bill;
SELECT count(*) FROM reading WHERE rate_of(id) > 5 AND id < 9;
SET default_text_search_config = simple;
SELECT id FROM bill WHERE words('bills ' || id) @@ 'bills';
BEGIN;
INSERT INTO credit VALUES (1, 5, now());
UPDATE credit SET amount = amount + 5;
UPDATE credit SET amount = amount + 5;
ROLLBACK;
SQL
};

like(
	$london->sql('LISTEN bills; INSERT INTO bill VALUES (6, 0, 1); UNLISTEN *'),
	qr/notification "bills" with payload "6"/,
	"a constraint's NOTIFY reaches the caller's listeners");
like(
	$london->attempt('SELECT remark(id) FROM bill WHERE id = 6')->{messages},
	qr/INFO: .*at 6.*NOTICE: .*at 6/s,
	"another site's notices reach the caller");

sub sampled
{
	my ($clause) = @_;

	return $london->sql(
		"SELECT count(*), sum(id) FROM reading TABLESAMPLE $clause");
}

same_answers($london, <<'SQL');
SELECT count(*) FROM reading TABLESAMPLE SYSTEM (100) WHERE id > 10;
SELECT p, (SELECT count(*) FROM reading TABLESAMPLE BERNOULLI (p)) FROM (VALUES (0), (100), (0)) v (p);
SELECT p, n FROM (VALUES (100), (0)) v (p), LATERAL (SELECT count(*) FROM reading TABLESAMPLE SYSTEM (p)) s (n);
SELECT p, count(*) FROM (VALUES (100), (0)) v (p), LATERAL (SELECT id FROM rate TABLESAMPLE SYSTEM (p)) s GROUP BY p;
SELECT count(*) FROM reading TABLESAMPLE SYSTEM (101);
SELECT count(*) FROM reading TABLESAMPLE SYSTEM (NULL);
SELECT count(*) FROM reading TABLESAMPLE SYSTEM (1) REPEATABLE (NULL);
SQL
like(sampled('BERNOULLI (25)'),
	qr/^[3-6]\d\d\|/, 'a sample has about its share');
is( sampled('BERNOULLI (25) REPEATABLE (7)'),
	sampled('BERNOULLI (25) REPEATABLE (7)'),
	'and can be repeated');

SKIP:
{
	skip 'the server lacks tsm_system_rows', 1
	  if $london->attempt('CREATE EXTENSION tsm_system_rows')->{sqlstate} eq
	  '0A000';
	fails_with($london, 'SELECT FROM reading TABLESAMPLE SYSTEM_ROWS (5)',
		'0A000', qr/system_rows/,
		'a method that counts rows cannot span sites');
}

# Compares a load of "data", and the rows that it leaves.
sub loads_alike
{
	my ($options, $data, $before) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $file = PostgreSQL::Test::Utils::tempdir() . '/rows';

	append_to_file($file, $data);
	return same_answer(
		$london,
		"BEGIN; ${\ ($before // 'SELECT')}; COPY reading FROM '$file' $options; SELECT * FROM reading WHERE id < 0; ROLLBACK",
		"COPY FROM $options");
}

my $rows = "-1,a,1\n-2,\"\",2\n-3,,3\n-4,?,4\n";
loads_alike('(FORMAT csv) WHERE level % 2 = 0 AND rate_of(level) > 10', $rows);
loads_alike('(FORMAT csv, FORCE_NULL (note), FORCE_NOT_NULL (note))', $rows);
loads_alike('(FORMAT csv, HEADER MATCH)', "$_\n$rows")
  foreach 'id,note,level', 'id,level,note';
loads_alike('(FORMAT csv, FREEZE)', $rows, $_)
  foreach 'SELECT', 'TRUNCATE reading', 'TRUNCATE reading; SAVEPOINT s';

# Those that the server is too old for must fail alike.
loads_alike(q{(FORMAT csv, DEFAULT '?')}, $rows);
loads_alike("(FORMAT csv, ON_ERROR $_)", "-5,b,x\n$rows-6,c,y\n")
  foreach 'stop', 'ignore', 'ignore, LOG_VERBOSITY verbose',
  'ignore, REJECT_LIMIT 1', 'ignore, REJECT_LIMIT 2';

my $file = PostgreSQL::Test::Utils::tempdir() . '/binary';
same_answers($london, <<"SQL");
COPY rate TO STDOUT (FORMAT csv, HEADER, FORCE_QUOTE (percent), DELIMITER ';');
COPY rate (percent) TO STDOUT (FORMAT csv, FORCE_QUOTE (id));
COPY rate TO STDOUT (FREEZE);
COPY (UPDATE rate SET percent = NULL WHERE id < 3 RETURNING *) TO STDOUT (NULL 'none');
COPY rate TO '$file' (FORMAT binary);
TRUNCATE rate;
COPY rate FROM '$file' (FORMAT binary);
TABLE rate;
SQL

done_testing();
