# Changes of layout while the tables are in use, and the calls around them.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites =
  start_federation(conf => "wal_level = replica\nddb.online_threshold = 0");
my ($london, $manchester, $edinburgh) = @sites;
start_oracle();

# Its index makes a move wait, once the rows have been copied, for whoever holds a lock.
on_both($london, <<'SQL');
CREATE FUNCTION gate(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM pg_stat_progress_create_index WHERE pid = pg_backend_pid()) THEN
    PERFORM pg_advisory_xact_lock_shared(1);
  END IF;
  RETURN n;
END $$;
CREATE TABLE customer (id int PRIMARY KEY, gone text, region int, mail text UNIQUE, photo text);
CREATE INDEX ON customer (gate(id)) WHERE id < 20;
CREATE TABLE invoice (id serial PRIMARY KEY, customer int REFERENCES customer ON DELETE CASCADE);
CREATE INDEX ON invoice (customer);
CREATE TABLE line (invoice int REFERENCES invoice ON DELETE CASCADE, amount int);
GRANT SELECT ON customer TO PUBLIC;
ALTER TABLE customer ALTER photo SET STORAGE EXTERNAL;
INSERT INTO customer SELECT n, 'x', n % 6, 'm' || n, repeat(n::text, n % 50 / 49 * 3000)
FROM generate_series(1, 600) n;
ALTER TABLE customer DROP gone, ADD rank int DEFAULT 7;
CREATE INDEX ON customer (rank);
INSERT INTO invoice (customer) SELECT nullif(n % 601, 0) FROM generate_series(1, 1202) n;
INSERT INTO line SELECT id, 1 FROM invoice, generate_series(1, 2);
SQL

sub by_region
{
	my ($predicate, $first, $second) = @_;

	return
	  "SELECT ddb.distribute('customer', ddb.fragment('a', '{$first}', '$predicate'),
		ddb.fragment('b', '{$second}'))";
}

sub is_whole
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	same_answer(
		$edinburgh, 'SELECT c.id, region, mail, md5(photo), rank, i.id, amount
		FROM customer c FULL JOIN invoice i ON c.id = customer FULL JOIN line ON i.id = invoice',
		"$name: the rows are right");
	same_answer(
		$london,
		'SET enable_seqscan = off; SELECT count(*) FROM customer WHERE rank = 7;
		SELECT id FROM customer WHERE gate(id) < 9 AND id < 20; RESET enable_seqscan',
		"$name: so are the indexes");
	is( $_->sql(
			q{SELECT count(*) FROM pg_class WHERE relname ~ '^pg_temp' OR relrewrite <> 0}
		),
		0,
		"$name: nothing is left at ${\ $_->name}") foreach @sites;
	return is_sound($manchester, qw(customer invoice line));
}

my $keeper = $manchester->session;
my $mover = $london->session;

sub hold_move
{
	my ($sql) = @_;

	$keeper->sql('SELECT pg_advisory_lock(1)');
	$mover->start($sql);
	return $mover->wait_until_blocked;
}

sub end_move
{
	$keeper->sql('SELECT pg_advisory_unlock(1)');
	return $mover->finish;
}

hold_move(by_region('region < 3', 'london', 'manchester'));
on_both($london,
	q{UPDATE customer SET region = 5 - region WHERE id < 30; INSERT INTO customer VALUES (601, 4)}
);
$london->sql('REVOKE SELECT ON customer FROM PUBLIC');
is(end_move()->{messages},
	'', 'a local table is written while it becomes global, without a notice');
is( $manchester->sql(
		q{SELECT has_table_privilege('public', 'customer', 'SELECT')}),
	'f',
	'and loses a privilege at every site');
$london->sql(
	q{SELECT ddb.distribute_by_parent('invoice', 'customer');
	SELECT ddb.distribute_by_parent('line', 'invoice')});
is_whole('first layout');

my $change = by_region('region % 2 = 0', 'edinburgh,london', 'manchester');
my $expected = $london->sql(
	q{SELECT 'edinburgh', count(*) FROM customer WHERE region % 2 = 0 UNION ALL
	SELECT 'london', count(*) FROM customer WHERE region = 4 UNION ALL
	SELECT 'manchester', count(*) FROM customer WHERE region = 1 ORDER BY 1});
my $layout =
  'SELECT relation::text, name, predicate, sites FROM ddb.fragments ORDER BY 1, 2';
