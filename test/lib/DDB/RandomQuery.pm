# Random queries, nested to any depth, for DDB::RandomStatement.  Each has one right
# answer: wherever order decides which rows are kept, rows that tie are alike.
#
# A query is { sql, is_ordered }, and has columns c1, c2... of the given types.

package DDB::RandomQuery;

use strict;
use warnings FATAL => 'all';

use DDB::Choice;
use DDB::RandomClause;
use DDB::RandomExpression;
use Exporter 'import';

our @EXPORT = qw(
  begin_statement aliased any_table joins join_condition where_clause
  from_clause some_types result_columns output outputs select_list query
  subquery @sources $is_large
);

# What may be read, and the columns of the queries around this one.
our (@sources, @outer);

# Whether this statement may read the large tables.
our $is_large;

my ($aliases, $previous);

# Keeps a statement to a handful of tables.
sub _has_room
{
	return $aliases < ($is_large ? 3 : 5);
}

sub _if_room
{
	my (@options) = @_;

	return _has_room() ? @options : ($options[0]) x @options;
}

# A relation is { sql, scope }.  A column "follows" its table's primary key.
sub aliased
{
	my ($sql, $columns, $has_key) = @_;
	my $alias = 't' . ++$aliases;

	return {
		sql => "$sql $alias",
		scope => [
			(   map {
					+{
						%$_,
						sql => "$alias.$_->{sql}",
						follows => $has_key && "$alias.id"
					}
				} @$columns),
			maybe(0.1, { sql => "md5(${alias}::text)", type => 'text' }) || ()
		]
	};
}

sub _is_kin
{
	my ($source, $other) = @_;
	my %names = map { $_ => 1 } $source->{name}, $source->{parent} // ();

	return grep { $names{$_} } $other->{name}, $other->{parent} // ();
}

# Often the parent, a child or a sibling of the one before.
sub any_table
{
	my @kin = grep { $previous && _is_kin($_, $previous) } @sources;
	my $source = $previous =
	  choose(sub { choose(@sources) }, sub { choose(@kin ? @kin : @sources) });

	return aliased(@$source{qw(name columns has_key)});
}

sub some_types
{
	return 'int', several(3, \&any_type);
}

sub result_columns
{
	my (@types) = @_;

	return [
		map { { sql => 'c' . ($_ + 1), type => $types[$_], is_key => $_ == 0 } }
		  0 .. $#types
	];
}

sub _derived
{
	my (@lateral) = @_;
	my @types = some_types();
	local @outer = @lateral;

	return aliased((@lateral ? 'LATERAL (' : '(') . query(@types)->{sql} . ')',
		result_columns(@types));
}

sub _lateral
{
	my ($scope) = @_;

	return choose(
		(sub { _derived(@$scope) }) x 4,
		sub {
			my $relation =
			  aliased('LATERAL unnest(' . column('bigint[]', $scope) . ')',
				result_columns('int'));

			return { %$relation, sql => "$relation->{sql} (c1)" };
		});
}

sub _constant_rows
{
	return aliased(
		choose(
			'(SELECT generate_series(1, 12) c1)',
			'(SELECT column1 c1 FROM (VALUES (1), (2), (2), (NULL), ($1)) v)'),
		result_columns('int'));
}

sub _relation
{
	return choose(
		_if_room(
			(\&any_table) x 14, (sub { _derived() }) x 5, \&_constant_rows));
}

sub join_condition
{
	my ($this, $that) = @_;

	return choose(
		(sub { equality($this, $that, $is_large) }) x 9,
		$is_large ? () : sub { inequality($this, $that) });
}

sub _join
{
	my ($one) = @_;
	my $kind = choose('', '', '', 'LEFT ', 'LEFT ', 'RIGHT ', 'FULL ');
	my $other = choose(
		_if_room(
			(\&_relation) x 8,
			sub { _join(any_table()) },
			$kind =~ /RIGHT|FULL/ ? () : sub { _lateral($one->{scope}) }));
	my @sides = ($one->{scope}, $other->{scope});
	my $scope = [ map { @$_ } @sides ];
	my $link =
	  $other->{sql} =~ /^LATERAL/
	  ? choose('true', sub { join_condition(@sides) })
	  : $kind eq 'FULL ' ? equality(@sides, $is_large)
	  : join_condition(@sides);
	my $more = maybe(
		0.25,
		sub {
			' AND '
			  . choose(
				(sub { predicate(choose(@sides)) }, sub { inequality(@sides) })
				x 2,
				sub { _condition(choose(@sides)) });
		});

	return {
		sql => "($one->{sql} ${kind}JOIN $other->{sql} ON $link$more)",
		scope => $scope
	};
}

