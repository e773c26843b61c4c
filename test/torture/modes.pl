# Tables of every replication mode but sync, under the faults of torture.pl.
#
#	make torture MODE=all DURATION=600 SEED=1
#	make torture MODE="async merge"
#
#	DDB_MODE      some of async, snapshot, merge and majority (all)
#	DDB_DURATION  in seconds (15)
#	DDB_SEED      chooses the faults and each client's work, but not their timing

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib $FindBin::RealBin;

use Test::More;
use Torture::Faults;
use Torture::Lagging;
use Torture::Majority;
use Torture::Merge;
use Torture::Run;
use Torture::Spanning;

my %workloads = (
	async => [ lagging_workload('async'), spanning_workload() ],
	snapshot => [ lagging_workload('snapshot') ],
	merge => [ merge_workload() ],
	majority => [ majority_workload() ]);
my @modes =
  map { $_ eq 'all' ? sort keys %workloads : $_ } split ' ',
  $ENV{DDB_MODE} || 'all';
my @kinds = map { "$_ transactions" } @modes;
my $seed = $ENV{DDB_SEED} || 1 + int rand 1_000_000;

$workloads{$_} or BAIL_OUT("there is no mode \"$_\"") foreach @modes;
diag "seed $seed";

my $result = torture(
	seed => $seed,
	duration => $ENV{DDB_DURATION} || 15,
	workloads => [ map { @$_ } @workloads{@modes} ],
	faults => {
		faults(
			(qw(between_accepts after_accept)) x 2,
			qw(rejoin_promised batch_confirmed batch_received))
	},
	patience => 25);

diag report($result, @kinds);

has_no_anomalies(
	$result,
	torn => 'a replica shows a whole number of transactions',
	stale => 'a session sees its own writes',
	stalled => 'writes go on while any one site is away',
	books =>
	  'copies end equal, with what committed, and histories are linearizable');
all_shapes_succeed($result, @kinds);

done_testing();
