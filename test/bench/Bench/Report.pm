# Taking turns, checking answers and printing figures.

package Bench::Report;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use List::Util qw(max);

our @EXPORT = qw(
  median take_turns medians against check
  names heading row remark at_least at_most print_score
);

# PostgreSQL::Test is about to take standard output for its log.
open my $out, '>&', \*STDOUT    ## no critic (RequireBriefOpen)
  or die "could not duplicate standard output: $!\n";
$out->autoflush;

my @widths;                     # of the columns under the last heading
my %score = (met => 0, MISSED => 0);

sub median
{
	my (@values) = @_;
	my @sorted = sort { $a <=> $b } @values;

	return ($sorted[ $#sorted / 2 ] + $sorted[ @sorted / 2 ]) / 2;
}

# Calls "measure" for each contender in each round, starting with a different
# one each time.  Returns the list of each one's figures, by its name.
sub take_turns
{
	my ($rounds, $measure, @contenders) = @_;
	my %turns;

	foreach my $round (0 .. $rounds - 1)
	{
		push @{ $turns{ $_->name } }, $measure->($_)
		  foreach map { $contenders[ ($_ + $round) % @contenders ] }
		  0 .. $#contenders;
	}
	return \%turns;
}

sub medians
{
	my ($turns, @contenders) = @_;

	return map { $_ && median(@$_) } map { $turns->{$_} } names(@contenders);
}

# The cells for a contender's ratio to a baseline, its target and the verdict.
# Figures are compared within a round, where the machine's load is most alike.
# A target is [baseline's name, factor, judge]; the last two may be left out.
sub against
{
	my ($turns, $name, $target) = @_;
	my ($baseline, $factor, $judge) = @$target;
	my ($ours, $theirs) = @$turns{ $name, $baseline };
	my $ratio =
	  $theirs && median(map { $ours->[$_] / $theirs->[$_] } 0 .. $#$ours);

	return (
		$ratio && sprintf('%.3f x', $ratio),
		$factor
		? ("$factor x $baseline", $judge->($ratio, $factor))
		: "(of $baseline)");
}

sub check
{
	my ($contender, $what, $got, $expected) = @_;

	die $contender->name . " is wrong on $what: $got instead of $expected\n"
	  if $got ne $expected;
	return;
}

sub names
{
	my (@contenders) = @_;

	return map { $_->name } @contenders;
}

# The cells that are numbers get the format.  An undefined one is a dash.
sub row
{
	my ($format, $label, @cells) = @_;
	my @texts =
	  map { !defined ? '-' : /^\d[\d.e-]*$/ ? sprintf $format, $_ : $_ } @cells;

	printf {$out} "%-44s%s\n", $label, join '',
	  map { sprintf ' %*s', $widths[$_] // 7, $texts[$_] } 0 .. $#texts;
	return;
}

sub heading
{
	my ($label, @cells) = @_;

	@widths = map { max(1 + length, $_ eq 'target' ? 22 : 10) } @cells;
	print {$out} "\n";
	return row('%s', $label, @cells);
}

sub remark
{
	my ($text) = @_;

	print {$out} "$text\n";
	return;
}

sub _verdict
{
	my ($is_met) = @_;
	my $verdict = $is_met ? 'met' : 'MISSED';

	$score{$verdict}++;
	return $verdict;
}

# A cell that says whether a figure, if there is one, meets its target.
sub at_least
{
	my ($figure, $target) = @_;

	return defined $figure ? _verdict($figure >= $target) : '-';
}

sub at_most
{
	my ($figure, $target) = @_;

	return defined $figure ? _verdict($figure <= $target) : '-';
}

sub print_score
{
	return remark("\nTargets: $score{met} met, $score{MISSED} missed.");
}

1;