sub joins
{
	my ($odds) = @_;
	my $relation = _relation();

	foreach (1 .. 4)
	{
		$relation = maybe($odds, sub { _has_room() && _join($relation) })
		  || $relation;
		$odds /= 2;
	}
	return $relation;
}

# "scope" is what it may be correlated with.
sub subquery
{
	my ($scope, $function, @types) = @_;
	local @outer = @$scope;

	return '(' . $function->(@types)->{sql} . ')';
}

sub _single_value
{
	my ($type) = @_;

	return choose(
		sub {
			my $from = from_clause();

			return {sql => 'SELECT '
				  . aggregate($type, $from->{scope})
				  . $from->{sql} };
		},
		sub { { sql => _plain($type)->{sql} . order_by(1) . ' LIMIT 1' } });
}

sub _scalar
{
	my ($type, $scope) = @_;

	return subquery(choose($scope, $scope, []), \&_single_value, $type);
}

sub _membership
{
	my ($scope) = @_;
	my @types = (any_type(), maybe(0.15, \&any_type) || ());
	my $row = join ', ', map { expression($_, $scope) } @types;
	my $operator = choose('IN', 'IN', 'NOT IN',
		sub { comparison_operator() . choose(' ANY', ' ALL') });

	return "($row) $operator "
	  . subquery(choose([], [], $scope), \&query, @types);
}

sub _subquery_test
{
	my ($scope) = @_;

	return choose(
		(   sub {
				choose('', 'NOT ')
				  . 'EXISTS '
				  . subquery([ @$scope, choose(sub { () }, sub { @outer }) ],
					\&query, 'int');
			}) x 3,
		(sub { _membership($scope) }) x 3,
		(   sub {
				my $type = any_type();

				return join ' ', expression($type, $scope),
				  comparison_operator(), _scalar($type, $scope);
			}) x 2);
}

sub _condition
{
	my ($scope) = @_;

	return choose(
		_if_room(
			(sub { predicate($scope) }) x 5,
			(sub { _subquery_test($scope) }) x 3,
			sub {
				'(' . _subquery_test($scope) . ' OR ' . predicate($scope) . ')';
			}));
}

sub where_clause
{
	my ($scope, @conditions) = @_;

	push @conditions, grep { $_ } map {
		maybe($_, sub { _condition($scope) })
	} 0.45, 0.1;
	return @conditions ? ' WHERE ' . join ' AND ', @conditions : '';
}

# The FROM and WHERE clauses, as a relation.
sub from_clause
{
	my $from = joins($aliases ? 0.25 : 0.7);
	my $scope = $from->{scope};
	my @correlation = !@outer ? () : (
		join_condition($scope, \@outer),
		maybe(
			0.15,
			sub {
				choose(sub { inequality($scope, \@outer) },
					sub { predicate(\@outer) });
			})
		  || ());

	return {
		sql => " FROM $from->{sql}" . where_clause($scope, @correlation),
		scope => $scope
	};
}

sub select_list
{
	my (@outputs) = @_;
	my $n = 0;

	return join ', ', map { "$_ c" . ++$n } @outputs;
}

sub output
{
	my ($type, $scope) = @_;

	return choose(
		_if_room(
			(sub { expression($type, $scope) }) x 18,
			sub { _scalar($type, $scope) },
			sub {
				$type eq 'bool'
				  ? _subquery_test($scope)
				  : _scalar($type, $scope);
			},
			sub { constant($type) }));
}

# The first is usually a key, since a join will take it for one.
sub outputs
{
	my ($scope, $first, @types) = @_;

	return choose($first eq 'int' ? (sub { key($scope) }) x 3 : (),
		sub { output($first, $scope) }),
	  map { output($_, $scope) } @types;
}

# A block is { sql }, with a function "sort_key" if it can be sorted by more than
# its outputs.
sub _plain
{
	my (@types) = @_;
	my $from = from_clause();

	return {
		sql => 'SELECT '
		  . select_list(outputs($from->{scope}, @types))
		  . $from->{sql},
		sort_key => sub { sort_key($from->{scope}) }
	};
}

sub _distinct
{
	my (@types) = @_;

	my $function =
	  choose((sub { \&_plain }) x 4, sub { \&_grouped }, sub { \&_windowed });

	return { sql => $function->(@types)->{sql} =~ s/SELECT/SELECT DISTINCT/r };
}

sub _expanded
{
	my (@types) = @_;

	return { sql => _plain(@types)->{sql} =~
		  s/SELECT /SELECT generate_series(0, 1) + /r }
	  if $types[0] eq 'int';
	return _plain(@types);
}

sub _distinct_on
{
	my (@types) = @_;

	return {
		sql => _plain(@types)->{sql} =~ s/SELECT/SELECT DISTINCT ON (1)/r
		  . ' ORDER BY '
		  . join(', ', map { $_ . direction() } 1 .. @types),
		is_ordered => 1,
		is_finished => 1
	};
}

