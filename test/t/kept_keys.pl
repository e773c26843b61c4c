# An UPDATE that sets every column, as an ORM's does, whether or not keys change.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;
start_oracle();

on_both(
	$london, q{CREATE DOMAIN address AS varchar(9) CHECK (VALUE LIKE '%@');
	CREATE TABLE team (id int PRIMARY KEY);
	CREATE TABLE player (id int PRIMARY KEY, region numeric, email address UNIQUE,
		team int REFERENCES team INITIALLY DEFERRED, note text);
	CREATE TABLE goal (player int REFERENCES player ON UPDATE CASCADE)});
$london->sql(
	q{SELECT ddb.distribute('team', ddb.fragment('e', '{edinburgh}')), ddb.distribute_by_hash('goal', 'player')}
);

my $save =
  'PREPARE save AS UPDATE player SET id = $1, region = $2, email = $3, team = $4, note = $5 WHERE id = $6 RETURNING *';
on_both($london, $save);
$_->sql($save) foreach $manchester, $edinburgh;

my $by_region =
  q{distribute('player', ddb.fragment('l', '{london}', 'region = 0'),
	ddb.fragment('m', '{manchester}', 'scale(region) = 1 AND region <> 0'), ddb.fragment('e', '{edinburgh}'))};

foreach my $layout (q{replicate('player')},
	q{distribute_by_hash('player', 'id')}, $by_region)
{
	$london->sql("SELECT ddb.$layout");
	same_answers($_, <<'SQL') foreach @sites;
TRUNCATE team, player, goal;
INSERT INTO team VALUES (1), (2);
INSERT INTO player VALUES (1, 0, 'a@', 1), (2, 1.0, 'b@', NULL), (3, NULL, NULL, 2);
INSERT INTO goal VALUES (1), (2), (3);
EXECUTE save (1, 0, 'a@', 1, 'same', 1);
EXECUTE save (2, 1.0, 'b@', NULL, 'same', 2);
EXECUTE save (3, NULL, NULL, 2, 'same', 3);
EXECUTE save (9, 1.0, 'z@', 1, 'absent', 9);
EXECUTE save (2, 1.0, 'a@', NULL, 'taken', 2);
EXECUTE save (1, 1.0, 'b@', NULL, 'taken', 2);
EXECUTE save (2, 1.0, 'b@', 9, 'no team', 2);
EXECUTE save (2, 1.00, 'b@', NULL, 'equal', 2);
EXECUTE save (3, 0, NULL, 2, 'moved', 3);
EXECUTE save (11, 0, 'c@', 2, 'renumbered', 1);
UPDATE player SET email = 'no', note = 'absent' WHERE id = 9;
UPDATE player SET region = 0, note = note || '!' WHERE id = 3 AND note = 'other';
UPDATE player SET id = id, region = region, email = email, team = team, note = note || '?';
BEGIN;
INSERT INTO player VALUES (4, 0, 'd@', 1);
EXECUTE save (4, 0, 'd@', 1, 'new', 4);
EXECUTE save (4, 1.0, 'd@', 1, 'moved', 4);
EXECUTE save (4, 1.0, 'd@', 1, 'same', 4);
COMMIT;
SELECT * FROM player FULL JOIN goal ON player = id;
SQL
	is_sound($london, 'player', 'goal');
}

# Some ORMs take xmin for a row's version.  Each copy has its own.
$london->sql('SELECT txid_current()') foreach 1 .. 3;
$london->sql(
	q{CREATE TABLE memo (id int PRIMARY KEY, a int, b int); INSERT INTO memo VALUES (1, 0, 0)}
);
foreach my $layout (
	q{replicate('memo')},
	q{distribute('memo', ddb.fragment('a', '{london,manchester}', columns => '{a}'),
		ddb.fragment('b', '{edinburgh}', columns => '{b}'))})
{
	$london->sql("SELECT ddb.$layout");
	foreach my $site (@sites)
	{
		my $xmin = $site->sql('SELECT xmin FROM memo WHERE id = 1');
		my $update =
		  "UPDATE memo SET b = b + 1 WHERE id = 1 AND xmin = '$xmin'";

		is(join(' ', map { $site->attempt($update)->{count} } 1, 2),
			'1 0', 'xmin finds the version that was read, and no later one');
	}
	is_sound($london, 'memo');
}

$london->sql(
	q{SELECT ddb.distribute('memo', ddb.fragment('low', '{london}', 'id < 5', '{a}'),
		ddb.fragment('a', '{manchester}', columns => '{a}'), ddb.fragment('b', '{edinburgh}', columns => '{b}'))}
);
fails_with($london, 'SELECT ctid FROM memo', '0A000', qr/ctid/);

foreach my $site ($london, $manchester)
{
	my ($holder, $waiter) = ($edinburgh->session, $site->session);

	$holder->sql(q{BEGIN; UPDATE player SET email = 'x@' WHERE id = 11});
	$waiter->start(
		q{UPDATE player SET region = 0, email = 'c@', note = 'last' WHERE id = 11 RETURNING email}
	);
	$waiter->wait_until_blocked;
	$holder->sql('COMMIT');
	is_deeply($waiter->finish->{rows},
		['c@'], $site->name . ' restores a key that changed while it waited');
}

$manchester->stop;
$edinburgh->stop;
is($london->sql(q{EXECUTE save (11, 0, 'c@', 2, 'alone', 11)}),
	'11|0|c@|2|alone', 'a local row needs no other site');
fails_with($london, q{EXECUTE save (11, 0, 'y@', 2, 'alone', 11)}, '08');

done_testing();
