# Bank transfers at every site, under crashes, freezes, cut links and skewed clocks.
#
#	make torture DURATION=600 SEED=1
#
#	DDB_DURATION  in seconds (60)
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
	duration => $ENV{DDB_DURATION} || 60,
	faults => { faults() },
	patience => 15);

diag report($result);

foreach my $check (
	[ torn => 'every read sees the whole total' ],
	[ stale => 'every read sees what was acknowledged before it' ],
	[ error => 'no statement fails but for a conflict or a fault' ],
	[ stuck => 'every statement ends' ],
	[ prepared => 'nothing stays prepared' ],
	[ books => 'the ledger has what committed, and agrees with the balances' ],
	[ log => 'no server crashes unasked, or leaks' ])
{
	my @found = sort @{ $result->{anomalies}{ $check->[0] } // [] };

	is(scalar @found, 0, $check->[1]) or diag join "\n", splice @found, 0, 20;
}

foreach my $kind (qw(reads transfers))
{
	is( join('; ',
			grep { !$result->{$kind}{$_}{'00000'} } keys %{ $result->{$kind} }),
		'',
		"$kind of every shape succeed");
}
is_sound($result->{sites}[0]->session, qw(account ledger holder treasury))
  unless @{ $result->{anomalies}{prepared} };

done_testing();
