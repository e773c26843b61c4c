# Random expressions over the columns of DDB::RandomTables.
#
# A scope lists the columns in sight, each { sql, type, is_key, places_rows,
# identifies }, and always has a key, which is an integer.  $1 is an integer and $2 is text.
#
# No expression can fail, and values that are equal also look alike, so it does
# not matter which of them stands for a group.  Floats are quarters, whose sums
# are exact in any order.

package DDB::RandomExpression;

use strict;
use warnings FATAL => 'all';

use DDB::Choice;
use Exporter 'import';
use List::Util qw(first);

our @EXPORT = qw(
  any_type literal constant column key expression predicate equality inequality
  comparison_operator direction aggregate sort_key
);

my %values = (
	int => [ 1 .. 9, 0, 12, 15, 20, 25, 30 ],
	text => [ qw(a A b B bb c Z 1 2), '', 'a ' ],
	numeric => [qw(1.00 2.00 3.00 0.00 -1.50 2.50 7.25 19.99 1000.01)],
	float8 => [qw(1 2 3 0 -0.5 2.5 7.25 100)],
	date => [ map { "2020-0$_" } qw(1-01 1-02 1-03 1-09 2-29 3-01 7-15) ],
	uuid => [ map { $_ x 32 } qw(0 1 2 7 a f) ],
	mood => [qw(sad calm glad)],
	'bigint[]' =>
	  [ '{1}', '{}', '{1,2}', '{2,1}', '{3,NULL}', '{4,5,6,7}', '{9,20}' ],
	bool => [qw(true false)]);

