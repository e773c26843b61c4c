# ON CONFLICT and MERGE, on keys and rows at any site.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = my ($london, $manchester, $edinburgh) = start_federation();
start_oracle();

on_both($london, <<'SQL');
CREATE TABLE stock (sku int PRIMARY KEY, depot int NOT NULL DEFAULT 0, code text, n int CHECK (n >= 0),
	twice int GENERATED ALWAYS AS (n * 2) STORED);
CREATE UNIQUE INDEX ON stock (lower(code)) WHERE n < 1000;
CREATE TABLE batch (id serial PRIMARY KEY, sku int REFERENCES stock ON DELETE CASCADE, lot int, UNIQUE (sku, lot));
CREATE TABLE rate (id int PRIMARY KEY, n int, late int UNIQUE DEFERRABLE);
CREATE TABLE tally (id int PRIMARY KEY, n int);
CREATE VIEW few AS SELECT * FROM tally WHERE n < 100 WITH CHECK OPTION;
SQL
$london->sql(<<'SQL');
SELECT ddb.distribute('stock', ddb.fragment('a', '{london}', 'depot = 0'), ddb.fragment('b', '{manchester,london}', 'depot = 1'),
	ddb.fragment('c', '{edinburgh}'));
SELECT ddb.distribute_by_parent('batch', 'stock'), ddb.replicate('rate'), ddb.distribute_by_hash('tally', 'id');
SQL

