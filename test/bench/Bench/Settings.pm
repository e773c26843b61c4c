# The numeric settings, from the environment.  test/bench/run describes them.

package Bench::Settings;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';

our @EXPORT = qw(setting);

my %defaults = (
	SITES => 3,
	CLIENTS => 1,
	DELAY => 10,
	BANDWIDTH => 100,
	ROUNDS => 9,
	TRANSACTIONS => 3000,
	ACCOUNTS => 30_000,
	BACKGROUND => 200,
	BULK_ROUNDS => 3,
	BULK_ROWS => 1_000_000,
	CHANGED_ROWS => 100_000,
	MEMORY_ROWS => 10_000_000,
	ROWS => 10_000_000,
	FRAGMENTS => 1000,
	FAILURES => 2,
	SCALE => 0.1,
	QUERY_ROUNDS => 3,
	QUERY_LIMIT => 20);
my %takes_fractions = map { $_ => 1 } qw(DELAY BANDWIDTH SCALE QUERY_LIMIT);

sub setting
{
	my ($name) = @_;

	return $ENV{$name} // $defaults{$name};
}

foreach my $name (sort keys %defaults)
{
	my ($form, $kind) =
	  $takes_fractions{$name}
	  ? (qr/^\d*\.?\d+\z/, 'number')
	  : (qr/^\d+\z/, 'integer');

	die "$name must be a positive $kind\n"
	  unless setting($name) =~ $form && setting($name) > 0;
}
die "SITES must be at least 2\n" if setting('SITES') < 2;

1;
