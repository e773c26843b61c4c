# Changes of layout while the tables are in use, and the calls around them.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use IPC::Run;
use Test::More;
use Time::HiRes ();

my @sites =
  start_federation(conf =>
	  "wal_level = logical\nmax_wal_senders = 4\nddb.online_threshold = 0");
my ($london, $manchester, $edinburgh) = @sites;
my $oracle = start_oracle();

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
my $client_waits = q{SELECT count(*) > 0 FROM pg_stat_activity
	WHERE backend_type = 'client backend' AND wait_event = 'relation'};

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
CREATE INDEX ON entry (gate(account));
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
	[
		'from async' =>
		  q{'{london,manchester,edinburgh}', columns => '{price}', replication => 'majority'},
		q{'{edinburgh,london,manchester}', columns => '{code,name}', replication => 'majority'}
	],
	[ 'from groups under majority' => q{'{london,manchester}'} ])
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

# The calling site has a copy of a merged group, but not the one that sends.
foreach my $case (
	[ 'from merged groups' => 'merge', q{'{manchester}'} ],
	[
		'from a merged group and another' => 'sync',
		q{'{manchester}', columns => '{price,name}'},
		q{'{london}', columns => '{code}'}
	])
{
	my ($name, $mode, @fragments) = @$case;

	$round++;
	$london->sql(
		distribute_part(
			qq{'{london,manchester}', columns => '{price}', replication => '$mode'},
			q{'{edinburgh,manchester,london}', columns => '{code,name}', replication => 'merge'}
		));
	move_beside_writes(
		'part',
		distribute_part(@fragments),
		$name,
		"UPDATE part SET name = name || 'm' WHERE id % 13 = 0",
		'UPDATE part SET price = price + 1 WHERE id % 17 = 0',
		"DELETE FROM part WHERE id % 50 = $round; INSERT INTO part VALUES (-$round, 1, 1, 'r$round')",
		'UPDATE part SET code = code + 1 WHERE id % 19 = 0');
}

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

# Only visits have an index on their reference, and its type is not the key's.
on_both($london, <<'SQL');
CREATE TABLE town (id bigint PRIMARY KEY, region int);
CREATE TABLE visit (id int PRIMARY KEY, town int REFERENCES town ON DELETE CASCADE, n int);
CREATE INDEX ON visit (town);
CREATE INDEX ON visit (gate(id)) WHERE id < 20;
CREATE TABLE stop (id int PRIMARY KEY, visit int REFERENCES visit ON DELETE CASCADE);
INSERT INTO town SELECT n, n % 3 FROM generate_series(1, 90) n;
INSERT INTO visit SELECT n, nullif(n % 91, 0), 0 FROM generate_series(1, 21000) n;
INSERT INTO stop SELECT n, n * 70 FROM generate_series(1, 300) n;
SQL
$london->sql(q{SELECT ddb.distribute_by_parent('stop', 'visit')});
foreach my $case (
	[ sync => 'with an index' => 'DROP INDEX visit_town_idx' ],
	[ async => 'without one' => 'DROP TABLE stop' ])
{
	my ($mode, $name, $sequel) = @$case;

	$round++;
	$london->sql(<<"SQL");
SELECT ddb.distribute_by_hash('visit', 'id', '{london,edinburgh}');
SELECT ddb.distribute('town', ddb.fragment('a', '{london}', 'region = 0'), ddb.fragment('b', '{manchester}', 'region = 1'),
	ddb.fragment('c', '{edinburgh,manchester}', replication => '$mode'));
SQL
	is( $london->sql(
			q{SELECT sum(row_count) > 0 FROM ddb.dry_run($$SELECT ddb.distribute_by_parent('visit', 'town')$$)
			WHERE relation = 'stop'::regclass}),
		't',
		'a dry run looks parents up too') if $mode eq 'sync';
	move_beside_writes(
		'stop',
		q{SELECT ddb.distribute_by_parent('visit', 'town')},
		"a new parent under $mode, $name",
		'UPDATE town SET region = (region + 1) % 3 WHERE id % 4 = 0',
		'UPDATE visit SET n = n + 1 WHERE id % 140 = 0',
		'UPDATE visit SET town = 50 WHERE id % 490 = 0',
		"DELETE FROM town WHERE id = $round; INSERT INTO town VALUES (-$round, 1)",
		"INSERT INTO visit VALUES (-$round, -$round, 0); INSERT INTO stop VALUES (-$round, -$round)",
		'UPDATE town SET region = (region + 2) % 3 WHERE id % 7 = 0');
	same_answer($manchester,
		'SELECT region, count(*), sum(visit.id), sum(n) FROM visit LEFT JOIN town ON town = town.id GROUP BY 1'
	);
	is_sound($london, qw(town visit));
	on_both($london, $sequel);
}

