# Partitioned and unlogged tables that are global.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Schema;
use Test::More;

my ($london, $manchester, $edinburgh) = start_sites();
my @sites = ($london, $manchester, $edinburgh);
federate($london, $manchester);
start_oracle();
$_->sql('CREATE EXTENSION pgstattuple') foreach @sites;

my $by_site = q{ddb.fragment('l', '{london}', 'site % 3 = 0'),
	ddb.fragment('m', '{manchester,london}', 'site % 3 = 1'), ddb.fragment('rest', '{manchester}')};
my $all_sales = 'SELECT tableoid::regclass, * FROM sale';

# sale_2 has two levels, and columns in other orders.  sale_1 has keys of its own.
on_both($london, <<'SQL');
CREATE TABLE shop (id int PRIMARY KEY, site int);
CREATE TABLE sale (id int, day int, site int, shop int REFERENCES shop ON DELETE SET NULL, amount int DEFAULT 1,
	twice int GENERATED ALWAYS AS (amount * 2) STORED, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE sale_1 PARTITION OF sale (CHECK (amount < 1000), UNIQUE (amount)) FOR VALUES FROM (0) TO (10);
CREATE TABLE sale_2 (gone int, amount int, twice int GENERATED ALWAYS AS (amount * 2) STORED, shop int, site int,
	day int NOT NULL, id int NOT NULL) PARTITION BY HASH (id);
ALTER TABLE sale_2 DROP gone;
CREATE TABLE sale_2a PARTITION OF sale_2 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE sale_2b (LIKE sale INCLUDING GENERATED);
ALTER TABLE sale_2 ATTACH PARTITION sale_2b FOR VALUES WITH (MODULUS 2, REMAINDER 1);
ALTER TABLE sale ATTACH PARTITION sale_2 FOR VALUES FROM (10) TO (20);
CREATE TABLE sale_rest PARTITION OF sale DEFAULT;
CREATE TABLE item (sale bigint, day int, n int,
	FOREIGN KEY (sale, day) REFERENCES sale ON UPDATE CASCADE ON DELETE CASCADE) PARTITION BY LIST ((day % 2));
CREATE TABLE item_even PARTITION OF item FOR VALUES IN (0);
CREATE TABLE item_odd PARTITION OF item FOR VALUES IN (1, NULL);
CREATE INDEX ON item_odd (sale);
INSERT INTO shop SELECT n, n FROM generate_series(0, 4) n;
INSERT INTO sale SELECT n, n % 25, n, n % 5, n FROM generate_series(1, 60) n;
INSERT INTO item SELECT id, day, n FROM sale, generate_series(1, 2) n;
SQL
$london->sql(<<"SQL");
SELECT ddb.distribute_by_parent('item', 'sale');
SELECT ddb.distribute('sale', $by_site);
SELECT ddb.distribute_by_hash('shop', 'id');
SQL

subtest 'partitions have the layout of their root' => sub {
	is_stored(
		[ $london, $manchester ],
		'sale_rest',
		[ 7, 6 ],
		'rows are placed');
	$manchester->sql('SELECT ddb.add_site' . $edinburgh->arguments);
	same_schema(\@sites, 'a new site gets the tree');
	$edinburgh->sql(
		q{SELECT ddb.distribute('sale', ddb.fragment('l', '{london}', 'site % 3 = 0'),
		ddb.fragment('m', '{manchester,london}', 'site % 3 = 1'), ddb.fragment('e', '{edinburgh}'))}
	);
	is_stored(\@sites, 'item_even', [ 42, 22, 20 ], 'derived rows follow');
	is_sound($manchester, qw(sale item));
	fails_with(
		$london, q{SELECT ddb.replicate('sale_1')},
		'0A000', qr/Name table "sale"/);
	fails_with($london, q{SELECT ddb.undistribute('sale_2')},
		'0A000', qr/layout of its own/);
};

subtest 'reads' => sub {
	on_both($edinburgh, 'ANALYZE sale, item');
	same_answers($_, <<"SQL") foreach $london, $edinburgh;
$all_sales;
SELECT * FROM sale_2 WHERE site = 11;
SELECT s FROM sale s WHERE id = 14 AND day = 14;
SELECT count(*) FROM ONLY sale;
SELECT count(*) FROM sale WHERE tableoid = 'sale_2b'::regclass;
SELECT shop, count(*), sum(n) FROM sale JOIN item ON (sale, item.day) = (id, sale.day) WHERE sale.day > 5 GROUP BY 1;
SELECT id, (SELECT max(amount) FROM sale WHERE shop = shop.id) FROM shop;
SELECT id, tableoid::regclass FROM sale WHERE day BETWEEN 9 AND 11 FOR UPDATE;
SELECT n FROM item WHERE sale = 11 UNION ALL SELECT id FROM sale_2a;
COPY sale TO STDOUT;
SQL
	like(
		$edinburgh->sql(
			'EXPLAIN SELECT sum(n) FROM sale JOIN item ON (sale, item.day) = (id, sale.day)'
		),
		qr/SQL: SELECT sum.*public\.sale\b.*public\.item\b|SQL: SELECT sum.*public\.item\b.*public\.sale\b/,
		'sites join and aggregate whole tables');
	like(
		$london->sql('EXPLAIN SELECT * FROM sale WHERE site = 3 AND day = 3'),
		qr/Sites: london.* on sale_1/s,
		'local rows have PostgreSQL\'s plan');
	like(
		$edinburgh->sql('EXPLAIN SELECT * FROM sale'),
		qr/\A.*rows=60 /,
		'the table has statistics');
};

subtest 'writes' => sub {
	same_answers($manchester, <<"SQL");
INSERT INTO sale VALUES (61, 1, 0, 1, 61), (62, 12, 1, 1, 62), (63, 99, 2, 1, 63) RETURNING tableoid::regclass, *;
INSERT INTO sale_2 (id, day, site) VALUES (64, 13, 2) RETURNING *;
INSERT INTO sale_2 (id, day, site) VALUES (65, 3, 2);
INSERT INTO sale_1 (id, day, site) VALUES (65, 13, 2);
INSERT INTO sale VALUES (65, 1, 2, 1, 5000);
INSERT INTO item VALUES (61, 1, 3), (62, 12, 3), (NULL, NULL, 3);
INSERT INTO item VALUES (61, -1, 3);
UPDATE sale SET day = day + 7, site = site + id % 2, amount = amount + 100 WHERE id < 20 RETURNING tableoid::regclass, *;
UPDATE sale_2 SET id = id + 101 WHERE day = 13;
UPDATE sale_2a SET day = 30;
UPDATE sale_2 SET day = 30, site = 1;
UPDATE sale SET amount = amount + n * 200 FROM item WHERE (sale, item.day, n) = (id, sale.day, 3);
UPDATE shop SET site = amount FROM sale WHERE sale.id = 50 + shop.id;
DELETE FROM sale WHERE tableoid = 'sale_rest'::regclass AND id % 2 = 0 RETURNING tableoid::regclass, id;
DELETE FROM sale_2b WHERE id < 10;
DELETE FROM ONLY sale;
DELETE FROM shop WHERE id = 2;
SQL
	same_answer($london,
		"COPY sale (id, day, site, amount) FROM STDIN;\n70\t2\t2\t70\n71\t15\t1\t71\n\\.\n"
	);
	same_answers($edinburgh,
		"$all_sales;\nSELECT tableoid::regclass, * FROM item;");
	is_sound($london, qw(sale item));
};

subtest 'keys of the table and of a partition hold across sites' => sub {
	fails_with($london, 'INSERT INTO sale VALUES (71, 15, 2)',
		'23505', qr/sale_2[ab]_pkey/);
	same_answers($edinburgh, <<'SQL');
INSERT INTO sale VALUES (72, 2, 0, 1, 70);
UPDATE sale SET day = 2, amount = 70 WHERE id = 71;
INSERT INTO sale VALUES (72, 12, 0, 99);
INSERT INTO item_even VALUES (70, 4, 1);
CREATE TABLE refund (sale int, day int, FOREIGN KEY (sale, day) REFERENCES sale DEFERRABLE, amount int REFERENCES sale_1 (amount));
INSERT INTO refund VALUES (71, 15, 70);
DELETE FROM sale_2 WHERE id = 71;
UPDATE sale SET day = 3 WHERE id = 71;
DELETE FROM sale WHERE id = 70;
UPDATE sale SET day = 12 WHERE id = 70;
ALTER TABLE sale DETACH PARTITION sale_2;
DROP TABLE refund;
CREATE UNIQUE INDEX ON sale_rest (shop);
ALTER TABLE item ADD FOREIGN KEY (n) REFERENCES shop;
SQL
};

subtest 'upserts and MERGE' => sub {
	same_answers($london, <<"SQL");
INSERT INTO sale VALUES (71, 15, 2, 1, 7), (73, 15, 2, 1, 7) ON CONFLICT (id, day) DO UPDATE SET site = excluded.site, amount = sale.amount + 1 RETURNING tableoid::regclass, *;
INSERT INTO sale VALUES (71, 15, 0) ON CONFLICT (id, day) DO UPDATE SET day = 5;
INSERT INTO sale VALUES (74, 2, 0, 1, 70), (71, 15, 0, 1, 1), (75, 12, 0, 1, 70) ON CONFLICT DO NOTHING RETURNING id;
MERGE INTO sale USING generate_series(58, 68) n ON id = n WHEN MATCHED AND n % 2 = 0 THEN UPDATE SET day = day + 10, site = n + 1 WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (n, n - 55, n, 1, n);
$all_sales;
SQL
};

subtest 'triggers' => sub {
	on_both($manchester, <<'SQL');
CREATE TABLE log (what text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	INSERT INTO log VALUES (concat_ws(' ', tg_name, tg_op, tg_table_name, old, new)); RETURN coalesce(new, old); END $$;
CREATE FUNCTION total() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	INSERT INTO log SELECT string_agg(n::text, ' ' ORDER BY id) FROM n; RETURN NULL; END $$;
CREATE FUNCTION relocate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	new.site := new.site + 1; new.day := new.day + new.amount / 900 * 50; RETURN CASE WHEN new.amount > 0 THEN new END; END $$;
CREATE TRIGGER each_row AFTER INSERT OR UPDATE OF day OR DELETE ON sale FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER whole AFTER UPDATE ON sale REFERENCING NEW TABLE n EXECUTE FUNCTION total();
CREATE TRIGGER own BEFORE INSERT ON sale_2 FOR EACH ROW EXECUTE FUNCTION relocate();
CREATE TRIGGER leaving BEFORE DELETE ON sale_1 FOR EACH ROW WHEN (old.id > 80) EXECUTE FUNCTION note();
CREATE TRIGGER emptied BEFORE UPDATE OR TRUNCATE ON item_odd EXECUTE FUNCTION note();
ALTER TABLE sale_rest DISABLE TRIGGER each_row;
SQL
	on_both($manchester,
		'INSERT INTO sale VALUES (86, 1, 0, 1, -2); INSERT INTO item VALUES (86, 1)'
	);
	fails_with(
		$manchester, 'UPDATE sale SET day = 11 WHERE id = 86',
		'0A000', qr/"item" would lose their parent/);
	same_answers($manchester, <<"SQL");
INSERT INTO sale VALUES (81, 1, 0, 1, 81), (82, 11, 0, 1, 82), (83, 21, 1, 1, 83), (84, 1, 2, 1, -1) RETURNING *;
INSERT INTO sale VALUES (85, 11, 0, 1, 900);
UPDATE sale SET day = day + 8 WHERE id IN (81, 82);
UPDATE sale SET day = day + 10 WHERE id IN (81, 84) RETURNING *;
DELETE FROM sale WHERE id = 81;
TRUNCATE item;
TABLE log;
$all_sales;
DROP FUNCTION note, total, relocate CASCADE;
DROP TABLE log;
SQL
};

subtest 'partitions come and go' => sub {
	same_answers($edinburgh, <<"SQL");
CREATE TABLE sale_3 PARTITION OF sale FOR VALUES FROM (20) TO (30);
DELETE FROM sale_rest;
CREATE TABLE sale_3 PARTITION OF sale FOR VALUES FROM (20) TO (30);
CREATE TABLE IF NOT EXISTS sale_3 PARTITION OF sale FOR VALUES FROM (20) TO (30);
CREATE TABLE sale_4 (LIKE sale_2 INCLUDING GENERATED);
INSERT INTO sale_4 (id, day, site, shop) SELECT n, 30 + n, n, n FROM generate_series(1, 6) n;
ALTER TABLE sale ATTACH PARTITION sale_4 FOR VALUES FROM (30) TO (40);
UPDATE sale_4 SET shop = 1;
ALTER TABLE sale ATTACH PARTITION sale_4 FOR VALUES FROM (30) TO (35);
ALTER TABLE sale ATTACH PARTITION sale_4 FOR VALUES FROM (30) TO (40);
SQL
	is_stored(\@sites, 'sale_4', [ 4, 2, 2 ], 'attached rows are placed');
	same_answers($london, <<"SQL");
INSERT INTO sale VALUES (90, 25, 2), (91, 35, 1);
CREATE INDEX ON sale (amount);
ALTER TABLE sale ADD note text DEFAULT 'none', ADD CHECK (id > 0), ALTER amount SET DEFAULT 2;
ALTER TABLE sale RENAME site TO place;
ALTER TABLE sale DETACH PARTITION sale_4;
INSERT INTO sale_4 (id, day, place) VALUES (1, 31, 2);
TABLE sale_4;
ALTER TABLE sale DETACH PARTITION sale_rest;
ALTER TABLE sale DETACH PARTITION sale_3 CONCURRENTLY;
DROP TABLE sale_3, sale_rest;
INSERT INTO sale VALUES (92, 25, 2);
SQL
	$london->sql(q{SELECT ddb.replicate('sale_4')});
	same_answers($manchester, <<"SQL");
ALTER TABLE sale ATTACH PARTITION sale_4 DEFAULT;
INSERT INTO item SELECT id, day, 1 FROM sale;
DROP TABLE item_even;
$all_sales;
TABLE item;
SQL
	is_stored(
		\@sites, 'sale_4',
		[ 5, 3, 2 ],
		'a global table that is attached loses its layout');
	is_sound($edinburgh, qw(sale item));
	same_schema(\@sites, 'the sites agree');
};

subtest 'a row that changes meanwhile is checked again' => sub {
	my ($first, $second) = ($london->session, $manchester->session);

	foreach my $case (
		[
			'UPDATE sale SET amount = amount + 1 FROM shop WHERE sale.id = 91 AND shop.id = 1 RETURNING sale.tableoid::regclass, amount',
			'sale_4|6'
		],
		[
			'SELECT tableoid::regclass, amount FROM sale WHERE id = 91 AND amount > 0 FOR UPDATE',
			'sale_4|5'
		])
	{
		$first->sql('BEGIN; UPDATE sale SET amount = 5 WHERE id = 91');
		$second->start($case->[0]);
		$second->wait_until_blocked;
		$first->sql('COMMIT');
		is($second->finish->{rows}[0], $case->[1], $case->[0]);
	}
};

subtest 'a sequence serves all partitions' => sub {
	$london->sql(<<'SQL');
CREATE TABLE visit (id serial, site int, at timestamptz DEFAULT now()) PARTITION BY RANGE (at);
SELECT ddb.distribute_by_hash('visit', 'site');
SQL
	$manchester->sql(<<'SQL');
CREATE TABLE visit_now (id int PRIMARY KEY, site int, at timestamptz);
INSERT INTO visit_now VALUES (50, 1, now());
SET timezone = 'Asia/Taipei';
ALTER TABLE visit ATTACH PARTITION visit_now FOR VALUES FROM ('2020-01-01') TO (MAXVALUE);
CREATE TABLE visit_then PARTITION OF visit FOR VALUES FROM (MINVALUE) TO ('2020-01-01');
INSERT INTO visit_now SELECT n, n, now() FROM generate_series(51, 59) n;
SQL
	$_->sql('INSERT INTO visit (site) SELECT generate_series(1, 9)')
	  foreach @sites;
	is($london->sql('SELECT count(DISTINCT id) FROM visit'),
		37, 'no key is repeated');
	$edinburgh->sql(q{SELECT ddb.undistribute('visit')});
	is_stored([$edinburgh], 'visit_now', [37], 'the tree becomes local');
	fails_with($london, 'TABLE visit_then', '42P01');
};

subtest 'what cannot be global' => sub {
	$london->sql(<<'SQL');
CREATE TYPE mood AS ENUM ('calm');
CREATE TABLE moody (m mood) PARTITION BY HASH (m);
CREATE TABLE local_tree (LIKE shop) PARTITION BY LIST (id);
SQL
	fails_with(
		$london, q{SELECT ddb.replicate('moody')},
		'0A000', qr/hash of its partition key/);
	fails_with($london, 'ALTER TABLE local_tree ATTACH PARTITION shop DEFAULT',
		'0A000');
};

subtest 'unlogged tables' => sub {
	$london->sql(<<'SQL');
CREATE UNLOGGED TABLE cache (id serial PRIMARY KEY, site int);
SELECT ddb.distribute('cache', ddb.fragment('l', '{london}', 'site = 0'), ddb.fragment('e', '{edinburgh}'));
SQL
	fails_with(
		$london, q{SELECT ddb.replicate('cache')},
		'0A000', qr/cannot have replicas/);
	fails_with(
		$london, 'ALTER TABLE item_odd SET UNLOGGED',
		'0A000', qr/cannot have replicas/);
	fails_with($london, 'CREATE UNLOGGED TABLE hit (id int REFERENCES cache)',
		'0A000', qr/at other sites/);
	$edinburgh->sql('INSERT INTO cache (site) VALUES (0), (1)');
	$edinburgh->crash;
	$edinburgh->start;
	$edinburgh->sql('INSERT INTO cache (site) VALUES (1)');
	is($edinburgh->sql('SELECT count(*), count(DISTINCT id) FROM cache'),
		'2|2', 'a crash loses the rows of one site, and repeats no key');
};

done_testing();
