# Fragments under "majority" answer like one server while any one copy is down, and
# their commits end all-or-nothing without the site that crashed.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils;
use Test::More;

# Cardiff has no copy of most tables.
my @sites =
  start_federation(names => [qw(london manchester edinburgh cardiff)]);
my ($london, $manchester, $edinburgh, $cardiff) = @sites;
my $oracle = start_oracle();

sub voted
{
	my ($name, $more) = @_;

	return
	  "ddb.fragment('$name', '{london,manchester,edinburgh}', "
	  . join(', ', $more // (), q{replication => 'majority'}) . ')';
}

on_both(
	$london, q{
	CREATE TABLE region (id int PRIMARY KEY);
	CREATE TABLE shop (id int PRIMARY KEY, code text UNIQUE,
		region int REFERENCES region ON DELETE SET NULL, sales int DEFAULT 0);
	CREATE TABLE shelf (id int PRIMARY KEY, shop int REFERENCES shop ON DELETE CASCADE);
	CREATE TABLE visit (shop int REFERENCES shop ON UPDATE CASCADE ON DELETE CASCADE);
	CREATE TABLE product (id int PRIMARY KEY, name text, price int);
	CREATE TABLE sale (id int PRIMARY KEY, amount int) PARTITION BY RANGE (id);
	CREATE TABLE sale_low PARTITION OF sale FOR VALUES FROM (0) TO (100);
	CREATE TABLE sale_high PARTITION OF sale DEFAULT;
	CREATE TABLE mixed (id int PRIMARY KEY, is_voted bool);
	CREATE TABLE diary (entry text);
	CREATE TABLE tally (id int PRIMARY KEY, n int);
	CREATE FUNCTION write_diary() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN INSERT INTO diary VALUES (TG_OP || NEW.id); RETURN NEW; END';
	CREATE TRIGGER noted AFTER INSERT OR UPDATE ON sale
		FOR EACH ROW EXECUTE FUNCTION write_diary();
	INSERT INTO tally VALUES (1, 0)});
$london->sql(
	join ';',
	(   map { "SELECT ddb.distribute('$_', ddb.fragment('all', '{cardiff}'))" }
		  qw(region visit)),
	(   map { "SELECT ddb.distribute('$_', ${\ voted('all')})" }
		  qw(shop sale diary tally)),
	q{SELECT ddb.distribute_by_parent('shelf', 'shop')},
	"SELECT ddb.distribute('product', ${\ voted('names', q{columns => '{name}'})},
		ddb.fragment('prices', '{cardiff}', columns => '{price}'))",
	"SELECT ddb.distribute('mixed', ${\ voted('voted', q{'is_voted'})},
		ddb.fragment('rest', '{cardiff}'))");

my @tables = qw(region shop shelf visit product sale mixed diary tally);

fails_with(
	$london, q{SELECT ddb.distribute('tally',
		ddb.fragment('all', '{london,manchester}', replication => 'majority'))},
	'22023', qr/at least 3 copies.*"sync"/s, 'two copies are too few');

