# The torture test notices when snapshots, recovery or the check of epochs are missing.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib $FindBin::RealBin;

use Test::More;
use Torture::Faults;
use Torture::Majority;
use Torture::Run;

# Whether a short run meets the fault depends on timing, so there may be several.
sub is_noticed_without
{
	my ($part, $count_faults, %options) = @_;

	foreach my $seed (1 .. 5)
	{
		my $result = torture(
			seed => $seed,
			names => [ map { "${part}_${seed}_$_" } 1 .. 3 ],
			conf => "ddb.switch_off = '$part'",
			%options);

		$_->crash foreach @{ $result->{sites} };
		return 1 if $count_faults->($result->{anomalies});
	}
	return 0;
}

ok( is_noticed_without(
		'snapshots', sub { scalar @{ shift->{torn} // [] } },
		duration => 1,
		faults => {},
		patience => 15),
	'without snapshots, reads are torn');

# The run ends as soon as something stays prepared.
ok( is_noticed_without(
		'recovery', sub { scalar @{ shift->{prepared} } },
		duration => 10,
		faults => { crash => crash_at('after_commit') },
		patience => 4),
	'without recovery, transactions stay prepared');

# A site that hears from nobody still takes itself for a member.
ok( is_noticed_without(
		'majority',
		sub {
			scalar grep { /is stale/ } @{ shift->{books} };
		},
		duration => 4,
		workloads => [ majority_workload() ],
		faults => { cut => { faults() }->{'cut link'} },
		patience => 4),
	'without the check of epochs, reads are stale');

done_testing();
