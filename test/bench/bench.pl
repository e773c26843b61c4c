# The benchmark's sections.  test/bench/run starts this, and says how to use it.

use strict;
use warnings FATAL => 'all';

use Bench::Bulk;
use Bench::Contenders;
use Bench::Planning;
use Bench::Transactions;
use List::Util qw(pairkeys);
use Test::More;

sub links
{
	my (undef, $postgres_fdw) = @_;
	my @contenders = ($postgres_fdw, start_links());

	Bench::Transactions::linked_rows(@contenders);
	Bench::Bulk::linked_tables(@contenders);
	return;
}

my @sections = (
	local => \&Bench::Transactions::local_rows,
	ordinary => \&Bench::Transactions::ordinary_tables,
	remote => \&Bench::Transactions::remote_rows,
	bulk => \&Bench::Bulk::speed,
	memory => \&Bench::Bulk::memory,
	links => \&links,
	planning => \&Bench::Planning::point_query);
my %section = @sections;
my @chosen = @ARGV ? @ARGV : pairkeys @sections;

my $finished = eval {
	$section{$_} or die "there is no section \"$_\"\n" foreach @chosen;

	my @contenders = start_contenders();
	$section{$_}->(@contenders) foreach @chosen;
	1;
};

# Standard error goes to PostgreSQL::Test's log, which is about to be removed.
diag($@) unless $finished;
exit !$finished;
