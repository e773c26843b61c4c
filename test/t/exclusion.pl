# Exclusion constraints hold across sites.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;
start_oracle();

on_both($london, 'CREATE EXTENSION btree_gist');
create_spread($london, 'booking',
	'room int, during int4range, paid bool DEFAULT true, EXCLUDE USING gist (room WITH =, during WITH &&) WHERE (paid)'
);
create_spread($london, 'shift',
	'first int, last int, EXCLUDE USING gist (int4range(first, last) WITH &&) DEFERRABLE'
);
create_spread($london, 'zoo',
	'cage int, animal text, EXCLUDE USING gist (cage WITH =, animal WITH <>) INITIALLY DEFERRED'
);
create_spread($london, 'plot',
	'area circle, EXCLUDE USING gist (area WITH &&)');

same_answers($_, <<'SQL') foreach @sites;
INSERT INTO booking SELECT n % 3, 1, int4range(n * 10, n * 10 + 10) FROM generate_series(0, 8) n;
INSERT INTO booking VALUES (2, 1, '[5,6)');
INSERT INTO booking VALUES (0, 1, '[20,30)');
INSERT INTO booking VALUES (1, 1, '[25,26)');
INSERT INTO booking VALUES (0, 2, '[0,9)'), (2, 2, '[8,12)');
INSERT INTO booking VALUES (0, 2, '[0,9)'), (2, 2, '[9,12)'), (1, NULL, '[0,9)'), (2, NULL, '[0,9)');
INSERT INTO booking VALUES (0, 1, 'empty'), (2, 1, 'empty'), (2, 1, '[1,2)', false);
UPDATE booking SET paid = true WHERE NOT paid;
UPDATE booking SET during = '[0,10)' WHERE room = 2 AND site = 0;
UPDATE booking SET during = '[1,8)' WHERE room = 2 AND site = 0;
UPDATE booking SET site = (site + 1) % 3;
INSERT INTO booking SELECT n % 3, 1, int4range(n * 4, n * 4 + 6) FROM generate_series(20, 30) n ON CONFLICT DO NOTHING RETURNING *;
INSERT INTO booking VALUES (2, 1, '[5,6)') ON CONFLICT ON CONSTRAINT booking_room_during_excl DO NOTHING;
TABLE booking;
DELETE FROM booking;
INSERT INTO shift SELECT n % 3, n * 10, n * 10 + 10 FROM generate_series(0, 5) n;
UPDATE shift SET first = first + 15, last = last + 15;
UPDATE shift SET last = last + 1 WHERE site = 2;
INSERT INTO shift VALUES (0, 100, 110), (2, 100, 110);
INSERT INTO shift VALUES (0, 100, 110) ON CONFLICT DO NOTHING;
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
INSERT INTO shift VALUES (0, 0, 200);
UPDATE shift SET first = 100 WHERE first = 0;
SAVEPOINT s;
INSERT INTO shift VALUES (2, 0, 300);
ROLLBACK TO s;
COMMIT;
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
INSERT INTO shift VALUES (0, 199, 210);
UPDATE shift SET site = 2 WHERE first = 199;
COMMIT;
TABLE shift;
DELETE FROM shift;
INSERT INTO zoo VALUES (0, 1, 'zebra'), (1, 1, 'zebra'), (2, 1, 'zebra'), (2, 2, 'lion');
INSERT INTO zoo VALUES (0, 2, 'zebra');
BEGIN;
INSERT INTO zoo VALUES (0, 2, 'zebra');
UPDATE zoo SET cage = 1 WHERE animal = 'zebra';
COMMIT;
TABLE zoo;
DELETE FROM zoo;
INSERT INTO plot VALUES (0, '<(0,0),5>'), (2, '<(8,8),5>');
INSERT INTO plot VALUES (2, '<(-6,0),2>');
DELETE FROM plot;
SQL

$london->sql(q{INSERT INTO booking VALUES (2, 1, '[0,10)')});
fails_with(
	$manchester,
	"COPY booking (site, room, during) FROM STDIN;\n0\t1\t[5,15)\n\\.",
	'23P01',
	qr/"booking_room_during_excl".*\(1, \[5,15\)\) conflicts with existing key .*\(1, \[0,10\)\)/s
);

my ($first, $second) = map { $_->session } $manchester, $edinburgh;

foreach (
	[ q{INSERT INTO booking VALUES (1, 2, '[0,10)')}, 'COMMIT', '23P01' ],
	[ 'DELETE FROM booking WHERE room = 2', 'ROLLBACK', '23P01' ],
	[
		q{UPDATE booking SET during = '[0,5)' WHERE room = 2}, 'COMMIT',
		'00000'
	],
	[ q{INSERT INTO booking VALUES (0, 2, '[6,7)')}, 'ROLLBACK', '00000' ])
{
	my ($statement, $end, $expected) = @$_;

	$first->sql("BEGIN; $statement");
	$second->start(
		q{BEGIN; INSERT INTO booking VALUES (2, 2, '[5,15)'); ROLLBACK});
	$second->wait_until_blocked;
	$first->sql($end);
	is($second->finish->{sqlstate},
		$expected, "a rival waits for $statement; $end");
}

my @outcomes;
foreach my $room (10 .. 29)
{
	$first->start("INSERT INTO booking VALUES (1, $room, '[0,10)')");
	$second->start("INSERT INTO booking VALUES (2, $room, '[5,15)')");
	push @outcomes, join ' ', sort map { $_->finish->{sqlstate} } $first,
	  $second;
}
is_deeply(
	\@outcomes,
	[ ('00000 23P01') x 20 ],
	'of two bookings at once, just one stands');

