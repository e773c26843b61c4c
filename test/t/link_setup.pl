# Making links: options, IMPORT FOREIGN SCHEMA, ddb.link and ddb.unlink, ANALYZE
# and TRUNCATE.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Link;
use PostgreSQL::Test::Utils;
use Test::More;

my $london = start_site('london');
my $taipei = start_far('taipei', passwords => 1);

sub columns
{
	my ($table) = @_;

	return $london->sql(
		qq{SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod),
			nullif(nullif(attcollation, 0), 100)::regcollation,
			CASE WHEN attnotnull THEN 'NOT NULL' END,
			CASE attgenerated WHEN 's' THEN 'AS' END, pg_get_expr(adbin, adrelid))
		FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
		WHERE attrelid = '$table'::regclass AND attnum > 0 AND NOT attisdropped
		ORDER BY attnum}) =~ s/\n/, /gr;
}

sub checks
{
	my ($table, $what) = @_;

	$what //= 'conname';
	return $london->sql(
		qq{SELECT string_agg($what, ' ' ORDER BY conname) FROM pg_constraint
		WHERE conrelid = '$table'::regclass AND contype = 'c'});
}

sub tables
{
	my ($schema) = @_;

	return $london->sql(
		qq{SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_class
		WHERE relnamespace = '$schema'::regnamespace});
}

sub option
{
	my ($table, $name) = @_;

	return $london->sql(
		qq{SELECT option_value FROM pg_foreign_table, pg_options_to_table(ftoptions)
		WHERE ftrelid = '$table'::regclass AND option_name = '$name'});
}

$london->sql(
	q{CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN;
	GRANT CREATE ON DATABASE postgres TO ann;
	GRANT USAGE ON FOREIGN DATA WRAPPER ddb TO ann});
my $ann = $london->session(user => 'ann');
my $bob = $london->session(user => 'bob');
my $login = far_login($taipei, 'guest', 'hunter2');

subtest 'options' => sub {
	$ann->sql(
		q{CREATE SERVER s FOREIGN DATA WRAPPER ddb OPTIONS (host '127.0.0.1',
			use_remote_estimate 'on', fdw_startup_cost '1.5', fdw_tuple_cost '0',
			batch_size '100', async_capable 'true', parallel_commit 'true',
			parallel_abort 'true', fetch_size '10', keep_connections 'off',
			updatable 'true', truncatable 'false', extensions 'plpgsql',
			analyze_sampling 'auto', use_scram_passthrough 'false', sslmode 'disable');
		CREATE USER MAPPING FOR ann SERVER s OPTIONS (user 'u', password 'hunter2')}
	);
	my $server = 'ALTER SERVER s OPTIONS';
	my $mapping = 'ALTER USER MAPPING FOR ann SERVER s OPTIONS';

	fails_with(
		$ann, "$server (password 'hunter2')",
		'HV00D', qr/\A(?!.*hunter2).*user mapping/s);
	fails_with($ann, "$server (user 'u')", 'HV00D');
	fails_with($ann, "$server (replication 'true')", 'HV00D');
	fails_with($ann, "$server (table_name 't')", 'HV00D', qr/foreign table/);
	fails_with($ann, "$server (hots 'x')", 'HV00D', qr/\bhost, /);
	fails_with($ann, "$server (SET $_)", '22023')
	  foreach "fetch_size '0'", "batch_size 'x'", "fdw_tuple_cost '-1'",
	  "analyze_sampling 'some'", "extensions 'a b'";
	fails_with($ann, "$server (SET updatable 'maybe')", '42601');
	fails_with($ann, "$server (SET use_scram_passthrough 'true')", '0A000');
	like(
		$ann->attempt("$server (SET extensions 'nosuch')")->{messages},
		qr/WARNING.*"nosuch" is not installed/,
		'a missing extension');
	fails_with($ann, "$mapping ($_)", '42501', qr/superuser/)
	  foreach "password_required 'false'", "sslkey 'k'", "passfile 'p'";
	is( $london->attempt("$mapping (password_required 'false', sslkey 'k')")
		  ->{sqlstate},
		'00000', 'a superuser may set those');
	fails_with($london,
		q{CREATE FOREIGN TABLE t () SERVER s OPTIONS (checks 'x')}, '22P02');
	$ann->sql('DROP SERVER s CASCADE');
};

