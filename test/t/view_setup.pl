# Making, changing and verifying partitioned views, alone and in a federation.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Link;
use PostgreSQL::Test::Utils;
use Test::More;

my ($london, $manchester, $edinburgh) = start_sites();
my $taipei = start_far('taipei', passwords => 1);

sub create
{
	my (@names) = @_;

	return sprintf 'SELECT ddb.create_partitioned_view(%s)', join ', ',
	  map { "'$_'" } @names;
}

sub problems
{
	my ($relation) = @_;

	return $london->sql("SELECT * FROM ddb.verify('$relation')");
}

sub columns
{
	my ($view) = @_;

	return $london->sql(
		qq{SELECT string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attnum)
		FROM pg_attribute WHERE attrelid = '$view'::regclass});
}

sub set_range
{
	my ($low, $high) = @_;

	return $taipei->sql(
		"ALTER TABLE far DROP CONSTRAINT range,
		ADD CONSTRAINT range CHECK (id BETWEEN $low AND $high)");
}

my $flower = create(qw(flower near taipei.far));

$taipei->sql(
	q{CREATE TABLE far (name text DEFAULT 'far', price int,
		id int CONSTRAINT range CHECK (id BETWEEN 101 AND 200));
	CREATE TABLE open (id int, name text, price int);
	CREATE TABLE wide (id bigint CHECK (id > 500), name text, price int);
	CREATE TABLE narrow (id int CHECK (id > 500), name text);
	CREATE TABLE sorted (id int CHECK (id > 500), name text COLLATE "C", price int);
	CREATE TABLE clash (id int CHECK (id BETWEEN 90 AND 99), name text, price int);
	CREATE TABLE "Other" ("Key" int CHECK ("Key" > 900), extra int CHECK (extra > 0),
		name varchar(9) DEFAULT 'other', price int DEFAULT 9)});
$london->sql(
	q{CREATE ROLE ann LOGIN; CREATE SCHEMA "Ann's" AUTHORIZATION ann;
	CREATE TABLE near (id int CHECK (id BETWEEN 1 AND 100), name text, price int)}
);
link_to($london, $taipei);
my $ann = $london->session(user => 'ann');

subtest 'mistakes' => sub {
	my %mistakes = (
		'taipei.open' =>
		  [ '42P17', qr/taipei.open of link "taipei" has no CHECK/ ],
		'taipei.clash' => [ '42P17', qr/overlap.*\(id\) = \(9\d\)/s ],
		'taipei.wide' =>
		  [ '42804', qr/"id" of table taipei.wide of link "taipei" is bigint/ ],
		'taipei.narrow' =>
		  [ '42804', qr/taipei.narrow .* lacks column "price"/ ],
		'taipei.sorted' => [ '42804', qr/"name" .* COLLATE "C"/ ],
		'near' => [ '22023', qr/twice/ ],
		'pg_roles' => [ '42809', qr/views/ ],
		'1' => [ '42P01', qr/OID 1/ ]);

	fails_with($london, create('v', 'near', $_), @{ $mistakes{$_} })
	  foreach sort keys %mistakes;
	fails_with($london, create(qw(v taipei.narrow near)), '42804', qr/"price"/);
	fails_with($london, create(qw(near near)), '42809', qr/not a partitioned/);
	fails_with($london, create('a b', 'near'), '42602');
	fails_with($london, q{SELECT ddb.create_partitioned_view('v', NULL)},
		'22004');
	fails_with(
		$london,
		q{SELECT ddb.create_partitioned_view('v', VARIADIC array_fill('near'::regclass, '{1001}'))},
		'54000');
	fails_with($ann, create(q{"Ann''s".v}, 'near'), '42501');
	is($london->sql(q{SELECT to_regclass('v')}), 'NULL', 'nothing is left');
};

subtest 'a new view' => sub {
	$london->sql("$flower; INSERT INTO flower (id) VALUES (1), (101)");
	is($london->sql('SELECT * FROM flower ORDER BY id'),
		"1|NULL|NULL\n101|far|NULL",
		'columns match by name, and each member gives its defaults');
	is( $ann->sql(
			'SELECT relation, name, predicate, sites FROM ddb.fragments ORDER BY 2'
		),
		"flower|public.near|((id >= 1) AND (id <= 100))|{local}\n"
		  . 'flower|taipei.far|((id >= 101) AND (id <= 200))|{taipei}',
		'ddb.fragments');
	is($ann->sql('SELECT site FROM ddb.copies ORDER BY 1'),
		"local\ntaipei", 'ddb.copies');
	$london->sql('ALTER TABLE near ALTER id SET DEFAULT 7; '
		  . create(qw(pair near taipei.far)) . '; '
		  . create(qw(lone near)));
	fails_with($london, $_, '0A000', qr/default for column "id"/)
	  foreach q{INSERT INTO pair (name) VALUES ('a')},
	  'UPDATE pair SET id = DEFAULT';
	is( $london->sql(
			'BEGIN; ALTER VIEW pair ALTER id SET DEFAULT 107; INSERT INTO pair DEFAULT VALUES RETURNING id;
			INSERT INTO lone DEFAULT VALUES RETURNING id; ROLLBACK'),
		"107\n7",
		"a view's default places a row, and a lone member's needs no placing");
	$london->sql(
		'DROP VIEW pair, lone; ALTER TABLE near ALTER id DROP DEFAULT');
	is_sound($london, 'flower', 'taipei.far');
	fails_with($ann, q{SELECT ddb.verify('flower')}, '42501');
};

subtest 'other members' => sub {
	my $csv = $london->basedir . '/flowers.csv';
	my $mixed = create(qw(mixed by_hand file parted));

	append_to_file($csv, "301,a,1\n7,stray,2\n");
	$london->sql(
		qq{CREATE FOREIGN TABLE by_hand (id int OPTIONS (column_name 'Key'), name text, price int)
			SERVER taipei OPTIONS (table_name 'Other');
		CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
		CREATE FOREIGN TABLE file (id int CHECK (id BETWEEN 301 AND 400), name text, price int)
			SERVER files OPTIONS (filename '$csv', format 'csv');
		CREATE TABLE parted (id int CHECK (id < 0), name text, price int) PARTITION BY HASH (id)}
	);
	like(
		$london->attempt($mixed)->{messages},
		qr/\ANOTICE.*"Other_extra_check".* lacks\n\z/,
		'a table made by hand gets the far CHECKs that it can have');
	$london->sql("$mixed; INSERT INTO mixed (id) VALUES (901)");
	is($london->sql('SELECT * FROM by_hand'),
		'901|other|9', 'it keeps its columns, and has the far defaults');
	is( $london->sql(
			q{SELECT predicate FROM ddb.fragments WHERE name ~ 'by_hand'}),
		'(id > 900)',
		'under its own column names');
	$london->sql('SET constraint_exclusion = on');
	is( problems('mixed'),
		'misplaced row|files|public.file: (7,stray,2)',
		'a row that breaks its CHECK');
	$london->sql('RESET constraint_exclusion');
	$taipei->sql('DROP TABLE "Other"');
	like(
		problems('mixed'),
		qr/^missing table\|taipei\|public.by_hand/,
		'a far table that is gone');
	fails_with($london, $mixed, '42P01', qr/by_hand of link "taipei"/);
	$london->sql('DROP SERVER files CASCADE; DROP FOREIGN TABLE by_hand');
};

subtest 'changed CHECKs' => sub {
	$london->sql(
		q{GRANT SELECT ON flower TO ann; ALTER VIEW flower SET (security_barrier);
		ALTER VIEW flower ALTER price SET DEFAULT 5;
		CREATE VIEW names AS SELECT id, name FROM flower});
	set_range(101, 250);
	like(problems('flower'), qr/^changed check\|taipei\|taipei.far: .*<= 200/,
		$_)
	  foreach 'ddb.verify notices', 'also once the view is stale';
	fails_with($ann, 'SELECT * FROM flower WHERE id = 1', '55000');
	is($ann->sql('SELECT count(*) FROM ddb.fragments'), 2,
		'it is still listed');

	$london->sql(q{SELECT ddb.link('taipei')});
	fails_with($ann, 'SELECT * FROM flower',
		'55000', qr/create_partitioned_view/);
	like(problems('flower'), qr/^out of date/, 'ddb.link is not enough');
	$london->sql("$flower; INSERT INTO flower (id) VALUES (250)");
	is($ann->sql('SELECT price FROM flower WHERE id = 250'),
		5, 'creating it again is, and keeps a grant and a default');

	set_range(50, 250);
	fails_with($london, $flower, '42P17', qr/overlap/);
	set_range(101, 250);
	$london->sql(
		'ALTER TABLE near DROP CONSTRAINT near_id_check, ADD CHECK (id < 150)');
	like(problems('flower'), qr/^invalid view.*overlap/, 'a local overlap');
	$london->sql('ALTER TABLE near DROP CONSTRAINT near_id_check');
	like(problems('flower'), qr/^invalid view.*no CHECK/, 'a missing CHECK');
	$london->sql(
		'ALTER TABLE near ADD CHECK (id < 101);
		CREATE OR REPLACE VIEW flower WITH (security_barrier) AS SELECT * FROM near WHERE id > 0'
	);
	like(
		problems('flower'),
		qr/^out of date.*no longer a union/,
		'another query');
	$london->sql($flower);
	is_sound($london, 'flower');
};

subtest 'changed columns' => sub {
	$taipei->sql('ALTER TABLE far ADD colour text, ADD size int');
	like(problems('flower'), qr/^differing column.*"colour"/, 'a new one');
	fails_with($london, $flower, '42804', qr/near lacks column "colour"/);
	$london->sql(
		"ALTER TABLE near ADD size int, ADD colour text; $flower;
		GRANT UPDATE (name, size, colour) ON flower TO ann;
		COMMENT ON VIEW flower IS 'all of them';
		CREATE VIEW sizes AS SELECT size FROM flower;
		${\ create(qw(twin taipei.far))}");

	$taipei->sql('ALTER TABLE far DROP colour, ALTER size TYPE bigint');
	$london->sql('ALTER TABLE near RENAME colour TO unused');
	is( problems('taipei.far'),
		qq{differing column|taipei|taipei.far: column "colour" is not in the far table\n}
		  . 'differing column|taipei|taipei.far: column "size" is integer here, but bigint in the far table',
		'a dropped one, and another type');
	fails_with(
		$london, q{SELECT ddb.link('taipei')},
		'2BP01', qr/"colour".*create_partitioned_view/s);

	$london->sql(
		'CREATE TABLE nearer (id int CHECK (id < 101), name text, price int, size bigint);
		ALTER DEFAULT PRIVILEGES GRANT DELETE ON TABLES TO ann');
	$flower = create(qw(flower taipei.far nearer));
	fails_with($london, $flower, '2BP01', qr/"size".*public.sizes/);
	$london->sql(
		"DROP VIEW sizes; $flower; ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM ann"
	);
	is( columns('flower'),
		'id integer, name text, price integer, size bigint',
		'creating the view again is enough');
	is( columns('twin'),
		'name text, price integer, id integer, size bigint',
		'another over that member follows');
	is( $london->sql(
			q{SELECT obj_description(oid), reloptions, has_table_privilege('ann', oid, 'DELETE'),
				has_column_privilege('ann', oid, 'size', 'UPDATE'),
				has_column_privilege('ann', oid, 'id', 'UPDATE')
			FROM pg_class WHERE relname = 'flower'}),
		'all of them|{security_barrier=true}|f|t|f',
		'its comment, options and grants stay');
	$london->sql('INSERT INTO flower (id) VALUES (2)');
	is($ann->sql('SELECT price FROM flower WHERE id = 2'), 5,
		'its default too');
	is($london->sql('SELECT count(*) FROM names'), 3, 'and a dependent view');
	is_sound($london, 'flower', 'twin');
};

subtest 'a member that the caller does not own' => sub {
	my $hers = create(q{"Ann''s"."My view"}, 'taipei.far');

	$london->sql(
		"GRANT USAGE ON SCHEMA taipei TO ann; GRANT SELECT ON taipei.far TO ann"
	);
	fails_with($ann, $hers, '2F003');
	$london->sql(
		"SELECT ddb.link('taipei', '${\ far_login($taipei, 'guest', 'secret')}')"
	);
	is($ann->sql(qq{$hers; SELECT count(*) FROM "Ann's"."My view"}),
		"\n2", 'GRANT shares a link that has a password');
	fails_with($ann, create(qw(public.flower taipei.far)), '42501');
	set_range(101, 300);
	fails_with($ann, $hers, '55000', qr/owner must call ddb.link/);
	$london->sql($flower);
	is($ann->attempt($hers)->{sqlstate}, '00000', 'once the owner has read it');
};

subtest 'dump and restore' => sub {
	my $dump = $london->basedir . '/dump.sql';

	$london->sql('CREATE DATABASE copy');
	command_ok([ 'pg_dump', '-f', $dump, $london->conninfo ], 'dump');
	command_ok(
		[
			qw(psql -Xq -v ON_ERROR_STOP=1 -f), $dump, $london->conninfo('copy')
		],
		'restore');

	my $copy = $london->session(dbname => 'copy');

	$copy->sql(q{INSERT INTO flower (id) VALUES (300)});
	is($copy->sql('SELECT name FROM flower WHERE id = 300'), 'far', 'it works');
	is_sound($copy, 'flower');
	fails_with($copy, 'DROP EXTENSION ddb', '2BP01');
	$copy->sql('DROP EXTENSION ddb CASCADE');
	is($copy->sql(q{SELECT to_regclass('flower'), count(*) FROM nearer}),
		'NULL|1', 'dropping the extension leaves the local members');
};

subtest 'in a federation' => sub {
	my $arrived = q{SELECT string_agg(name, ' ') FROM (
		SELECT relname FROM pg_class WHERE relkind IN ('v', 'f') AND relnamespace = 2200
		UNION ALL SELECT nspname FROM pg_namespace WHERE nspname IN ('taipei', 'again')
		UNION ALL SELECT name FROM ddb.links) s (name)};

	federate($london, $manchester);
	$london->sql(
		qq{CREATE TABLE sale (id int); SELECT ddb.distribute_by_hash('sale', 'id');
		INSERT INTO sale VALUES (2), (101), (999);
		SELECT ddb.link('again', '${\ $taipei->conninfo}');
		ALTER FOREIGN TABLE again.open ADD CHECK (id > 0);
		${\ create(qw(homely near))}; $flower;
		CREATE VIEW sold AS SELECT * FROM flower JOIN sale USING (id);
		CREATE VIEW sold_far AS SELECT * FROM again.far JOIN sale USING (id);
		CREATE VIEW sold_near AS SELECT * FROM homely JOIN sale USING (id);
		CREATE VIEW sales AS SELECT * FROM sale;
		SELECT ddb.add_site${\ $edinburgh->arguments}});
	is($london->sql('SELECT count(*) FROM sold'), 2, 'a view over both kinds');
	is($_->sql($arrived), 'sales', 'only the global view is at ' . $_->name)
	  foreach $manchester, $edinburgh;
	is( $london->sql(
			q{SELECT sites FROM ddb.fragments WHERE name = 'public.near'}),
		'{london}',
		'a local member is at this site');
	is($london->sql('SELECT name FROM ddb.links ORDER BY 1'),
		"again\ntaipei", 'sites are not links');

	fails_with(
		$london, q{SELECT ddb.replicate('near')},
		'0A000', qr/member of partitioned view "homely"/);
	fails_with(
		$london,
		'ALTER TABLE near ADD UNIQUE (id); ALTER TABLE sale ADD FOREIGN KEY (id) REFERENCES near (id)',
		'0A000',
		qr/"homely"/);
	fails_with($london, "SELECT ddb.replicate('$_')", '42809')
	  foreach qw(taipei.far flower);
	fails_with($london, create(qw(v sale)), '0A000', qr/global table/);
	fails_with($london, 'CREATE OR REPLACE VIEW sales AS SELECT id FROM flower',
		'0A000');
	fails_with($london, $_, '42809', qr/is a site/)
	  foreach 'CREATE FOREIGN TABLE t () SERVER manchester',
	  'IMPORT FOREIGN SCHEMA public FROM SERVER manchester INTO public',
	  q{SELECT ddb.link('manchester')}, q{SELECT ddb.unlink('manchester')};
	fails_with($manchester,
		"SELECT ddb.link('london', '${\ $taipei->conninfo}')", '42809');

	$london->sql(
		q{SELECT ddb.unlink('again', true); SELECT ddb.unlink('taipei', true)});
	is($london->sql(q{SELECT to_regclass('sold'), count(*) FROM sales}),
		'NULL|3', 'unlinking leaves what is global');
};

done_testing();
