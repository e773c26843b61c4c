# Lock waits that form a cycle through links cost exactly one victim.

use strict;
use warnings FATAL => 'all';

use DDB::Deadlock;
use DDB::Federation;
use DDB::Link;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep);

my $quick = "deadlock_timeout = 200ms\n";
my ($london, $leeds) = start_sites(names => [qw(london leeds)]);
my ($taipei, $tainan) =
  map { start_far($_, conf => "${quick}log_connections = on") }
  qw(taipei tainan);

$_->sql(
	q{
	CREATE TABLE account (id int PRIMARY KEY, balance int);
	INSERT INTO account SELECT id, 0 FROM generate_series(1, 3) id;
	CREATE TABLE seat (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)}
) foreach $london, $taipei, $tainan;
link_to($london, $taipei, $tainan);

sub touch
{
	my ($schema, $id) = @_;

	return
	  "UPDATE $schema.account SET balance = balance + 1 WHERE id = ${\ ($id // 1)};";
}

my @crosswise = (
	[ $london, touch('taipei'), touch('tainan') ],
	[ $london, touch('tainan'), touch('taipei') ]);

like(
	loses_one('two links', 1, @crosswise),
	qr/DETAIL: +Process \d+ at link "taipei", for process \d+, waits for ShareLock on transaction .*
Process \d+ at link "tainan"/,
	'the detail gives the cycle');
is( join(' ',
		map { $_->sql('SELECT sum(balance) FROM account') } $taipei, $tainan),
	'1 1',
	'the victim is undone at both');

foreach my $site ($london, $leeds)
{
	$site->append_conf('postgresql.conf', $quick);
	$site->reload;
}

loses_one(
	'the victim waits at a link, and the other here',
	1,
	[ $london, touch('taipei'), touch('public') ],
	[ $london, touch('public'), touch('taipei') ]);
like(
	loses_one(
		'the victim waits here, and the other at a link',
		1,
		[ $london, touch('public'), touch('taipei') ],
		[ $london, touch('taipei'), touch('public') ]),
	qr/DETAIL: +Process \d+ waits .*\nProcess \d+ at link "taipei"/,
	'that victim is given the cycle too');

