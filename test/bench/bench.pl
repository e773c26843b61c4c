# The benchmark's sections.  test/bench/run starts this, and says how to use it.

use strict;
use warnings FATAL => 'all';

use Bench::Advice;
use Bench::Bulk;
use Bench::Changes;
use Bench::Columns;
use Bench::Contenders;
use Bench::Failover;
use Bench::Faults;
use Bench::Moves;
use Bench::Planning;
use Bench::Queries;
use Bench::Replicas;
use Bench::Report;
use Bench::Transactions;
use List::Util qw(pairkeys);
use Test::More;

sub links
{
	my @contenders = contenders(qw(postgres_fdw links));

	Bench::Transactions::linked_rows(@contenders);
	Bench::Bulk::linked_tables(@contenders);
	return;
}

my @sections = (
	local => \&Bench::Transactions::local_rows,
	ordinary => \&Bench::Transactions::ordinary_tables,
	remote => \&Bench::Transactions::remote_rows,
	columns => \&Bench::Columns::one_group,
	bulk => \&Bench::Bulk::speed,
	changes => \&Bench::Changes::speed,
	memory => \&Bench::Bulk::memory,
	moves => \&Bench::Moves::online,
	async => \&Bench::Replicas::async,
	'tpch-hashed' => \&Bench::Queries::hashed,
	'tpch-replicated' => \&Bench::Queries::replicated,
	'tpch-regions' => \&Bench::Queries::regions,
	advice => \&Bench::Advice::advice,
	faults => \&Bench::Faults::ending,
	failover => \&Bench::Failover::majority,
	links => \&links,
	planning => \&Bench::Planning::point_query);
my %section = @sections;
my @chosen = @ARGV ? @ARGV : pairkeys @sections;

my $finished = eval {
	$section{$_} or die "there is no section \"$_\"\n" foreach @chosen;
	check_contenders();
	$section{$_}->() foreach @chosen;
	print_score();
	1;
};

# Standard error goes to PostgreSQL::Test's log, which is about to be removed.
diag($@) unless $finished;
exit !$finished;