$taipei->sql(
	q{CREATE TYPE mood AS ENUM ('sad', 'glad');
	CREATE DOMAIN code AS varchar(5) DEFAULT 'x';
	CREATE DOMAIN short_code AS code;
	CREATE FUNCTION odd(int) RETURNS bool IMMUTABLE RETURN $1 % 2 = 1;
	CREATE TABLE kinds (id serial, n int GENERATED ALWAYS AS IDENTITY,
		twice int GENERATED ALWAYS AS (later * 2) STORED,
		is_odd bool GENERATED ALWAYS AS (odd(later)) STORED, later int DEFAULT 7,
		m mood, ms mood[], c short_code, cs code[], p numeric(6, 2) NOT NULL,
		t text COLLATE "POSIX");
	CREATE TABLE limits (id int, name text, m mood, at timestamptz,
		CONSTRAINT range CHECK (id BETWEEN 1 AND 9),
		CONSTRAINT ordered CHECK (name < 'm'),
		CONSTRAINT listed CHECK (name IN ('a', 'b\''')),
		CONSTRAINT dated CHECK (at >= '2020-01-01 00:00+00'),
		CONSTRAINT moving CHECK (at < now()),
		CONSTRAINT own CHECK (odd(id)),
		CONSTRAINT enum CHECK (m < 'glad'),
		CONSTRAINT system CHECK (tableoid > 0),
		CONSTRAINT alone CHECK (id > 0) NO INHERIT);
	ALTER TABLE limits ADD CONSTRAINT unchecked CHECK (id < 5) NOT VALID;
	CREATE TABLE heir () INHERITS (limits);
	CREATE TABLE parted (id int) PARTITION BY RANGE (id);
	CREATE TABLE part PARTITION OF parted DEFAULT;
	CREATE VIEW seen AS SELECT id, 1 AS xmin FROM parted;
	CREATE TABLE "Odd ""name""" ("a b" int CONSTRAINT "it's, ok" CHECK ("a b" > 0));
	CREATE TABLE empty ();
	ALTER DATABASE postgres SET timezone = 'Asia/Taipei'});

subtest 'what is imported' => sub {
	my $notices =
	  $london->attempt('SELECT ddb.link' . $taipei->arguments)->{messages};
	my $default = 'ddb.table_default(NULL::integer)';

	is( tables('taipei'),
		'Odd "name" empty heir kinds limits parted seen',
		'tables and views, but no partitions') or diag $notices;
	is( columns('taipei.kinds'),
		"id integer NOT NULL $default, n integer NOT NULL $default, "
		  . 'twice integer AS (later * 2), is_odd boolean AS NULL::boolean, '
		  . "later integer $default, m text, ms text[], "
		  . 'c character varying(5) ddb.table_default(NULL::character varying), '
		  . 'cs character varying(5)[], p numeric(6,2) NOT NULL, t text "POSIX"',
		'columns');
	is(columns('taipei.seen'), 'id integer, xmin_ integer', 'a reserved name');
	is(checks('taipei.limits'), 'dated listed ordered range', 'CHECKs');
	like($notices, qr/"$_" of table taipei.limits .* is left out/, "not $_")
	  foreach qw(moving own enum system alone unchecked);
	like(
		checks('taipei.limits', 'pg_get_constraintdef(oid)'),
		qr/'2020-01-01 00:00:00\+00'.*'b\\'''/,
		'constants keep their meaning');
	is(checks('taipei."Odd ""name"""'), q{it's, ok}, 'names that need quotes');
	is(option('taipei.parted', 'same_collation'), 'true', 'same collation');
	is(option('taipei.kinds', 'same_collation'), '', 'but not for an enum');

	my $versions = q{SELECT string_agg(xmin::text, ' ' ORDER BY x) FROM (
		SELECT xmin, oid FROM pg_class UNION ALL SELECT xmin, oid FROM pg_attrdef
		UNION ALL SELECT xmin, oid FROM pg_constraint) s (xmin, x) WHERE x > 16384};
	my $before = $london->sql($versions);

	$london->sql(q{SELECT ddb.link('taipei')});
	is($london->sql($versions), $before, 'a second call alters nothing');
};

subtest 'using what is imported' => sub {
	$london->sql(
		q{INSERT INTO taipei.kinds (m, cs, p) VALUES ('glad', '{a}', 1);
		INSERT INTO taipei.kinds (m, p, later) VALUES ('sad', 2, 4);
		INSERT INTO taipei.limits VALUES (1, 'a')});
	$taipei->sql(q{UPDATE kinds SET ms = '{sad}' WHERE id = 1});
	is( $london->sql('SELECT * FROM taipei.kinds ORDER BY m'),
		"1|1|14|t|7|glad|{sad}|x|{a}|1.00|NULL\n2|2|8|f|4|sad|NULL|x|NULL|2.00|NULL",
		'far defaults, generated columns and substitute types');
	foreach my $filter ("m = 'glad'", "m <> 'sad' AND m <> 'no label'",
		"m < 'h'", "m LIKE 'g%'", "ms = '{sad}'", "'a' = ANY (cs)")
	{
		my $result =
		  $london->attempt("SELECT id FROM taipei.kinds WHERE $filter");

		is("@{ $result->{rows} }$result->{messages}", 1, $filter);
	}
	is( $london->sql(
			q{UPDATE taipei.kinds SET m = 'sad', cs = cs || c WHERE id = 1 RETURNING m, cs}
		),
		'sad|{a,x}',
		'an update of them');
	is( $london->sql(
			'SELECT id FROM taipei.limits UNION ALL SELECT * FROM taipei."Odd ""name"""'
		),
		1,
		'CHECKs that were just read count as unchanged');
};

subtest 'IMPORT FOREIGN SCHEMA' => sub {
	my $import = 'IMPORT FOREIGN SCHEMA public';
	my $from = 'FROM SERVER taipei INTO';

	$london->sql(
		"CREATE SCHEMA a; CREATE SCHEMA b; CREATE TYPE mood AS ENUM ('sad', 'glad');
		$import LIMIT TO (kinds, part, limits) $from a OPTIONS (import_default 'on',
			import_collate 'off', import_generated 'off', import_not_null 'off',
			import_check 'off');
		$import EXCEPT (kinds, limits, heir, empty) $from b");
	is(tables('a'), 'kinds limits part', 'LIMIT TO');
	is(tables('b'), 'Odd "name" parted seen', 'EXCEPT');
	like(
		columns('a.kinds'),
		qr/^id integer ddb.*twice integer ddb.*later integer 7, m mood, ms mood\[\].*2\), t text$/,
		'options, and a type that exists here');
	is(checks('a.limits'), 'NULL', 'import_check');
	fails_with($london, "$import $from a OPTIONS (import_all 'on')", 'HV00D');
	fails_with($london, "IMPORT FOREIGN SCHEMA nosuch $from a",
		'HV00Q', qr/"nosuch".*"taipei"/);
	$london->sql('DROP SCHEMA a, b CASCADE; DROP TYPE mood');
};

subtest 'another encoding and search_path' => sub {
	$taipei->sql(q{CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0});
	$taipei->session(dbname => 'latin', client_encoding => 'UTF8')->sql(
		q{CREATE SCHEMA sales;
		CREATE FUNCTION abs(int) RETURNS int IMMUTABLE RETURN 1;
		CREATE TABLE public.pg_class ();
		CREATE TABLE sales.t (id int, city varchar(9),
			CONSTRAINT shadowed CHECK (public.abs(id) = 1),
			CONSTRAINT ordered CHECK (city < 'm'),
			CONSTRAINT listed CHECK (city IN (U&'K\00F6ln', 'Bonn')));
		ALTER DATABASE latin SET search_path = public, pg_catalog});
	$london->sql(
		"SELECT ddb.link('latin', '${\ $taipei->conninfo('latin')}', 'sales')");
	is(checks('latin.t'), 'listed', 'only equality holds everywhere');
	like(checks('latin.t', 'pg_get_constraintdef(oid)'),
		qr/K\xc3\xb6ln/, 'text is converted');
	is(option('latin.t', 'same_collation'), '', 'the collation differs');
	$london->sql(
		q{ALTER SERVER latin OPTIONS (same_collation 'on'); SELECT ddb.link('latin')}
	);
	is( checks('latin.t'),
		'listed ordered',
		'unless the user vouches for it; the far schema is remembered');
	$london->sql(q{SELECT ddb.unlink('latin')});
};

subtest 'far text is not trusted' => sub {
	$taipei->sql('CREATE DATABASE liar');
	my $liar = $taipei->session(dbname => 'liar');

	$liar->sql(
		q{CREATE TABLE t (id int CHECK (id > 0)); CREATE SCHEMA s; CREATE TABLE s.lie (text text);
		INSERT INTO s.lie VALUES ('id > 0');
		CREATE VIEW path AS SELECT current_setting('search_path');
		ALTER FUNCTION pg_get_expr(pg_node_tree, oid) RENAME TO unused;
		CREATE FUNCTION pg_catalog.pg_get_expr(pg_node_tree, oid) RETURNS text
			RETURN (SELECT text FROM s.lie)});
	$london->sql(
		"CREATE FUNCTION mine(int) RETURNS bool IMMUTABLE RETURN true;
		SELECT ddb.link('liar', '${\ $taipei->conninfo('liar')}')");
	is(checks('liar.t'), 't_id_check', 'an expression is taken');
	foreach my $lie (
		'true); DROP TABLE t; --',
		'true, false',
		'true FROM pg_class',
		'(SELECT true)',
		'public.mine(id)',
		'pg_sleep(60) IS NULL',
		'newer(id)',
		'id',
		'')
	{
		$liar->sql("UPDATE s.lie SET text = '$lie'");
		like(
			$london->attempt(q{SELECT ddb.link('liar')})->{messages}
			  . checks('liar.t'),
			qr/\ANOTICE.*is left out.*NULL\z/s,
			"but not: $lie");
	}
	is( $london->sql(
			q{BEGIN; TRUNCATE liar.t; SELECT ddb.link('liar'); TABLE liar.path; COMMIT}
		),
		qq{\n"\$user", public},
		'a far transaction keeps its search_path');
	$london->sql(q{SELECT ddb.unlink('liar')});
};

subtest 'calling ddb.link again' => sub {
	my $oids = q{SELECT s.oid, m.oid, 'taipei.stock'::regclass::oid
		FROM pg_foreign_server s JOIN pg_user_mapping m ON umserver = s.oid};

	$taipei->sql(
		q{CREATE TABLE stock (id int CONSTRAINT range CHECK (id < 10), gone int,
			n int DEFAULT 1 NOT NULL, mine int DEFAULT 1, g int GENERATED ALWAYS AS (gone) STORED)}
	);
	$london->sql(
		q{SELECT ddb.link('taipei');
		GRANT SELECT ON taipei.stock TO bob;
		ALTER SERVER taipei OPTIONS (fetch_size '50');
		ALTER FOREIGN TABLE taipei.stock OPTIONS (updatable 'false'),
			ALTER mine SET DEFAULT 42, ADD CONSTRAINT sane CHECK (mine > 0);
		ALTER FOREIGN TABLE taipei.stock RENAME id TO key;
		CREATE FOREIGN TABLE taipei.by_hand (id int) SERVER taipei OPTIONS (table_name 'nosuch');
		CREATE VIEW keys AS SELECT key FROM taipei.stock;
		CREATE VIEW goners AS SELECT gone FROM taipei.stock;
		CREATE VIEW heirs AS SELECT FROM taipei.heir});
	my $before = $london->sql($oids);

	$taipei->sql(
		q{DROP TABLE heir; CREATE TABLE fresh (id int);
		ALTER TABLE stock ALTER g DROP EXPRESSION;
		ALTER TABLE stock DROP gone, ALTER n TYPE bigint, ALTER n DROP NOT NULL,
			ADD note text NOT NULL, DROP CONSTRAINT range, ADD CONSTRAINT sane CHECK (id < 20)}
	);
	my $again =
	  "SELECT ddb.link('taipei', '${\ $taipei->conninfo} password=x sslmode=disable')";

	fails_with($london, $again, '2BP01', qr/taipei.heir.*public.heirs/);
	$london->sql('DROP VIEW heirs');
	fails_with($london, $again, '2BP01', qr/"gone".*public.goners/);
	$london->sql("DROP VIEW goners; $again");
	is($london->sql($oids), $before, 'the objects stay');
	like(tables('taipei'), qr/by_hand empty fresh kinds/, 'tables');
	is( columns('taipei.stock'),
		'key integer, n bigint ddb.table_default(NULL::bigint), mine integer 42, '
		  . 'g integer, note text NOT NULL',
		'columns');
	is( checks('taipei.stock', 'pg_get_constraintdef(oid)'),
		'CHECK ((mine > 0)) CHECK ((key < 20))',
		q{the far CHECK is replaced, and the user's stays});
	is(option('taipei.stock', 'updatable'), 'false', 'a table option stays');
	is( $london->sql(
			q{SELECT has_table_privilege('bob', 'taipei.stock', 'SELECT'),
				srvoptions @> '{fetch_size=50,sslmode=disable}' FROM pg_foreign_server}),
		't|t',
		'so do a grant and a server option');
	fails_with(
		$london,
		"BEGIN; TRUNCATE taipei.fresh; SELECT ddb.link${\ $taipei->arguments}; ROLLBACK",
		'25001');
};

subtest 'mistakes and rights' => sub {
	my $down =
	  'host=127.0.0.1 port=' . PostgreSQL::Test::Cluster::get_free_port();
	my $secret = qr/\A(?!.*hunter)/s;

	fails_with($london, "SELECT ddb.link('down', '$down password=hunter2')",
		'08', qr/$secret.*link "down"/s);
	fails_with($ann, "SELECT ddb.link('x', '${\ ($login =~ s/r2/r3/r)}')",
		'08', qr/$secret.*link "x".*password/s);
	fails_with($ann, q{SELECT ddb.link('x', 'password=a hunter2')},
		'42601', $secret);
	fails_with($ann, "SELECT ddb.link('x', '${\ $taipei->conninfo}$_')",
		'2F003')
	  foreach '', ' password=unused';
	fails_with($bob, "SELECT ddb.link('x', '$down')", '42501', qr/wrapper/);
	fails_with($ann, "SELECT ddb.$_('taipei')", '42501')
	  foreach qw(link unlink);
	fails_with($london, q{SELECT ddb.link('x')}, '22004');
	fails_with($london, "SELECT ddb.link('', '$login')", '42602');
	fails_with($london, "SELECT ddb.link('$_', '$login')", '42P06')
	  foreach qw(public ddb pg_catalog);
	fails_with($london, q{SELECT ddb.unlink('x')}, '42704');
	$london->sql(
		'CREATE FOREIGN DATA WRAPPER w; CREATE SERVER other FOREIGN DATA WRAPPER w'
	);
	fails_with($london, "SELECT ddb.$_('other')", '42809')
	  foreach qw(link unlink);
	is($london->sql('SELECT name FROM ddb.links'), 'taipei', 'nothing is left');

	$ann->sql("SELECT ddb.link('Ann''s', '$login')");
	is( $bob->sql(q{SELECT * FROM ddb.links WHERE owner = 'ann'}),
		sprintf(
			q{Ann's|dbname=postgres host=%s port=%d|ann|public},
			$taipei->host, $taipei->port),
		'ddb.links shows no login');
	is( $bob->sql(
			'SELECT srvname, usename, umoptions FROM pg_user_mappings ORDER BY 1'
		),
		"Ann's|ann|NULL\ntaipei|public|NULL",
		'whom the mappings are for');
	fails_with($bob, 'TRUNCATE taipei.fresh', '42501');

	$taipei->sql('CREATE TABLE late (id int)');
	$london->sql(q{SELECT ddb.link('Ann''s')});
	is( $london->sql(
			q{SELECT relowner::regrole FROM pg_class WHERE relname = 'late'}),
		'ann',
		q{a superuser refreshes it as its owner});
	$ann->sql(q{SELECT ddb.unlink('Ann''s')});
};

subtest 'ANALYZE' => sub {
	$taipei->sql(
		q{INSERT INTO parted SELECT n % 10 FROM generate_series(1, 20000) n; ANALYZE parted}
	);
	$london->sql(
		q{SET default_statistics_target = 2;
		CREATE TABLE whole (id int) PARTITION BY RANGE (id);
		CREATE FOREIGN TABLE piece PARTITION OF whole DEFAULT
			SERVER taipei OPTIONS (table_name 'seen')});

	sub analyzed
	{
		my ($table) = @_;

		return $london->attempt("ANALYZE VERBOSE $table")->{messages} =~
		  /contains (\d+) rows, (\d+) fetched/;
	}
	foreach my $table (qw(taipei.parted taipei.seen whole))
	{
		my ($rows, $fetched) = analyzed($table);

		is($rows, 20000, "$table is counted");
		cmp_ok($fetched, '<', 1000, 'and sampled at the far end');
	}
	is( $london->sql(
			q{SELECT string_agg(n_distinct::text, ' ') FROM pg_stats
			WHERE attname = 'id' AND tablename IN ('parted', 'seen', 'whole')}),
		'10 10 10',
		'statistics');

	my $options = 'ALTER FOREIGN TABLE taipei.parted OPTIONS';

	$london->sql("$options (analyze_sampling 'off')");
	is("@{[analyzed('taipei.parted')]}", '20000 20000', 'sampling can be off');
	$london->sql("$options (SET analyze_sampling 'bernoulli')");
	cmp_ok(abs((analyzed('taipei.parted'))[0] - 20000), '<', 5000, 'bernoulli');
	$london->sql('DROP TABLE whole; ANALYZE taipei.stock, taipei.empty');
};

subtest 'TRUNCATE' => sub {
	$taipei->sql(
		q{CREATE TABLE mother (id serial PRIMARY KEY); CREATE TABLE child (id int REFERENCES mother);
		INSERT INTO mother DEFAULT VALUES; INSERT INTO child VALUES (1)});
	$london->sql(q{SELECT ddb.link('taipei')});
	fails_with($london, 'TRUNCATE taipei.mother', '0A000', qr/foreign key/);
	$london->sql('BEGIN; TRUNCATE taipei.mother, taipei.child; ROLLBACK');
	is($taipei->sql('SELECT count(*) FROM child'), 1, 'it is rolled back');
	$london->sql('TRUNCATE taipei.mother RESTART IDENTITY CASCADE');
	is($taipei->sql(q{SELECT count(*), nextval('mother_id_seq') FROM child}),
		'0|1', 'CASCADE and RESTART IDENTITY');
	$london->sql(q{ALTER SERVER taipei OPTIONS (truncatable 'false')});
	fails_with($london, 'TRUNCATE taipei.child', '55000');
};

subtest 'ddb.unlink' => sub {
	$london->sql(
		'CREATE TABLE taipei.mine (); CREATE TABLE taipei.kid () INHERITS (taipei.fresh)'
	);
	fails_with($london, q{SELECT ddb.unlink('taipei', true)}, '2BP01', qr/kid/);
	$london->sql('DROP TABLE taipei.kid');
	fails_with(
		$london, q{SELECT ddb.unlink('taipei')},
		'2BP01', qr/"taipei".*view keys.*cascade/s);
	$london->sql(q{SELECT ddb.unlink('taipei', cascade => true)});
	is(tables('taipei'), 'mine', 'a local table stays');
	$london->sql('DROP TABLE taipei.mine');
	link_to($london, $taipei);
	$london->sql(q{SELECT ddb.unlink('taipei')});
	is( $london->sql(
			q{SELECT to_regnamespace('taipei'), count(*) FROM pg_user_mapping}),
		'NULL|0',
		'an empty schema goes');
};

done_testing();
