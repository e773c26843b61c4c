# Tables with vertical and hybrid fragments behave as one plain table does.
#
#	DDB_SEED    the first random round's seed (1); a failure names its own
#	DDB_ROUNDS  how many seeds to try (2)

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Random;
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;
start_oracle();

# Each fragment is [name, sites, columns, predicate].
sub split_sql
{
	my ($table, @fragments) = @_;

	return "SELECT ddb.distribute('$table', " . join(
		', ',
		map {
			sprintf q{ddb.fragment('%s', '{%s}', %s, %s)}, @$_[ 0, 1 ],
			  defined $_->[3] ? "\$\$$_->[3]\$\$" : 'NULL',
			  defined $_->[2]
			  ? "'{$_->[2]}'"
			  : 'NULL'
		} @fragments) . ')';
}

sub sites_asked
{
	my ($site, $sql) = @_;
	my %asked = map { $_ => 1 }
	  map { split /, / } $site->sql("EXPLAIN $sql") =~ /Sites: (.*)/g;

	return join ' ', sort keys %asked;
}

sub same_contents
{
	my ($site, @tables) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	same_answer($site, "TABLE $_") foreach @tables;
	return is_sound($site, @tables);
}

on_both(
	$london, q{
CREATE TABLE lamp (junk int, id serial PRIMARY KEY, maker text NOT NULL DEFAULT 'nobody', code text UNIQUE,
	watts int, cost numeric, price numeric, margin numeric GENERATED ALWAYS AS (price - cost) STORED,
	CHECK (price >= cost));
ALTER TABLE lamp DROP junk;
CREATE VIEW lamps AS SELECT * FROM lamp;
INSERT INTO lamp (id, maker, code, watts, cost, price)
SELECT n, 'maker ' || n % 4, 'c' || n, n % 7 * 10, n % 9, n % 9 + 5 FROM generate_series(1, 40) n;
CREATE TABLE loose (a int, b int);
ANALYZE lamp});

my @design = ('design', 'london', 'maker,watts');
my @making = ('making', 'manchester', 'code,cost');
my @sales = ('sales', 'edinburgh', 'price,margin');

