# Transactions that are made to wait for each other, at any running servers.
# A script is [server, first SQL, second SQL].

package DDB::Deadlock;

use strict;
use warnings FATAL => 'all';

use DDB::Site;
use Exporter 'import';
use List::Util qw(sum);
use Test::More;
use Time::HiRes qw(sleep);

our @EXPORT = qw(wait_for_waiters collide loses_one);

sub wait_for_waiters
{
	my ($count) = @_;

	for (1 .. 1000)
	{
		return
		  if $count <= sum
		  map { $_->sql('SELECT count(*) FROM pg_locks WHERE NOT granted') }
		  DDB::Site::running();
		sleep 0.01;
	}
	die "fewer than $count backends wait\n";
}

# All run their first SQL, in order; then each runs its second, which blocks, and commits.
sub collide
{
	my (@scripts) = @_;
	my @sessions = map { $_->[0]->session } @scripts;

	$sessions[$_]->sql("BEGIN; $scripts[$_][1]") foreach 0 .. $#scripts;
	foreach my $i (0 .. $#scripts)
	{
		wait_for_waiters($i);
		$sessions[$i]->start("$scripts[$i][2] COMMIT");
	}
	return map { $_->finish } @sessions;
}

# "victim" is the place of the script that must fail.  Returns its messages.
sub loses_one
{
	my ($name, $victim, @scripts) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my @results = collide(@scripts);

	is_deeply([ map { $_->{sqlstate} } @results ],
		[ map { $_ == $victim ? '40P01' : '00000' } 0 .. $#scripts ], $name);
	return $results[$victim]{messages};
}

1;
