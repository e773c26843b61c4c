# A crash at each named step of a commit, a layout change and add_site, at the
# origin or at another site, ends all-or-nothing.  recovery.pl and
# layout_recovery.pl have the other steps.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils;
use Test::More;

# With a slow WAL writer, a crash loses what was not committed synchronously.
my @sites = start_sites(
	names => [qw(london manchester edinburgh cardiff)],
	conf => "synchronous_commit = off\nwal_writer_delay = 10s");
my ($london, $manchester, $edinburgh, $cardiff) = @sites;
my @members = federate($london, $manchester, $edinburgh);

$london->sql(
	q{
	CREATE TABLE account (id int PRIMARY KEY, balance int);
	CREATE TABLE genre (name text PRIMARY KEY);
	CREATE TABLE book (id serial PRIMARY KEY);
	CREATE TABLE loan (book int REFERENCES book);
	INSERT INTO account VALUES (1, 0), (2, 0), (3, 0);
	INSERT INTO genre VALUES ('crime');
	INSERT INTO book SELECT generate_series(1, 10);
	INSERT INTO loan TABLE book;
	SELECT ddb.distribute('account',
		ddb.fragment('a', '{london}', 'id = 1'),
		ddb.fragment('b', '{manchester}', 'id = 2'),
		ddb.fragment('c', '{edinburgh}', 'id = 3'));
	SELECT ddb.replicate('genre');
	SELECT ddb.distribute('book', ddb.fragment('low', '{london}', 'id <= 3'),
		ddb.fragment('high', '{manchester}'));
	SELECT ddb.distribute_by_parent('loan', 'book')});
$_->sql('CREATE EXTENSION pgstattuple; CHECKPOINT') foreach $london, $cardiff;

sub has_crashed
{
	my ($site, $point, $log_offset) = @_;

	return slurp_file($site->logfile, $log_offset) =~
	  /crashing at fault point "$point"/;
}

sub settle
{
	$_->wait_until('SELECT count(*) = 0 FROM pg_prepared_xacts') foreach @sites;
	return;
}

# Runs "sql" at London.  It must be told the truth, or nothing.
sub crash_during
{
	my ($name, $sql, $site, $point, $commits) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $log_offset = -s $site->logfile;

	$site->arm($point);

	my $result = $london->session->attempt($sql);

	ok(has_crashed($site, $point, $log_offset), "$name: it crashes");
	like(
		$result->{sqlstate},
		$site == $london ? qr/lost/ : $commits ? qr/00000/ : qr/^08(?!007)/,
		"$name: what the client is told") or diag $result->{messages};
	$site->start;
	return settle();
}

# A step is a site, a point and whether the transaction commits.
sub steps
{
	my ($site, $before_decision, $after_decision) = @_;

	return (map { [ $site, $_, 0 ] } split ' ', $before_decision),
	  map { [ $site, $_, 1 ] } split ' ', $after_decision // '';
}

sub step_name
{
	my ($work, $site, $point) = @_;

	return "$work, $point at " . $site->name;
}

sub everywhere
{
	my ($sql, $expected, $name, @where) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is_deeply([ map { $_->sql($sql) } @where ],
		[ ($expected) x @where ], $name);
}

my $deposit = 'UPDATE account SET balance = balance + 1';
my $balances = 'SELECT min(balance), max(balance), count(*) FROM account';
my $balance = 0;

sub crash_commits
{
	my ($work, $sql, @steps) = @_;

	foreach my $step (@steps)
	{
		my $name = step_name($work, @$step);

		crash_during($name, $sql, @$step);
		$balance += $step->[2];
		everywhere($balances, "$balance|$balance|3", "$name: all or nothing",
			@members);
	}
	return;
}

crash_commits(
	'a block',
	"BEGIN; $deposit; COMMIT",
	steps(
		$london,
		'between_prepares after_prepare',
		'between_commits after_confirmation'),
	steps(
		$edinburgh,
		'participant_prepare participant_prepared',
		'participant_commit participant_finished'));
crash_commits(
	'one statement',
	$deposit,
	steps($london, 'between_prepares after_early_prepare'),
	steps($manchester, 'participant_prepared', 'participant_commit'));