foreach my $site (@sites)
{
	same_answers($site, <<'SQL');
INSERT INTO stock SELECT i, i % 3, 'c' || i, i FROM generate_series(1, 9) i ON CONFLICT DO NOTHING RETURNING sku;
INSERT INTO stock VALUES (1, 2, 'x', 1), (20, 2, 'C3', 1), (21, 0, 'y', 1), (21, 1, 'z', 1), (22, 1, 'Y', 1), (23, 2, 'z', 1), (24, 0, 'c1', 1000) ON CONFLICT DO NOTHING RETURNING sku;
WITH r AS (INSERT INTO stock VALUES (30, 1, NULL, 1), (2, 0, NULL, 5), (31, 2, NULL, 1), (1, 2, NULL, 5) ON CONFLICT (sku) DO UPDATE SET n = stock.n + excluded.n, depot = excluded.depot RETURNING *) SELECT string_agg(r::text, ' ') FROM r;
INSERT INTO stock VALUES (40, 0, 'C5', 1) ON CONFLICT (lower(code)) WHERE n < 1000 DO UPDATE SET (sku, n) = (SELECT excluded.sku, max(n) FROM stock) RETURNING *;
INSERT INTO stock VALUES (3, 0, NULL, 1), (3, 1, NULL, 1) ON CONFLICT (sku) DO UPDATE SET n = 1;
INSERT INTO stock VALUES (50, 0, NULL, 1), (50, 1, NULL, 1) ON CONFLICT (sku) DO UPDATE SET n = 1;
INSERT INTO stock VALUES (8, 0, NULL, 1), (8, 1, NULL, 2) ON CONFLICT (sku) DO UPDATE SET n = 77 WHERE excluded.n = 2 RETURNING *;
INSERT INTO stock VALUES (7, 0, NULL, 1), (7, 2, NULL, 2) ON CONFLICT (sku) DO UPDATE SET sku = 70 RETURNING *;
INSERT INTO stock VALUES (51, 2, 'c6', 1) ON CONFLICT (sku) DO NOTHING;
INSERT INTO stock VALUES (1, 2, NULL, -1) ON CONFLICT DO NOTHING;
INSERT INTO batch (sku, lot) SELECT i % 4 + 1, i % 6 FROM generate_series(1, 30) i ON CONFLICT DO NOTHING RETURNING sku, lot;
WITH parent AS (INSERT INTO stock VALUES (80, 2)) INSERT INTO batch (sku, lot) VALUES (80, 1) ON CONFLICT DO NOTHING;
INSERT INTO batch (sku, lot) VALUES (2, 1), (99, 1) ON CONFLICT (sku, lot) DO UPDATE SET sku = 6;
INSERT INTO batch (sku, lot) VALUES (2, 1) ON CONFLICT (sku, lot) DO UPDATE SET sku = 6 RETURNING sku, lot;
INSERT INTO rate VALUES (1, 1), (2, 2) ON CONFLICT (id) DO UPDATE SET n = rate.n + 1 RETURNING *;
INSERT INTO rate VALUES (1, 1), (20, 1) ON CONFLICT (id) DO UPDATE SET n = 1 RETURNING id, xmax = 0, tableoid::regclass;
DELETE FROM rate WHERE id = 20;
INSERT INTO rate VALUES (1, 1) ON CONFLICT DO NOTHING;
INSERT INTO rate VALUES (9, 1) ON CONFLICT DO NOTHING;
INSERT INTO tally SELECT i % 3000, 1 FROM generate_series(1, 5000) i ON CONFLICT DO NOTHING;
INSERT INTO tally SELECT i % 4000, 1 FROM generate_series(1, 4001) i ON CONFLICT (id) DO UPDATE SET n = 2;
INSERT INTO tally SELECT i, 1 FROM generate_series(2000, 5000) i ON CONFLICT (id) DO UPDATE SET n = 2;
UPDATE tally SET n = 100 WHERE id = 3;
INSERT INTO few VALUES (3, 1), (4, 1) ON CONFLICT (id) DO UPDATE SET n = 1;
INSERT INTO few VALUES (1, 1), (2, 1) ON CONFLICT (id) DO UPDATE SET n = 100;
MERGE INTO stock s USING tally t ON t.id = s.sku WHEN MATCHED AND s.n = 4 THEN DELETE WHEN MATCHED AND s.n = 6 THEN DO NOTHING WHEN MATCHED THEN UPDATE SET depot = depot + 1, n = s.n + t.n WHEN NOT MATCHED AND t.id < 15 THEN INSERT (sku, n) VALUES (t.id, DEFAULT);
MERGE INTO stock USING (VALUES (1), (1)) v (id) ON sku = id WHEN MATCHED THEN UPDATE SET n = 0;
MERGE INTO stock USING (VALUES (1, 1), (1, 2)) v (id, k) ON sku = id WHEN MATCHED AND k = 2 THEN UPDATE SET n = k;
MERGE INTO stock USING (VALUES (60), (60)) v (id) ON sku = id WHEN NOT MATCHED THEN INSERT VALUES (id, 2);
MERGE INTO tally t USING generate_series(1, 2600) i ON t.id = i % 2500 WHEN MATCHED THEN DELETE;
MERGE INTO tally t USING tally u ON t.id = u.id + 2500 WHEN MATCHED THEN UPDATE SET n = t.n + u.n WHEN NOT MATCHED THEN INSERT VALUES (u.id + 2500, 9);
MERGE INTO rate USING (SELECT 2 k) v ON id = k WHEN MATCHED THEN UPDATE SET n = n + (SELECT count(*) FROM stock WHERE depot = k);
MERGE INTO batch b USING stock s ON s.sku = b.sku WHEN NOT MATCHED THEN INSERT (sku, lot) VALUES (s.sku, 0);
TABLE stock;
TABLE rate;
SELECT sku, lot FROM batch;
SELECT n, count(*), sum(id) FROM tally GROUP BY n;
SQL
	same_answers($site, <<'SQL') if $site->pg_version >= 17;
MERGE INTO stock s USING rate r ON r.id + 1 = s.sku WHEN MATCHED THEN UPDATE SET n = r.n WHEN NOT MATCHED BY SOURCE AND s.sku > 9 THEN DELETE RETURNING merge_action(), s.*, r.id;
MERGE INTO few USING rate r ON r.id = few.id WHEN MATCHED THEN UPDATE SET n = 100;
SQL
	is_sound($site, qw(stock batch rate tally));
	on_both($site, 'TRUNCATE stock, batch, tally');
}

