# Which strategy the optimiser takes, and the traffic that it comes to.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Relay;
use JSON::PP;
use Test::More;

my @sites = my ($london, $manchester, $edinburgh) =
  start_federation(conf => 'autovacuum = off');
start_oracle();

on_both(
	$london, q{
CREATE TABLE customer (id int PRIMARY KEY, region int NOT NULL, name text);
CREATE TABLE purchase (id int PRIMARY KEY, customer int NOT NULL REFERENCES customer, item int NOT NULL, amount numeric, note text);
CREATE TABLE item (id int PRIMARY KEY, kind int, label text);
CREATE TABLE stock (item bigint NOT NULL, shelf int, count int);
CREATE TABLE archive (item int NOT NULL, label text);
CREATE TABLE visit (token uuid NOT NULL, page text);
CREATE TABLE sale (token uuid NOT NULL, receipt text);
CREATE TABLE wanted AS SELECT n * 100 AS id FROM generate_series(1, 20) n;
INSERT INTO customer SELECT n, n % 3, repeat(md5(n::text), 4) FROM generate_series(1, 5000) n;
INSERT INTO purchase SELECT n, n % 4500 + 1, n % 9000 + 1, n % 97, md5(n::text) FROM generate_series(1, 30000) n;
INSERT INTO item SELECT n, n % 300, repeat(md5(n::text), 3) FROM generate_series(1, 9000) n;
INSERT INTO stock SELECT n % 9000 + 1, n % 7, n % 11 FROM generate_series(1, 30000) n;
INSERT INTO visit SELECT md5(n::text)::uuid, repeat(md5(n::text), 3) FROM generate_series(1, 20000) n;
INSERT INTO sale SELECT md5((n + 19900)::text)::uuid, repeat(md5(n::text), 3) FROM generate_series(1, 20000) n;
CREATE INDEX ON purchase (item)});
$london->sql(
	q{SELECT ddb.distribute('customer', ddb.fragment('a', '{london}', 'region = 0'),
		ddb.fragment('b', '{manchester}', 'region = 1'), ddb.fragment('c', '{edinburgh}'));
	SELECT ddb.distribute_by_parent('purchase', 'customer'), ddb.distribute_by_hash('item', 'id'),
		ddb.distribute_by_hash('stock', 'item'), ddb.distribute_by_hash('archive', 'item'),
		ddb.distribute('visit', ddb.fragment('all', '{manchester}')), ddb.distribute('sale', ddb.fragment('all', '{edinburgh}'))}
);
on_both($london, 'ANALYZE');

my $relay = DDB::Relay->new([ map { $_->port } @sites ]);
my @ports = $relay->ports;
$london->sql('SELECT ddb.alter_site' . $sites[$_]->arguments =~
	  s/port=\K\d+/$ports[$_]/r)
  foreach 0 .. $#sites;