on_both($london, 'DELETE FROM visit WHERE id > 2500');
foreach my $case (
	[ 'in the first group' => qw(town n), 'CREATE INDEX ON visit (town)' ],
	[ 'in another' => qw(n town), 'DROP INDEX visit_town_idx' ],
	[
		'there, without an index' => qw(n town),
		'DELETE FROM visit WHERE id > 200'
	])
{
	my ($name, $first, $second, $sequel) = @$case;

	$round++;
	$london->sql(<<"SQL");
SELECT ddb.distribute('visit', ddb.fragment('first', '{london}', columns => '{$first}'),
	ddb.fragment('second', '{edinburgh,manchester}', columns => '{$second}'));
SQL
	move_beside_writes(
		'visit',
		q{SELECT ddb.distribute_by_parent('visit', 'town')},
		"vertical fragments get a parent, with the reference $name",
		'UPDATE town SET region = (region + 1) % 3 WHERE id % 4 = 0',
		'UPDATE visit SET n = n + 1 WHERE id % 14 = 0',
		'UPDATE visit SET town = nullif(50, id % 98 + 1) WHERE id % 49 = 0',
		"DELETE FROM town WHERE id = $round; INSERT INTO town VALUES (-$round, 1); INSERT INTO visit VALUES (-$round, -$round, 0)",
		'UPDATE town SET region = (region + 2) % 3 WHERE id % 7 = 0; UPDATE visit SET n = 9 WHERE id % 15 = 0'
	);
	on_both($london, $sequel);
}

foreach my $others ('n', '')
{
	my $third =
	  $others
	  ? ", ddb.fragment('third', '{manchester}', columns => '{n}')"
	  : '';

	on_both($london,
		'ALTER TABLE visit ADD gone int' . ($others ? '' : ', DROP n'));
	$london->sql(<<"SQL");
SELECT ddb.distribute('visit', ddb.fragment('first', '{london}', columns => '{gone}'),
	ddb.fragment('second', '{edinburgh}', columns => '{town}') $third);
SQL
	on_both($london, 'ALTER TABLE visit DROP gone');
	move_beside_writes(
		'visit',
		q{SELECT ddb.distribute_by_parent('visit', 'town')},
		"a first group with only the key, and others with {$others}",
		'UPDATE town SET region = (region + 1) % 3 WHERE id % 4 = 0',
		$others
		? 'UPDATE visit SET n = n + 1'
		: 'UPDATE visit SET town = 50 WHERE id % 9 = 0');
}
on_both($london, 'DROP TABLE visit, town');

$london->sql(<<'SQL');
CREATE TABLE ticket (desk int, id smallserial, PRIMARY KEY (desk, id));
CREATE INDEX ON ticket (gate(desk));
CREATE TABLE stub (desk int, ticket smallint, id bigint GENERATED BY DEFAULT AS IDENTITY (INCREMENT -1),
	FOREIGN KEY (desk, ticket) REFERENCES ticket);
INSERT INTO ticket VALUES (1, 500), (1, 32767);
INSERT INTO stub VALUES (1, 500, -700);
SQL
hold_move(
	q{SELECT ddb.distribute('ticket', ddb.fragment('all', '{manchester}'))});
$london->sql('INSERT INTO ticket VALUES (1, 900)');
my $changer = $london->session;
$changer->start('ALTER TABLE ticket ADD price int');
$london->wait_until($client_waits);
end_move();
is($changer->finish->{sqlstate},
	'40001', 'a schema change that waited for a local table is to be retried');
$changer->quit;
is( $edinburgh->sql(
		q{SELECT nextval('ticket_id_seq') <@ int8range(901, 904), nextval('stub_id_seq') <@ int8range(-703, -700)}
	),
	't|t',
	'sequences go on past the stored values that no index has');
$london->sql('DROP TABLE stub, ticket');