my ($first, $second) = ($london->session, $edinburgh->session);

# Returns what the second statement says once the first has ended.
sub race
{
	my ($sql, $end, $rival) = @_;

	$first->sql("BEGIN; $sql");
	$second->start($rival);
	$second->wait_until_blocked;
	$first->sql($end);

	my $result = $second->finish;
	return "$result->{sqlstate} @{ $result->{rows} }";
}

my $upsert =
  'INSERT INTO stock VALUES (1, 2, NULL, 1) ON CONFLICT (sku) DO UPDATE SET n = stock.n + 1 RETURNING depot, n';
my $merge =
  'MERGE INTO stock USING (SELECT 1 k) v ON sku = k AND n < 50 WHEN MATCHED THEN UPDATE SET n = n + 1
	WHEN NOT MATCHED THEN INSERT VALUES (2, 0, NULL, 0); SELECT sku, n FROM stock ORDER BY 1';

is(race('INSERT INTO stock VALUES (1, 1, NULL, 5)', 'COMMIT', $upsert),
	'00000 1|6', 'an upsert updates a rival\'s row');
is(race('UPDATE stock SET n = 10', 'COMMIT', $upsert),
	'00000 1|11', 'and its newest version');
is( race(
		'SELECT FROM stock FOR UPDATE',
		'UPDATE stock SET n = 15; UPDATE stock SET depot = 0; COMMIT', $upsert),
	'00000 0|16',
	'wherever it has moved');
is(race('DELETE FROM stock', 'COMMIT', $upsert),
	'00000 2|1', 'and inserts if it is gone');
is(race('UPDATE stock SET n = 20', 'COMMIT', $merge),
	'00000 1|21', 'MERGE updates the newest version');
is( race('UPDATE stock SET n = 60', 'COMMIT', $merge),
	'00000 1|60 2|0',
	'or finds that it no longer matches');
$london->sql('DELETE FROM stock WHERE sku = 2; UPDATE stock SET n = 1');
is(race('DELETE FROM stock', 'COMMIT', $merge),
	'00000 2|0', 'or that it is gone');

foreach my $action ('NOTHING', 'UPDATE SET n = 0')
{
	my $insert =
	  "INSERT INTO stock VALUES (5, 2), (2, 1) ON CONFLICT (sku) DO $action";

	$second->sql(
		"BEGIN ISOLATION LEVEL REPEATABLE READ; $insert; $insert; ROLLBACK");
	$second->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	let_moment_pass();
	$london->sql('INSERT INTO stock VALUES (5, 1)');
	fails_with($second, "$insert; ROLLBACK",
		'40001', undef, "DO $action refuses a row that the snapshot lacks");
	$london->sql('DELETE FROM stock WHERE sku = 5');
}

subtest 'racing upserts of the same keys never fail' => sub {
	my @sessions = map { $_->session } @sites;
	my $keys = 60;

	foreach my $n (0 .. $#sessions)
	{
		$sessions[$n]->start(
			join ';',
			map {
				"INSERT INTO stock VALUES ($_, $n, NULL, 1) ON CONFLICT (sku) DO UPDATE SET n = stock.n + 1"
			} 101 .. 100 + $keys);
	}
	is($_->finish->{messages}, '', 'no error') foreach @sessions;
	is( $london->sql(
			'SELECT count(*), min(n), max(n) FROM stock WHERE sku > 100'),
		"$keys|3|3",
		'each counts once');
};

$_->stop foreach $manchester, $edinburgh;
is( $london->sql(
		'INSERT INTO stock VALUES (2, 2) ON CONFLICT (sku) DO UPDATE SET n = 3 RETURNING n'
	),
	3,
	'an upsert that finds its row here needs no other site');

done_testing();
