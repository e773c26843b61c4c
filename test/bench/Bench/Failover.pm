# How soon writes under "majority" resume when one of three sites is lost.

package Bench::Failover;

use strict;
use warnings FATAL => 'all';

use Bench::Report;
use Bench::Settings;
use DDB::Client;
use DDB::Federation;
use List::Util qw(max pairs);
use Time::HiRes qw(time);
use Torture::Faults;

my $write = 'UPDATE beat SET n = n + 1 WHERE id = 1';
my %targets = (crash => 2, freeze => 10);

# Manchester writes.  London has the primary copy, and Edinburgh the third.
my ($london, $manchester, $edinburgh);

sub _succeeds
{
	my ($client, $sql) = @_;

	return 1 if eval { $client->sql($sql); 1 };
	die "$sql: $@->{message}\n" if $@->{sqlstate} !~ /^(?:08|40|57P|lost)/;
	$client->roll_back;
	return 0;
}

# Each case loses a site by calling "lose", and leaves the client outside a transaction.
sub _idle
{
	my ($site) = @_;

	return sub { $_[0]->($$site) };
}

sub _in_transaction
{
	my ($lose, $client) = @_;

	$client->sql("BEGIN; $write");
	$lose->($london);
	return _succeeds($client, 'COMMIT');
}

sub _with_queue
{
	my ($lose) = @_;
	my ($holder, @waiters) = map { $london->session } 0 .. 3;

	$holder->sql('BEGIN; SELECT FROM beat FOR UPDATE');
	$_->start($write) foreach @waiters;
	$london->wait_until('SELECT count(*) = 3 FROM pg_locks WHERE NOT granted');
	$lose->($edinburgh);
	$holder->sql('ROLLBACK');
	return \@waiters;
}

sub _holding_locks
{
	my ($lose) = @_;
	my $holder = DDB::Client->new($edinburgh);

	$holder->sql("BEGIN; $write");
	$lose->($edinburgh);
	return $holder;
}

# Its commit waits for a table that it writes once the others have prepared.
sub _committing
{
	my ($lose) = @_;
	my ($blocker, $origin) = map { $edinburgh->session } 1, 2;

	$blocker->sql('BEGIN; LOCK ddb.decision_catalog IN SHARE MODE');
	$origin->start($write);
	$_->wait_until('SELECT count(*) = 1 FROM pg_prepared_xacts')
	  foreach $london, $manchester;
	$lose->($edinburgh);
	return [ $blocker, $origin ];
}

sub _seconds
{
	my ($fault, $case) = @_;
	my $client = DDB::Client->new($manchester);
	my ($lost_at, $remedy);

	$client->sql($write);

	my $before = $manchester->sql('SELECT n FROM beat');
	my $sessions = $case->(
		sub {
			$lost_at = time;
			$remedy = { faults() }->{$fault}->(@_);
		},
		$client);

	wait_for(60, sub { _succeeds($client, $write) })
	  or die "writes did not resume\n";

	my $seconds = time - $lost_at;

	$remedy->();
	undef $sessions;
	$manchester->sql('SELECT ddb.wait_for_replicas()');
	check(
		$_,
		'the row after a failure',
		$_->sql('SELECT n FROM beat'),
		$before + 1) foreach $london, $manchester, $edinburgh;
	return $seconds;
}

sub majority
{
	($london, $manchester, $edinburgh) = start_federation();
	$london->sql(
		q{CREATE TABLE beat (id int PRIMARY KEY, n int);
		INSERT INTO beat VALUES (1, 0);
		SELECT ddb.replicate('beat', 'majority')});

	foreach my $fault (sort keys %targets)
	{
		heading("Writes resume after a $fault of, seconds", qw(longest target));
		foreach my $case (
			pairs
			'a member' => _idle(\$edinburgh),
			'the primary' => _idle(\$london),
			'the primary, before COMMIT' => \&_in_transaction,
			'a member, with three writers queued' => \&_with_queue,
			'an origin that holds the row' => \&_holding_locks,
			'an origin in mid-commit' => \&_committing)
		{
			my $longest = max map { _seconds($fault, $case->value) }
			  1 .. setting('FAILURES');

			row('%.2f', $case->key, $longest,
				"$targets{$fault} s",
				at_most($longest, $targets{$fault}));
		}
	}
	$_->discard foreach $london, $manchester, $edinburgh;
	return;
}

1;