my $stock = <<'SQL';
CREATE TABLE stock (id int PRIMARY KEY, depot int, code text);
CREATE UNIQUE INDEX ON stock (lower(code)) WHERE depot < 9;
CREATE INDEX ON stock (gate(id));
SQL
my $adopt = q{SELECT ddb.distribute_by_hash('stock', 'depot')};

$_->sql($stock) foreach @sites;
$manchester->sql(
	q{INSERT INTO stock SELECT n, n % 10, 'm' || n FROM generate_series(1, 50) n}
);
$edinburgh->sql(
	q{INSERT INTO stock SELECT n, n % 10, 'e' || n FROM generate_series(51, 99) n}
);
hold_move($adopt);
$edinburgh->sql(q{UPDATE stock SET code = 'M1' WHERE id = 51});
like(
	end_move()->{messages},
	qr/23505.*stock_lower_idx.*=\(m1\)/s,
	'a key that comes to clash stops an adoption');
$edinburgh->sql('UPDATE stock SET depot = 9 WHERE id = 51');
hold_move($adopt);
$manchester->sql('UPDATE stock SET depot = depot + 1 WHERE id > 40');
$edinburgh->sql('DELETE FROM stock WHERE id > 90');
$london->sql('INSERT INTO stock VALUES (100, 1), (101, 2)');
is(end_move()->{messages}, '', 'tables are written while they are adopted');
is($london->sql('SELECT count(*), sum(id), sum(depot) FROM stock'),
	'92|4296|426', 'and all their rows are kept');
is_sound($london, 'stock');
$london->sql('DROP TABLE stock');

my $sorts = <<'SQL';
CREATE TABLE sort (id int PRIMARY KEY, name text, code text, size int, UNIQUE (code, size));
CREATE INDEX ON sort (gate(id)) WHERE id < 20;
CREATE TABLE crate (sort int REFERENCES sort);
SQL

# Each site has the rows up to its own limit.
sub create_sorts
{
	my $fill =
	  q{INSERT INTO sort SELECT n, 'n' || n, 'c' || n, 1 FROM generate_series(1, %d) n};

	$sites[$_]->sql($sorts . sprintf $fill, 400 + 100 * $_) foreach 0 .. 2;
	return $oracle->sql($sorts . sprintf $fill, 600);
}

foreach my $case (
	[ replicated => q{SELECT ddb.replicate('sort')} ],
	[ referenced => q{SELECT ddb.distribute_by_hash('crate', 'sort')} ],
	[ hashed => q{SELECT ddb.distribute_by_hash('sort', 'id', copies => 2)} ],
	[
		split =>
		  q{SELECT ddb.distribute('sort', ddb.fragment('a', '{london,edinburgh}', columns => '{name,code}'),
			ddb.fragment('b', '{manchester}', columns => '{size}'))}
	])
{
	my ($name, $call) = @$case;
	my $rename = q{UPDATE sort SET name = 'new', size = 2 WHERE id % 9 = 0};

	create_sorts();
	hold_move($call);
	$_->sql('DELETE FROM sort WHERE id % 11 = 0') foreach @sites, $oracle;
	$_->sql('DELETE FROM sort WHERE id % 13 = 0') foreach $london, $manchester;
	$_->sql(q{INSERT INTO sort VALUES (0, 'zero')})
	  foreach $london, $manchester, $oracle;
	$_->sql($rename) foreach $london, $manchester;

	# The sources differ during the passes before the last.
	on_both($writer, "BEGIN; $rename");
	$keeper->sql('SELECT pg_advisory_unlock(1)');
	$london->wait_until('SELECT count(*) > 0 FROM ddb.blocking');
	on_both($writer, 'COMMIT');
	is($mover->finish->{messages}, '',
		"$name: equal rows unite beside writers");
	same_answer($manchester, 'TABLE sort', "$name: each counts once");
	is_sound($london, 'sort');
	on_both($london, 'DROP TABLE crate, sort');
}

