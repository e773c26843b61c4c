# Reads of linked tables and partitioned views, compared with one server.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Flowers;
use Test::More;
use Time::HiRes 'usleep';

my ($london, $taipei, $taichung, $oracle) = start_flowers();
my $session = $london->session;

my $over_members = <<'SQL';
SELECT * FROM @;
SELECT f FROM @ f WHERE id % 50 = 1;
SELECT count(*) FROM @ WHERE id IS NULL OR id NOT BETWEEN 20 AND 250;
SELECT count(*), count(name), sum(stock), avg(stock), sum(price), avg(price), avg(weight), min(name), max(picked) FROM @;
SELECT count(*), sum(stock), avg(price), min(id) FROM @ WHERE name = 'none';
SELECT name, count(*) FILTER (WHERE stock > 1), bool_or(stock = 3), sum(id::bigint), avg(weight::real) FROM @ GROUP BY name;
SELECT stock + 1, sum(price) / count(*) FROM @ GROUP BY 1 HAVING min(id) > 1 AND avg(price) > 0 ORDER BY 2, 1;
SELECT count(DISTINCT name), stddev(stock), string_agg(name, '' ORDER BY id) FROM @;
SELECT name, stock, count(*) FROM @ GROUP BY ROLLUP (name, stock);
SELECT name, rank() OVER (ORDER BY sum(price)) FROM @ GROUP BY name;
SELECT stock FROM @ WHERE stock = 2 GROUP BY stock;
SELECT id FROM @ ORDER BY price DESC, id LIMIT 7;
SELECT id FROM @ ORDER BY name NULLS FIRST, id DESC LIMIT 5 OFFSET 30;
SELECT * FROM (SELECT id FROM @ ORDER BY stock DESC NULLS LAST FETCH FIRST 2 ROWS WITH TIES) s;
SELECT count(*) FROM (SELECT FROM @ LIMIT 100) s;
SELECT id FROM @ WHERE random() < 2 AND stock = 1 ORDER BY id DESC LIMIT 3;
SELECT body, name FROM note LEFT JOIN @ f ON f.id = flower;
SELECT body, (SELECT name FROM @ WHERE id = flower), (SELECT count(*) FROM @ WHERE id < flower) FROM note;
SELECT body, s.* FROM note, LATERAL (SELECT id FROM @ WHERE id > flower ORDER BY id LIMIT 2) s;
SELECT * FROM @ WHERE id = (SELECT max(flower) - 100 FROM note);
SELECT * FROM @ a WHERE price = (SELECT max(price) FROM @ b WHERE b.stock = a.stock) AND id < 40;
SELECT town, sum(amount * price) FROM @ f JOIN sale ON flower = f.id JOIN shop ON shop.id = shop GROUP BY town;
SELECT id FROM @ WHERE id IN (5, 105) FOR UPDATE;
SELECT 1 / (id - 150) FROM @;
SELECT count(*), avg(CASE WHEN random() < 0.5 THEN 1 END) = 1, avg(1) FILTER (WHERE random() < 0.5) = 1 FROM @;
SQL