like(
	loses_one(
		q{one of the link's own clients is part of the cycle},
		2,
		[ $london, touch('taipei', 1), touch('tainan') ],
		[ $taipei, touch('public', 2), touch('public', 1) ],
		[ $london, touch('tainan'), touch('taipei', 2) ]),
	qr/by way of process \d+/,
	'the detail names it');

loses_one(
	'the victim has prepared at one link, and is preparing at the other',
	1,
	[ $london, 'INSERT INTO tainan.seat VALUES (1)', touch('taipei') ],
	[ $london, touch('taipei') . 'INSERT INTO tainan.seat VALUES (1)', '' ]);
ok($taipei->wait_until('SELECT count(*) = 0 FROM pg_prepared_xacts'),
	'it leaves nothing prepared');

my @results = collide(
	$crosswise[0],
	[
		$london, touch('tainan'),
		"DO \$\$ BEGIN ${\ touch('taipei')} EXCEPTION WHEN deadlock_detected THEN
			RAISE NOTICE 'caught %', (SELECT count(*) FROM taipei.account); END \$\$;"
	]);
like(
	join(' ', map { "$_->{sqlstate} $_->{messages}" } @results),
	qr/^00000 +00000 NOTICE: .*caught 3/,
	'a victim can catch the error, and go on using the link');

@results = collide(
	[ $london, touch('taipei', 1), touch('taipei', 2) ],
	[ $london, touch('taipei', 2), touch('taipei', 1) ]);
is(join(' ', sort map { $_->{sqlstate} } @results),
	'00000 40P01', 'a cycle within one link has one victim');
unlike(
	join('', map { $_->{messages} } @results),
	qr/in one transaction with/,
	'and the link chooses it');

$london->sql(
	"SELECT ddb.link('twin', '${\ $taipei->conninfo}');
	 SELECT ddb.link('home', '${\ $london->conninfo}')");
loses_one('a transaction blocks itself through two links',
	0, [ $london, touch('taipei'), touch('twin') ]);
loses_one('or through a link to its own database',
	0, [ $london, touch('public'), touch('home') ]);
loses_one('whichever comes first',
	0, [ $london, touch('home'), touch('public') ]);

# A chain through a link and a local lock, with no cycle.
my ($holder, $middle, $end) = map { $london->session } 1 .. 3;
$holder->sql('BEGIN;' . touch('taipei'));
$middle->sql('BEGIN;' . touch('public') . touch('tainan'));
$middle->start(touch('taipei') . 'COMMIT');
wait_for_waiters(1);
my $log_size = -s $taipei->logfile;
sleep 0.6;
unlike(
	slurp_file($taipei->logfile, $log_size),
	qr/connection received/,
	'a link is not asked about a lone waiter');
$end->sql('BEGIN;' . touch('taipei', 2));
$end->start(touch('public') . 'COMMIT');
wait_for_waiters(2);
sleep 0.8;
is( $london->sql(q{SELECT count(*) FROM ddb.transactions WHERE state = 'open'}),
	3, 'ddb.transactions shows open transactions');
$holder->sql('COMMIT');
is(join(' ', map { $_->finish->{sqlstate} } $middle, $end),
	'00000 00000', 'long waits are left alone');

# A frozen server accepts connections and never answers.  No timeout comes to the rescue.
$london->sql(
	q{ALTER SYSTEM SET ddb.connect_timeout = '1h'; SELECT pg_reload_conf()});
$london->wait_until(q{SELECT current_setting('ddb.connect_timeout') = '1h'});
my ($older, $younger) = map { $london->session } 1, 2;
$older->sql('BEGIN;' . touch('tainan', 1) . touch('taipei'));
$younger->sql('BEGIN;' . touch('tainan', 2) . touch('public'));
kill 'STOP', $tainan->{_pid};
END { kill 'CONT', $tainan->{_pid} if $tainan && $tainan->{_pid} }
$older->start(touch('public') . 'COMMIT');
$younger->start(touch('taipei') . 'COMMIT');
is(join(' ', map { $_->finish->{sqlstate} } $older, $younger),
	'00000 40P01', 'another link is frozen, and is not waited for');
kill 'CONT', $tainan->{_pid};
$london->sql('ALTER SYSTEM RESET ddb.connect_timeout; SELECT pg_reload_conf()');

federate($london, $leeds);
$leeds->sql(
	qq{
	CREATE SCHEMA shared;
	CREATE TABLE shared.account (id int PRIMARY KEY, balance int);
	SELECT ddb.distribute('shared.account',
		ddb.fragment('a', '{london}', 'id = 1'), ddb.fragment('b', '{leeds}', 'id <> 1'));
	INSERT INTO shared.account VALUES (1, 0), (2, 0);
	SELECT ddb.link('formosa', '${\ $taipei->conninfo}')});

like(
	loses_one(
		'two sites, each with its own link',
		1,
		[ $london, touch('taipei'), touch('shared', 2) ],
		[ $leeds, touch('shared', 2), touch('formosa') ]),
	qr/at link "formosa", for process \d+ at site "leeds", .*\n.* at site "leeds" waits/,
	'the detail names the sites');

# Only London has a link to Tainan, and only Leeds can stop the victim.
loses_one(
	q{the cycle passes through another site's link},
	2,
	[ $london, touch('tainan'), touch('shared', 1) ],
	[ $london, touch('shared', 2), touch('tainan') ],
	[ $leeds, touch('shared', 1), touch('shared', 2) ]);

unlike(
	slurp_file($_->logfile),
	qr/terminated by signal|PANIC|leak|was not closed|exit code 1/,
	$_->name . ': the log is clean') foreach $london, $leeds;

done_testing();