create_sorts();
foreach my $case (
	[ q{name = 'other'}, q{ddb.replicate('sort')}, qr/sort_pkey.*=\(7\)/s ],
	[ q{code = 'c600'}, q{ddb.replicate('sort')}, qr/=\(c600, 1\)/ ],
	[
		q{id = 700},
		q{ddb.distribute('sort', ddb.fragment('a', '{london,edinburgh}', columns => '{name,code}'), ddb.fragment('b', '{manchester}', columns => '{size}'))},
		qr/=\(c7, 1\)/
	],
	[
		q{name = 'other'},
		q{ddb.distribute('sort', ddb.fragment('a', '{london,edinburgh}', $$name = 'other'$$), ddb.fragment('b', '{manchester,london}'))},
		qr/sort_pkey.*=\(7\)/s
	],
	[
		q{name = name},
		q{ddb.distribute('sort', ddb.fragment('a', '{london}', 'id = 7'), ddb.fragment('b', '{manchester,london}'))},
		qr/sort_pkey.*=\(7\)/s
	])
{
	my ($difference, $call, $message) = @$case;

	$manchester->sql("UPDATE sort SET $difference WHERE id = 7");
	fails_with($london, "SELECT $call", '23505', $message);
	$manchester->sql(
		q{UPDATE sort SET id = 7, name = 'n7', code = 'c7' WHERE id IN (7, 700)}
	);
}
$_->sql('INSERT INTO crate VALUES (1)') foreach @sites;
$london->attempt(q{SELECT ddb.distribute_by_parent('crate', 'sort')});
is_stored(
	\@sites, 'crate',
	[ 1, 1, 1 ],
	'keyless rows that follow a united parent count once');
on_both($london, 'DROP TABLE crate, sort');

# Rows that move without a shadow are indexed as they arrive.
$london->sql(<<'SQL');
CREATE FUNCTION held(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
  'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN n; END';
SQL
$_->sql('CREATE TABLE odd AS SELECT 1 AS n; CREATE INDEX ON odd (held(n))')
  foreach @sites;
hold_move(q{SELECT ddb.replicate('odd')});
is($_->sql('TABLE odd'), 1, "${\ $_->name} reads while keyless rows unite")
  foreach @sites;
$writer->sql('BEGIN; TABLE odd');
$writer->start('INSERT INTO odd VALUES (2); COMMIT');
$edinburgh->wait_until('SELECT bool_or(NOT granted) FROM pg_locks');
like(
	end_move()->{messages},
	qr/writes to table "odd" wait.*no primary key.*rows move again/s,
	'notices say why writers wait, and that the move gives way to a reader that writes'
);
is($writer->finish->{sqlstate}, '00000', 'which gets no error');
is_stored(\@sites, 'odd', [ 2, 2, 2 ], 'and its row moves too');

# A global table's access method must come from an extension.
$_->sql(
	'CREATE ACCESS METHOD pile TYPE TABLE HANDLER heap_tableam_handler; ALTER EXTENSION plpgsql ADD ACCESS METHOD pile'
) foreach @sites, $oracle;
on_both($london, <<'SQL');
CREATE TABLE stack (id int, gone int, n int) USING pile;
ALTER TABLE stack DROP gone;
CREATE INDEX ON stack (gate(id), (stack.*)) WHERE stack.* IS NOT NULL;
INSERT INTO stack SELECT n, nullif(n % 3, 0) FROM generate_series(1, 30) n;
SQL
$london->sql(q{SELECT ddb.distribute_by_hash('stack', 'id', '{london}')});
move_beside_writes(
	'stack',
	q{SELECT ddb.distribute_by_hash('stack', 'id')},
	'another name for a heap, indexed on its whole row',
	'UPDATE stack SET n = 5 WHERE id % 2 = 0',
	'DELETE FROM stack WHERE id % 5 = 0');
same_answer($london,
	'SET enable_seqscan = off; SELECT * FROM stack WHERE gate(id) < 20 AND stack.* IS NOT NULL; RESET enable_seqscan'
);
on_both($london, 'DROP TABLE stack');

# Another operator class of that name comes first in the path, and has the opposite order.
$london->sql(<<'SQL');
CREATE FUNCTION backward(text, text) RETURNS int IMMUTABLE RETURN bttextcmp($2, $1);
CREATE OPERATOR CLASS text_pattern_ops FOR TYPE text USING btree AS FUNCTION 1 backward(text, text);
CREATE TABLE word AS SELECT n::text FROM generate_series(1, 9) n;
CREATE INDEX ON word (n text_pattern_ops);
SET search_path = public, pg_catalog;
SELECT ddb.distribute('word', ddb.fragment('a', '{london}', $$n < '8'$$), ddb.fragment('b', '{manchester}'));
RESET search_path;
SQL
is( $london->sql(
		q{SET enable_seqscan = off; SELECT n FROM word WHERE n = '2'; RESET enable_seqscan; DROP TABLE word}
	),
	2,
	'an index keeps its order under any search path');

# The subscriber has a unique key of its own, and follows the rows at edinburgh.
my $news =
  'CREATE TABLE news (id int PRIMARY KEY, desk int, slug text UNIQUE, body text);';
on_both($london, $news . <<'SQL');
ALTER TABLE news ALTER body SET STORAGE EXTERNAL;
CREATE INDEX ON news (gate(id)) WHERE id < 20;
INSERT INTO news SELECT n, n % 4, 's' || n, repeat(n::text, n % 50 / 49 * 3000) FROM generate_series(1, 1200) n;
SQL

sub by_desk
{
	my ($predicate) = @_;

	return
	  "SELECT ddb.distribute('news', ddb.fragment('a', '{edinburgh}', '$predicate'),
		ddb.fragment('b', '{manchester}'))";
}

