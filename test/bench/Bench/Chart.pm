# Draws the time of each query as SVG: a mark for each contender, on a
# logarithmic scale, under a band for those that gave no answer.

package Bench::Chart;

use strict;
use warnings FATAL => 'all';

use List::Util qw(max min sum0);
use POSIX qw(floor log10);
use PostgreSQL::Test::Utils;

my ($width, $height) = (880, 460);
my ($left, $right, $band, $top, $bottom) = (84, 864, 112, 140, 412);

# A colour, and a shape around the origin for those who cannot tell colours.
my %marks = (
	'one server' => [ '#57606a', 'M-8-1h16v2h-16z' ],
	postgres_fdw => [ '#e69f00', 'M0-5l5 9h-10z' ],
	Citus => [ '#cc79a7', 'M-4-4h8v8h-8z' ],
	ddb => [ '#0072b2', 'M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0z' ]);

sub _text
{
	my ($x, $y, $text, $attributes) = @_;

	return sprintf '<text x="%.1f" y="%.1f" %s>%s</text>', $x, $y,
	  $attributes // '', $text;
}

sub _mark
{
	my ($name, $x, $y) = @_;

	return sprintf '<path fill="%s" d="%s" transform="translate(%.1f %.1f)"/>',
	  @{ $marks{$name} }, $x, $y;
}

sub _times
{
	my ($results, @names) = @_;

	return grep { defined }
	  map { $_->{seconds} } map { @{ $_->{outcomes} }{@names} } @$results;
}

sub _legend
{
	my ($results, @names) = @_;

	return map {
		my $x = $left + 8 + $_ * ($right - $left) / keys %marks;
		my @times = _times($results, $names[$_]);

		(   _mark($names[$_], $x, 66),
			_text($x + 14, 70, $names[$_], 'font-weight="bold"'),
			_text(
				$x + 14, 86,
				sprintf '%d of %d in %.1f s',
				scalar @times,
				scalar @$results,
				sum0(@times)))
	} 0 .. $#names;
}

sub _grid_line
{
	my ($y, $power) = @_;
	my $label = $power < 0 ? 10**($power + 3) . ' ms' : 10**$power . ' s';

	return (
		sprintf(qq{<path stroke="#d0d7de" d="M$left %.1fH$right"/>}, $y),
		_text($left - 8, $y + 4, $label, 'text-anchor="end"'));
}

sub _column
{
	my ($result, $x, $y_of, @names) = @_;
	my @failed = grep { $result->{outcomes}{$_}{failure} } @names;
	my @answered = grep { !$result->{outcomes}{$_}{failure} } @names;

	return (
		sprintf(qq{<path stroke="#eaeef2" d="M%.1f ${top}V$bottom"/>}, $x),
		_text($x, $bottom + 18, $result->{number}, 'text-anchor="middle"'),
		(   map { _mark($failed[$_], $x + 11 * ($_ - $#failed / 2), $band) }
			  0 .. $#failed),
		map { _mark($_, $x, $y_of->(log10($result->{outcomes}{$_}{seconds}))) }
		  @answered);
}

# The results are those of Bench::Queries.
sub draw
{
	my ($file, $conditions, $results, @names) = @_;
	my @powers = map { log10($_) } _times($results, @names);
	my ($lowest, $highest) = (floor(min @powers), floor(max @powers) + 1);
	my $y_of = sub {
		$bottom - ($bottom - $top) * ($_[0] - $lowest) / ($highest - $lowest);
	};
	my $step = ($right - $left) / @$results;
	my @elements = (
		qq{<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 $width $height" width="$width" height="$height"},
		' font-family="sans-serif" font-size="12" fill="#24292f">',
		qq{<rect width="$width" height="$height" fill="white"/>},
		_text(
			16, 24,
			'Time of each TPC-H-shaped query (lower is better)',
			'font-size="15" font-weight="bold"'),
		_text(16, 42, "Six tables hashed; $conditions"),
		_legend($results, @names),
		sprintf(
			'<path fill="#f0f2f5" d="M%d %dH%dv24H%dz"/>',
			$left, $band - 12, $right, $left),
		_text($left - 8, $band + 4, 'no answer', 'text-anchor="end"'),
		(map { _grid_line($y_of->($_), $_) } $lowest .. $highest),
		(   map {
				_column($results->[$_], $left + ($_ + 0.5) * $step,
					$y_of, @names)
			} 0 .. $#$results),
		_text(
			($left + $right) / 2, $bottom + 38,
			'query', 'text-anchor="middle"'),
		'</svg>');

	unlink $file;
	return append_to_file($file, join '', map { "$_\n" } @elements);
}

1;