# The origin crashes first, and then a participant that is recovering from that.
foreach my $case (
	[ after_commit => 'participant_commit', 1 ],
	[ after_prepare => 'participant_finished', 0 ])
{
	my ($first, $second, $commits) = @$case;
	my $log_offset = -s $edinburgh->logfile;

	$edinburgh->arm($second);
	$london->session->attempt("SET ddb.crash_at = '$first'; $deposit");
	$london->start;
	$manchester->wait_until('SELECT count(*) = 0 FROM pg_prepared_xacts');
	$manchester->wait_until(
		"SELECT pg_stat_file('${\ $edinburgh->data_dir}/postmaster.pid', true) IS NULL"
	);
	ok(has_crashed($edinburgh, $second, $log_offset),
		"recovery crashes at $second");
	$edinburgh->start;
	settle();
	$balance += $commits;
	everywhere($balances, "$balance|$balance|3",
		"$first and $second: all or nothing", @members);
}

# Each change moves rows both ways, and gives London another number of books.
my %condition = (3 => '<= 3', 6 => '> 4');
my $books_at_london = 3;

foreach my $step (
	steps(
		$london,
		'before_layout table_moved layout_done after_prepare',
		'after_commit between_commits'),
	steps(
		$manchester,
		'served_sql served_layouts served_moves served_rows participant_prepared',
		'participant_commit'))
{
	my $name = step_name('a layout change', @$step);
	my $wanted = $books_at_london == 3 ? 6 : 3;

	crash_during(
		$name,
		"SELECT ddb.distribute('book', ddb.fragment('high', '{manchester}'),
			ddb.fragment('low', '{london}', 'id $condition{$wanted}'))",
		@$step);
	$books_at_london = $wanted if $step->[2];
	everywhere(
		qq{SELECT predicate ~ '$condition{$books_at_london}' FROM ddb.fragments
			WHERE relation = 'book'::regclass AND name = 'low';
		SELECT count(*) FROM book JOIN loan ON book = id},
		"t\n10", "$name: one layout", @members);
	is_stored(
		[ $london, $manchester ],
		'loan',
		[ $books_at_london, 10 - $books_at_london ],
		"$name: the rows are where it says");
	is_sound($edinburgh, qw(book loan));
}

# Manchester uses a new group's table, which Edinburgh has yet to commit.
$london->sql(<<'SQL');
CREATE TABLE atlas (id int PRIMARY KEY, title text, maps int);
INSERT INTO atlas VALUES (1, 'old', 7);
SELECT ddb.distribute_by_hash('atlas', 'id');
SQL
$edinburgh->switch_off('recovery');
$london->attempt(<<'SQL');
SET ddb.crash_at = 'between_commits';
SELECT ddb.distribute('atlas', ddb.fragment('a', '{manchester}', columns => '{title}'),
	ddb.fragment('b', '{edinburgh}', columns => '{maps}'));
SQL
$london->crash;
$manchester->wait_until('SELECT count(*) = 0 FROM pg_prepared_xacts');
my ($reader, $writer) = map { $manchester->session } 1, 2;
$reader->start('SELECT maps FROM atlas WHERE id = 1');
$writer->start(q{INSERT INTO atlas VALUES (2, 'new', 8)});
$edinburgh->wait_until(
	q{SELECT count(*) = 2 FROM pg_stat_activity
	WHERE query ~ '^SELECT ddb.serve' AND state = 'active' AND wait_event_type = 'Extension'}
);
$london->start;
$edinburgh->switch_off('');
is_deeply($reader->finish->{rows}, [7], 'a read waits for a new table');
is($writer->finish->{messages}, '', 'and so does a write');
$london->sql('DROP TABLE atlas');

foreach my $step (
	steps($london, 'schema_sent site_done after_prepare', 'after_commit'),
	steps($manchester, 'served_sites', 'participant_commit'),
	steps(
		$cardiff,
		'served_sites served_sql served_layouts served_rows served_sequence
		participant_prepared',
		'participant_commit'))
{
	my $name = step_name('add_site', @$step);
	my $joins = $step->[2];

	crash_during($name, 'SELECT ddb.add_site' . $cardiff->arguments, @$step);
	everywhere(
		'SELECT count(*) FROM ddb.sites; SELECT count(*) FROM genre, book',
		(3 + $joins) . "\n10",
		"$name: the members agree",
		@members,
		$joins ? $cardiff : ());
	is( $cardiff->sql(q{SELECT ddb.local_site(), to_regclass('genre')}),
		$joins ? 'cardiff|genre' : 'NULL|NULL',
		"$name: so does the new site");
	is_sound($london, qw(genre book));
	$london->sql(q{SELECT ddb.remove_site('cardiff')}) if $joins;
}

unlike(
	slurp_file($_->logfile),
	qr/terminated by signal|PANIC|leak|resource was not closed/,
	$_->name . ': the log is clean') foreach @sites;

done_testing();