sub _having
{
	my ($scope) = @_;
	my $type = any_type();

	return ' HAVING ' . join ' ', aggregate($type, $scope),
	  comparison_operator(),
	  choose(
		_if_room((sub { constant($type) }) x 4, sub { _scalar($type, []) }));
}

sub _grouped
{
	my (@types) = @_;
	my $from = from_clause();
	my $scope = $from->{scope};
	my @keys = maybe(0.25, sub { expression(any_type(), $scope) }) || ();
	my $aggregated = choose($scope, sub { one_table_of($scope) });
	my $needs_plain_keys;
	my @outputs;

	$aggregated = [
		@$aggregated,
		maybe(
			0.08,
			sub {
				{
					sql => _scalar('int', $aggregated) . ' + '
					  . key($aggregated),
					type => 'int'
				}
			})
		  || ()
	];
	foreach my $type (@types)
	{
		my $key = sub {
			push @keys,
			  choose(
				$type eq 'int' ? sub { key($scope) } : (),
				sub { expression($type, $scope) });
			return $keys[-1];
		};
		my @followers = grep { $_->{follows} && $_->{type} eq $type } @$scope;
		my $follower = sub {
			my $column = choose(@followers);

			push @keys, $needs_plain_keys = $column->{follows};
			return $column->{sql};
		};

		push @outputs,
		  choose(
			(sub { aggregate($type, $aggregated) }) x 6,
			@followers ? $follower : (),
			($key) x (@outputs ? 2 : 12),
			$type eq 'int' && @keys ? "GROUPING($keys[-1], $keys[0])" : ());
	}
	return {
			sql => 'SELECT '
		  . select_list(@outputs)
		  . $from->{sql}
		  . (
			$needs_plain_keys
			? ' GROUP BY ' . join ', ',
			@keys
			: group_by(@keys))
		  . maybe(
			0.25,
			sub {
				choose(sub { _having($aggregated) },
					@keys ? " HAVING ($keys[0]) IS NOT NULL" : ());
			}),
		sort_key => sub { aggregate(any_type(), $aggregated) . direction() }
	};
}

sub _windowed
{
	my (@types) = @_;
	my $last_type = pop @types;
	my $from = from_clause();
	my @shown = map { expression($_, $from->{scope}) } @types;
	my @partition = maybe(0.2, sub { @shown && key($from->{scope}) }) || ();
	my $call = window_call($last_type, $from->{scope}, @shown, @partition);

	$shown[-1] =
	  aggregate($types[-1], $from->{scope}, "PARTITION BY @partition")
	  if @partition;
	return { sql => 'SELECT ' . select_list(@shown, $call) . $from->{sql} };
}

sub _ranked
{
	my (@types) = @_;
	my $columns = join ', ', map { "c$_" } 1 .. @types;

	return {sql => "SELECT $columns FROM ("
		  . _windowed(@types, 'int')->{sql}
		  . ') w WHERE c'
		  . (@types + 1)
		  . choose(' = 1', ' <= 2', ' < $1', ' > 1') };
}

sub _set_operation
{
	my (@types) = @_;
	my $operator = choose(qw(UNION INTERSECT EXCEPT)) . choose(' ALL', '');

	return {
		sql => join " $operator ",
		map {
			'('
			  . choose(sub { query(@types) })->{sql} . ')'
		} 1,
		2
	};
}

sub _sorted
{
	my ($block, $width) = @_;
	my $sql = $block->{sql}
	  . order_by($width,
		$block->{sort_key} && maybe(0.4, $block->{sort_key}) || ());

	return choose(
		{ sql => $sql, is_ordered => 1 },
		(sub { { sql => $sql . limit(), is_ordered => 1 } }) x 4,
		sub {
			return {sql => "$block->{sql} ORDER BY "
				  . choose(1 .. $width)
				  . direction()
				  . ' FETCH FIRST 3 ROWS WITH TIES' };
		});
}

sub query
{
	my (@types) = @_;
	my $odds_of_sorting = $aliases ? 0.15 : 0.4;
	my $block = choose(
		map {
			my $function = $_;
			sub { $function->(@types) }
		} _if_room(
			(\&_plain) x 15,
			(\&_grouped) x 14,
			(\&_distinct, \&_distinct_on, \&_windowed, \&_ranked) x 2,
			\&_expanded, (\&_set_operation) x 4));

	return $block if $block->{is_finished};
	return maybe($odds_of_sorting, sub { _sorted($block, scalar @types) })
	  || $block;
}

# Call it first, with the sources.
sub begin_statement
{
	my (@all) = @_;

	($aliases, $previous) = (0, undef);
	$is_large = maybe(0.1, 1);
	@sources = map { $_->{is_large} ? ($_) x ($is_large ? 6 : 0) : $_ } @all;
	return;
}

1;