my $before = $london->sql($layout);
my @counts = map {
	$manchester->sql(
		"BEGIN; SET LOCAL ddb.online_threshold = $_;
		SELECT site, row_count, bytes FROM ddb.dry_run(\$\$$change\$\$) WHERE relation = 'customer'::regclass ORDER BY 1;
		COMMIT")
} 0, -1;
is($counts[0] =~ s/\|\d+$//gmr,
	$expected, 'a dry run counts the rows for each site');
is($counts[1], $counts[0],
	'and the same rows and bytes if the table is locked');
is($edinburgh->sql($layout), $before, 'it changes nothing');
fails_with($london, "SELECT ddb.dry_run(\$\$$change; $change\$\$)",
	'0A000', qr/second change/);
fails_with($london, q{SELECT ddb.dry_run('SELECT 1 / 0')}, '22012');

hold_move($change);
like(
	$edinburgh->sql(
		'SELECT site, relation, phase, row_count > 0 FROM ddb.progress'),
	qr/^london\|public.customer\|building indexes\|t$/,
	'another site sees the progress');
on_both($london, 'INSERT INTO customer VALUES (602, 0)');
$london->sql('SELECT pg_cancel_backend(pid) FROM ddb.progress');
is($mover->finish->{sqlstate}, '57014', 'a move can be cancelled');
$keeper->sql('SELECT pg_advisory_unlock(1)');
is($edinburgh->sql("$layout; TABLE ddb.progress"),
	$before, 'which leaves the old layout');
is_whole('cancelled');

is($mover->attempt("SET ddb.crash_at = 'rows_moved'; $change")->{sqlstate},
	'lost', 'the origin crashes');
$london->start;
$mover = $london->session;
is($london->sql($layout), $before, 'which leaves the old layout');
is_whole('crashed');

my $old_reader = $manchester->session;
$old_reader->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
hold_move($change);
same_answers($manchester, <<'SQL');
SELECT count(*) FROM customer JOIN invoice ON customer.id = customer;
UPDATE customer SET region = region + 1 WHERE id % 12 IN (0, 3);
UPDATE customer SET region = 5 - region WHERE id % 7 = 0;
UPDATE customer SET mail = NULL, photo = repeat('new', 3000) WHERE id IN (49, 99);
UPDATE customer SET mail = 'm49' WHERE id = 50;
DELETE FROM customer WHERE id % 11 = 0;
INSERT INTO customer VALUES (603, 2, 'm11');
INSERT INTO customer VALUES (604, 2, 'm12');
UPDATE invoice SET customer = 603 WHERE id < 9;
DELETE FROM line WHERE invoice % 13 = 0;
SQL

# The switch must wait for this, and then take its changes along.
my $writer = $edinburgh->session;
on_both($writer,
	'BEGIN; UPDATE customer SET region = region + 1 WHERE id % 12 IN (0, 1, 9)'
);
$keeper->sql('SELECT pg_advisory_unlock(1)');
$london->wait_until('SELECT count(*) > 0 FROM ddb.blocking');
on_both($writer, 'INSERT INTO line VALUES (20, 5); COMMIT');
is($mover->finish->{sqlstate},
	'00000', 'rows move while they are read and written');
isnt($edinburgh->sql($layout), $before, 'to the new layout');
is_whole('moved');
fails_with($old_reader, 'SELECT count(*) FROM customer WHERE region = 1',
	'40001');
$old_reader->quit;
same_answer($london, q{INSERT INTO customer VALUES (605, 2, 'm13')});

hold_move(
	q{SELECT ddb.distribute('customer', ddb.fragment('a', '{manchester}', 'region < 99'))}
);
on_both($edinburgh, 'INSERT INTO customer VALUES (606, 99)');
is(end_move()->{sqlstate},
	'23514', 'a new row that fits no fragment stops the move');

on_both($london, <<'SQL');
CREATE TABLE account (id int PRIMARY KEY, balance int) PARTITION BY RANGE (id);
CREATE TABLE account_low PARTITION OF account FOR VALUES FROM (0) TO (50);
CREATE TABLE account_high PARTITION OF account DEFAULT;
CREATE TABLE entry (account int REFERENCES account);
CREATE TABLE product (id int PRIMARY KEY, cost int, name text);
INSERT INTO account SELECT n, n FROM generate_series(1, 90) n;
INSERT INTO entry SELECT id FROM account;
INSERT INTO product SELECT n, n, 'p' || n FROM generate_series(1, 9) n;
SQL
$london->sql(<<'SQL');
SELECT ddb.distribute_by_hash('account', 'id', '{london}');
SELECT ddb.distribute_by_hash('entry', 'account', '{london}');
SELECT ddb.distribute('product', ddb.fragment('costs', '{manchester}', columns => '{cost}'),
                                 ddb.fragment('names', '{edinburgh}', columns => '{name}'));
CREATE ROLE guest;
SQL

# The switch waits for the last of the writes.
sub move_beside_writes
{
	my ($table, $change, $name, @writes) = @_;
	my $last = pop @writes;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	hold_move($change);
	on_both($manchester, $_) foreach @writes;
	on_both($writer, "BEGIN; $last");
	$keeper->sql('SELECT pg_advisory_unlock(1)');
	$london->wait_until('SELECT count(*) > 0 FROM ddb.blocking');
	on_both($writer, 'COMMIT');
	is($mover->finish->{messages}, '', "$name: rows move beside writers");
	same_answer($london, "TABLE $table", "$name: the rows are right");
	return is_sound($london, $table);
}

sub distribute_part
{
	my (@fragments) = @_;

	return "SELECT ddb.distribute('part', "
	  . join(', ',
		map { "ddb.fragment('f$_', $fragments[$_])" } 0 .. $#fragments)
	  . ')';
}

on_both($london, <<'SQL');
CREATE TABLE part (id int PRIMARY KEY, gone int, price int, code int, name text, UNIQUE (code, name));
ALTER TABLE part DROP gone;
CREATE INDEX ON part (gate(id)) WHERE id < 20;
INSERT INTO part SELECT n, n % 100, n, 'p' || n FROM generate_series(1, 2500) n;
SQL
$london->sql(distribute_part(q{'{london,edinburgh}'}));

my $round = 0;
foreach my $case (
	[
		'split' => q{'{manchester}', columns => '{price,code}'},
		q{'{edinburgh,london}', columns => '{name}'}
	],
	[
		'a group moves' => q{'{manchester}', columns => '{price,code}'},
		q{'{manchester,london}', columns => '{name}'}
	],
	[
		'regrouped' => q{'{edinburgh}', 'price < 50'},
		q{'{manchester,london}', columns => '{price}', replication => 'async'},
		q{'{manchester}', columns => '{code,name}'}
	],
	[
		'whole again' =>
		  q{'{manchester,london}', 'price < 30', replication => 'snapshot'},
		q{'{london,manchester,edinburgh}', replication => 'snapshot'}
	],
	[
		'from snapshot' =>
		  q{'{edinburgh,manchester,london}', replication => 'async'}
	],
	[ 'from async' => q{'{london,manchester}'} ])
{
	my ($name, @fragments) = @$case;

	$round++;
	move_beside_writes(
		'part',
		distribute_part(@fragments),
		$name,
		"UPDATE part SET price = 99 - price WHERE id % 7 = $round",
		"UPDATE part SET name = name || '+' WHERE id % 5 = 0",
		"DELETE FROM part WHERE id % 50 = $round; INSERT INTO part VALUES (-$round, 1, 1, 'r$round')",
		"UPDATE part SET price = (price + 40) % 100, name = name || '-' WHERE id % 14 = $round"
	);
	same_answer(
		$edinburgh,
		q{INSERT INTO part VALUES (0, 1, 1, 'r1')},
		"$name: a key that spans groups holds");
}

on_both($london, 'ALTER TABLE part DROP CONSTRAINT part_code_name_key');
$london->sql(
	distribute_part(q{'{london,manchester,edinburgh}', replication => 'merge'})
);
move_beside_writes(
	'part',
	distribute_part(q{'{manchester,edinburgh}', 'id < 900'}, q{'{london}'}),
	'from merge',
	'UPDATE part SET price = 7 WHERE id % 9 = 0',
	'UPDATE part SET code = 0 WHERE id % 8 = 0');

$london->sql(
	distribute_part(
		q{'{london,edinburgh}', columns => '{price}', replication => 'merge'},
		q{'{london,edinburgh}', columns => '{code,name}', replication => 'merge'}
	));
on_both($edinburgh, q{UPDATE part SET name = 'merged' WHERE id % 3 = 0});
like(
	$london->attempt(distribute_part(q{'{manchester}'}))->{messages},
	qr/writes to table "part" wait.*vertical fragments under "merge"/s,
	'merged vertical fragments keep writers out');
same_answer($london, 'TABLE part', 'and lose no write');

on_both($london, <<'SQL');
CREATE TABLE shop (id int PRIMARY KEY, region int) PARTITION BY RANGE (id);
CREATE TABLE shop_low (region int, id int NOT NULL);
ALTER TABLE shop ATTACH PARTITION shop_low FOR VALUES FROM (0) TO (50);
CREATE TABLE shop_high PARTITION OF shop DEFAULT;
CREATE TABLE sale (shop int REFERENCES shop);
CREATE INDEX ON sale (gate(shop));
INSERT INTO shop SELECT n, n % 4 FROM generate_series(1, 90) n;
INSERT INTO sale SELECT id FROM shop;
SQL
$london->sql(q{SELECT ddb.distribute_by_parent('sale', 'shop')});
move_beside_writes(
	'sale',
	q{SELECT ddb.distribute('shop', ddb.fragment('a', '{manchester}', 'region < 2'), ddb.fragment('b', '{edinburgh}'))},
	'a partitioned parent',
	'UPDATE shop SET region = 3 - region WHERE id % 3 = 0',
	'UPDATE shop SET region = 3 - region WHERE id IN (1, 2)');

# Such a table can have no shadow, and its rows are indexed as they arrive.
$london->sql(<<'SQL');
CREATE FUNCTION held(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
  'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN n; END';
CREATE TABLE odd AS SELECT 1 AS n;
CREATE INDEX ON odd (held(n), (odd.* IS NULL));
SELECT ddb.distribute('odd', ddb.fragment('all', '{london}'));
SQL
hold_move(q{SELECT ddb.distribute('odd', ddb.fragment('all', '{manchester}'))});
is($writer->sql('BEGIN; TABLE odd'), 1, 'reads go on while writers must wait');
$writer->start('INSERT INTO odd VALUES (2); COMMIT');
$edinburgh->wait_until('SELECT bool_or(NOT granted) FROM pg_locks');
like(
	end_move()->{messages},
	qr/writes to table "odd" wait.*index on its whole row.*rows move again/s,
	'notices say why, and that the move gives way to a reader that writes');
is($writer->finish->{sqlstate}, '00000', 'which gets no error');
is_stored(\@sites, 'odd', [ 0, 2, 0 ], 'and its row moves too');

$manchester->sql(
	q{CREATE TABLE large AS SELECT generate_series(1, 250000) AS n; ANALYZE large;
	SELECT ddb.distribute('large', ddb.fragment('all', '{manchester}'))});
$london->sql('SELECT ddb.reset_traffic()');
like(
	$london->attempt(
		q{SELECT ddb.distribute('large', ddb.fragment('all', '{edinburgh}'))})
	  ->{messages},
	qr/NOTICE.*"large": switching, 250000 rows/,
	'a large move sends notices');
cmp_ok($london->sql('SELECT sum(bytes_sent + bytes_received) FROM ddb.traffic'),
	'<', 250000, 'its rows do not pass through the calling site');
is_stored(\@sites, 'large', [ 0, 0, 250000 ], 'but they arrive');
is( $manchester->sql(
		q{SELECT count(*) FROM pg_stats WHERE tablename = 'large'}),
	0,
	'and leave no values in the statistics');
$london->sql('DROP TABLE large, odd, part, sale, shop');

is( $london->sql(
		q{SELECT site, row_count FROM ddb.dry_run($$SELECT ddb.undistribute('product')$$)}
	),
	'london|9',
	'a dry run counts the rows that are put together');

my $hashed = q{SELECT string_agg(sites[1], ' ' ORDER BY name) FROM ddb.fragments
	WHERE relation IN ('account'::regclass, 'entry'::regclass) GROUP BY relation};
fails_with($london, 'BEGIN; SET LOCAL ROLE guest; SELECT ddb.rebalance(); END',
	'42501');
$london->sql(q{SELECT ddb.rebalance('manchester')});
is( $london->sql($hashed),
	"london manchester\nlondon manchester",
	'hashed tables take on a site');
$manchester->sql('SELECT ddb.rebalance(); SELECT ddb.rebalance()');
is( $london->sql($hashed),
	"edinburgh london manchester\nedinburgh london manchester",
	'or all sites');

fails_with($london, q{SELECT ddb.drain('manchester', 'manchester')}, '22023');
fails_with($london, q{SELECT ddb.drain('paris')}, '42704');
$london->sql(q{SELECT ddb.drain('manchester')});
is( $london->sql(q{SELECT count(*) FROM ddb.copies WHERE site = 'manchester'}),
	0, 'a site is drained');
is_whole('drained');
$london->sql(q{SELECT ddb.drain('london', successor => 'manchester')});
is_stored([$london], $_, [0], "a drained site has no $_")
  foreach qw(customer line account_low entry);
$edinburgh->sql(q{SELECT ddb.remove_site('london')});
same_answers($edinburgh, <<'SQL');
SELECT * FROM account JOIN entry ON id = account;
TABLE product;
SELECT id, md5(photo) FROM customer;
SQL
is_sound($manchester, qw(customer account entry product));

done_testing();
