# Random clauses that hold no subquery, for DDB::RandomQuery.

package DDB::RandomClause;

use strict;
use warnings FATAL => 'all';

use DDB::Choice;
use DDB::RandomExpression;
use Exporter 'import';

our @EXPORT = qw(group_by window_call order_by limit one_table_of);

# The columns of one of the scope's tables.
sub one_table_of
{
	my ($scope) = @_;
	my ($alias) = key($scope) =~ /^(\w+)/;

	return [ grep { $_->{sql} =~ /^$alias\./ } @$scope ];
}

sub group_by
{
	my (@keys) = @_;
	my $list = join ', ', @keys;

	return '' unless @keys;
	return ' GROUP BY '
	  . choose(
		($list) x 12,
		"ROLLUP ($list)",
		"CUBE ($list)",
		"GROUPING SETS (($list), ($keys[-1]), ($keys[-1]), ())",
		"$keys[0], ROLLUP ($list)");
}

# A function that tells peers apart is ordered by all that shows in the result.
sub window_call
{
	my ($type, $scope, @shown) = @_;
	my $partition = choose((sub { 'PARTITION BY ' . key($scope) }) x 2,
		sub { 'PARTITION BY ' . expression(any_type(), $scope) }, '');
	my $order = "$partition ORDER BY " . sort_key($scope);
	my $value = expression($type, $scope);
	my $total = join ', ', $order, $value, @shown;

	return choose(
		$type eq 'int'
		? ( "rank() OVER ($order)",
			"dense_rank() OVER ($order)",
			"row_number() OVER ($total)")
		: (),
		"lag($value) OVER ($total)",
		sub { aggregate($type, $scope, $partition) },
		sub { aggregate($type, $scope, $order) },
		sub { aggregate($type, $scope, "$order GROUPS 1 PRECEDING") },
		sub {
			aggregate($type, $scope,
					"$partition ORDER BY "
				  . key($scope)
				  . ' RANGE 3 PRECEDING EXCLUDE TIES');
		});
}

# By every output, beginning with any of them.
sub order_by
{
	my ($width, @leading) = @_;
	my $first = choose(1 .. $width);

	return ' ORDER BY ' . join ', ', @leading,
	  map { $_ . direction() } $first .. $width, 1 .. $first - 1;
}

sub limit
{
	return
		' LIMIT '
	  . choose(3, 1, 2, 5, 10, 40, 0, '$1', 'ALL')
	  . maybe(0.3, sub { ' OFFSET ' . choose(1, 2, 7, '$1') });
}

1;