# Layouts that are refused.
fails_with($london, split_sql('lamp', @$_[ 2 .. $#$_ ]), @$_[ 0, 1 ])
  foreach (
	[ '42P17', qr/column "price" .* no fragment/, \@design, \@making ],
	[
		'42P17', qr/"design" and "more" overlap in column "watts"/,
		\@design, \@making,
		\@sales, [ 'more', 'london', 'watts' ]
	],
	[
		'42P17',
		qr/overlap in column "maker".*watts/s,
		[ @design, 'watts < 20' ],
		[ 'big', 'london', 'maker,watts', 'watts > 10' ],
		\@making,
		\@sales
	],
	[
		'42P17',
		qr/column "maker" of some rows/,
		[ @design, 'watts < 20' ],
		\@making, \@sales
	],
	[
		'42P17', qr/"key" has no stored column/,
		\@design, \@making,
		\@sales, [ 'key', 'london', 'id' ]
	],
	[ '42703', qr/"colour"/, [ 'paint', 'london', 'colour' ] ]);
fails_with($london,
	split_sql('loose', [ 'a', 'london', 'a' ], [ 'b', 'london', 'b' ]),
	'42P17', qr/needs a primary key/);

$london->sql(split_sql('lamp', \@design, \@making, \@sales));
is( $edinburgh->sql(
		'SELECT name, columns, sites FROM ddb.fragments ORDER BY 1'),
	"design|{maker,watts}|{london}\nmaking|{code,cost}|{manchester}\n"
	  . 'sales|{price,margin}|{edinburgh}',
	'ddb.fragments shows the columns');
is($edinburgh->sql('SELECT count(*) FROM ddb.copies'),
	3, 'and so does ddb.copies');
is_stored(\@sites, 'lamp', [ 0, 0, 0 ], 'no site keeps whole rows');
is_stored(
	\@sites, 'ddb.lamp_making_part',
	[ 0, 40, 0 ], 'columns are at their own site');
$manchester->sql('VACUUM ANALYZE lamp');
is( join(
		'; ',
		map {
			$_->sql(
				q{SELECT string_agg(attname, ' ' ORDER BY attname) FROM pg_stats WHERE tablename ^@ 'lamp'}
			)
		} @sites),
	'id maker watts; code cost id; id margin price',
	'and so are their statistics');

is(sites_asked($london, 'SELECT sum(price) FROM lamps'),
	'edinburgh', 'a query asks only the sites of its columns');
my @of_prices = (
	'WITH a AS (TABLE lamp), b AS MATERIALIZED (TABLE a) SELECT sum(price), (SELECT max(margin) FROM a) FROM b',
	'SELECT price FROM (TABLE lamp UNION ALL (TABLE lamps UNION ALL TABLE lamp ORDER BY margin, id LIMIT 3)) u',
	'SELECT price FROM (SELECT upper(maker), cost + 1, price FROM lamp) s');
foreach my $sql (@of_prices)
{
	is(sites_asked($london, $sql),
		'edinburgh', "not those of unused outputs: $sql");
	same_answer($london, $sql);
}
like(
	$london->sql('EXPLAIN SELECT price FROM lamp WHERE cost = 3'),
	qr/SQL: .*lamp_making_part.*cost = /,
	'a filter runs where its column is');

same_answers($manchester, <<'SQL');
SELECT * FROM lamp;
SELECT count(*) FROM lamp;
SELECT price, maker FROM lamps WHERE id = 7;
SELECT l, to_jsonb(l), tableoid::regclass FROM lamp l WHERE cost > 6;
SELECT n, l, l.price FROM generate_series(39, 42) n LEFT JOIN lamp l ON l.id = n;
SELECT id, maker, price FROM lamp GROUP BY id HAVING sum(cost) > 7;
SELECT maker, sum(price - cost) FROM lamp GROUP BY ROLLUP (maker);
SELECT j FROM (lamp a JOIN lamp b USING (cost, watts)) j;
SELECT x, y FROM lamp AS l (x, y) WHERE EXISTS (SELECT * FROM lamp WHERE price = l.watts);
SELECT cost FROM lamp UNION SELECT price FROM lamps;
SELECT id, (SELECT max(price) FROM lamp m WHERE m.maker = l.maker) FROM lamp l;
WITH dear AS (SELECT * FROM lamp WHERE price > 11) SELECT code FROM dear;
WITH a AS (TABLE lamp) SELECT price, (WITH a AS (TABLE lamp) SELECT max(watts) FROM a), (SELECT min(b::text) FROM a b) FROM a;
WITH a AS MATERIALIZED (SELECT price, 1 / watts FROM lamp) SELECT price FROM a;
SELECT cost FROM (SELECT cost, watts FROM lamp UNION SELECT cost, watts FROM lamp UNION ALL SELECT price, 1 FROM lamp) u;
SELECT maker, code, price FROM lamp WHERE id IN (3, 4, 99) AND id <> ALL ('{4}');
SELECT 1 FROM (SELECT max(price), count(*) FROM lamp) s;
SELECT id, (SELECT count(*) FROM lamp WHERE watts = l.price * 2) FROM lamp l (id) WHERE margin IN (price, 5);
SELECT * FROM lamp WHERE watts = 20 ORDER BY id LIMIT 2 FOR UPDATE;
INSERT INTO lamp (id, code, cost, price) VALUES (100, 'new', 1, 3), (101, NULL, NULL, NULL) RETURNING *;
INSERT INTO lamp (id) VALUES (100);
INSERT INTO lamp (id, code) VALUES (102, 'c1');
INSERT INTO lamp (id, maker) VALUES (102, NULL);
UPDATE lamp SET cost = 50 WHERE id = 100;
UPDATE lamp SET price = cost * 3, watts = NULL WHERE maker = 'maker 1' AND code < 'c3' RETURNING *;
UPDATE lamp SET id = id + 200 WHERE price > 12 RETURNING id, margin;
UPDATE lamp l SET code = m.maker || l.id FROM lamp m WHERE m.id = l.id + 1 AND m.price = 6;
UPDATE lamp l SET watts = 1 WHERE l IS NOT NULL AND cost = 2;
DELETE FROM lamps WHERE margin = 5 AND watts = 30 RETURNING *;
WITH gone AS (DELETE FROM lamp WHERE id < 3 RETURNING *) INSERT INTO lamp (id, code) SELECT id, code FROM gone;
INSERT INTO lamp (id, cost) VALUES (4, 1), (110, 2) ON CONFLICT (id) DO UPDATE SET price = lamp.price + excluded.cost RETURNING *;
INSERT INTO lamp (id, code) VALUES (111, 'new'), (112, 'newer') ON CONFLICT (code) DO UPDATE SET watts = excluded.id RETURNING *;
INSERT INTO lamp (id, code) VALUES (113, 'new'), (4, 'four'), (114, 'fine') ON CONFLICT DO NOTHING RETURNING id;
INSERT INTO lamp (id, code) VALUES (115, 'twin'), (116, 'twin') ON CONFLICT (code) DO UPDATE SET watts = 0;
MERGE INTO lamp l USING (SELECT id + 2, price FROM lamp WHERE id > 99) s (n, p) ON l.id = s.n
	WHEN MATCHED AND l.code IS NULL THEN DELETE WHEN MATCHED THEN UPDATE SET watts = p, cost = NULL
	WHEN NOT MATCHED THEN INSERT (id, price) VALUES (n + 1000, p);
CREATE FUNCTION discount() RETURNS trigger LANGUAGE plpgsql
	AS 'BEGIN NEW.price := OLD.price + NEW.watts + (SELECT count(cost) FROM lamp); RETURN NEW; END';
CREATE TRIGGER discount BEFORE UPDATE OF watts ON lamp FOR EACH ROW EXECUTE FUNCTION discount();
UPDATE lamp SET watts = 5 WHERE cost = 4 RETURNING *;
DROP TRIGGER discount ON lamp;
DELETE FROM lamp WHERE id > 1000;
SQL
same_answer($edinburgh,
	"COPY lamp (id, price, code) FROM stdin;\n300\t4\tx\n301\t5\ty\n\\.");
same_answer($edinburgh, 'COPY lamp TO stdout');
fails_with(
	$edinburgh,
	"INSERT INTO lamp (id, code) VALUES (400, 'x'), (401, 'z')",
	'23505',
	qr/"lamp_code_key".*Key \(code\)=\(x\).*public.*lamp$/ms,
	'a violation names the key and the table');
cmp_ok(
	$_->sql(
		'BEGIN; INSERT INTO lamp (id) VALUES (600), (601), (602); INSERT INTO lamp DEFAULT VALUES RETURNING id; ROLLBACK'
	),
	'>', 602,
	'generated keys go on above those given by hand') foreach @sites;
same_contents($london, 'lamp');

# Writers of different columns of a row queue, and see each other's values.
my ($one, $other) = ($manchester->session, $edinburgh->session);

sub race
{
	my ($first, $second) = @_;

	$one->sql("BEGIN; $first");
	$other->start($second);
	$other->wait_until_blocked;
	$one->sql('COMMIT');
	my $result = $other->finish;
	return "$result->{sqlstate} @{ $result->{rows} }";
}

$london->sql('INSERT INTO lamp (id, cost, price) VALUES (500, 1, 9)');
is( race(
		'UPDATE lamp SET cost = 5 WHERE id = 500',
		'UPDATE lamp SET price = 3 WHERE id = 500'),
	'23514 ',
	'a CHECK holds between concurrent updates');
is( race(
		'UPDATE lamp SET cost = 6 WHERE id = 500',
		'UPDATE lamp SET price = price + cost WHERE id = 500 RETURNING price'),
	'00000 15',
	'an update sees the newest parts');
is( race(
		'UPDATE lamp SET id = 501, price = 20 WHERE id = 500',
		'SELECT id, price FROM lamp WHERE id >= 500 FOR UPDATE'),
	'00000 501|20',
	'FOR UPDATE follows a changed key');
is( race(
		"INSERT INTO lamp (id, code, price) VALUES (503, 'late', 1)",
		"INSERT INTO lamp AS l (id, code) VALUES (504, 'late') ON CONFLICT (code) DO UPDATE SET price = l.price + 1 RETURNING id, price"
	),
	'00000 503|2',
	'an upsert waits for a rival in another group');
is( race(
		'INSERT INTO lamp (id) VALUES (502)',
		'INSERT INTO lamp (id) VALUES (502)'),
	'23505 ',
	'rivals for a key queue');
$london->sql('DELETE FROM lamp WHERE id >= 500');

# Rights are those on the table.
on_both(
	$london, q{
CREATE ROLE clerk;
GRANT SELECT (id, price, watts), UPDATE (price), INSERT ON lamp TO clerk});
fails_with($edinburgh, 'SET ROLE clerk; INSERT INTO lamp (id) VALUES (5)',
	'23505', qr/Key \(id\)=\(5\)/);
unlike(
	$edinburgh->attempt(q{INSERT INTO lamp (id, code) VALUES (700, 'x')})
	  ->{messages},
	qr/DETAIL/, 'a key is shown only to those who may read it');
same_answers($edinburgh, <<'SQL');
SET ROLE clerk;
SELECT sum(price), sum(watts) FROM lamp;
SELECT cost FROM lamp;
UPDATE lamp SET price = price + 1 WHERE id = 5;
RESET ROLE;
ALTER TABLE lamp ENABLE ROW LEVEL SECURITY;
CREATE POLICY cheap ON lamp USING (cost < 3);
SET ROLE clerk;
SELECT id, price FROM lamp WHERE watts > 10;
UPDATE lamp SET price = price + 1;
SQL
fails_with($edinburgh, 'TABLE ddb.lamp_sales_part', '42501');
on_both($edinburgh,
	'RESET ROLE; DROP POLICY cheap ON lamp; ALTER TABLE lamp DISABLE ROW LEVEL SECURITY'
);

same_answers($manchester, <<'SQL');
DROP VIEW lamps;
ALTER TABLE lamp ADD colour text NOT NULL DEFAULT 'red', ADD note text;
ALTER TABLE lamp ADD weight int NOT NULL;
ALTER TABLE lamp ADD worth numeric GENERATED ALWAYS AS (price * 2 + watts) STORED;
ALTER TABLE lamp ADD tag uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(), ADD made date DEFAULT now(), ADD n serial;
SELECT count(DISTINCT tag), count(DISTINCT n), count(DISTINCT made) FROM lamp;
ALTER TABLE lamp DROP tag, DROP made, DROP n;
ALTER TABLE lamp RENAME cost TO outlay;
ALTER TABLE lamp RENAME id TO number;
ALTER TABLE lamp ALTER code TYPE varchar(20) USING upper(code);
ALTER TABLE lamp ADD CHECK (price > watts);
ALTER TABLE lamp ADD CONSTRAINT dim CHECK (price > watts) NOT VALID;
ALTER TABLE lamp VALIDATE CONSTRAINT dim;
ALTER TABLE lamp DROP CONSTRAINT dim, ADD CHECK (watts < price + 100);
ALTER TABLE lamp ALTER price SET NOT NULL;
ALTER TABLE lamp DROP margin, DROP note, ADD note int;
CREATE UNIQUE INDEX ON lamp (price);
CREATE UNIQUE INDEX dear ON lamp (price, number) WHERE price > 10;
CREATE INDEX across ON lamp (price, maker);
ALTER TABLE lamp DROP CONSTRAINT lamp_code_key;
UPDATE lamp SET code = 'same', note = outlay WHERE number < 9 RETURNING *;
ALTER TABLE lamp OWNER TO clerk;
SQL
same_contents($edinburgh, 'lamp');
fails_with($london, 'CREATE UNIQUE INDEX ON lamp (code, price)',
	'0A000', qr/spans fragments/);
fails_with($london, 'ALTER TABLE lamp DROP CONSTRAINT lamp_pkey', '2BP01');
fails_with($london, 'DROP TABLE ddb.lamp_sales_part', '0A000');

# Unique keys that span fragments, or are deferrable.
on_both(
	$london, q{
CREATE TABLE seat (id int PRIMARY KEY, hall text, place int, ticket int UNIQUE DEFERRABLE, UNIQUE (hall, place));
INSERT INTO seat VALUES (1, 'a', 1, 1), (2, 'a', 2, 2), (3, 'b', 1, 3), (4, NULL, 1, 4), (5, NULL, 1, 5)}
);
$london->sql(
	split_sql(
		'seat',
		[ 'front', 'london', 'hall', 'place = 1' ],
		[ 'back', 'manchester', 'hall' ],
		[ 'numbers', 'edinburgh', 'place,ticket' ]));
same_answers($manchester, <<'SQL');
INSERT INTO seat VALUES (6, 'a', 2);
INSERT INTO seat VALUES (6, 'b', 2), (7, NULL, 1);
INSERT INTO seat VALUES (9, 'b', 2), (10, 'c', 1) ON CONFLICT (hall, place) DO UPDATE SET ticket = -9 RETURNING *;
UPDATE seat SET place = 1 WHERE id = 2;
UPDATE seat SET hall = 'b' WHERE id = 1;
UPDATE seat SET ticket = 6 - ticket;
UPDATE seat SET ticket = 1 WHERE id = 1;
ALTER TABLE seat RENAME CONSTRAINT seat_hall_place_key TO taken;
ALTER TABLE seat ALTER hall TYPE varchar(9) USING upper(hall);
INSERT INTO seat VALUES (8, 'A', 2);
ALTER TABLE seat DROP CONSTRAINT taken, ADD CONSTRAINT taken UNIQUE NULLS NOT DISTINCT (hall, place);
ALTER TABLE seat ADD UNIQUE (place) DEFERRABLE;
CREATE UNIQUE INDEX ON seat (upper(hall)) WHERE ticket < 5;
INSERT INTO seat VALUES (8, 'A', 7, 0);
ALTER TABLE seat DROP CONSTRAINT taken;
INSERT INTO seat VALUES (8, 'A', 2);
SQL
same_contents($edinburgh, 'seat');
fails_with(
	$london, q{INSERT INTO seat VALUES (20, 'a', 9, 0)},
	'23505',
	qr/Key \(upper\(hall::text\)\)=\(A\)/,
	'no error shows a digest');

# What concerns storage reaches the groups.
my $numbers = 'ddb.seat_numbers_part';
$london->sql(
	'ALTER TABLE seat SET (fillfactor = 60, autovacuum_enabled = off), ALTER place SET STATISTICS 7;
	ALTER TABLE seat RESET (autovacuum_enabled)');
is( $edinburgh->sql(
		"SELECT reloptions, attstattarget FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
		WHERE c.oid = '$numbers'::regclass AND attname = 'place'"),
	'{fillfactor=60}|7',
	'storage parameters and statistics targets');
foreach my $case (
	[ $london, 'REINDEX TABLE seat', "${numbers}_pkey" ],
	[
		$edinburgh, 'REINDEX INDEX CONCURRENTLY seat_ticket_key',
		'ddb.seat_ticket_key'
	],
	[ $edinburgh, 'BEGIN; CLUSTER seat USING seat_pkey; COMMIT', $numbers ])
{
	my ($site, $sql, $rebuilt) = @$case;
	my $file = $edinburgh->sql("SELECT pg_relation_filenode('$rebuilt')");

	$site->sql($sql);
	isnt($edinburgh->sql("SELECT pg_relation_filenode('$rebuilt')"),
		$file, $sql);
}
is( $london->sql(
		q{SELECT ddb.key_digest(true, 'a'::text, -2, NULL::int) = sha256('\x026105feffffff00')}
	),
	't',
	'digests are stored, so their form stays the same');
fails_with(
	$london,
	'ALTER TABLE seat ADD UNIQUE (id, hall, ticket); CREATE TABLE sale (i int, h text, t int,
	FOREIGN KEY (i, h, t) REFERENCES seat (id, hall, ticket))',
	'0A000', qr/each end of a foreign key/);
fails_with(
	$london, q{BEGIN; CREATE TABLE stub (seat int REFERENCES seat);
	SELECT ddb.distribute_by_parent('stub', 'seat'); ROLLBACK},
	'0A000', qr/cannot be derived/);
fails_with(
	$london, 'BEGIN; DECLARE c CURSOR FOR SELECT hall FROM seat; FETCH c;
	DELETE FROM seat WHERE CURRENT OF c; ROLLBACK',
	'0A000', qr/FOR UPDATE/);
on_both($london, 'DROP TABLE seat');

# Hybrid fragments, with replicas.
$edinburgh->sql(
	split_sql(
		'lamp',
		[ 'dim', 'london,manchester', undef, 'watts < 30' ],
		[ 'looks', 'manchester,edinburgh', 'maker,colour,watts,note' ],
		[ 'money', 'edinburgh', 'code,outlay,price,worth' ]));
is(sites_asked($manchester, 'SELECT price FROM lamp WHERE watts = 10'),
	'manchester', 'a group is pruned by a column of another');
same_answers($london, <<'SQL');
SELECT number, price FROM lamp WHERE watts = 10;
SELECT n, price FROM generate_series(1, 9) n LEFT JOIN lamp ON number = n WHERE watts IS NULL;
UPDATE lamp SET watts = 60 - watts WHERE price < 9 RETURNING *;
INSERT INTO lamp (number, watts) VALUES (5, 0);
INSERT INTO lamp (number, watts) VALUES (5, 90);
CREATE UNIQUE INDEX ON lamp (maker, watts);
BEGIN;
DECLARE c CURSOR FOR SELECT price FROM lamp WHERE watts = 10 ORDER BY number FOR UPDATE;
FETCH c;
UPDATE lamp SET watts = 70, price = price + 1 WHERE CURRENT OF c RETURNING *;
DELETE FROM lamp WHERE CURRENT OF c RETURNING *;
COMMIT;
SELECT maker, price FROM lamp TABLESAMPLE BERNOULLI (100);
SQL
same_contents($manchester, 'lamp');

$london->sql(
	'BEGIN; UPDATE ddb.lamp_dim_part1 SET ddb_fragment = 1 - ddb_fragment WHERE number = 5;
	DELETE FROM ddb.lamp_dim_part WHERE number = 6');
is( $london->sql(q{SELECT problem FROM ddb.verify('lamp') ORDER BY 1}),
	"misplaced row\nmissing part",
	'verify compares the groups');
$london->sql('ROLLBACK');

my $york = start_site('york');
$manchester->sql('SELECT ddb.add_site' . $york->arguments);
same_answer($york,
	'UPDATE lamp SET price = price + 1 WHERE watts > 30 RETURNING *');
$manchester->sql(q{SELECT ddb.remove_site('york')});
$york->stop;

$london->sql(q{SELECT ddb.distribute_by_hash('lamp', 'maker', copies => 2)});
same_contents($london, 'lamp');
my @thirds = (
	[ 'a', 'london', 'maker,colour,watts,note' ],
	[ 'b', 'manchester', 'code,outlay' ],
	[ 'c', 'edinburgh', 'price,worth' ]);
$london->sql(split_sql('lamp', @thirds));
$manchester->sql(q{SELECT ddb.undistribute('lamp')});
same_answer($manchester, 'TABLE lamp');
is($london->sql(q{SELECT count(*) FROM pg_class WHERE relname ^@ 'lamp'}),
	0, 'undistribute leaves nothing behind');
$manchester->sql(split_sql('lamp', @thirds));

# A generated key needs no other site, since one given by hand is reserved.
on_both($london,
	'CREATE TABLE visit (id serial PRIMARY KEY, town text, guest text UNIQUE, fee int)'
);
$london->sql(
	split_sql(
		'visit',
		[ 'near', 'edinburgh', undef, "town = 'E'" ],
		[ 'guests', 'london', 'town,guest' ],
		[ 'fees', 'manchester', 'fee' ]));
$london->sql(q{INSERT INTO visit SELECT n, 'L' FROM generate_series(1, 9) n});
is( $edinburgh->sql(
		q{INSERT INTO visit (town, guest) VALUES ('E', 'ann') RETURNING id}),
	12,
	'a hybrid table skips keys given by hand');
$london->sql(q{UPDATE visit SET guest = 'bob', fee = 5 WHERE id = 4});
is( $edinburgh->sql(
		join '',
		map { "SELECT id, fee FROM visit WHERE guest = '$_';" }
		  qw(ann bob nobody)),
	"12|NULL\n4|5",
	'lookups by another unique key');
fails_with($london, q{INSERT INTO visit VALUES (12, 'L')},
	'23505', qr/"visit_pkey"/);
$london->sql(
	q{CREATE FUNCTION renumber() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.id := 3; RETURN NEW; END';
	CREATE TRIGGER renumber BEFORE INSERT ON visit FOR EACH ROW WHEN (NEW.fee = 3) EXECUTE FUNCTION renumber()}
);
fails_with($edinburgh, q{INSERT INTO visit (town, fee) VALUES ('E', 3)},
	'23505');

# Random layouts and statements, with foreign keys to and from split tables.
my @tables = qw(author paper review);
my @names = map { $_->name } @sites;

sub random_split
{
	my ($table) = @_;
	my @cuts = ([ 'ref', 'n,s' ], [ 'n', 's', 'ref' ], [ 's', 'ref,n' ]);
	my $count = 0;
	my $fragment = sub { [ 'f' . $count++, some_sites(@names), @_ ] };
	my $test = sub { pick('n < 5', 'id % 2 = 0', 'ref > 12', "s = 'a'") };

	return split_sql(
		$table,
		$fragment->(undef, $test->()),
		map { $fragment->($_) } @{ pick(@cuts) }) if rand() < 0.3;
	return split_sql(
		$table,
		map {
			(rand() < 0.5 ? $fragment->($_, $test->()) : (), $fragment->($_))
		} @{ pick(@cuts) });
}

sub lay_out
{
	my ($site, $table) = @_;
	my $call =
	  rand() < 0.8
	  ? random_split($table)
	  : random_layout($table, undef, @names);

	note $call;
	return $site->sql($call);
}

# Stops at the first difference, since every later answer would differ too.
sub play
{
	my ($seed) = @_;

	foreach my $step (1 .. 40)
	{
		my $sql = rand() < 0.4 ? random_read(@tables) : random_write(@tables);

		same_answer(pick(@sites), $sql, "seed $seed: $sql") or return;
		lay_out(pick(@sites), pick(@tables)) if $step % 15 == 0;
	}
	return same_contents(pick(@sites), @tables);
}

my $first_seed = $ENV{DDB_SEED} // 1;
foreach my $seed ($first_seed .. $first_seed + ($ENV{DDB_ROUNDS} // 2) - 1)
{
	srand $seed;
	my $action = pick('CASCADE', 'SET NULL', 'NO ACTION');

	on_both(
		$london, "
CREATE TABLE author (id int PRIMARY KEY, ref int, n int, s text);
CREATE TABLE paper (id int PRIMARY KEY, ref int REFERENCES author ON DELETE $action ON UPDATE $action, n int, s text);
CREATE TABLE review (id int PRIMARY KEY, ref int REFERENCES paper ON DELETE CASCADE ON UPDATE CASCADE, n int, s text)"
	);
	on_both($london, "INSERT INTO $_ VALUES " . random_rows(1 .. 30))
	  foreach @tables;
	lay_out($london, $_) foreach @tables;
	play($seed);
	on_both(pick(@sites), 'DROP TABLE ' . join ', ', @tables);
}

on_both($london,
	'CREATE TABLE far (id int PRIMARY KEY, a int, b int); INSERT INTO far VALUES (1)'
);
$london->sql(
	split_sql('far', [ 'a', 'london', 'a' ], [ 'b', 'manchester', 'b' ]));

$london->stop;
same_answer($edinburgh, 'SELECT code, price FROM lamp WHERE outlay > 4');
fails_with($edinburgh, 'SELECT maker FROM lamp', '08', qr/london/);
same_answer($edinburgh, 'SELECT count(*) FROM far');
$manchester->stop;
same_answer($edinburgh, 'SELECT count(*), max(price) FROM lamp');
is( $edinburgh->sql(
		q{INSERT INTO visit (town, fee) VALUES ('E', 1); UPDATE visit SET fee = 2 WHERE guest = 'ann';
		SELECT town, fee FROM visit WHERE id IN (12, 12)}),
	'E|2',
	'a hybrid row that is all here needs no other site');
$_->start foreach $london, $manchester;
$london->sql('DROP TABLE visit, far');

same_answers($edinburgh, <<'SQL');
BEGIN;
SET LOCAL timezone = 'Asia/Tokyo';
CREATE FUNCTION zone_of_lamps() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN current_setting('timezone') FROM lamp LIMIT 1; END $$;
ALTER TABLE lamp ADD zone text DEFAULT zone_of_lamps(), ADD CHECK (zone_of_lamps() <> 'GMT');
SELECT zone FROM lamp;
ROLLBACK;
SQL
same_answers($edinburgh, "TRUNCATE lamp;\nTABLE lamp;\nDROP TABLE lamp;");
is( $london->sql(
		q{SELECT count(*) FROM pg_class WHERE relname ~ '_part|^lamp' AND oid > 16383}
	),
	0,
	'the groups are dropped with their table');

done_testing();