@outcomes = ();
foreach my $room (30 .. 39)
{
	$first->start(
		"INSERT INTO booking VALUES (1, $room, '[0,10)') ON CONFLICT DO NOTHING"
	);
	$second->start(
		"INSERT INTO booking VALUES (2, $room, '[5,15)') ON CONFLICT DO NOTHING"
	);
	push @outcomes, join ' ',
	  sort map { "$_->{sqlstate}/$_->{count}" } map { $_->finish } $first,
	  $second;
}
is_deeply(
	\@outcomes,
	[ ('00000/0 00000/1') x 10 ],
	'and the other may do nothing');
is_sound($london, 'booking');

# Constraints that come after the rows.
create_spread($london, 'lease', 'flat int, term int4range');
on_both(
	$london,
	q{INSERT INTO lease SELECT n % 3, n / 10, int4range(n, n + 1) FROM generate_series(0, 99) n;
	INSERT INTO lease VALUES (2, 0, '[0,1)'), (2, 1, 'empty')});
same_answers($manchester, <<'SQL');
ALTER TABLE lease ADD EXCLUDE USING gist (flat WITH =, term WITH &&);
ALTER TABLE lease ADD EXCLUDE USING gist (term WITH -|-) WHERE (term <@ '[2,4)');
ALTER TABLE lease ADD EXCLUDE USING gist (site WITH =, term WITH &&);
DELETE FROM lease WHERE site = 2 AND term = '[0,1)';
ALTER TABLE lease ADD CONSTRAINT once EXCLUDE USING gist (flat WITH =, term WITH &&);
INSERT INTO lease VALUES (2, 0, '[0,1)');
ALTER TABLE lease DROP CONSTRAINT once;
INSERT INTO lease VALUES (2, 0, '[0,1)');
SQL

on_both(
	$london,
	'CREATE TABLE visit (site int, year int, days int4range) PARTITION BY LIST (year);
	CREATE TABLE visit_1 PARTITION OF visit (EXCLUDE USING gist (days WITH &&)) FOR VALUES IN (1);
	CREATE TABLE visit_2 PARTITION OF visit DEFAULT');
$london->sql(q{SELECT ddb.distribute_by_hash('visit', 'site')});
same_answers($manchester, <<'SQL');
INSERT INTO visit SELECT n, n % 2, int4range(0, n) FROM generate_series(1, 9) n;
INSERT INTO visit SELECT n, n % 2, int4range(0, n) FROM generate_series(1, 9) n ON CONFLICT DO NOTHING RETURNING *;
UPDATE visit SET year = 1 WHERE site = 2;
UPDATE visit SET year = 1 WHERE site = 4;
SQL

my $n = 0;
foreach my $site (@sites)
{
	$site->sql(
		"CREATE TABLE hire (site int, term int4range, EXCLUDE USING gist (term WITH &&));
		INSERT INTO hire VALUES ($n, int4range($n * 10, $n * 10 + 10 + $n))");
	$n++;
}
my $adopt =
  q{SELECT ddb.distribute('hire', ddb.fragment('l', '{london}', 'site = 0'),
	ddb.fragment('m', '{manchester}', 'site = 1'), ddb.fragment('e', '{edinburgh}'))};
fails_with($london, $adopt, '23P01', qr/hire_term_excl/,
	'rows that conflict are not adopted');
$manchester->sql(q{UPDATE hire SET term = '[10,20)'});
$london->sql($adopt);
is_sound($london, 'hire');

SKIP:
{
	skip 'temporal keys need PostgreSQL 18', 6
	  if $london->sql('SHOW server_version_num') < 180_000;
	on_both(
		$london, 'CREATE TABLE price (site int, item int, valid int4range,
			PRIMARY KEY (item, valid WITHOUT OVERLAPS)) PARTITION BY HASH (item);
		CREATE TABLE price_0 PARTITION OF price FOR VALUES WITH (MODULUS 1, REMAINDER 0)'
	);
	$london->sql(
		q{SELECT ddb.distribute('price', ddb.fragment('l', '{london}', 'site = 0'),
		ddb.fragment('e', '{edinburgh}'))});
	same_answers($manchester, <<'SQL');
INSERT INTO price VALUES (0, 1, '[0,10)'), (2, 1, '[10,20)');
INSERT INTO price VALUES (2, 1, '[5,6)');
INSERT INTO price VALUES (2, 2, 'empty');
UPDATE price SET valid = '[0,11)' WHERE site = 0;
TABLE price;
SQL
	fails_with(
		$london,
		'CREATE TABLE sale (item int, valid int4range, FOREIGN KEY (item, PERIOD valid) REFERENCES price)',
		'0A000',
		qr/PERIOD/);
}

# A constraint that the layout implies needs no other site.
$london->sql(
	q{CREATE TABLE stay (hotel varchar(9), nights int4range, EXCLUDE USING gist (hotel WITH =, nights WITH &&));
	SELECT ddb.distribute('stay', ddb.fragment('e', '{edinburgh}', $$hotel = 'Leith'$$), ddb.fragment('l', '{london}'))}
);
$london->stop;
$edinburgh->sql(
	q{INSERT INTO stay VALUES ('Leith', '[1,3)'), ('Leith', '[3,5)')});
fails_with($edinburgh, q{INSERT INTO stay VALUES ('Leith', '[2,4)')}, '23P01');

done_testing();
