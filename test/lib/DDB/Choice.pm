# Random choices that can be made again, more simply.  Seed them with srand.
#
#	my ($thing, $choices) = generate(\&generator);
#	$thing = shrink(\&generator, $choices, \&size, \&still_fails);
#
# A generator draws only through choose, maybe and several, and lists its
# simplest option first.  What it draws forms a tree, so one branch can be cut
# while the others stay as they were.  The result is then still something that
# the generator could have made, and keeps all that it guarantees.

package DDB::Choice;

use strict;
use warnings FATAL => 'all';
no warnings 'recursion';    ## no critic (ProhibitNoWarnings)

use Exporter 'import';

our @EXPORT = qw(choose maybe several generate shrink);

# The node whose parts are being drawn, and how many of them have been.
our ($parent, $drawn, $is_replay);

sub _decide
{
	my ($fresh, @options) = @_;
	my $node = { value => $is_replay ? 0 : $fresh };

	$node = $parent->{parts}[ $drawn++ ] //= $node if $parent;

	my $option = $options[ $node->{value} % @options ];

	return $option if ref $option ne 'CODE';
	local ($parent, $drawn) = ($parent && $node, 0);
	return $option->();
}

# One of the options.  A function stands for what it returns.
sub choose
{
	my (@options) = @_;

	return _decide(int rand @options, @options);
}

# The option, or else an empty string.
sub maybe
{
	my ($odds, $option) = @_;

	return _decide(rand() < $odds ? 1 : 0, '', $option);
}

# From one to "most" results of the function.
sub several
{
	my ($most, $function) = @_;

	return choose($function),
	  grep { $_ ne '' } map { maybe(0.5, $function) } 2 .. $most;
}

sub _run
{
	my ($generator, $choices, $replay) = @_;
	local ($parent, $drawn, $is_replay) = ($choices, 0, $replay);

	return $generator->();
}

sub generate
{
	my ($generator) = @_;
	my $choices = {};

	return (_run($generator, $choices, 0), $choices);
}

# What might stand in a node's place: nothing, its first option, or a part.
sub _simpler
{
	my ($node) = @_;
	my @parts = @{ $node->{parts} // [] };

	return { value => 0 }, { value => 0, parts => [@parts] },
	  map { +{%$_} } grep { $_->{parts} } @parts;
}

# The smallest thing found that still fails.
sub shrink
{
	my ($generator, $choices, $size, $fails) = @_;
	my $best = _run($generator, $choices, 1);
	my $deadline = time + 30;
	my $has_shrunk = 1;

	while ($has_shrunk)
	{
		my @nodes = @{ $choices->{parts} };

		$has_shrunk = 0;
		while (time < $deadline and my $node = shift @nodes)
		{
			my %original = %$node;

			foreach my $simpler (_simpler($node))
			{
				%$node = %$simpler;

				my $thing = _run($generator, $choices, 1);

				if ($size->($thing) < $size->($best) && $fails->($thing))
				{
					($best, $has_shrunk) = ($thing, 1);
					last;
				}
				%$node = %original;
			}
			push @nodes, @{ $node->{parts} // [] };
		}
	}
	return $best;
}

1;
