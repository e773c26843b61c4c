# Keys stay whole, and raise no false error, when rows change sites.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = start_federation(conf => "wal_level = replica\n");
my ($london, $manchester, $edinburgh) = @sites;
start_oracle();

on_both($london, <<'SQL');
CREATE TABLE parcel (id int PRIMARY KEY, site int);
CREATE TABLE staff (id int PRIMARY KEY, site int, boss int REFERENCES staff ON UPDATE CASCADE,
	mentor int REFERENCES staff ON UPDATE SET NULL);
CREATE TABLE team (id int PRIMARY KEY, site int, UNIQUE (id, site));
CREATE TABLE player (team int REFERENCES team, rival int, rival_site int,
	FOREIGN KEY (rival, rival_site) REFERENCES team (id, site) ON UPDATE CASCADE);
CREATE TABLE fan (site int, team int REFERENCES team ON DELETE SET NULL);
CREATE TABLE relic (site int, team int);
INSERT INTO relic VALUES (0, 99);
ALTER TABLE relic ADD FOREIGN KEY (team) REFERENCES team NOT VALID;
CREATE TABLE brand (id int PRIMARY KEY);
CREATE TABLE van (site int, brand int REFERENCES brand);
CREATE TABLE folder (id int PRIMARY KEY, site int);
CREATE TABLE sheet (folder int DEFAULT 1 REFERENCES folder ON DELETE SET DEFAULT DEFERRABLE INITIALLY DEFERRED);
SQL
$london->sql(<<'SQL');
SELECT ddb.replicate('brand');
SELECT ddb.distribute(t, ddb.fragment('l', '{london}', 'site % 3 = 0'), ddb.fragment('m', '{manchester}', 'site % 3 = 1'),
	ddb.fragment('e', '{edinburgh}')) FROM unnest('{parcel,staff,team,fan,relic,van,folder}'::regclass[]) t;
SELECT ddb.distribute_by_parent('player', 'team', 'player_team_fkey');
SELECT ddb.distribute_by_parent('sheet', 'folder');
SQL

subtest 'one statement may delete a key and insert it at another site' => sub {
	same_answers($london, <<'SQL');
INSERT INTO parcel SELECT n, n FROM generate_series(1, 6) n;
WITH d AS (DELETE FROM parcel WHERE id < 4 RETURNING *) INSERT INTO parcel SELECT id, site + 1 FROM d;
WITH d AS (DELETE FROM parcel RETURNING *), i AS (INSERT INTO parcel SELECT id, site + 1 FROM d RETURNING id) TABLE i;
TABLE parcel;
SQL
};

subtest 'a row may move while its parent\'s key changes' => sub {
	same_answers($london, <<'SQL');
INSERT INTO staff SELECT n, n, nullif(n - 1, 0), 1 FROM generate_series(1, 6) n;
UPDATE staff SET id = id + 100, site = site + 1;
TABLE staff;
INSERT INTO team SELECT n, n FROM generate_series(1, 3) n;
INSERT INTO player SELECT a.id, b.id, b.site FROM team a, team b;
UPDATE team SET site = site + 1;
TABLE player;
SQL
};

subtest 'a row may move while its parent is deleted' => sub {
	same_answers($london, <<'SQL');
INSERT INTO team VALUES (4, 0);
INSERT INTO fan VALUES (0, 4), (1, 4), (2, 4);
WITH moved AS (UPDATE fan SET site = site + 1) DELETE FROM team WHERE id = 4;
TABLE fan;
SQL
};

same_answer(
	$london,
	'UPDATE relic SET site = 1 RETURNING *',
	'a row that moves is not checked against a NOT VALID key');

subtest 'SET DEFAULT to the deleted key fails at once, though deferred' => sub {
	same_answers($london, <<'SQL');
INSERT INTO folder VALUES (1, 1);
INSERT INTO sheet VALUES (1);
BEGIN;
DELETE FROM folder;
ROLLBACK;
TABLE sheet;
SQL
};

my $session = $london->session;