my $at_one_link = <<'SQL';
SELECT * FROM shop;
SELECT * FROM sale;
SELECT FROM sale WHERE amount = 3;
SELECT * FROM sale WHERE id % 2 = 0 AND id % 1 = 0 AND id * 0 = 0;
SELECT id FROM shop WHERE town = 't1' OR facts ->> 'n' = '2' OR tags @> '{b0}' AND code = 'new';
SELECT id FROM shop WHERE opened::date = '2020-01-02' AND opened < now();
SELECT town, count(*), avg(took), array_agg(sale.id ORDER BY sale.id) FROM shop JOIN sale ON shop = shop.id GROUP BY town ORDER BY 1;
SELECT s.id, amount FROM shop s FULL JOIN sale USING (id) WHERE s.id > 9 OR amount = 22;
SELECT DISTINCT ON (shop) shop, id, sum(amount) OVER (PARTITION BY shop) FROM sale ORDER BY shop, id DESC;
WITH big AS (SELECT shop, sum(amount) total FROM sale GROUP BY 1) SELECT * FROM big WHERE total > (SELECT avg(total) FROM big);
SELECT id, (SELECT max(amount) FROM sale WHERE shop = s.id) FROM shop s;
SELECT id FROM shop EXCEPT SELECT shop FROM sale WHERE amount > 21 AND id < 100;
SELECT body, town, amount FROM note JOIN sale USING (flower) LEFT JOIN shop ON shop.id = shop AND town <> 't1';
SELECT count(*), (SELECT count(*) FROM note) FROM sale a WHERE EXISTS (SELECT FROM shop WHERE id = a.shop AND town = 't2');
SELECT shop, count(*), (SELECT count(*) FROM note) FROM sale a WHERE NOT EXISTS (SELECT FROM shop WHERE id = a.shop) GROUP BY 1;
SELECT a.id, b.id, (SELECT count(*) FROM note) FROM (SELECT * FROM shop WHERE id < 5) a FULL JOIN shop b ON a.id = b.id + 2;
SELECT a.id, one, (SELECT count(*) FROM note) FROM shop a LEFT JOIN (SELECT id, 1 one FROM sale WHERE id < 4) b USING (id);
SELECT shop, max(id) FROM sale GROUP BY 1 HAVING sum(amount) > 0 AND count(*) > (SELECT count(*) FROM note) + random() * 0;
SELECT id FROM sale WHERE amount = 1 ORDER BY id LIMIT 2 FOR UPDATE SKIP LOCKED;
SELECT count(DISTINCT town), string_agg(town, '' ORDER BY id), (SELECT count(*) FROM note) FROM shop;
SELECT town COLLATE "C", count(*), (SELECT count(*) FROM note) FROM shop GROUP BY 1;
SQL

foreach my $analyzed (0, 1)
{
	same_answers($session, $over_members =~ s/@/$_/gr) foreach qw(flower part);
	same_answers($session, $at_one_link);
	$session->sql('ANALYZE flower_100, part, shop, sale, note')
	  unless $analyzed;
}