# In these, # is an operand and @ a constant, both of the type.
my %operations = (
	int => [
		'(# + 1)',
		'(# % 4)',
		'(# / 2)',
		'(# + #)',
		'abs(# - @)',
		'mine.same(#)'
	],
	text => [ 'lower(#)', 'upper(#)', '(# || @)', 'left(#, 1)' ],
	numeric => [ '(# + #)', '(# * 2)', '(# - @)' ],
	float8 => [ '(# + #)', '(# * 2)' ],
	date => [
		'(# + 1)',
		q{date_trunc('month', #::timestamp)::date},
		q{(#::timestamptz AT TIME ZONE 'UTC')::date}
	],
	'bigint[]' => [ '(# || @)', '(#)[1:1]' ],
	bool => [ '(NOT #)', '(# OR #)', '(# IS NULL)' ]);

my %from_integer = (
	text => '#::text',
	numeric => '#::numeric(20, 2)',
	float8 => '(# % 1000)::float8',
	date => q{(date '2020-01-01' + (# % 9)::int)},
	uuid => 'repeat((abs(#) % 3)::text, 32)::uuid',
	mood => q{('{sad,calm,glad}'::mood[])[# % 4]},
	'bigint[]' => 'ARRAY[#::bigint]',
	bool => '(# > 4)');

sub any_type
{
	return choose(('int') x 6, ('text') x 2, sort keys %values);
}

sub literal
{
	my ($type) = @_;
	my $value = choose(@{ $values{$type} });

	return $type eq 'int' ? $value : "'$value'::$type";
}

sub constant
{
	my ($type) = @_;

	return choose(
		(sub { literal($type) }) x 12,
		({ int => '$1', text => '$2' }->{$type} // ()) x 4,
		"NULL::$type");
}

sub key
{
	my ($scope) = @_;

	return choose(map { $_->{sql} } grep { $_->{is_key} } @$scope);
}

sub column
{
	my ($type, $scope) = @_;
	my @columns = grep { $_->{type} eq $type } @$scope;

	return $from_integer{$type} =~ s/#/key($scope)/er unless @columns;
	return choose(
		map { ($_->{sql}) x ($_->{is_key} || $_->{places_rows} ? 2 : 1) }
		  @columns);
}

sub _operation
{
	my ($type, $scope) = @_;

	return choose(
		'coalesce(#, @)',
		'nullif(#, @)',
		'greatest(#, #)',
		'CASE WHEN ? THEN # ELSE @ END',
		@{ $operations{$type} // [] }) =~ s{([#@?])}{
		$1 eq '#' ? expression($type, $scope)
		  : $1 eq '@' ? constant($type)
		  : _test($scope)
	}ger;
}

# Always reads a column of the scope.
sub expression
{
	my ($type, $scope) = @_;

	return choose(
		(sub { column($type, $scope) }) x 4,
		sub { _operation($type, $scope) });
}

sub comparison_operator
{
	return choose(qw(= <> < <= > >= <> >));
}

sub _test
{
	my ($scope) = @_;
	my $type = any_type();
	my $operand = expression($type, $scope);
	my $constant = sub { constant($type) };

	return "($operand " . choose(
		(sub { comparison_operator() . ' ' . $constant->() }) x 6,
		sub { comparison_operator() . ' ' . expression($type, $scope) },
		'IS NULL',
		'IS NOT NULL',
		sub { 'IS DISTINCT FROM ' . $constant->() },
		sub { 'BETWEEN SYMMETRIC ' . $constant->() . ' AND ' . $constant->() },
		sub {
			choose('IN', 'NOT IN') . ' ('
			  . join(', ', several(4, $constant)) . ')';
		},
		$type eq 'text' ? (q{LIKE 'b%'}, q{< 'a' COLLATE english}) : (),
		$type eq 'bigint[]' ? sub { '&& ' . $constant->() } : ()) . ')';
}

sub predicate
{
	my ($scope) = @_;

	return choose(
		(sub { _test($scope) }) x 6,
		sub {
			'('
			  . choose((sub { key($scope) }) x 3, '$1')
			  . choose(' = ', ' < ', ' > ')
			  . constant('int') . ')';
		},
		(sub { '(' . predicate($scope) . ' OR ' . predicate($scope) . ')' }) x
		  2,
		sub { '(' . predicate($scope) . ' AND ' . predicate($scope) . ')' },
		sub { '(' . predicate($scope) . ' IS NOT TRUE)' },

		# The planner takes this to be rare.
		sub { '(' . key($scope) . ' % 1 = 0)' });
}

# Can be hashed, as a full join requires.  Some are true of values whose bytes
# differ.
sub _loose_equality
{
	my ($this, $that) = @_;
	my $type = any_type();
	my $between = sub {
		my ($format, $this_type, $that_type) = @_;

		return sub {
			sprintf $format, column($this_type, $this),
			  column($that_type, $that);
		};
	};

	return choose(
		($between->('%s = %s', $type, $type)) x 6,
		(sub { expression($type, $this) . ' = ' . expression($type, $that) }) x
		  3,
		$between->('%s = %s', 'numeric', 'int'),
		$between->('%s = %s', 'int', 'float8'),
		$between->('%s::bpchar = %s::bpchar', 'text', 'text'),
		$between->('%s = %s COLLATE caseless', 'text', 'text'),
		sub {
			choose(
				$between->('%s::name = %s', 'text', 'text'),
				$between->('(-%s)::float4 = 0 - %s', 'float8', 'float8'),
				$between->('%s * 1.000 = %s', 'numeric', 'numeric'),
				$between->(
					q{%s * interval '1 day' = %s * interval '24 h'}, 'float8',
					'float8'),
				$between->('to_jsonb(%s) = to_jsonb(%s)', 'numeric', 'int'),
				$between->('ARRAY[%s] = ARRAY[%s]', 'numeric', 'numeric'),
				$between->('ARRAY[%s] = ARRAY[%s]', 'mood', 'mood'),
				$between->(
					'ARRAY[%s::bigint] = ARRAY[%s::bigint]',
					'int', 'int'),
				$between->(
					'daterange(%s, NULL) = daterange(%s, NULL)', 'date',
					'date'));
		});
}

# The equalities of columns that identify rows of the same table.
sub _references
{
	my ($this, $that) = @_;
	my @equalities;

	foreach my $column (grep { $_->{identifies} } @$this)
	{
		push @equalities, map { "$column->{sql} = $_->{sql}" }
		  grep { ($_->{identifies} || '') eq $column->{identifies} } @$that;
	}
	return @equalities;
}

# "is_narrow" keeps to keys, so that large tables give few pairs.
sub equality
{
	my ($this, $that, $is_narrow) = @_;
	my $keys = sub { key($this) . ' = ' . key($that) };
	my $loose = sub { _loose_equality($this, $that) };
	my ($placing, $other) = map {
		first { $_->{places_rows} }
		  @$_
	} $this, $that;
	my @placed =
	  !$is_narrow && $placing && $other && $placing->{type} eq $other->{type}
	  ? "$placing->{sql} = $other->{sql}"
	  : ();

	my @related = _references($this, $that);

	return choose(
		($keys) x 7,
		(sub { choose(@related) }) x (@related ? 10 : 0),
		(@placed) x 7,
		sub { $keys->() . ' AND ' . $loose->() },
		sub { key($this) . ' = ' . key($that) . ' + 1' },
		$is_narrow ? () : ($loose) x 3);
}

sub inequality
{
	my ($this, $that) = @_;
	my $type = any_type();
	my ($x, $y) = (expression($type, $this), expression($type, $that));

	return choose(
		sub { "$x " . choose(qw(< <= > <>)) . " $y" },
		"$x IS NOT DISTINCT FROM $y",
		sub { "($x = $y OR " . equality($this, $that) . ')' },
		sub { key($this) . ' = ANY (' . column('bigint[]', $that) . ')' },
		sub {
			column('date', $this) . ' = '
			  . column('date', $that)
			  . '::timestamp';
		});
}

sub direction
{
	return choose('', '', ' DESC', ' NULLS FIRST', ' DESC NULLS LAST');
}

sub sort_key
{
	my ($scope) = @_;
	my $type = any_type();
	my $collation =
	  $type eq 'text' ? choose('', ' COLLATE english', ' COLLATE "C"') : '';

	return expression($type, $scope) . $collation . direction();
}

# Each is a call, the type of its argument #, and what makes the result fit.
my %aggregates = (
	int => [
		[ 'count(*)', 'int' ],
		[ 'count(*)', 'int' ],
		[ 'count(#)', \&any_type ],
		[ 'count(DISTINCT #)', \&any_type ],
		[ 'sum(#)', 'int', '%s::bigint' ],
		[ 'sum(DISTINCT #)', 'int', '%s::bigint' ],
		[ 'bit_or(#)', 'int' ],
		[ 'count(#)', 'int', '(%s + count(*))' ],
		[ 'regr_count(#, #)', 'float8' ]
	],
	text => [
		(   map {
				[ "$_(#)", sub { choose(qw(int numeric)) }, '%s::text' ]
			} qw(avg avg stddev variance stddev_pop var_pop)),
		[ 'avg(DISTINCT #)', 'int', '%s::text' ],
		[ 'avg(#)', 'float8', '%s::text' ],
		(   map { [ "$_((# % 9)::int2)", 'int', '%s::text' ] }
			  qw(sum avg var_samp bit_and)),
		(map { [ "$_((# % 9)::float4)", 'int', '%s::text' ] } qw(sum avg)),
		(   map {
				[
					"$_(CASE WHEN # > 100 THEN 'NaN' WHEN # < 0 THEN 'Infinity' ELSE # END)",
					'numeric', '%s::text'
				]
			} qw(sum avg stddev)),
		[ 'sum(#::money)', 'numeric', '%s::text' ],
		[ q{avg(# * interval '1 day')}, 'float8', '%s::text' ],
		[ 'max(# COLLATE english)', 'text', 'ascii(%s)::text' ],
		[ q{string_agg(#, ',' ORDER BY # DESC)}, 'text', 'left(%s, 40)' ],
		[ q{string_agg(DISTINCT #, '' ORDER BY #)}, 'text', 'left(%s, 40)' ]
	],
	numeric => [
		[ 'sum(#)', 'numeric' ],
		[ 'avg(#)', 'int', 'round(%s, 2)' ],
		[ 'variance(#)', 'float8', 'round(%s::numeric + 0.0001234, 2)' ]
	],
	float8 => [ [ 'sum(#)', 'float8' ] ],
	'bigint[]' => [
		[ 'array_agg(#::bigint ORDER BY #)', 'int', '(%s)[1:9]' ],
		[ 'array_agg(DISTINCT #::bigint)', 'int', '(%s)[1:9]' ]
	],
	bool => [ [ 'bool_and(#)', 'bool' ], [ 'bool_or(#)', 'bool' ] ]);

# With "window", a call over it.
sub aggregate
{
	my ($type, $scope, $window) = @_;
	my @calls = (
		@{ $aggregates{$type} // [] },
		$type eq 'bool' ? ()
		: $type eq 'uuid' ? [ 'min(#::text)', $type, '%s::uuid' ]
		: (map { [ "$_(#)", $type ] } qw(min max)),
		[ 'percentile_disc(0.5) WITHIN GROUP (ORDER BY #)', $type ]);

	@calls = grep { "@$_" !~ /DISTINCT|ORDER|\+ count/ } @calls
	  if defined $window;

	my ($call, $argument_type, $format) = @{ choose(@calls) };
	my $argument = expression(choose($argument_type), $scope);

	return sprintf $format // '%s',
		($call =~ s/#/$argument/gr)
	  . maybe(0.15, sub { ' FILTER (WHERE ' . predicate($scope) . ')' })
	  . (defined $window ? " OVER ($window)" : '');
}

1;
