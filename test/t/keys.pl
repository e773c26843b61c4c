# Primary, unique and foreign keys hold across sites.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;
start_oracle();

on_both(
	$london,
	'CREATE TABLE member (site int, id int PRIMARY KEY, email text, card int UNIQUE NULLS NOT DISTINCT,
		club int, locker int, UNIQUE (club, locker));
	CREATE UNIQUE INDEX member_email ON member (lower(email)) WHERE club > 0');
$london->sql(q{SELECT ddb.distribute_by_hash('member', 'site')});
create_spread($london, 'seat',
	'number int UNIQUE DEFERRABLE, ticket int UNIQUE DEFERRABLE INITIALLY DEFERRED'
);

foreach my $site (@sites)
{
	same_answers($site, <<'SQL');
INSERT INTO member SELECT n, n, 'M' || n, n, n % 2, n FROM generate_series(1, 12) n;
INSERT INTO member SELECT n, 1, NULL, 100 + n FROM generate_series(20, 20) n;
INSERT INTO member SELECT n, 50, NULL, 100 + n FROM generate_series(1, 2) n;
INSERT INTO member SELECT n, 50 + n, NULL, 100 + n, 7, NULL FROM generate_series(1, 6) n;
INSERT INTO member VALUES (1, 60, NULL, NULL);
INSERT INTO member VALUES (2, 61, NULL, NULL);
INSERT INTO member VALUES (3, 61, NULL, NULL);
INSERT INTO member VALUES (4, 62, 'm1', 62, 1);
INSERT INTO member VALUES (5, 62, 'm1', 62, 1);
INSERT INTO member VALUES (4, 62, 'm1', 62, 0);
INSERT INTO member VALUES (4, 63, 'm2', 63, 1);
UPDATE member SET club = 1 WHERE id = 62;
UPDATE member SET id = 2 WHERE id = 3;
UPDATE member SET locker = 1 WHERE id = 7;
UPDATE member SET id = id + 1000, site = site + 1;
UPDATE member SET site = site + 1;
TABLE member;
DELETE FROM member;
INSERT INTO seat VALUES (0, 1, 1), (1, 2, 2), (2, 3, 3);
UPDATE seat SET number = number + 1;
UPDATE seat SET number = 2 WHERE site = 2;
UPDATE seat SET ticket = 1 WHERE site = 2;
BEGIN;
UPDATE seat SET ticket = 1 WHERE site = 2;
UPDATE seat SET ticket = 3 WHERE site = 0;
COMMIT;
BEGIN;
INSERT INTO seat VALUES (2, 9, 2);
COMMIT;
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
INSERT INTO seat VALUES (2, 2, 8);
SET CONSTRAINTS ALL IMMEDIATE;
ROLLBACK;
TABLE seat;
DELETE FROM seat;
SQL
}

on_both($london, 'CREATE TABLE queue (place int PRIMARY KEY)');
$london->sql(q{SELECT ddb.distribute_by_hash('queue', 'place', copies => 2)});
on_both($london, 'INSERT INTO queue SELECT generate_series(1, 50)');
same_answer($manchester, 'UPDATE queue SET place = place - 1 RETURNING *');

on_both($london,
	'ALTER TABLE seat ADD holder text; CREATE INDEX ON seat (holder)');
subtest 'a deferred duplicate outlasts an update of another column' => sub {
	same_answers($_, <<'SQL') foreach @sites;
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
INSERT INTO seat VALUES (2, 1, 1), (2, 1, 2);
UPDATE seat SET holder = 'a' WHERE site = 2;
SET CONSTRAINTS seat_ticket_key IMMEDIATE;
COMMIT;
SQL
};

$london->sql('INSERT INTO member VALUES (1, 1, NULL, 1)');
fails_with($manchester,
	"COPY member (site, id, card) FROM STDIN;\n$_\t1\t2\n\\.",
	'23505', qr/"member_pkey".*\(id\)=\(1\)/s)
  foreach 2 .. 4;