$london->sql(by_desk('desk IN (0, 1)'));
$oracle->sql('CREATE DATABASE subscriber');
my $subscriber = $oracle->session(dbname => 'subscriber');
$edinburgh->sql('CREATE PUBLICATION news FOR TABLE news');
$subscriber->sql($news);
$subscriber->sql(
	"CREATE SUBSCRIPTION news CONNECTION '${\ $edinburgh->conninfo}' PUBLICATION news"
);

sub is_followed
{
	my ($predicate, $name) = @_;
	my $query = q{SELECT md5(string_agg(news::text, '' ORDER BY id)) FROM news};
	my $wanted = $oracle->sql("$query WHERE $predicate");
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	for (
		my $tries = 3000;
		$tries > 0 && $subscriber->sql($query) ne $wanted;
		$tries--)
	{
		Time::HiRes::sleep(0.02);
	}
	same_answer($london, $query, "$name: the rows are right");
	return is($subscriber->sql($query), $wanted,
		"$name: so are the subscriber's");
}

is_followed('desk IN (0, 1)', 'subscribed');
hold_move(by_desk('desk IN (1, 2)'));
on_both($manchester, <<'SQL');
UPDATE news SET desk = (desk + 1) % 4 WHERE id % 7 = 0;
DELETE FROM news WHERE id % 11 = 0;
INSERT INTO news VALUES (0, 1, 's22');
SQL
on_both($writer, q{BEGIN; UPDATE news SET slug = slug || '+' WHERE id % 5 = 0});
$keeper->sql('SELECT pg_advisory_unlock(1)');
$london->wait_until('SELECT count(*) > 0 FROM ddb.blocking');
on_both($writer, 'COMMIT');
like(
	$mover->finish->{messages},
	qr/^NOTICE.*"news" will wait while.*published[^"]*\z/s,
	'which is written while its rows move');
is_followed('desk IN (1, 2)', 'published');

# The last pass is held up as it takes a new row to manchester.
my $reader = $london->session;
$london->sql(
	'DROP INDEX news_gate_idx; CREATE INDEX ON news (held(id)) WHERE id < 0');
$reader->sql('BEGIN; SELECT count(*) FROM news');
on_both($writer, q{BEGIN; INSERT INTO news VALUES (-1, 1, 'late')});
$mover->start(
	"BEGIN; SET LOCAL deadlock_timeout = '1min'; ${\ by_desk('desk IN (2, 3)')}; COMMIT"
);
$london->wait_until('SELECT count(*) > 0 FROM ddb.blocking');
$keeper->sql('SELECT pg_advisory_lock(1)');
on_both($writer, 'COMMIT');
$manchester->wait_until(
	q{SELECT bool_or(NOT granted) FROM pg_locks WHERE locktype = 'advisory'});
is($edinburgh->sql('SELECT slug FROM news WHERE id = -1'),
	'late', 'readers stay through the last pass');
$oracle->sql('UPDATE news SET desk = 3 WHERE id < 9');
$reader->start('UPDATE news SET desk = 3 WHERE id < 9; COMMIT');
$london->wait_until($client_waits);
like(
	end_move()->{messages},
	qr/rows move again/,
	'the move gives way to a reader that writes');
is($reader->finish->{sqlstate}, '00000', 'which gets no error');
$london->sql(
	'DROP INDEX news_held_idx; CREATE INDEX ON news (gate(id)) WHERE id < 20');
is_followed('desk IN (2, 3)', 'moved again');

$edinburgh->sql('ALTER PUBLICATION news DROP TABLE news');
hold_move(by_desk('desk = 0'));
$edinburgh->sql(
	'DROP PUBLICATION news; CREATE PUBLICATION news FOR ALL TABLES');
is(end_move()->{messages}, '', 'a table is published while its rows move');
is_followed('desk = 0', 'published late');
$subscriber->sql('DROP SUBSCRIPTION news');
$subscriber->quit;
fails_with(
	$london,
	"BEGIN; SET LOCAL ddb.online_threshold = $_; SELECT ddb.undistribute('odd'); END",
	'55000',
	qr/replica identity/) foreach 0, -1;
fails_with($london, $_, '55000', qr/replica identity/)
  foreach 'UPDATE odd SET n = n + 1', 'DELETE FROM odd';
$edinburgh->sql('DROP PUBLICATION news');

$manchester->sql(
	q{SELECT pg_create_logical_replication_slot('audit', 'test_decoding')});
$london->attempt(by_desk('desk IN (0, 1)'));
is( $manchester->sql(
		q{SELECT count(*) FROM pg_logical_slot_get_changes('audit', NULL, NULL) WHERE data ^@ 'table public.news'}
	),
	$oracle->sql('SELECT count(*) FROM news WHERE desk = 1'),
	'a plugin that needs no publication hears of just the rows that move');
$manchester->sql(q{SELECT pg_drop_replication_slot('audit')});
on_both($london, 'DROP TABLE news');

my $to_manchester =
  q{SELECT ddb.distribute('stock', ddb.fragment('all', '{manchester}'))};

$london->sql($stock . 'INSERT INTO stock VALUES (1, 1)');
$london->sql(
	q{CREATE FUNCTION counted() RETURNS bigint STABLE LANGUAGE plpgsql AS
	'BEGIN RETURN (SELECT count(*) FROM stock); END'});
my $to_london = $to_manchester =~ s/manchester/london/r;

$reader->sql('PREPARE counting AS SELECT count(*) FROM stock');
foreach my $case (
	[ $to_london, 'EXECUTE counting', '1' ],
	[ $to_london, 'COPY stock (id) TO STDOUT', '1' ],
	[ $to_london, 'SELECT counted()', '40001' ],
	[ q{SELECT ddb.undistribute('stock')}, 'COPY stock (id) TO STDOUT', '1' ],
	[
		q{SELECT ddb.undistribute('stock')},
		'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 LIMIT 0; TABLE stock; END',
		'40001'
	])
{
	my ($switch, $sql, $outcome) = @$case;

	$mover->sql($to_manchester);
	$mover->sql("BEGIN; $switch");
	$reader->start($sql);
	$london->wait_until($client_waits);
	$mover->sql('COMMIT');
	my $result = $reader->finish;

	is($result->{rows}[0] // $result->{sqlstate},
		$outcome, "no row is missed after a wait for the switch: $sql");
}
$reader->quit;

$mover->sql("$to_manchester; BEGIN; $to_london");
my $dumping = IPC::Run::start(
	[ qw(pg_dump --data-only --table=stock -d), $london->conninfo ],
	'>&', \my $dump);
$london->wait_until($client_waits);
$mover->sql('COMMIT');
$dumping->finish;
like(
	$dump,
	qr/concurrent layout change/,
	'nor does pg_dump take the table for empty');

$london->sql(<<'SQL');
CREATE TABLE diary (id int, entry text) PARTITION BY RANGE (id);
CREATE TABLE diary_rest PARTITION OF diary DEFAULT PARTITION BY RANGE (id);
CREATE TABLE diary_leaf PARTITION OF diary_rest DEFAULT;
INSERT INTO diary SELECT n, CASE WHEN n < 3 THEN 'secret' ELSE 'plain' END FROM generate_series(1, 900) n;
SQL
foreach my $case ([ 0, 'id < 0' ], [ -1, 'id < 0' ], [ -1, 'id > 2' ])
{
	my ($threshold, $stay) = @$case;

	$london->sql(<<"SQL");
SELECT ddb.distribute('diary', ddb.fragment('all', '{london}'));
ANALYZE diary;
BEGIN;
SET LOCAL ddb.online_threshold = $threshold;
SELECT ddb.distribute('diary', ddb.fragment('stay', '{london}', '$stay'), ddb.fragment('go', '{manchester}'));
COMMIT;
SQL
	is( $london->sql(
			q{SELECT most_common_vals FROM pg_stats WHERE tablename ~ '^diary' AND attname = 'entry'}
		),
		$stay eq 'id < 0' ? '' : '{plain}',
		"threshold $threshold, $stay: no statistics keep the values that have left"
	);
}

# A few of these rows fill a batch.
$london->sql(<<'SQL');
DROP TABLE stock, diary;
CREATE TABLE scan (id int PRIMARY KEY, title text, image text);
INSERT INTO scan SELECT n, n, repeat(n::text, 1500000) FROM generate_series(1, 7) n;
SQL
foreach my $threshold (0, -1)
{
	is($london->sql(<<"SQL"), 7, "threshold $threshold: large rows move");
SET ddb.online_threshold = $threshold;
SELECT FROM ddb.distribute('scan', ddb.fragment('titles', '{london}', columns => '{title}'),
	ddb.fragment('images', '{manchester}', columns => '{image}')) OFFSET 1;
SELECT FROM ddb.undistribute('scan') OFFSET 1;
RESET ddb.online_threshold;
SELECT count(*) FROM scan WHERE image = repeat(title, 1500000);
SQL
}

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
$london->sql('DROP TABLE large, odd, part, sale, scan, shop');

is( $london->sql(
		q{SELECT site, row_count FROM ddb.dry_run($$SELECT ddb.undistribute('product')$$)}
	),
	'london|9',
	'a dry run counts the rows that are put together');

# From here on, only london is sure to get rows.
$keeper = $london->session;
on_both($london, <<'SQL');
CREATE TABLE book (id int PRIMARY KEY);
CREATE TABLE note (book int REFERENCES book);
CREATE INDEX ON note (gate(book));
INSERT INTO book SELECT generate_series(1, 20);
INSERT INTO note TABLE book;
SQL
$london->sql(
	q{CREATE TABLE shelf AS SELECT 1 AS id; SELECT ddb.distribute_by_hash('book', 'id')}
);
move_beside_writes(
	'note',
	q{SELECT ddb.distribute_by_hash('shelf', 'id'), ddb.distribute_by_hash('note', 'book')},
	'a second change in a transaction',
	'INSERT INTO note VALUES (1)',
	'INSERT INTO note VALUES (2)');
$manchester->sql(q{SELECT ddb.undistribute('note')});
hold_move(q{SELECT ddb.undistribute('book')});
on_both($edinburgh, 'INSERT INTO book VALUES (0); INSERT INTO note VALUES (0)');
is(end_move()->{messages},
	'', 'tied tables are written while they are gathered');
same_answer($london, 'SELECT * FROM book JOIN note ON id = book');
$london->sql('DROP TABLE note, book, shelf');

my $hashed = q{SELECT string_agg(sites[1], ' ' ORDER BY name) FROM ddb.fragments
	WHERE relation IN ('account'::regclass, 'entry'::regclass) GROUP BY relation};
fails_with($london, 'BEGIN; SET LOCAL ROLE guest; SELECT ddb.rebalance(); END',
	'42501');
move_beside_writes(
	'account',
	q{SELECT ddb.rebalance('manchester')},
	'rebalanced',
	'UPDATE account SET balance = 0 WHERE id % 3 = 0',
	'INSERT INTO account VALUES (91, 1); INSERT INTO entry VALUES (91)');
is( $london->sql($hashed),
	"london manchester\nlondon manchester",
	'hashed tables take on a site');
$manchester->sql('SELECT ddb.rebalance(); SELECT ddb.rebalance()');
is( $london->sql($hashed),
	"edinburgh london manchester\nedinburgh london manchester",
	'or all sites');

fails_with($london, q{SELECT ddb.drain('manchester', 'manchester')}, '22023');
fails_with($london, q{SELECT ddb.drain('paris')}, '42704');
move_beside_writes(
	'account',
	q{SELECT ddb.drain('manchester')},
	'drained',
	'UPDATE product SET cost = cost + 1; UPDATE customer SET region = region + 1 WHERE id < 9',
	'UPDATE account SET balance = 1 WHERE id % 4 = 0');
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
