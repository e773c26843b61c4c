# The torture test notices when snapshots, recovery or the check of epochs are missing.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib $FindBin::RealBin;

use Test::More;
use Torture::Faults;
use Torture::Majority;
use Torture::Run;

sub torture_without
{
	my ($part, %options) = @_;
	my $result = torture(
		seed => 1,
		names => [ map { "${part}_$_" } 1 .. 3 ],
		conf => "ddb.switch_off = '$part'",
		%options);

	$_->crash foreach @{ $result->{sites} };
	return $result;
}

my $result =
  torture_without('snapshots', duration => 3, faults => {}, patience => 15);
my $torn = @{ $result->{anomalies}{torn} // [] };

note "$torn of ", successes($result->{reads}), ' reads are torn';
cmp_ok($torn, '>', 0, 'without snapshots, reads are torn');

# The run ends as soon as something stays prepared.
$result = torture_without(
	'recovery',
	duration => 30,
	faults => { crash => crash_at('after_commit') },
	patience => 4);
cmp_ok(scalar @{ $result->{anomalies}{prepared} },
	'>', 0, 'without recovery, transactions stay prepared');

# A site that hears from nobody still takes itself for a member.
$result = torture_without(
	'majority',
	duration => 4,
	workloads => [ majority_workload() ],
	faults => { cut => { faults() }->{'cut link'} },
	patience => 4);
ok(scalar(grep { /is stale/ } @{ $result->{anomalies}{books} }),
	'without the check of epochs, reads are stale');

done_testing();
