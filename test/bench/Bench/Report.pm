# Taking turns, checking answers and printing figures.

package Bench::Report;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';

our @EXPORT = qw(median take_turns median_ratio check heading row);

# PostgreSQL::Test is about to take standard output for its log.
open my $out, '>&', \*STDOUT    ## no critic (RequireBriefOpen)
  or die "could not duplicate standard output: $!\n";
$out->autoflush;

sub median
{
	my (@values) = @_;
	my @sorted = sort { $a <=> $b } @values;

	return ($sorted[ $#sorted / 2 ] + $sorted[ @sorted / 2 ]) / 2;
}

# Calls "measure" for each contender in each round, starting with a different
# one each time.  Returns a list of figures for each contender.
sub take_turns
{
	my ($rounds, $measure, @contenders) = @_;
	my @figures;

	foreach my $round (0 .. $rounds - 1)
	{
		push @{ $figures[$_] }, $measure->($contenders[$_])
		  foreach map { ($_ + $round) % @contenders } 0 .. $#contenders;
	}
	return @figures;
}

# Figures are compared within a round, where the machine's load is most alike.
sub median_ratio
{
	my ($figures, $baseline) = @_;

	return median(map { $figures->[$_] / $baseline->[$_] } 0 .. $#$figures);
}

sub check
{
	my ($contender, $what, $got, $expected) = @_;

	die "$contender->{name} is wrong on $what: $got instead of $expected\n"
	  if $got ne $expected;
	return;
}

sub row
{
	my ($format, $label, @cells) = @_;

	printf {$out} "%-42s%s\n", $label, join '',
	  map { sprintf '%14s', /^[\d.e-]+$/ ? sprintf $format, $_ : $_ } @cells;
	return;
}

sub heading
{
	my (@cells) = @_;

	print {$out} "\n";
	return row('%s', @cells);
}

1;