foreach
  my $action ('NO ACTION', 'RESTRICT', 'CASCADE', 'SET NULL', 'SET DEFAULT')
{
	my $suffix = lc $action =~ s/ /_/r;

	create_spread($london, "parent_$suffix", 'id int PRIMARY KEY');
	create_spread($london, "child_$suffix",
		"parent int DEFAULT 9 REFERENCES parent_$suffix ON DELETE $action ON UPDATE $action"
	);
	same_answers($_, <<"SQL") foreach @sites;
INSERT INTO parent_$suffix SELECT n % 3, n FROM generate_series(1, 9) n;
INSERT INTO child_$suffix SELECT s, p FROM generate_series(0, 2) s, generate_series(1, 6) p WHERE s <> p % 3;
INSERT INTO child_$suffix VALUES (2, NULL);
INSERT INTO child_$suffix VALUES (2, 99);
UPDATE child_$suffix SET parent = 99 WHERE site = 1;
UPDATE parent_$suffix SET site = (site + 1) % 3 WHERE id < 3;
UPDATE parent_$suffix SET id = id;
UPDATE parent_$suffix SET id = id + 10 WHERE id IN (2, 3);
UPDATE parent_$suffix SET id = 14, site = 2 WHERE id = 4;
DELETE FROM parent_$suffix WHERE id = 5;
DELETE FROM parent_$suffix WHERE id IN (1, 6);
DELETE FROM parent_$suffix WHERE id = 7;
DELETE FROM parent_$suffix WHERE id = 9;
TABLE parent_$suffix;
TABLE child_$suffix;
DELETE FROM child_$suffix;
DELETE FROM parent_$suffix;
SQL
}

create_spread($london, 'staff',
	'id int PRIMARY KEY, boss int REFERENCES staff ON DELETE CASCADE');
create_spread($london, 'room',
	'floor int, door int, PRIMARY KEY (floor, door)');
create_spread($london, 'booking',
	'floor bigint, door int, FOREIGN KEY (floor, door) REFERENCES room MATCH FULL DEFERRABLE INITIALLY DEFERRED'
);
same_answers($_, <<'SQL') foreach @sites;
INSERT INTO staff SELECT n % 3, n, nullif(n - 1, 0) FROM generate_series(9, 1, -1) n;
DELETE FROM staff WHERE id = 4;
TABLE staff;
DELETE FROM staff;
INSERT INTO booking VALUES (2, 1, 1);
INSERT INTO booking VALUES (2, 1, NULL);
BEGIN;
INSERT INTO booking VALUES (2, 1, 1), (0, NULL, NULL), (1, 7, 7);
INSERT INTO room VALUES (0, 1, 1);
DELETE FROM booking WHERE floor = 7;
SAVEPOINT s;
INSERT INTO booking VALUES (2, 8, 8);
ROLLBACK TO s;
COMMIT;
BEGIN;
DELETE FROM room;
INSERT INTO room VALUES (1, 1, 1);
COMMIT;
BEGIN;
DELETE FROM room;
COMMIT;
BEGIN;
SET CONSTRAINTS ALL IMMEDIATE;
INSERT INTO booking VALUES (2, 3, 3);
ROLLBACK;
SELECT * FROM room, booking;
DELETE FROM booking;
DELETE FROM room;
SQL

create_spread($london, 'author', 'id int PRIMARY KEY');
create_spread($london, 'paper',
	'id int PRIMARY KEY, author int REFERENCES author DEFERRABLE, pages int');
on_both($london, 'INSERT INTO author VALUES (2, 1)');

subtest 'an update finds the parent, at another site, of a new row' => sub {
	same_answers($_, <<'SQL') foreach @sites;
BEGIN;
INSERT INTO paper VALUES (0, 1, 1, 0);
UPDATE paper SET pages = 1 WHERE site = 0;
UPDATE paper SET pages = 2 WHERE site = 0;
SET CONSTRAINTS ALL IMMEDIATE;
TABLE paper;
ROLLBACK;
SQL
};

on_both($london, 'INSERT INTO paper VALUES (2, 1, 1)');
same_answer(
	$_,
	'INSERT INTO paper VALUES (0, 1, 99)',
	$_->name . ' reports a duplicate before a missing parent') foreach @sites;

subtest 'session_replication_role turns foreign keys off' => sub {
	same_answers($_, <<'SQL') foreach @sites;
BEGIN;
SET LOCAL session_replication_role = replica;
INSERT INTO paper VALUES (0, 2, 99), (1, 3, 99), (2, 4, 99);
DELETE FROM author;
TABLE paper;
ROLLBACK;
SQL
};

create_spread($london, 'herd', 'id int PRIMARY KEY');
on_both($london,
	'CREATE TABLE cow (id int PRIMARY KEY, herd int REFERENCES herd ON DELETE CASCADE)'
);
$london->sql(q{SELECT ddb.distribute_by_parent('cow', 'herd')});

