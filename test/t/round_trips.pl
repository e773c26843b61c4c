# The round trips of writes, counted by a relay.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Relay;
use List::Util 'min';
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;

$london->sql(
	q{CREATE TABLE account (id int PRIMARY KEY, balance int NOT NULL);
	SELECT ddb.distribute('account', ddb.fragment('a', '{london}', 'id < 10'),
		ddb.fragment('b', '{manchester}', 'id >= 10 AND id < 20'), ddb.fragment('c', '{edinburgh}'));
	CREATE TABLE rate (id serial PRIMARY KEY, value int);
	SELECT ddb.replicate('rate');
	INSERT INTO account VALUES (1, 100), (11, 100), (21, 100);
	INSERT INTO rate VALUES (0, 1);
	CREATE TABLE client (id int PRIMARY KEY, town text, email varchar(9) UNIQUE,
		agent int REFERENCES client, note text);
	SELECT ddb.distribute('client', ddb.fragment('l', '{london}', $$town = 'L'$$),
		ddb.fragment('m', '{manchester}', $$town = 'M'$$), ddb.fragment('e', '{edinburgh}'));
	INSERT INTO client VALUES (1, 'L', 'a', 2), (2, 'M', NULL, 1);
	PREPARE save AS
	UPDATE client SET id = $1, town = $2, email = $3, agent = $4, note = $5 WHERE id = $6}
);

my $relay = DDB::Relay->new([ map { $_->port } @sites ], 0.05);
my @ports = $relay->ports;
$london->sql('SELECT ddb.alter_site' . $sites[$_]->arguments =~
	  s/port=\K\d+/$ports[$_]/r)
  foreach 0 .. $#sites;

# Connecting and background work only add trips, so the best run counts.
sub takes
{
	my ($expected, $site, $sql, $undo) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my @counts;

	while (@counts < 2 || (@counts < 8 && min(@counts) > $expected))
	{
		$relay->traffic;
		$site->sql($sql);
		push @counts, $relay->traffic->{trips};
		$site->sql($undo) if defined $undo;
	}
	return is(min(@counts), $expected, $site->name . ": $sql");
}

takes(1, $london, 'SELECT sum(balance) FROM account');
takes(1, $london,
	'UPDATE account SET balance = balance + 1 WHERE id = 11 RETURNING *');
takes(2, $london, 'UPDATE account SET balance = balance + 1');
takes(2, $manchester, 'UPDATE account SET balance = balance + 1 RETURNING *');

takes(0, $london, q{EXECUTE save (1, 'L', 'a', 2, 'x', 1)});
takes(1, $london, q{EXECUTE save (2, 'M', NULL, 1, 'x', 2)});
takes(1, $edinburgh,
	q{UPDATE client SET town = 'L', email = 'a', agent = 2, note = 'y' WHERE id = 1}
);
takes(1, $london,
	q{UPDATE client SET id = id, town = town, email = email, note = 'y' WHERE town = 'M'}
);

my ($insert, $delete) = (
	'INSERT INTO account VALUES (2, 0), (12, 0), (22, 0)',
	'DELETE FROM account WHERE balance = 0');
takes(2, $london, $insert, $delete);
takes(2, $manchester, "$insert RETURNING id", $delete);
$london->sql($insert);
takes(2, $london, "$delete RETURNING id", $insert);

takes(2, $london,
	'UPDATE rate SET value = value + 1 WHERE id = 0 RETURNING value');
takes(2, $london, 'INSERT INTO rate (value) VALUES (1), (2)');
takes(2, $manchester,
	'UPDATE rate SET value = value + 1 WHERE id = 0 RETURNING value');
takes(2, $manchester, 'UPDATE rate SET id = 0, value = value + 1 WHERE id = 0');
takes(
	2, $manchester,
	'DELETE FROM rate WHERE id = -1',
	'INSERT INTO rate VALUES (-1, 1)');
takes(3, $manchester,
	'UPDATE rate SET value = value + exp(1::float8) WHERE id = 0');
takes(2, $manchester, 'INSERT INTO rate (value) VALUES (1), (2)');

$london->sql(
	q{CREATE TABLE job (id int PRIMARY KEY, is_done bool);
	SELECT ddb.distribute('job', ddb.fragment('m', '{manchester}', 'id % 2 = 0'), ddb.fragment('e', '{edinburgh}'));
	INSERT INTO job SELECT generate_series(1, 500), false});
takes(2, $london, "BEGIN; $_", 'ROLLBACK')
  foreach 'SELECT FROM job ORDER BY id FOR UPDATE',
  'SELECT FROM job ORDER BY id LIMIT 50 FOR UPDATE SKIP LOCKED',
  'WITH due AS (SELECT FROM job FOR SHARE NOWAIT) SELECT count(*) FROM due';

# Writers that try all copies at once meet each other's locks, and then queue.
$london->sql('UPDATE rate SET value = 0 WHERE id = 0');
my @writers = map { $_->session } @sites, @sites;
foreach (1 .. 5)
{
	$_->start('UPDATE rate SET value = value + 1 WHERE id = 0 RETURNING id')
	  foreach @writers;
	is(join(' ', map { @{ $_->finish->{rows} } } @writers),
		'0 0 0 0 0 0', 'each writer changes the row once');
}
is($london->sql('SELECT value FROM rate WHERE id = 0'), 30,
	'no update is lost');
is_sound($london, 'rate');

done_testing();