$london->sql('INSERT INTO brand VALUES (1); INSERT INTO van VALUES (0, 1)');
$london->sql('BEGIN; UPDATE van SET site = 1');
$session->start('DELETE FROM brand');
$session->wait_until_blocked;
$london->sql('COMMIT');
is($session->finish->{sqlstate},
	'23503', 'a replicated parent stays for a child that is moving');

$session->sql('BEGIN; INSERT INTO sheet VALUES (2)');
$manchester->sql('INSERT INTO folder VALUES (2, 1)');
fails_with($session, 'COMMIT', '40001', qr/sheet/,
	'a child is not left away from a parent that another transaction adds');

$session->sql('BEGIN; INSERT INTO sheet VALUES (3)');
$manchester->sql('INSERT INTO folder VALUES (3, 0)');
is($session->attempt('COMMIT')->{messages},
	'', 'it commits if the parent comes to where it is');

$session->sql(
	'BEGIN; INSERT INTO sheet VALUES (4); INSERT INTO folder VALUES (4, 2); COMMIT'
);
is_stored(
	\@sites, 'sheet',
	[ 1, 1, 1 ],
	'and follows a parent that its own transaction adds');

is_sound($edinburgh, qw(parcel staff team player fan van folder sheet));

# Each fragment of "route" has another set of replicas.
on_both($london, <<'SQL');
CREATE TABLE route (id int PRIMARY KEY, site int);
CREATE TABLE link (onward int REFERENCES route ON UPDATE CASCADE, route int REFERENCES route ON UPDATE CASCADE);
INSERT INTO route VALUES (2, 0), (3, 1), (4, 2);
INSERT INTO link VALUES (2, 3), (3, 4), (4, 2);
SQL
$london->sql(<<'SQL');
SELECT ddb.distribute('route', ddb.fragment('a', '{london}', 'site = 0'),
	ddb.fragment('b', '{london,manchester}', 'site = 1'), ddb.fragment('c', '{london,edinburgh}'));
SELECT ddb.distribute_by_parent('link', 'route', 'link_route_fkey');
SQL
subtest 'two cascades reach rows whose parents take each other\'s keys' => sub {
	same_answers($london, <<'SQL');
UPDATE route SET id = id - 1;
TABLE link;
SQL
	is_sound($london, qw(route link));
};

$london->sql(<<'SQL');
CREATE TABLE album (id int PRIMARY KEY, site int);
CREATE TABLE photo (album int REFERENCES album ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED);
SELECT ddb.distribute('album', ddb.fragment('a', '{london,manchester}', 'site = 0'), ddb.fragment('b', '{london}'));
SELECT ddb.distribute_by_parent('photo', 'album');
SQL
$session->sql('BEGIN; INSERT INTO photo VALUES (1)');
$london->sql('INSERT INTO album VALUES (1, 1)');
like($session->attempt('DELETE FROM album; COMMIT')->{sqlstate},
	qr/^(00000|40001)$/, 'a cascade meets a child that came before its parent');
is_stored(\@sites, 'photo', [ 0, 0, 0 ], 'and leaves no copy of it');

on_both($london, <<'SQL');
CREATE TABLE farm (id int PRIMARY KEY, site int);
CREATE TABLE field (id int PRIMARY KEY, farm int REFERENCES farm ON DELETE CASCADE);
CREATE TABLE tractor (farm int REFERENCES farm DEFERRABLE INITIALLY DEFERRED, field int REFERENCES field ON DELETE SET NULL);
INSERT INTO farm VALUES (1, 1);
INSERT INTO field VALUES (1, 1);
INSERT INTO tractor VALUES (1, 1);
SQL
$london->sql(<<'SQL');
SELECT ddb.distribute('farm', ddb.fragment('a', '{london}', 'site = 0'), ddb.fragment('b', '{london,manchester}'));
SELECT ddb.distribute_by_parent('tractor', 'farm');
SQL
subtest 'a cascade reaches a row that has just lost its parent' => sub {
	same_answers($london, <<'SQL');
BEGIN; DELETE FROM farm; INSERT INTO farm VALUES (1, 0); COMMIT;
TABLE tractor;
SQL
	is_sound($london, qw(farm field tractor));
};

done_testing();