subtest
  'a derived row whose key is off has until the commit to get a parent' => sub {
	my $off = 'BEGIN; SET LOCAL session_replication_role = replica';

	same_answers($_, <<"SQL") foreach $london, $edinburgh;
DELETE FROM herd;
$off; INSERT INTO cow VALUES (1, 1), (2, 2); SET LOCAL session_replication_role = origin; INSERT INTO herd VALUES (1, 1); INSERT INTO herd VALUES (2, 2); COMMIT;
$off; DELETE FROM herd WHERE site = 2; SELECT * FROM cow WHERE herd = 2; INSERT INTO herd VALUES (1, 2); COMMIT;
BEGIN; ALTER TABLE herd DISABLE TRIGGER ALL; DELETE FROM herd; INSERT INTO herd VALUES (2, 1), (2, 2); ALTER TABLE herd ENABLE TRIGGER ALL; COMMIT;
SELECT * FROM cow JOIN herd ON herd = herd.id;
SQL
	fails_with($edinburgh, "$off; $_; COMMIT", '0A000', qr/turned off/)
	  foreach 'DELETE FROM herd WHERE site = 2',
	  'INSERT INTO cow VALUES (3, 3)';
	is_sound($london, qw(herd cow));
  };

my $pending =
  'BEGIN; SET CONSTRAINTS ALL DEFERRED; INSERT INTO paper VALUES (2, 2, 99)';
fails_with($london, "$pending; $_; ROLLBACK",
	'55006', qr/pending/, "refused while a check is deferred: $_")
  foreach q{SELECT ddb.undistribute('author')},
  q{SELECT ddb.replicate('paper')}, 'TRUNCATE paper',
  'ALTER TABLE paper RENAME CONSTRAINT paper_author_fkey TO renamed';

on_both(
	$london, 'CREATE TABLE shift (start timestamp PRIMARY KEY);
	CREATE TABLE duty (day date REFERENCES shift)');
$london->sql(
	q{SELECT ddb.distribute_by_hash('shift', 'start'), ddb.distribute_by_hash('duty', 'day')}
);
subtest 'a foreign key holds between types that hash differently' => sub {
	same_answers($london, <<'SQL');
INSERT INTO shift SELECT date '2020-01-01' + n FROM generate_series(1, 9) n;
INSERT INTO duty SELECT start FROM shift;
SQL
	same_answer($london, "DELETE FROM shift WHERE start = '2020-01-0$_'")
	  foreach 2 .. 9;
};

on_both(
	$london, 'CREATE TABLE colour (id int PRIMARY KEY);
	CREATE TABLE tin (id int PRIMARY KEY, colour int REFERENCES colour)');
$london->sql(q{SELECT ddb.replicate('colour')});
same_answer(
	$london,
	'WITH c AS (INSERT INTO colour VALUES (1) RETURNING id)
	INSERT INTO tin SELECT id, id FROM c ON CONFLICT DO NOTHING',
	'a child finds the parent that its own statement inserts');

# Keys that the layout implies need no other site.
$london->sql(
	q{CREATE TABLE shop (town text, id int, code int UNIQUE, token uuid UNIQUE DEFAULT gen_random_uuid(),
		PRIMARY KEY (town, id));
	CREATE TABLE till (town text, shop int, FOREIGN KEY (town, shop) REFERENCES shop ON DELETE CASCADE);
	SELECT ddb.distribute('shop', ddb.fragment('e', '{edinburgh}', $$town = 'Leith'$$), ddb.fragment('l', '{london}'));
	SELECT ddb.distribute_by_parent('till', 'shop')});
$london->stop;
$manchester->stop;
is($edinburgh->attempt($_)->{messages}, '', "alone: $_")
  foreach q{INSERT INTO shop VALUES ('Leith', 1), ('Leith', 2)},
  q{INSERT INTO till VALUES ('Leith', 1)},
  q{DELETE FROM shop WHERE town = 'Leith' AND id = 1};
fails_with($edinburgh, q{INSERT INTO shop VALUES ('Leith', 2)},
	'23505', qr/shop_pkey/);
fails_with($edinburgh, q{INSERT INTO shop VALUES ('Leith', 3, 3)},
	'08', qr/london/);

done_testing();
