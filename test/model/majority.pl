# Spin finds no fault in majority.pml, and finds one without any of its safeguards.
#
#	DDB_MODEL   further bounds to search, such as "7 2 1": members, ballots and verdicts

use strict;
use warnings FATAL => 'all';

use FindBin;
use PostgreSQL::Test::Utils;
use Test::More;

my $model = "$FindBin::RealBin/majority.pml";
my %safeguards = slurp_file($model) =~ m{^#define (\w+)\s+(\d+)\s+/\*}gm;

# The bounds, and the safeguards that matter within them.
my %searches = (
	'7 1 1' => [qw(WAIT VOTE_CHECK ACCEPT EXPEL LEARN)],
	'3 1 1' => [qw(FENCE LOCK_OUT LOCK_CHECK)],
	'7 0 2' => [qw(KEEP)],
	'3 2 0' => [qw(OWN_PROMISE ADOPT)]);

$searches{ $ENV{DDB_MODEL} } //= [] if $ENV{DDB_MODEL};

sub search
{
	my ($bounds, $without) = @_;
	local @ENV{qw(MEMBERS BALLOTS VERDICTS WITHOUT)} =
	  (split(' ', $bounds), $without);
	my ($report) = run_command([qw(./pan -E -n -w22)]);

	note "$bounds: ", $report =~ /(\S+ states, stored)/;
	return $report;
}

chdir PostgreSQL::Test::Utils::tempdir()
  or die "could not change directory: $!\n";
system_or_bail('spin', '-a', $model);
system_or_bail(
	qw(cc -O1 -w -DSAFETY -DNOREDUCE -DNOFAIR -DMEMLIM=4096 -o pan pan.c));

foreach my $bounds (sort keys %searches)
{
	my $report = search($bounds, 0);

	like($report, qr/errors: 0$/m, "$bounds: the protocol is safe");
	unlike(
		$report,
		qr/not completed|too small/,
		"$bounds: the search is complete");
	like(
		search($bounds, $safeguards{$_}),
		qr/assertion violated/,
		"$bounds: not without $_") foreach @{ $searches{$bounds} };
}
is_deeply(
	[ sort map { @$_ } values %searches ],
	[ sort keys %safeguards ],
	'each safeguard is tried');

chdir $FindBin::RealBin or die "could not change directory: $!\n";
done_testing();
