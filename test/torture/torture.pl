# Bank transfers at every site, under crashes, freezes, cut links and skewed clocks.
#
#	make torture DURATION=600 SEED=1
#
#	DDB_DURATION  in seconds (30)
#	DDB_SEED      chooses the faults and each client's work, but not their timing

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib $FindBin::RealBin;

use DDB::Federation;
use Test::More;
use Torture::Faults;
use Torture::Run;

my $seed = $ENV{DDB_SEED} || 1 + int rand 1_000_000;

diag "seed $seed";

my $result = torture(
	seed => $seed,
	duration => $ENV{DDB_DURATION} || 30,
	faults => { faults() },
	patience => 15);

diag report($result, qw(reads transfers));

has_no_anomalies(
	$result,
	torn => 'every read sees the whole total',
	stale => 'every read sees what was acknowledged before it',
	books => 'the ledger has what committed, and agrees with the balances');
all_shapes_succeed($result, qw(reads transfers));
is_sound($result->{sites}[0]->session, qw(account ledger holder treasury))
  unless @{ $result->{anomalies}{prepared} };

done_testing();
