# How long a change of layout takes, and what a writer and a reader notice of it.

package Bench::Moves;

use strict;
use warnings FATAL => 'all';

use Bench::Memory;
use Bench::Report;
use Bench::Settings;
use DDB::Client;
use DDB::Federation;
use List::Util qw(max pairs);
use POSIX qw(WNOHANG);
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep time);

my $rows = setting('ROWS');
my $longest_pause = 1;

# London calls and reads.  The rows start at Manchester, which writes.
my @sites;

# Repeats a statement on random rows until the file "stop" appears.  Returns a
# function that waits for that, and gives the count and the longest time.
sub _start_client
{
	my ($name, $site, $sql) = @_;
	my $pid = in_child(
		sub {
			my $client = DDB::Client->new($site);
			my ($count, $longest) = (0, 0);

			until (-e 'stop')
			{
				my $start = time;

				$client->sql("$sql WHERE id = " . (1 + int rand $rows));
				die "the $name did not find its row\n" if $client->count != 1;
				$longest = max($longest, time - $start) if $count++;
				append_to_file($name, '') if $count == 1;
				sleep 0.005;
			}
			append_to_file($name, "$count $longest");
		});

	sleep 0.01 until -e $name || waitpid $pid, WNOHANG;
	return sub {
		waitpid $pid, 0;
		die "the $name failed\n" if $?;
		my @figures = split ' ', slurp_file($name);

		unlink $name;
		return @figures;
	};
}

# Returns the seconds, and the peak private MB of any backend.
sub _run_sampled
{
	my ($sql) = @_;
	my @clients = map { DDB::Client->new($_) } @sites;
	my $session = $sites[0]->session;
	my ($start, $peak) = (time, 0);

	$session->start("SET client_min_messages = warning; $sql");
	until ($session->is_ready)
	{
		$peak = max($peak,
			map { private_megabytes($_->[0]) }
			map { $_->sql('SELECT pid FROM pg_stat_activity') } @clients);
		sleep 0.02;
	}
	my $seconds = time - $start;

	check($sites[0], $sql, $session->finish->{messages}, '');
	$session->quit;
	return ($seconds, $peak);
}

# Returns the number of writes.
sub _measure
{
	my ($label, $call) = @_;
	my $writer =
	  _start_client('writer', $sites[1],
		'UPDATE moved SET amount = amount + 1');
	my $reader = _start_client('reader', $sites[0], 'SELECT * FROM moved');
	my ($seconds, $peak) =
	  eval { _run_sampled("SELECT ddb.$call") };
	my $failure = $@;

	append_to_file('stop', '');
	my ($writes, $write_pause) = $writer->();
	my (undef, $read_pause) = $reader->();

	unlink 'stop';
	die $failure if $failure;    ## no critic (RequireCarping)
	row('%.2f', $label, $seconds, $write_pause, $read_pause, $peak,
		"$longest_pause s",
		at_most(max($write_pause, $read_pause), $longest_pause));
	return $writes;
}

sub online
{
	my $writes = 0;

	@sites = start_federation(
		conf => q{
wal_level = replica
log_statement = none
shared_buffers = 256MB
max_wal_size = 4GB
autovacuum = off
});
	$sites[1]->sql(
		"CREATE TABLE moved (id int PRIMARY KEY, amount int, day date, note text);
		INSERT INTO moved SELECT n, 0, make_date(2000 + n % 30, 1, 1), 'note on row ' || n
		FROM generate_series(1, $rows) n;
		CREATE TABLE calendar AS SELECT make_date(2000, 1, 1) + n AS day, n % 3 AS shift
		FROM generate_series(0, 11000) n;
		ALTER TABLE calendar ADD PRIMARY KEY (day);
		ALTER TABLE moved ADD FOREIGN KEY (day) REFERENCES calendar;
		SELECT ddb.distribute_by_hash('calendar', 'shift');
		SELECT ddb.distribute('moved', ddb.fragment('all', '{manchester}'));
		VACUUM ANALYZE moved");

	heading(
		"Moving $rows rows, seconds", 'in all',
		'writer', 'reader',
		'peak MB', 'target');
	foreach my $case (
		pairs
		'to another site' =>
		q{distribute('moved', ddb.fragment('all', '{edinburgh}'))},
		'back, before any VACUUM' =>
		q{distribute('moved', ddb.fragment('all', '{manchester}'))},
		'into two vertical fragments' =>
		q{distribute('moved', ddb.fragment('amounts', '{manchester}', columns => '{amount}'),
		ddb.fragment('notes', '{edinburgh}', columns => '{day,note}'))},
		'and whole again' =>
		q{distribute('moved', ddb.fragment('all', '{manchester}'))},
		'to a parent at three sites' =>
		q{distribute_by_parent('moved', 'calendar')})
	{
		$writes += _measure($case->key, $case->value);
		check(
			$sites[0],
			'the moved rows',
			$sites[0]->sql(
				q{SELECT count(*), sum(id), sum(amount) FROM moved
				WHERE note = 'note on row ' || id}),
			join '|',
			$rows,
			$rows * ($rows + 1) / 2,
			$writes);
	}
	$_->discard foreach @sites;
	return;
}

1;