# Once a transaction has written at a link, a statement's scans there share a cursor.
my $far_write = 'UPDATE shop SET id = id WHERE id = 12';
on_both($session, "BEGIN; $far_write");
same_answers($session,
	$at_one_link . $over_members =~ s/@/flower/gr =~ s/.*1 \/ .*\n//r);
same_answers($session, <<'SQL');
SELECT body, (SELECT count(*) FILTER (WHERE flower > 99) FROM shop), (SELECT sum(flower + 0 * id) FROM shop) FROM note;
SELECT body, EXISTS (SELECT FROM sale WHERE id > note.flower AND random() < 2) FROM note;
SELECT v, (SELECT count(*) FROM shop WHERE town || 'a''$1' <> v AND tags <> ARRAY[v] AND opened < now()) FROM unnest(ARRAY['t1a''$1', '"\', '', NULL]) v;
SELECT a.id, b.took FROM sale a JOIN sale b ON a.id = b.id + (random() * 0)::int * b.id AND a.id % 500 = 0 AND b.id % 250 = 0;
ROLLBACK;
SQL

# A run whose rest is not wanted is not fetched to its end.
$taipei->sql(
	'CREATE VIEW endless AS SELECT generate_series(1, 1e15::bigint) AS n');
is( $session->sql(
		"BEGIN; CREATE FOREIGN TABLE endless (n bigint) SERVER taipei; $far_write;
		SET LOCAL statement_timeout = '30s';
		SELECT sum((SELECT n FROM endless WHERE n > flower AND random() < 2 LIMIT 1) - flower),
			bool_and(EXISTS (SELECT FROM endless WHERE n > flower))
		FROM note WHERE flower > 0; ROLLBACK"),
	'22|t',
	'a shared cursor cuts a run short');

# A built-in function may run a query while its caller has a far cursor.
same_answer(
	$session,
	q{SELECT id, query_to_xml('SELECT max(id) FROM shop', true, true, '')::text
	FROM (TABLE sale UNION ALL TABLE sale) s WHERE id % 500 = random() * 0});

# Past the fifth run, one plan serves all values.
my %prepared = (
	'SELECT * FROM flower WHERE id = $1' => [ 5, 150, 250, 999, 'NULL' ],
	'SELECT count(*), max(name) FROM flower WHERE id >= $1' => [ 1, 201, 999 ],
	'SELECT id FROM flower ORDER BY id DESC LIMIT $1::int' =>
	  [ 2, 0, 'NULL', -1 ],
	'SELECT count(*) FROM part WHERE id = ANY ($1)' => [ "'{1,101}'", "'{}'" ],
	'SELECT id FROM sale WHERE id < $1' => [ 3, 2000, 1001, 2 ],
	'SELECT id FROM shop WHERE town = $1 OR $1 IS NULL' => [ "'t1'", 'NULL' ]);
my $plain = $oracle->session;

foreach my $sql (sort keys %prepared)
{
	$_->sql(
		"DEALLOCATE ALL; SET plan_cache_mode = force_generic_plan; PREPARE p AS $sql"
	) foreach $session, $plain;
	same_result(
		$session->attempt("EXECUTE p($_)"),
		$plain->attempt("EXECUTE p($_)"),
		'', "$sql with $_") foreach (@{ $prepared{$sql} }) x 2;
}
$session->sql('RESET plan_cache_mode');

sub sends
{
	my ($sql, $pattern, $count) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $plan = $session->sql("EXPLAIN (COSTS OFF) $sql");

	return is(scalar(() = $plan =~ /SQL: .*$pattern/g), $count, "sent: $sql")
	  || diag $plan;
}

sends('SELECT * FROM flower WHERE id = 150', 'WHERE .*= 150', 1);
sends('SELECT * FROM flower WHERE id < 101', '', 0);
sends('SELECT name, avg(price) FROM flower GROUP BY 1', 'sum.*GROUP BY', 2);
sends('SELECT count(*) FROM part', 'count', 2);
sends('SELECT * FROM flower ORDER BY price LIMIT 3', 'ORDER BY .* LIMIT', 2);
like(
	$session->sql(
		'EXPLAIN ANALYZE SELECT * FROM part WHERE id > 200 LIMIT 2 OFFSET NULL'
	),
	qr/taichung: rows=2 /,
	'a null OFFSET leaves the LIMIT in force');
sends('SELECT * FROM sale JOIN shop ON shop.id = shop LIMIT 1', 'JOIN', 1);
sends(
	'SELECT count(*), (SELECT max(body) FROM note) FROM sale JOIN shop ON shop.id = shop',
	'count.*JOIN', 1);
sends(q{SELECT id FROM shop WHERE opened::date = '2020-01-02'}, 'WHERE', 0);

$session->sql(q{ALTER FOREIGN TABLE shop OPTIONS (SET same_collation 'false')});
sends(q{SELECT id FROM shop WHERE town = 't1'}, 'WHERE', 1);
sends($_, '(WHERE|ORDER|max)', 0)
  foreach q{SELECT id FROM shop WHERE town < 't1'},
  q{SELECT id FROM shop WHERE upper(town) = 'T1'},
  'SELECT id FROM shop ORDER BY town', 'SELECT max(town) FROM shop',
  'SELECT id FROM shop ORDER BY facts',
  'SELECT id FROM shop ORDER BY ROW(town, id)',
  q{SELECT id FROM shop WHERE facts < '"a"'},
  q{SELECT id FROM shop WHERE facts @? '$ ? (@ like_regex "a" flag "i")'},
  'SELECT id FROM shop WHERE octet_length(town) = 2';
sends('SELECT array_agg(DISTINCT facts) FROM shop', 'DISTINCT', 0);
sends('SELECT count(DISTINCT town) FROM shop', 'DISTINCT', 1);

# Far types that are not those declared here, and output that follows our settings.
$_->sql(
	q{CREATE DOMAIN code AS int;
	CREATE TABLE crate (codes code[], seal bytea, weight float8, label text);
	INSERT INTO crate VALUES ('{1}', 'ab', 1 / 3.0, 'a'), ('{2}', 'cd', 2, 'B')}
) foreach $taipei, $oracle;
$session->sql(
	q{CREATE FOREIGN TABLE crate (codes int[], seal bytea, weight float8, label text)
	SERVER taipei OPTIONS (same_collation 'true')});
same_answer($session, q{SELECT label FROM crate WHERE codes = '{1}'});
same_answer(
	$session,
	'SET bytea_output = escape; SET extra_float_digits = -5;
	SELECT DISTINCT seal::text, weight::text FROM crate; RESET ALL');

# A union sorts by its own collation, and not by each member's.
sends(
	'SELECT body COLLATE "POSIX" FROM note UNION ALL SELECT label FROM crate ORDER BY 1 LIMIT 1',
	'ORDER', 0);

# A child may hold what its parent forbids, before PostgreSQL 18.
on_both($session,
	'CREATE TABLE elder (id int NOT NULL CHECK (id > 0)); CREATE TABLE heir () INHERITS (elder)'
);
same_answers($session, <<'SQL');
ALTER TABLE heir ALTER id DROP NOT NULL; INSERT INTO heir VALUES (NULL);
SELECT id FROM elder WHERE id IS NULL UNION SELECT id FROM shop;
SQL

# A few rows ask a large table for their partners by key.
$_->sql(
	q{CREATE TABLE stem (id int PRIMARY KEY CHECK (id > 0), length int);
	INSERT INTO stem SELECT n, n FROM generate_series(1, 100000) n}
) foreach $taipei, $oracle;
on_both($session,
	'CREATE TABLE few (id int, length int); INSERT INTO few VALUES (5), (9), (NULL); ANALYZE few'
);
$session->sql(
	'IMPORT FOREIGN SCHEMA public LIMIT TO (stem) FROM SERVER taipei INTO public; ANALYZE stem'
);
foreach my $sql (
	'SELECT * FROM few JOIN stem USING (id)',
	'SELECT * FROM few LEFT JOIN stem ON stem.id = few.id + 1',
	'SELECT * FROM few WHERE NOT EXISTS (SELECT FROM stem WHERE id = few.id)',
	'SELECT * FROM few JOIN (TABLE stem UNION ALL TABLE few) s USING (id)',
	'UPDATE stem SET length = -stem.length FROM few WHERE stem.id = few.id RETURNING stem.*',
	'UPDATE few SET length = stem.length FROM stem WHERE stem.id = few.id RETURNING *'
  )
{
	sends($sql, 'WHERE .*\$1', 1);
	same_answer($session, $sql);
}
same_answer(
	$session,
	'BEGIN; DECLARE c CURSOR FOR SELECT stem.length FROM few JOIN stem USING (id);
	FETCH c; UPDATE stem SET length = 0 WHERE id < 10; FETCH c; ROLLBACK');

my $rival = $london->session;
$rival->sql('BEGIN; UPDATE few SET id = 6 WHERE id = 5');
$session->start(
	'SELECT stem.id FROM few JOIN stem USING (id) FOR UPDATE OF few');
$session->wait_until_blocked;
$rival->sql('COMMIT');
is("@{ $session->finish->{rows} }",
	9, 'a row that has changed meanwhile is joined again');

# A far transaction commits while a statement is between two of its scans.
$taipei->sql(
	'CREATE TABLE purse (id int, n int); INSERT INTO purse VALUES (1, 50), (2, 50)'
);
$session->sql(
	q{CREATE FOREIGN TABLE purse (id int, n int) SERVER taipei; CREATE TABLE total (n int);
	CREATE FUNCTION held(int) RETURNS int STABLE LANGUAGE sql AS 'SELECT n FROM purse WHERE id = $1';
	CREATE FUNCTION looped(int) RETURNS int STABLE LANGUAGE plpgsql AS 'DECLARE r record;
		BEGIN FOR r IN SELECT n FROM purse WHERE id = $1 LOOP RETURN r.n; END LOOP; EXCEPTION WHEN division_by_zero THEN END';
	CREATE FUNCTION afresh() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT n FROM purse WHERE id = 1); END';
	CREATE FUNCTION opened() RETURNS refcursor STABLE LANGUAGE plpgsql AS
		'DECLARE c refcursor := ''c''; BEGIN OPEN c FOR TABLE sale; RETURN c; END';
	CREATE FUNCTION hidden() RETURNS text STABLE LANGUAGE sql AS 'SELECT opened()::text FROM note LIMIT 1'}
);
my $pause = 'length(pg_advisory_xact_lock_shared(1)::text)';
my $two_scans =
  "(SELECT n FROM purse WHERE id = 1) + $pause + (SELECT n FROM purse WHERE id = 2)";
foreach my $sql (
	"SELECT $two_scans",
	"$far_write; SELECT $two_scans",
	"SELECT held(1) + $pause + held(2)",
	"SELECT n + $pause + looped(2) FROM purse WHERE id = 1",
	"SELECT held(1) + $two_scans - looped(1)",
	"INSERT INTO total SELECT $two_scans RETURNING n",
	"UPDATE sale SET amount = $two_scans WHERE id = 1 RETURNING amount",
	"$far_write; SELECT sum((SELECT n FROM purse WHERE id = i) + $pause) FROM generate_series(1, 2) i"
  )
{
	$rival->sql('BEGIN; SELECT pg_advisory_xact_lock(1)');
	$session->sql('BEGIN');
	$session->start($sql);
	$london->poll_query_until('postgres',
		'SELECT count(*) > 0 FROM pg_locks WHERE NOT granted');
	$taipei->sql('UPDATE purse SET n = n + 3 - 2 * id');
	$rival->sql('COMMIT');
	is("@{ $session->finish->{rows} }", 100, "one snapshot: $sql");
	$session->sql('ROLLBACK');
}

# A later statement has a new one, and so has a volatile function.
foreach my $first ('SELECT held(1)', 'SELECT opened()')
{
	$session->sql("BEGIN; $first");
	my $n = $taipei->sql('UPDATE purse SET n = n + 1 WHERE id = 1 RETURNING n');
	is($session->sql('SELECT held(1); ROLLBACK'), $n, "after $first");
}
$rival->sql('BEGIN; SELECT pg_advisory_xact_lock(1)');
$session->start("SELECT -held(1) + $pause + afresh()");
$london->poll_query_until('postgres',
	'SELECT count(*) > 0 FROM pg_locks WHERE NOT granted');
$taipei->sql('UPDATE purse SET n = n + 1');
$rival->sql('COMMIT');
is("@{ $session->finish->{rows} }", 1, 'a volatile function');
$session->sql('BEGIN; SELECT hidden(); MOVE c');
fails_with($session, $far_write, '0A000', qr/cursor/);
$session->sql(
	"ROLLBACK; BEGIN; SELECT hidden(); CLOSE c; $far_write; ROLLBACK");

# The statements beside a cursor have their own.
$session->sql(
	'BEGIN; DECLARE c CURSOR FOR TABLE purse UNION ALL TABLE purse; MOVE c');
$taipei->sql('DELETE FROM purse WHERE id = 2');
is($session->sql('SELECT count(*) FROM purse'), 1, 'a read beside a cursor');
is($session->attempt('FETCH ALL c')->{count}, 3, 'which keeps its snapshot');
$session->sql($far_write);
$taipei->sql('DELETE FROM purse');
is($session->sql('SELECT count(*) FROM purse; ROLLBACK'),
	0, 'a read after a write');

# In turn, the second would end long after the first.
$_->sql(
	'CREATE VIEW slow AS SELECT clock_timestamp() AS began, 1 AS n FROM pg_sleep(0.3)'
) foreach $taipei, $taichung;
$session->sql(
	"CREATE FOREIGN TABLE slow_$_ (began timestamptz, n int) SERVER $_ OPTIONS (table_name 'slow')"
) foreach qw(taipei taichung);
is( $session->sql(
		q{SELECT max(began) - min(began) < '0.25 s'
		FROM (TABLE slow_taipei UNION ALL TABLE slow_taichung) s}),
	't',
	'members work at the same time');

# A cursor outlasts savepoints, and shares its link with other work.
is( $session->sql(
		q{BEGIN; DECLARE c CURSOR FOR SELECT id FROM sale ORDER BY id;
		SAVEPOINT a; MOVE 1 IN c; UPDATE sale SET amount = 0; ROLLBACK TO a;
		MOVE 2498 IN c; FETCH c; COMMIT}),
	2500,
	'a cursor is read across a rollback');

# Only the members that can hold the rows are needed.
$session->sql(
	'CREATE VIEW by_hand AS TABLE flower_100 UNION ALL TABLE taipei.flower_200 UNION ALL TABLE taichung.flower_300;
	DEALLOCATE ALL; SET plan_cache_mode = force_generic_plan;
	PREPARE p AS SELECT count(*) FROM by_hand WHERE id = $1');
$taipei->crash;
same_answer($session,
	'SELECT count(*) FROM flower WHERE id NOT BETWEEN 101 AND 200');
is($session->sql("EXECUTE p($_)"), 1, "a view by hand is pruned for $_")
  foreach 5, 205;
fails_with($session, 'EXECUTE p(105)',
	'08', qr/link "taipei".*taipei\.flower_200/);
$taipei->start;
is($session->sql('EXECUTE p(105)'), 1, 'the link is back');

# A member that is always pruned is still asked about its CHECK, in the background.
$london->append_conf('postgresql.conf', 'ddb.link_check_interval = 200');
$london->restart;
$session = $london->session;

# It lends the server's own login to no role that needs a password.
$session->sql(
	q{CREATE ROLE prober;
	CREATE FOREIGN TABLE probe (id int) SERVER taipei OPTIONS (table_name 'shop', checks '{"0 guess"}');
	ALTER TABLE probe OWNER TO prober; CREATE VIEW probed AS TABLE probe});
my $sessions =
  q{SELECT sessions FROM pg_stat_database WHERE datname = current_database()};
my $watcher = $taichung->session;
my $before = $watcher->sql($sessions);
is( $session->sql(
		'PREPARE pruned AS SELECT count(*) FROM flower WHERE id = 400; EXECUTE pruned'
	),
	0,
	'no member is asked');
foreach (1 .. 1000)
{
	last if $watcher->sql($sessions) > $before;
	usleep(20_000);
}
$before = $watcher->sql($sessions);
usleep(600_000);
is($watcher->sql($sessions), $before, 'but not while the view is idle');
$taichung->sql(
	'ALTER TABLE flower_300 DROP CONSTRAINT flower_300_id_check; INSERT INTO flower_300 VALUES (400)'
);
$session->sql('EXECUTE pruned');
$london->poll_query_until('postgres',
	q{SELECT count(*) > 0 FROM ddb.doctor() WHERE problem = 'link'});
fails_with(
	$session, "SELECT * FROM $_ WHERE id = 400",
	'55000', qr/taichung\.flower_300/) foreach qw(flower by_hand);
is($session->sql('SELECT count(*) FROM ddb.stale_catalog'),
	1, 'the other members are sound');

done_testing();
