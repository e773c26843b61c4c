# Copies under "merge" take writes apart, and then agree.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Random qw(pick);
use DDB::Relay;
use Test::More;

my @sites = start_sites();
my ($london, $manchester, $edinburgh) = @sites;
my @relays = map { DDB::Relay->new($_->port) } @sites;

foreach my $i (0 .. $#sites)
{
	my $function = $i == 0 ? 'create_federation' : 'add_site';
	my $port = $relays[$i]->port;

	$london->sql(
		"SELECT ddb.$function" . $sites[$i]->arguments =~ s/port=\K\d+/$port/r);
}

# Runs each statement at its site, in turn, while no site hears of the others'.
sub apart
{
	my (@steps) = @_;

	$london->sql('SELECT ddb.wait_for_replicas()');
	$_->cut foreach @relays;
	while (my ($site, $sql) = splice @steps, 0, 2)
	{
		$site->sql($sql);
	}
	$_->mend foreach @relays;
	return $london->sql('SELECT ddb.wait_for_replicas()');
}

sub all_show
{
	my ($query, $expected, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is(join("\n--\n", map { $_->sql($query) } @sites),
		join("\n--\n", ($expected) x @sites), $name);
}

my $conflicts =
  q{SELECT key, column_name, winning_value, losing_value, winning_site, losing_site
	FROM ddb.conflicts ORDER BY 1, 2, 4};

sub start_over
{
	$london->sql(
		q{SELECT ddb.wait_for_replicas(); TRUNCATE contact;
		INSERT INTO contact (id, phone, visits) SELECT n, 'p', 0 FROM generate_series(1, 3) n}
	);
	$_->sql(q{SELECT ddb.forget_conflicts('contact')}) foreach @sites;
	return;
}

$london->sql(<<'SQL');
CREATE TABLE contact (id int PRIMARY KEY, gone int, phone text, visits int CHECK (visits >= 0),
	label text GENERATED ALWAYS AS (phone || ':' || visits::text) STORED);
ALTER TABLE contact DROP gone;
SELECT ddb.replicate('contact', 'merge');
SQL

subtest 'the later write wins, column by column' => sub {
	start_over();
	apart(
		$london => q{UPDATE contact SET phone = 'l' WHERE id < 3},
		$manchester => q{UPDATE contact SET visits = 5 WHERE id = 1},
		$edinburgh => q{UPDATE contact SET phone = 'e' WHERE id = 2});
	all_show(
		'SELECT label FROM contact ORDER BY id',
		"l:5\ne:0\np:0",
		'the copies agree');
	all_show(
		$conflicts,
		'(id)=(2)|phone|e|l|edinburgh|london',
		'each has the loser');
	apart($london => q{UPDATE contact SET phone = 'again' WHERE id = 2});
	all_show('SELECT count(*) FROM ddb.conflicts',
		1, 'a write that has seen another is no conflict');
};

subtest 'inserts and deletes conflict too' => sub {
	start_over();
	apart(
		$london =>
		  q{DELETE FROM contact WHERE id = 1; UPDATE contact SET visits = 1 WHERE id = 2;
			INSERT INTO contact VALUES (4, 'l', 1); UPDATE contact SET id = 5 WHERE id = 3},
		$manchester =>
		  q{UPDATE contact SET visits = 2 WHERE id = 1; DELETE FROM contact WHERE id = 2;
			INSERT INTO contact VALUES (4, 'm', 1)});
	all_show(
		'SELECT id, label FROM contact ORDER BY id',
		"1|p:2\n4|m:1\n5|p:0",
		'the later change stands');
	all_show(
		$conflicts,
		join("\n",
			'(id)=(1)|NULL|(1,p,2,p:2)|NULL|manchester|london',
			'(id)=(2)|NULL|NULL|(2,p,1,p:1)|manchester|london',
			'(id)=(4)|phone|m|l|manchester|london'),
		'and the others are on record');
};

subtest 'a table may prefer some sites, or have a resolver' => sub {
	my @writes = (
		$manchester =>
		  q{UPDATE contact SET phone = 'm', visits = 3 WHERE id = 1},
		$london => q{UPDATE contact SET phone = 'l', visits = 7 WHERE id = 1},
		$edinburgh => q{UPDATE contact SET phone = 'e', visits = 5 WHERE id = 1}
	);

	start_over();
	$london->sql(
		q{SELECT ddb.resolve_conflicts('contact', priority => '{manchester,london}')}
	);
	apart(@writes);
	all_show('SELECT label FROM contact WHERE id = 1',
		'm:3', 'the first site wins');

	start_over();
	$london->sql(<<'SQL');
CREATE FUNCTION most_visits(earlier contact, later contact) RETURNS contact IMMUTABLE LANGUAGE plpgsql AS
$$ BEGIN later.visits := greatest(earlier.visits, later.visits); later.phone := 'both'; RETURN later; END $$;
SELECT ddb.resolve_conflicts('contact', resolver => 'most_visits');
SQL
	apart(@writes);
	all_show(
		'SELECT label FROM contact WHERE id = 1',
		'both:7',
		'the function decides');
	$london->sql(
		'ALTER TABLE contact RENAME TO person; ALTER FUNCTION most_visits RENAME TO most'
	);
	fails_with($edinburgh, 'DROP FUNCTION most', '2BP01');
	$london->sql('ALTER TABLE person RENAME TO contact');
	fails_with($london,
		q{SELECT ddb.resolve_conflicts('contact', resolver => 'now')}, '42P13');
	$london->sql(
		q{SELECT ddb.resolve_conflicts('contact'); DROP FUNCTION most});
};

subtest 'a row that cannot be merged holds up nothing' => sub {
	$london->sql(<<'SQL');
CREATE TABLE span (id int PRIMARY KEY, a int NOT NULL, b int);
CREATE INDEX ON span ((1 / (a - b)));
INSERT INTO span SELECT n, 1, 2 FROM generate_series(1, 3) n;
SELECT ddb.replicate('span', 'merge');
CREATE FUNCTION faulty(earlier span, later span) RETURNS span IMMUTABLE LANGUAGE plpgsql AS
$$ BEGIN ASSERT later.id = 3; later.a := NULL; RETURN later; END $$;
SELECT ddb.resolve_conflicts('span', resolver => 'faulty');
SQL
	apart(
		$london => 'UPDATE span SET a = 5',
		$manchester =>
		  'UPDATE span SET b = 5 WHERE id = 1; UPDATE span SET a = 6 WHERE id > 1'
	);
	all_show(
		'TABLE span ORDER BY id',
		"1|1|5\n2|6|2\n3|6|2",
		'the later row stands');
	all_show(
		q{SELECT count(DISTINCT key) FROM ddb.conflicts WHERE relation = 'span'::regclass AND losing_value = '5'},
		3,
		'and the other is on record');
	$london->sql(
		q{SELECT ddb.replicate('span'); DROP FUNCTION faulty; SELECT ddb.replicate('span', 'merge')}
	);
};

subtest 'the copy that is named is the one that is mended' => sub {
	$london->sql(<<'SQL');
UPDATE span SET b = 9 WHERE id = 1;
SELECT ddb.wait_for_replicas();
CREATE EXTENSION pg_surgery;
SELECT heap_force_kill('span', ARRAY(SELECT format('(0,%s)', n)::tid FROM generate_series(1, 50) n));
SELECT ddb.repair('span', 'london');
SQL
	all_show('SELECT sum(b) FROM span', 13, 'though it is the first');
};

subtest 'copies converge under random writes and cuts' => sub {
	srand 1;
	foreach my $priority ('NULL', q{'{edinburgh,london}'})
	{
		$london->sql("SELECT ddb.resolve_conflicts('contact', $priority)");
		foreach my $step (1 .. 300)
		{
			my ($id, $method) = (int rand 6, pick(qw(cut mend)));

			pick(@relays)->$method if $step % 10 == 0;
			pick(@sites)->sql(
				pick(
					"UPDATE contact SET phone = '$step' WHERE id = $id",
					"UPDATE contact SET visits = $step WHERE id % 2 = $id % 2",
					"DELETE FROM contact WHERE id = $id",
					"INSERT INTO contact VALUES ($id, 'i', $step) ON CONFLICT (id) DO UPDATE SET visits = $step"
				));
		}
		$_->mend foreach @relays;
		$london->sql('SELECT ddb.wait_for_replicas()');
		all_show(
			'TABLE contact ORDER BY id',
			$london->sql('TABLE contact ORDER BY id'),
			'they agree');
		is_sound($london, 'contact');
	}
};

subtest 'a schema change takes in the writes that are on their way' => sub {
	my $hold = $london->session;

	start_over();
	$london->sql('SELECT ddb.wait_for_replicas()');
	$hold->sql('BEGIN; LOCK ddb.intake_catalog IN SHARE MODE');
	$manchester->sql(
		q{UPDATE contact SET phone = 'm' WHERE id = 1; DELETE FROM contact WHERE id = 2}
	);
	$edinburgh->sql(
		q{ALTER TABLE contact DROP label, ADD note text DEFAULT 'n'});
	all_show('TABLE contact ORDER BY id', "1|m|0|n\n3|p|0|n", 'at once');
	all_show('SELECT count(*) FROM ddb.version_catalog',
		0, 'and no versions need be kept');
	$hold->sql('COMMIT');

	$london->sql(<<'SQL');
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE RETURN 2 * $1;
CREATE TABLE mixed (id int PRIMARY KEY, g int GENERATED ALWAYS AS (twice(id)) STORED, n int);
SELECT ddb.distribute('mixed', ddb.fragment('m', '{manchester,london}', 'id < 10', replication => 'merge'),
	ddb.fragment('a', '{manchester,london}', replication => 'async'));
SQL
	foreach my $change ('ALTER TABLE mixed ADD note text',
		'DROP FUNCTION twice CASCADE')
	{
		$manchester->sql(
			qq{BEGIN; DELETE FROM mixed; INSERT INTO mixed (id, n) VALUES (1, 1), (11, 1); $change; COMMIT}
		);
		all_show('SELECT count(*) FROM ddb.version_catalog', 0, $change);
		is_sound($london, 'mixed');
	}
};

subtest 'a site whose log has been dropped is sent all rows' => sub {
	$london->sql(
		q{ALTER SYSTEM SET ddb.max_backlog = 0; SELECT pg_reload_conf()});
	$relays[2]->cut;
	$london->sql(
		q{UPDATE contact SET phone = 'stale' WHERE id = 1; DELETE FROM contact WHERE id = 3}
	);
	$edinburgh->sql(q{UPDATE contact SET visits = 9 WHERE id = 1});
	$london->wait_until(q{SELECT bool_or(state = 'stale') FROM ddb.copies});
	$relays[2]->mend;
	$london->sql('SELECT ddb.wait_for_replicas()');
	all_show('TABLE contact', '1|stale|9|n', 'and keeps its own writes');
	$london->sql('ALTER SYSTEM RESET ddb.max_backlog; SELECT pg_reload_conf()');
};

subtest 'a site without a copy uses one that is up' => sub {
	$london->sql(<<'SQL');
CREATE TABLE stock (shop int, item int, n int, PRIMARY KEY (shop, item));
SELECT ddb.distribute('stock', ddb.fragment('north', '{manchester,edinburgh}', 'shop = 1', replication => 'merge'),
	ddb.fragment('south', '{london,edinburgh}'));
INSERT INTO stock VALUES (1, 1, 1), (2, 1, 1);
SELECT ddb.wait_for_replicas();
SQL
	$manchester->crash;
	is($london->sql('UPDATE stock SET n = n + 1; SELECT sum(n) FROM stock'),
		4, 'for writes and reads');
	$manchester->start;
	$london->sql('SELECT ddb.wait_for_replicas()');
	all_show('SELECT sum(n) FROM stock', 4, 'no row counts twice');
};

sub split_product
{
	my ($design, $sales, $sales_mode) = @_;

	$sales_mode //= 'merge';
	return $london->sql(<<"SQL");
SELECT ddb.distribute('product',
	ddb.fragment('design', '{$design}', columns => '{name,colour}', replication => 'merge'),
	ddb.fragment('sales', '{$sales}', columns => '{cost,price,margin}', replication => '$sales_mode'));
TRUNCATE product;
INSERT INTO product SELECT n, 'p', 'red', 1, 2 FROM generate_series(1, 3) n;
SQL
}

my $product_conflicts =
  $conflicts =~ s/ORDER/WHERE relation = 'product'::regclass ORDER/r;

subtest 'vertical fragments are merged' => sub {
	$london->sql(<<'SQL');
CREATE TABLE product (id int PRIMARY KEY, name text NOT NULL, colour text, cost int CHECK (cost >= 0), price int,
	margin int GENERATED ALWAYS AS (price - cost) STORED);
SQL
	split_product('london,manchester', 'manchester,london');
	apart(
		$london =>
		  q{DELETE FROM product WHERE id = 1; UPDATE product SET name = 'l', cost = 3 WHERE id = 2;
			INSERT INTO product VALUES (4, 'l', 'red', 1, 2), (5, 'l', 'red', 1, 2); UPDATE product SET id = 6 WHERE id = 3},
		$manchester =>
		  q{UPDATE product SET cost = 0 WHERE id = 1; UPDATE product SET price = 9 WHERE id = 2;
			INSERT INTO product VALUES (4, 'm', 'red', 1, 2), (5, 'm', 'red', 1, 2)});
	all_show(
		'TABLE product ORDER BY id',
		"2|l|red|3|9|6\n4|m|red|1|2|1\n5|m|red|1|2|1\n6|p|red|1|2|1",
		'columns are merged, and a delete wins over an update');
	split_product('london,manchester', 'manchester,edinburgh');
	is( $manchester->sql($product_conflicts),
		join("\n",
			'(id)=(1)|NULL|NULL|(1,,,0,2,2)|london|manchester',
			'(id)=(4)|name|m|l|manchester|london',
			'(id)=(5)|name|m|l|manchester|london'),
		q{the losers are kept under the table's name, through a new layout});
};

subtest 'a site that is cut off updates the columns that it has' => sub {
	$london->sql(<<'SQL');
CREATE ROLE clerk;
GRANT SELECT, UPDATE (cost) ON product TO clerk;
CREATE FUNCTION dearer(earlier product, later product) RETURNS product IMMUTABLE LANGUAGE plpgsql AS
$$ BEGIN later.cost := CASE later.id WHEN 1 THEN earlier.cost + later.cost ELSE -1 END; RETURN later; END $$;
SELECT ddb.resolve_conflicts('product', resolver => 'dearer');
SQL
	apart(
		$london => q{UPDATE product SET colour = name || id WHERE id < 3},
		$edinburgh =>
		  q{SET ROLE clerk; UPDATE product SET cost = 5 WHERE id < 3; RESET ROLE},
		$manchester => q{UPDATE product SET cost = 6 WHERE id < 3});
	all_show(
		'TABLE product ORDER BY id',
		"1|p|p1|11|2|-9\n2|p|p2|6|2|-4\n3|p|red|1|2|1",
		'a resolver decides, unless it breaks a check');
	is( $london->sql(
			'UPDATE product p SET price = cost + n FROM (VALUES (4)) v (n) WHERE id = 3 RETURNING margin'
		),
		4,
		'a generated column follows');
	fails_with(
		$london, 'UPDATE product SET cost = -1',
		'23514', qr/"product_cost_check"/);
	fails_with(
		$london, 'UPDATE product SET name = NULL',
		'23502', qr/relation "product"/);
	fails_with($london,
		q{SET LOCAL ROLE clerk \; UPDATE product SET price = 0}, '42501');
	$london->sql(
		q{SELECT ddb.resolve_conflicts('product'); DROP FUNCTION dearer; SELECT ddb.wait_for_replicas()}
	);
};

subtest 'the columns that are here take no network' => sub {
	my $session = $london->session;

	$session->sql(
		q{SET ddb.connect_timeout = '10min'; SET statement_timeout = '1min'});
	$_->stall foreach @relays;
	is( $session->sql(
			'UPDATE product SET colour = name WHERE id = 3; SELECT colour FROM product WHERE id = 3'
		),
		'p',
		'not even to choose a copy of the others');
	$_->cut foreach @relays;
	$_->mend foreach @relays;
	$london->sql('SELECT ddb.wait_for_replicas()');
};

subtest 'a write of whole rows waits for one of a single group' => sub {
	my ($first, $second) = map { $manchester->session } 1, 2;

	foreach my $case (
		[
			q{UPDATE product SET name = 'both', cost = cost + 1 WHERE id = 3 RETURNING cost, price},
			'3|6'
		],
		[ 'SELECT name, price FROM product WHERE id = 3 FOR UPDATE', 'both|7' ])
	{
		$first->sql(
			'BEGIN; UPDATE product SET cost = cost + 1, price = price + 1 WHERE id = 3'
		);
		$second->start($case->[0]);
		$second->wait_until_blocked;
		$first->sql('COMMIT');
		is($second->finish->{rows}[0], $case->[1], 'and then sees it');
	}
};

subtest 'the parts of a row agree on whether it exists' => sub {
	srand 1;
	foreach my $layout (
		[ 'london,manchester', 'edinburgh,london' ],
		[ 'london,manchester', 'edinburgh', 'sync' ])
	{
		my @unexpected;

		split_product(@$layout);
		$london->sql(
			q{SELECT ddb.resolve_conflicts('product', '{manchester,edinburgh}')}
		);
		foreach my $step (1 .. 120)
		{
			my ($id, $method) = (int rand 4, pick(qw(cut mend mend)));

			pick(@relays)->$method if $step % 8 == 0;
			my $result = pick(@sites)->attempt(
				pick(
					"UPDATE product SET name = '$step' WHERE id = $id",
					"UPDATE product SET colour = '$step', price = $step WHERE id = $id",
					"UPDATE product SET id = (id + 1) % 4 WHERE id = $id",
					"DELETE FROM product WHERE id = $id",
					"INSERT INTO product VALUES ($id, 'i', 'red', 1, $step) ON CONFLICT (id) DO UPDATE SET cost = $step"
				));
			push @unexpected, $result->{messages}
			  if $result->{sqlstate} !~ /^(00000|08|23505|40001)/;
		}
		$_->mend foreach @relays;
		$london->sql('SELECT ddb.wait_for_replicas()');
		is("@unexpected", '', 'a write succeeds, or may be tried again');
		is_sound($london, 'product');
	}
};

subtest 'hybrid fragments, and groups in other modes' => sub {
	$london->sql(<<'SQL');
CREATE TABLE member (club int, id int, email text UNIQUE, note text, PRIMARY KEY (club, id));
CREATE TABLE visit (email text REFERENCES member (email) ON DELETE CASCADE);
INSERT INTO member VALUES (1, 1, 'a', ''), (2, 1, 'b', '');
INSERT INTO visit VALUES ('a'), ('b');
SELECT ddb.distribute('member',
	ddb.fragment('north', '{london,manchester}', 'club = 1', '{note}', 'merge'),
	ddb.fragment('south', '{london,edinburgh}', NULL, '{note}', 'merge'),
	ddb.fragment('logins', '{edinburgh,london}', NULL, '{email}', 'async'));
SQL
	apart(
		$london => q{UPDATE member SET note = 'l'},
		$manchester => q{UPDATE member SET note = 'm' WHERE club = 1},
		$edinburgh => q{UPDATE member SET note = 'e' WHERE club = 2});
	$manchester->sql(
		q{DELETE FROM member WHERE club = 2; SELECT ddb.promote('member', 'london')}
	);
	all_show('SELECT * FROM member FULL JOIN visit USING (email)',
		'a|1|1|m', 'the others keep keys');
	fails_with($manchester, q{INSERT INTO member VALUES (2, 2, 'a')},
		'23505', qr/member_email_key/);
	$relays[2]->cut;
	is( $london->sql(
			q{UPDATE member SET email = email, note = 'n' WHERE club = 1 RETURNING note}
		),
		'n',
		'a promoted site takes writes alone');
	$relays[2]->mend;
	$manchester->sql(
		'ALTER TABLE member ADD card serial UNIQUE, ADD twice text GENERATED ALWAYS AS (note || note) STORED'
	);
	all_show(
		'SELECT card > 0, twice FROM member',
		't|nn',
		'new columns are filled at every copy');
	$london->sql(
		q{DELETE FROM ddb.member_north_part; SELECT ddb.repair('member')});
	all_show(
		'SELECT email, note FROM member JOIN visit USING (email)',
		'a|NULL',
		'mending a row keeps those that reference it');
	is_sound($london, 'member');
	fails_with($london, "ALTER TABLE member ADD $_",
		'0A000', qr/table "member" cannot have replication "merge"/)
	  foreach 'UNIQUE (note)', 'UNIQUE (id)', 'CHECK (note <> email)',
	  'size int GENERATED ALWAYS AS (length(note || email)) STORED';
};

subtest 'what merging could break is refused' => sub {
	foreach my $case (
		[ 'a int', qr/no primary key/ ],
		[ 'a int PRIMARY KEY, b int UNIQUE', qr/t_b_key/ ],
		[ 'a int PRIMARY KEY, b int REFERENCES t', qr/t_b_fkey/ ],
		[ 'a int PRIMARY KEY, b int, c int, CHECK (b < c)', qr/t_check/ ])
	{
		fails_with(
			$london,
			"CREATE TABLE t ($case->[0]) \\; SELECT ddb.replicate('t', 'merge')",
			'0A000',
			$case->[1]);
	}
	fails_with($london, $_, '0A000', qr/"merge"/)
	  foreach 'ALTER TABLE contact ADD UNIQUE (phone)',
	  'CREATE UNIQUE INDEX CONCURRENTLY ON contact (phone)',
	  'CREATE TABLE t (a int REFERENCES contact)',
	  q{SELECT ddb.distribute('contact', ddb.fragment('a', '{london,edinburgh}', 'visits = 1', NULL, 'merge'),
		ddb.fragment('b', '{london}'))};
	fails_with(
		$london,
		q{CREATE TABLE p (a int PRIMARY KEY) \; CREATE TABLE c (a int PRIMARY KEY REFERENCES p) \;
		SELECT ddb.distribute_by_parent('c', 'p') \; SELECT ddb.replicate('p', 'merge')},
		'0A000', qr/c_a_fkey.*derived/s);
	$london->sql('CREATE ROLE stranger');
	is( $london->sql(
			'SET ROLE stranger; SELECT count(*) FROM ddb.conflicts; RESET ROLE'
		),
		0,
		'conflicts are hidden from those who cannot read the table');
};

subtest 'a row that lacks a part at every copy is mended' => sub {
	split_product('london,manchester', 'edinburgh,manchester');
	$london->sql(<<'SQL');
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'fired'; END $$;
CREATE TRIGGER refuse BEFORE INSERT OR DELETE ON product FOR EACH ROW EXECUTE FUNCTION refuse();
DELETE FROM ddb.product_sales_part WHERE id = 1;
DELETE FROM ddb.product_design_part WHERE id = 2;
SQL
	like(
		$london->attempt(q{SELECT ddb.repair('product')})->{messages},
		qr/completed 1 row of table "product".*deleted 1 row/s,
		'repair says how');
	all_show(
		'SELECT id, name, margin FROM product ORDER BY id',
		"1|p|NULL\n3|p|1",
		'with nulls, if it can have them');
	all_show(
		q{SELECT key, losing_value FROM ddb.conflicts WHERE relation = 'product'::regclass AND losing_site IS NULL},
		'(id)=(2)|(2,,,1,2,1)',
		'or else its values are on record');
	is_sound($london, 'product');

	$london->sql(<<'SQL');
ALTER TABLE product ALTER name SET DEFAULT 'unknown';
DELETE FROM ddb.product_design_part WHERE id = 3;
SELECT ddb.repair('product');
DROP FUNCTION refuse CASCADE;
SQL
	all_show('SELECT name, margin FROM product WHERE id = 3',
		'unknown|1', 'a default will do');
};

subtest 'a site that is lost leaves no half of a row' => sub {
	split_product('london,manchester', 'edinburgh,manchester');
	$london->sql('SELECT ddb.wait_for_replicas()');
	$_->cut foreach @relays[ 0, 1 ];
	$london->session->sql(
		q{DELETE FROM product WHERE id = 1; INSERT INTO product VALUES (4, 'l')}
	);
	$edinburgh->crash;
	$_->mend foreach @relays;
	like(
		$london->attempt(q{SELECT ddb.remove_site('edinburgh', force => true)})
		  ->{messages},
		qr/deleted 2 parts of rows of table "product"/,
		'the other halves go too');
	is($manchester->sql('SELECT id FROM product ORDER BY id'),
		"2\n3", 'the rest stays');
	is_sound($london, 'product');
};

done_testing();