# Each round has keys of its own, which end in its number.
sub work
{
	my ($site, $round) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	same_answers(
		$site, q{
		INSERT INTO region VALUES (1#), (2#);
		INSERT INTO shop VALUES (1#, 'a#', 1#), (2#, 'b#', 2#), (3#, 'c#', 1#);
		INSERT INTO shop VALUES (1#, 'other');
		INSERT INTO shop VALUES (4#, 'a#');
		INSERT INTO shop VALUES (4#, 'd#', -1);
		INSERT INTO shelf VALUES (1#, 1#), (2#, 2#), (3#, NULL);
		INSERT INTO shelf VALUES (4#, -1);
		INSERT INTO visit VALUES (1#), (2#), (3#);
		INSERT INTO visit VALUES (-1);
		UPDATE shop SET id = 5# WHERE id = 3#;
		UPDATE shop SET id = 6# WHERE id = 1#;
		DELETE FROM region WHERE id = 1#;
		DELETE FROM shop WHERE id = 2# RETURNING *;
		INSERT INTO shop VALUES (1#, 'x'), (7#, 'g#') ON CONFLICT (id) DO UPDATE SET sales = shop.sales + 1 RETURNING *;
		MERGE INTO shop USING (VALUES (7#), (8#)) v (id) ON shop.id = v.id WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (v.id);
		SELECT * FROM shop LEFT JOIN shelf ON shelf.shop = shop.id LEFT JOIN visit ON visit.shop = shop.id;
		INSERT INTO product VALUES (1#, 'pen', 2), (2#, 'ink', 3);
		UPDATE product SET name = name || price, price = price + 1;
		DELETE FROM product WHERE id = 2#;
		INSERT INTO sale VALUES (1#, 5), (10#, 6);
		UPDATE sale SET id = 20# WHERE id = 1#;
		INSERT INTO mixed VALUES (1#, true), (2#, false);
		INSERT INTO mixed VALUES (1#, false);
		UPDATE mixed SET is_voted = NOT is_voted;
		SELECT * FROM mixed WHERE id = 2#;
		BEGIN; SAVEPOINT s; UPDATE tally SET n = -1; ROLLBACK TO s; UPDATE tally SET n = n + 1; COMMIT;
		BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE tally; UPDATE tally SET n = n + 1; TABLE tally; COMMIT;
		BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE tally; UPDATE tally SET n = n + 1; TABLE tally; COMMIT;
		BEGIN; DECLARE c CURSOR FOR SELECT n FROM tally FOR UPDATE; FETCH c; UPDATE tally SET n = n + 1 WHERE CURRENT OF c; COMMIT;
		BEGIN; DECLARE c SCROLL CURSOR FOR SELECT id FROM shop ORDER BY id; FETCH 2 c; DELETE FROM shop WHERE id = 8#; FETCH ALL c; FETCH FIRST c; COMMIT;
		} =~ s/#/$round/gr);
	same_answer($site, "COPY sale FROM STDIN;\n3$round\t1\n30$round\t2\n\\.",
		'COPY in');
	same_answer($site, "COPY $_ TO STDOUT") foreach qw(tally shop);
	same_answer($site, "TABLE $_") foreach @tables;
	return;
}

sub all_are_members
{
	$_->wait_until('SELECT count(*) = 0 FROM pg_prepared_xacts') foreach @sites;
	return $cardiff->sql('SELECT ddb.wait_for_replicas()');
}

# The site that returns is at once asked for what it has missed.
my $round = 0;

foreach my $case (
	[ $london, $manchester ],
	[ $manchester, $cardiff ],
	[ $edinburgh, $london ])
{
	my ($lost, $origin) = @$case;

	$lost->crash;
	work($origin, ++$round);
	$lost->start;
	same_answer($lost, "TABLE $_") foreach @tables;
	same_answer($lost,
		"ALTER TABLE tally ADD c$round int DEFAULT $round CHECK (n >= 4 * $round)"
	);
	all_are_members();
	is_sound($lost, @tables);
}

$_->crash foreach $london, $edinburgh;
foreach my $site ($manchester, $cardiff)
{
	fails_with($site, $_, '08', qr/majority.*site "(?:london|edinburgh)"/)
	  foreach 'TABLE tally', 'UPDATE tally SET n = 0', 'COPY tally TO STDOUT';
}
same_answer(
	$cardiff,
	'SELECT * FROM mixed WHERE NOT is_voted',
	'a sync fragment needs no majority');
$_->start foreach $london, $edinburgh;
all_are_members();

my $open = $manchester->session;

$open->sql('BEGIN; UPDATE tally SET n = 1000');
$london->crash;
like($open->attempt('COMMIT')->{sqlstate},
	qr/^08(?!007)/, 'an open transaction fails with a member');
same_answer($manchester, 'UPDATE tally SET n = n + 1 RETURNING n');
$london->start;
all_are_members();

# "commits" is undefined where either outcome is right.
sub crash_in_commit
{
	my ($origin, $victim, $point, $commits) = @_;
	my $name = "from ${\ $origin->name}, $point at ${\ $victim->name}";
	my $before = $edinburgh->sql('SELECT n FROM tally');
	my $log_offset = -s $victim->logfile;

	$victim->arm($point);

	my $told =
	  $origin->session->attempt('UPDATE tally SET n = n + 1')->{sqlstate};
	my $after = $edinburgh->sql('UPDATE tally SET n = n + 10 RETURNING n');

	like(
		slurp_file($victim->logfile, $log_offset),
		qr/fault point "$point"/,
		"$name: it crashes");
	like(
		$told,
		$origin == $victim ? qr/lost/ : $commits ? qr/00000/ : qr/^08(?!007)/,
		"$name: what the client is told");
	like(
		$after - $before,
		defined $commits ? qr/^1$commits$/ : qr/^1[01]$/,
		"$name: the others settle it, and go on");
	$victim->start;
	is($victim->sql('SELECT n FROM tally'),
		$after, "$name: it agrees when it is back");
	all_are_members();
	return is_sound($victim, 'tally');
}

crash_in_commit($london, $london, $_, 0)
  foreach
  qw(before_prepare between_prepares after_prepare after_decision_record);
crash_in_commit($london, $london, 'between_accepts');
crash_in_commit($london, $london, $_, 1)
  foreach qw(after_accept after_commit between_commits after_confirmation);
crash_in_commit($cardiff, $cardiff, 'after_accept', 1);
crash_in_commit($manchester, $london, $_, 0)
  foreach qw(participant_prepare participant_prepared);
crash_in_commit($manchester, $london, $_, 1)
  foreach qw(participant_commit participant_finished);

# The voters cannot bring back the origin's other rows, so they leave this one to it.
$cardiff->arm('after_accept');
$cardiff->session->attempt(
	'BEGIN; INSERT INTO region VALUES (0); INSERT INTO diary VALUES (0); COMMIT'
);
same_answer($london, 'TABLE diary',
	'reads go on beside a commit that is left to its origin');
is($london->sql('SELECT count(*) FROM pg_prepared_xacts'),
	1, 'which stays in doubt');
$cardiff->start;
all_are_members();
same_answer($london, "TABLE $_") foreach qw(diary region);

# Only London hears of the next such commit.
$cardiff->arm('after_commit');
$cardiff->session->attempt(
	'BEGIN; INSERT INTO region VALUES (-2); INSERT INTO diary VALUES (-2); COMMIT'
);
$manchester->sql('TABLE diary');
$manchester->switch_off('recovery');
$london->sql("COMMIT PREPARED '"
	  . $london->sql('SELECT gid FROM pg_prepared_xacts')
	  . "'");
fails_with(
	$manchester, 'TABLE diary', '08',
	qr/has yet to hear/,
	'a member does not hide what another shows');
$manchester->switch_off('');
$cardiff->start;
all_are_members();

# London is expelled as it takes no new connections, while its own last.
my @skewed = map { $london->session } 1 .. 2;
$_->sql('BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE tally') foreach @skewed;
my $hba = $london->data_dir . '/pg_hba.conf';
rename $hba, "$hba.open" or die "could not rename: $!\n";
append_to_file($hba, "host all all all reject\n");
$london->reload;
$manchester->session->sql(
	'BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE region; UPDATE tally SET n = n + 1; INSERT INTO visit VALUES (NULL); COMMIT'
);
fails_with($skewed[0], 'TABLE visit; COMMIT',
	'40001', undef, 'no torn read at a member that has been expelled');
fails_with($skewed[1], 'INSERT INTO region VALUES (-3); COMMIT',
	'40001', undef, 'and no write skew');
rename "$hba.open", $hba or die "could not rename: $!\n";
$london->reload;
all_are_members();

$oracle->sql('UPDATE tally SET n = ' . $london->sql('SELECT n FROM tally'));
$london->crash;
on_both($manchester, 'UPDATE tally SET n = n + 1');
$london->append_conf('postgresql.conf', q{ddb.crash_at = 'rejoin_promised'});
my $log_offset = -s $london->logfile;
$london->start(fail_ok => 1);
$london->wait_for_log(qr/fault point "rejoin_promised"/, $log_offset);
same_answer(
	$manchester,
	'UPDATE tally SET n = n + 1 RETURNING n',
	'writes go on after a newcomer crashes');
$london->append_conf('postgresql.conf', q{ddb.crash_at = ''});
$london->start;
all_are_members();

# A lock keeps London from catching up until its statement is waiting for that.
$london->sql(
	q{BEGIN; LOCK ddb.federation_catalog IN SHARE MODE; PREPARE TRANSACTION 'hold'}
);
$london->crash;
on_both($manchester, 'UPDATE tally SET n = n + 1');
$manchester->crash;
$london->start;
my $early = $london->session;
$early->start('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1; TABLE tally');
$london->wait_until(
	q{SELECT count(*) > 0 FROM pg_stat_activity WHERE query = 'TABLE tally;'});
$london->sql(q{COMMIT PREPARED 'hold'});
is( $early->finish->{rows}[-1],
	$oracle->sql('TABLE tally'),
	'a snapshot from before a copy caught up reads another');
fails_with($early, 'UPDATE tally SET n = 0', '40001');
$early->sql('ROLLBACK');
$manchester->start;
all_are_members();

# London is gone for good, and Manchester has missed the last write.
on_both($london,
	'CREATE TABLE wide (id int PRIMARY KEY); INSERT INTO wide VALUES (1)');
$london->sql(q{SELECT ddb.replicate('wide', 'majority')});
$manchester->crash;
on_both($london, 'UPDATE tally SET n = n + 1; INSERT INTO wide VALUES (2)');
$london->crash;
$manchester->start;
$cardiff->sql(q{SELECT ddb.remove_site('london', force => true)});

foreach my $site ($manchester, $edinburgh)
{
	same_answer($site, $_)
	  foreach 'UPDATE tally SET n = n + 1 RETURNING n',
	  'UPDATE wide SET id = id + 10 RETURNING id';
}
is_sound($cardiff, @tables, 'wide');

# Manchester is first in a fragment that the lost site had no part in, and has yet to catch up there.
my ($leeds) = start_sites(names => ['leeds']);

$cardiff->sql('SELECT ddb.add_site' . $leeds->arguments);
$cardiff->sql(
	q{SELECT ddb.distribute('wide', ddb.fragment('low', '{leeds,cardiff}', 'id < 0'),
		ddb.fragment('rest', '{manchester,edinburgh,cardiff}', replication => 'majority'))}
);
$_->crash foreach $leeds, $manchester;

my ($writer, $remover) = map { $_->session } $edinburgh, $cardiff;

$writer->sql('BEGIN; INSERT INTO wide VALUES (3)');
$manchester->start;
$remover->start(q{SELECT ddb.remove_site('leeds', force => true)});
DDB::Site::wait_until_any(
	q{SELECT bool_or(NOT granted) FROM pg_locks WHERE relation = 'wide'::regclass}
);
$writer->sql('COMMIT');
is($remover->finish->{sqlstate}, '00000', 'a site is removed meanwhile');
is($edinburgh->sql('SELECT id FROM wide WHERE id = 3'),
	3, 'the others are not made equal to a stale copy');

# Two sites are lost, which were a majority.
$cardiff->sql(<<'SQL');
CREATE TABLE news (id serial PRIMARY KEY);
CREATE TABLE memo (id int);
SELECT ddb.distribute('news', ddb.fragment('all', '{manchester,edinburgh,cardiff}', replication => 'async'));
SELECT ddb.distribute('memo', ddb.fragment('all', '{manchester,edinburgh}'));
INSERT INTO news DEFAULT VALUES;
SELECT ddb.wait_for_replicas();
SQL
$manchester->crash;
fails_with($cardiff, q{SELECT ddb.remove_lost_sites('manchester', 'edinburgh')},
	'55006', qr/"edinburgh" is not lost/);
$edinburgh->crash;
fails_with($cardiff, q{SELECT ddb.remove_site('manchester', force => true)},
	'08', qr/edinburgh/);

my $removal =
  $cardiff->attempt(q{SELECT ddb.remove_lost_sites('manchester', 'edinburgh')});
like($removal->{messages}, $_, "both are removed at once: $_")
  foreach qr/"memo" is lost/, qr/"news" loses any/, qr/"wide" loses any/;
is( $cardiff->sql(
		'INSERT INTO news DEFAULT VALUES; INSERT INTO wide VALUES (4); INSERT INTO memo VALUES (1);
		SELECT (SELECT count(*) FROM news), (SELECT count(*) FROM wide), count(*) FROM ddb.sites'
	),
	'2|4|1',
	'and the last site goes on');
$edinburgh->start;
fails_with($edinburgh, 'TABLE wide', '55000', qr/removed/);

done_testing();