sub scans_in
{
	my ($node) = @_;

	return ($node->{'Site Usage'} ? $node : ()),
	  map { scans_in($_) } @{ $node->{Plans} // [] };
}

sub scans_of
{
	my ($sql) = @_;
	my $plan =
	  $london->sql("BEGIN; EXPLAIN (ANALYZE, FORMAT JSON) $sql; ROLLBACK");

	return scans_in(decode_json($plan)->[0]{Plan});
}

sub total
{
	my ($what, @scans) = @_;
	my $sum = 0;

	$sum += $_->{$what} foreach map { @{ $_->{'Site Usage'} } } @scans;
	return $sum;
}

# Each table is over 300 kB.  "shows" are properties that some scan must have.
sub moves_at_most
{
	my ($bytes, $sql, %shows) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my @scans = scans_of($sql);

	cmp_ok(total('Bytes', @scans), '<=', $bytes, "bytes: $sql");
	cmp_ok(total('Round Trips', @scans), '<=', 8, "round trips: $sql");
	foreach my $property (sort keys %shows)
	{
		like(join('|', map { $_->{$property} // () } @scans),
			$shows{$property}, "$property: $sql");
	}
	return same_answer($london, $sql);
}

moves_at_most(5000,
	'WITH RECURSIVE r AS (SELECT id, kind, 1 AS n FROM item WHERE id BETWEEN 8000 AND 8005 UNION ALL SELECT i.id, i.kind, n + 1 FROM r JOIN item i ON i.id = r.kind WHERE n < 3) TABLE r'
);
same_answer($london, "WITH RECURSIVE r AS ($_) SELECT count(*), sum(id) FROM r")
  foreach
  'SELECT 1 AS id UNION ALL SELECT p.id FROM r JOIN purchase p ON p.item = r.id WHERE p.id > r.id OR p.id = 0',
  'SELECT id FROM wanted UNION SELECT p.item FROM r LEFT JOIN purchase p ON p.id = r.id AND p.amount > 0',
  'SELECT 2::bigint AS id UNION SELECT id * 2 + n FROM r, generate_series(0, 1) n WHERE EXISTS (SELECT FROM item WHERE item.id = r.id)';
moves_at_most(40_000,
	'SELECT * FROM item WHERE kind > 5 ORDER BY kind DESC, id LIMIT 10 FOR UPDATE SKIP LOCKED'
);
moves_at_most(4000,
	'SELECT item % 5, count(*), avg(amount), stddev(amount), var_pop(id), max(note) FILTER (WHERE amount > 90) FROM purchase GROUP BY 1'
);
moves_at_most(2000,
	'SELECT round(stddev(amount::float8)::numeric, 8) FROM purchase');
moves_at_most(2000,
	'SELECT count(DISTINCT customer), sum(DISTINCT customer) FROM purchase');
moves_at_most(4000, 'SELECT count(DISTINCT amount), count(*) FROM purchase');
moves_at_most(4000,
	'SELECT shelf, count, grouping(shelf), sum(item) FROM stock GROUP BY CUBE (1, 2)'
);
moves_at_most(2000, 'SELECT DISTINCT shelf FROM stock');
moves_at_most(2000,
	'SELECT DISTINCT ON (item) item, id FROM purchase ORDER BY item DESC, amount, id OFFSET 2 LIMIT 9'
);
moves_at_most(
	3000,
	'SELECT id, note FROM purchase ORDER BY amount DESC, id LIMIT 5 OFFSET 3',
	'Merges Sorted Rows' => qr/1/);
moves_at_most(4000,
	'SELECT id, label FROM item UNION ALL SELECT id, note FROM purchase ORDER BY 2, 1 LIMIT 3'
);
moves_at_most(3000,
	'SELECT count(*) FROM (SELECT row_number() OVER (PARTITION BY customer ORDER BY id) n FROM purchase) p WHERE n <= 2'
);
moves_at_most(2000,
	'SELECT count(*), sum(amount) FROM customer c LEFT JOIN purchase p ON p.customer = c.id'
);
moves_at_most(2000,
	'SELECT count(*) FROM item i FULL JOIN stock s ON s.item = i.id AND s.shelf = 1'
);
moves_at_most(2000,
	'SELECT count(*) FROM item i WHERE NOT EXISTS (SELECT FROM stock s WHERE s.item = i.id AND shelf = 1)'
);

moves_at_most(
	20_000,
	'SELECT sum(amount * kind) FROM purchase p JOIN item i ON i.id = p.item WHERE kind < 10',
	'Join Strategy' => qr/inputs/);
moves_at_most(
	4000,
	'SELECT w.id, label FROM wanted w LEFT JOIN item USING (id)',
	'Filtered By' => qr/keys/);
moves_at_most(
	200_000, 'SELECT page, receipt FROM visit JOIN sale USING (token)',
	'Filtered By' => qr/Bloom/,
	'Join Strategy' => qr/summary/);
moves_at_most(200_000,
	'SELECT token FROM visit INTERSECT SELECT token FROM sale');
moves_at_most(3000,
	'SELECT id FROM wanted EXCEPT SELECT item FROM purchase WHERE amount > 50');
moves_at_most(4000,
	'SELECT id FROM wanted WHERE id NOT IN (SELECT item FROM purchase WHERE amount > 50)'
);
moves_at_most(4000,
	'SELECT id, (SELECT count(*) FROM purchase p WHERE p.item = w.id) FROM wanted w'
);
moves_at_most(8000,
	'SELECT id, (SELECT note FROM purchase p WHERE p.item = w.id ORDER BY amount, p.id LIMIT 1) FROM wanted w'
);
moves_at_most(3000,
	'SELECT w.id, sum(count) FROM (SELECT generate_series(1, 20000) AS id) w JOIN stock ON shelf = w.id GROUP BY 1'
);

moves_at_most(2000,
	'UPDATE purchase p SET amount = amount + region FROM customer c WHERE c.id = p.customer'
);
moves_at_most(2000,
	'INSERT INTO archive (label, item) SELECT label, id FROM item JOIN stock ON item = id'
);
moves_at_most(2000,
	'DELETE FROM archive USING item WHERE id = item AND kind > 10');
is_sound($london, qw(purchase archive));

moves_at_most(
	8000,
	'SELECT id, (SELECT sum(100 / item) FROM stock WHERE item = w.id) FROM wanted w',
	'Batched Keys' => qr/^20$/);
moves_at_most(
	12_000,
	'SELECT w.id, p.* FROM wanted w, LATERAL (SELECT note FROM purchase WHERE item = w.id ORDER BY id LIMIT 2) p WHERE w.id > 500',
	'Batched Keys' => qr/^15$/);
moves_at_most(8000,
	'UPDATE wanted w SET id = (SELECT max(item) FROM stock WHERE item = w.id)');

my $unusual =
  'SELECT sum((SELECT count(*) FROM stock WHERE item < n AND shelf = 1 AND count = 1)) FROM generate_series(1, 1000) n';
cmp_ok(total('Round Trips', scans_of($unusual)),
	'<', 100, 'a subquery without an equality stops asking for each row');
same_answer($london, $unusual);

on_both(
	$london,
	q{CREATE FUNCTION many() RETURNS TABLE (id int, pad text) ROWS 1 LANGUAGE plpgsql
	AS 'BEGIN RETURN QUERY SELECT n, md5(n::text) FROM generate_series(1, 60000) n; END'}
);
my $surprise =
  'SELECT count(*), max(pad || shelf) FROM many() m JOIN stock s ON s.count = m.id';
like(join('', map { $_->{'Planned Again As'} // '' } scans_of($surprise)),
	qr/larger/, 'a large input has its join planned again');
same_answer($london, $surprise);

on_both($london, "SET work_mem = '64kB'");
$london->sql('SET ddb.join_strategy = ship');
same_answer($london, $surprise, 'an input is sent in parts');
$london->sql('RESET ddb.join_strategy');
same_answer(
	$london,
	'SELECT count(*), max(page || receipt) FROM visit JOIN sale USING (token)',
	'a filter fits work_mem');

# Only Manchester has both tables.
$london->sql(
	q{SELECT ddb.distribute('visit', ddb.fragment('all', '{manchester,london}')),
		ddb.distribute('sale', ddb.fragment('all', '{manchester,edinburgh}'));
	ANALYZE});
moves_at_most(1000,
	'SELECT count(*) FROM visit JOIN sale USING (token), wanted WHERE length(page) < id'
);
$manchester->crash;
same_answer(
	$london,
	'SELECT count(*) FROM visit JOIN sale USING (token), wanted WHERE length(page) < id',
	'a join goes on with the other copies');

done_testing();
