# Random queries and writes that give an optimiser much to do.  Each has one
# right answer: wherever order decides which rows are kept, rows that tie are
# alike.
#
# The functions take the sources, each { name, columns, is_large }, and return
# { sql, is_ordered }.

package DDB::RandomQuery;

use strict;
use warnings FATAL => 'all';

use DDB::Choice;
use DDB::RandomExpression;
use Exporter 'import';

our @EXPORT = qw(random_query random_change);

# What may be read, and the columns of the queries around this one.
our (@sources, @outer);

my ($aliases, $is_large);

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

# A relation is { sql, scope }.
sub _aliased
{
	my ($sql, $columns) = @_;
	my $alias = 't' . ++$aliases;

	return {
		sql => "$sql $alias",
		scope => [ map { +{ %$_, sql => "$alias.$_->{sql}" } } @$columns ]
	};
}

sub _table
{
	my $source = choose(@sources);

	return _aliased($source->{name}, $source->{columns});
}

sub _some_types
{
	return 'int', several(3, \&any_type);
}

sub _result_columns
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
	my @types = _some_types();
	local @outer = @lateral;

	return _aliased(
		(@lateral ? 'LATERAL (' : '(') . _query(@types)->{sql} . ')',
		_result_columns(@types));
}

sub _constant_rows
{
	return _aliased(
		choose(
			'(SELECT generate_series(1, 12) c1)',
			'(SELECT column1 c1 FROM (VALUES (1), (2), (2), (NULL), ($1)) v)'),
		_result_columns('int'));
}

sub _relation
{
	return choose(
		_if_room((\&_table) x 14, (sub { _derived() }) x 5, \&_constant_rows));
}

sub _link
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
			sub { _join(_table()) },
			$kind =~ /RIGHT|FULL/ ? () : sub { _derived(@{ $one->{scope} }) }));
	my @sides = ($one->{scope}, $other->{scope});
	my $scope = [ map { @$_ } @sides ];
	my $link =
		$other->{sql} =~ /^LATERAL/ ? choose('true', sub { _link(@sides) })
	  : $kind eq 'FULL ' ? equality(@sides, $is_large)
	  : _link(@sides);
	my $more = maybe(
		0.25,
		sub {
			' AND '
			  . choose(
				sub { predicate(choose(@sides)) },
				sub { inequality(@sides) });
		});

	return {
		sql => "($one->{sql} ${kind}JOIN $other->{sql} ON $link$more)",
		scope => $scope
	};
}

sub _joins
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
sub _subquery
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
			my $from = _from();

			return {sql => 'SELECT '
				  . aggregate($type, $from->{scope})
				  . $from->{sql} };
		},
		sub { { sql => _plain($type)->{sql} . _order_by(1) . ' LIMIT 1' } });
}

sub _scalar
{
	my ($type, $scope) = @_;

	return _subquery(choose($scope, $scope, []), \&_single_value, $type);
}

sub _membership
{
	my ($scope) = @_;
	my @types = (any_type(), maybe(0.15, \&any_type) || ());
	my $row = join ', ', map { expression($_, $scope) } @types;
	my $operator = choose('IN', 'IN', 'NOT IN',
		sub { comparison_operator() . choose(' ANY', ' ALL') });

	return "($row) $operator "
	  . _subquery(choose([], [], $scope), \&_query, @types);
}

sub _subquery_test
{
	my ($scope) = @_;

	return choose(
		(   sub {
				choose('', 'NOT ')
				  . 'EXISTS '
				  . _subquery([ @$scope, choose(sub { () }, sub { @outer }) ],
					\&_query, 'int');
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

sub _where
{
	my ($scope, @conditions) = @_;

	push @conditions, grep { $_ } map {
		maybe($_, sub { _condition($scope) })
	} 0.45, 0.1;
	return @conditions ? ' WHERE ' . join ' AND ', @conditions : '';
}

# The FROM and WHERE clauses, as a relation.
sub _from
{
	my $from = _joins($aliases ? 0.25 : 0.7);
	my $scope = $from->{scope};
	my @correlation = !@outer ? () : (
		_link($scope, \@outer),
		maybe(
			0.15,
			sub {
				choose(sub { inequality($scope, \@outer) },
					sub { predicate(\@outer) });
			})
		  || ());

	return {
		sql => " FROM $from->{sql}" . _where($scope, @correlation),
		scope => $scope
	};
}

sub _select_list
{
	my (@outputs) = @_;
	my $n = 0;

	return join ', ', map { "$_ c" . ++$n } @outputs;
}

sub _output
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
sub _outputs
{
	my ($scope, $first, @types) = @_;

	return choose($first eq 'int' ? (sub { key($scope) }) x 3 : (),
		sub { _output($first, $scope) }),
	  map { _output($_, $scope) } @types;
}

# A block is { sql }, with "scope" if it can be sorted by more than its outputs.
sub _plain
{
	my (@types) = @_;
	my $from = _from();

	return {
		sql => 'SELECT '
		  . _select_list(_outputs($from->{scope}, @types))
		  . $from->{sql},
		scope => $from->{scope}
	};
}

sub _distinct
{
	my (@types) = @_;

	return { sql => _plain(@types)->{sql} =~ s/SELECT/SELECT DISTINCT/r };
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

sub _group_by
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
	my $from = _from();
	my $scope = $from->{scope};
	my @keys = maybe(0.25, sub { expression(any_type(), $scope) }) || ();
	my @outputs;

	foreach my $type (@types)
	{
		my $key = sub {
			push @keys,
			  choose(
				$type eq 'int' ? sub { key($scope) } : (),
				sub { expression($type, $scope) });
			return $keys[-1];
		};

		push @outputs,
		  choose(
			(sub { aggregate($type, $scope) }) x 6,
			($key) x (@outputs ? 2 : 12),
			$type eq 'int' && @keys ? "GROUPING($keys[-1], $keys[0])" : ());
	}
	return {sql => 'SELECT '
		  . _select_list(@outputs)
		  . $from->{sql}
		  . _group_by(@keys)
		  . maybe(0.25, sub { _having($scope) }) };
}

# A function that tells peers apart is ordered by all that shows in the result.
sub _window_call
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
		sub { aggregate($type, $scope, "$order GROUPS 1 PRECEDING") });
}

sub _windowed
{
	my (@types) = @_;
	my $last_type = pop @types;
	my $from = _from();
	my @shown = map { expression($_, $from->{scope}) } @types;

	return {
		sql => 'SELECT '
		  . _select_list(
			@shown, _window_call($last_type, $from->{scope}, @shown))
		  . $from->{sql}
	};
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
			'(' . choose(sub { _query(@types) })->{sql} . ')'
		} 1,
		2
	};
}

# By every output, beginning with any of them.
sub _order_by
{
	my ($width, @leading) = @_;
	my $first = choose(1 .. $width);

	return ' ORDER BY ' . join ', ', @leading,
	  map { $_ . direction() } $first .. $width, 1 .. $first - 1;
}

sub _limit
{
	return
		' LIMIT '
	  . choose(3, 1, 2, 5, 10, 40, 0, '$1', 'ALL')
	  . maybe(0.3, sub { ' OFFSET ' . choose(1, 2, 7, '$1') });
}

sub _sorted
{
	my ($block, $width) = @_;
	my $sql = $block->{sql}
	  . _order_by($width,
		$block->{scope} && maybe(0.4, sub { sort_key($block->{scope}) }) || ());

	return choose(
		{ sql => $sql, is_ordered => 1 },
		(sub { { sql => $sql . _limit(), is_ordered => 1 } }) x 4,
		sub {
			return {sql => "$block->{sql} ORDER BY "
				  . choose(1 .. $width)
				  . direction()
				  . ' FETCH FIRST 3 ROWS WITH TIES' };
		});
}

sub _query
{
	my (@types) = @_;
	my $odds_of_sorting = $aliases ? 0.15 : 0.4;
	my $block = choose(
		map {
			my $function = $_;
			sub { $function->(@types) }
		} _if_room(
			(\&_plain) x 9, (\&_grouped) x 7,
			\&_distinct, \&_distinct_on,
			\&_windowed, \&_ranked,
			(\&_set_operation) x 2));

	return $block if $block->{is_finished};
	return maybe($odds_of_sorting, sub { _sorted($block, scalar @types) })
	  || $block;
}

sub _recursion
{
	my ($start, $step) = (_table(), _table());
	my $walked = [ { sql => 'w.c1', type => 'int', is_key => 1 } ];

	return sprintf 'SELECT %s::bigint c1, 0 c2 FROM %s WHERE %s UNION %s'
	  . 'SELECT %s::bigint, w.c2 + 1 FROM cte w JOIN %s ON %s WHERE w.c2 < 3',
	  key($start->{scope}), $start->{sql}, predicate($start->{scope}),
	  choose('', 'ALL '), key($step->{scope}), $step->{sql},
	  equality($step->{scope}, $walked, 1);
}

sub _with
{
	my (@types) = @_;
	my @cte_types = qw(int int);
	my $with = choose(
		(   sub {
				@cte_types = _some_types();
				return sprintf 'WITH cte AS %s(%s)',
				  choose('', 'MATERIALIZED ', 'NOT MATERIALIZED '),
				  _query(@cte_types)->{sql};
			}) x 2,
		sub { 'WITH RECURSIVE cte AS (' . _recursion() . ')' });
	my $cte = { name => 'cte', columns => _result_columns(@cte_types) };
	local @sources = (@sources, ($cte) x @sources);
	my $query = _query(@types);

	return { %$query, sql => "$with $query->{sql}" };
}

# Only here is it certain for which rows a subquery runs, and so whether one
# that finds several rows fails.
sub _unchecked_scalar
{
	my $from = _from();
	my $scope = $from->{scope};
	my $value = _subquery(choose($scope, $scope, []), \&_query, any_type());

	return {
			sql => 'SELECT '
		  . key($scope) . ', '
		  . choose($value,
			sub { 'CASE WHEN ' . predicate($scope) . " THEN $value END" })
		  . $from->{sql}
	};
}

sub _begin
{
	my (@all) = @_;

	$aliases = 0;
	$is_large = maybe(0.1, 1);
	@sources = map { $_->{is_large} ? ($_) x ($is_large ? 6 : 0) : $_ } @all;
	return;
}

sub random_query
{
	my (@all) = @_;

	_begin(@all);
	return choose(
		(sub { _query(several(4, \&any_type)) }) x 17,
		(sub { _with(several(4, \&any_type)) }) x 2,
		\&_unchecked_scalar);
}

# Several rows may match one of the target's, so the values come from that one.
sub _assignments
{
	my ($target, $scope) = @_;
	my $column =
	  choose(grep { $_->{sql} !~ /^(?:id|ref|grade|code)$/ }
		  @{ $target->{columns} });
	my $value = _output($column->{type}, $scope);

	return "$column->{sql} = "
	  . ($column->{type} eq 'int' ? "$value % 1000" : $value);
}

sub _update_or_delete
{
	my ($target) = @_;
	my $table = _aliased($target->{name}, $target->{columns});
	my $from = _joins(0.3);
	my $joined = $from->{sql}
	  . _where(
		[ map { @{ $_->{scope} } } $table, $from ],
		_link($table->{scope}, $from->{scope}));

	return choose(
		"DELETE FROM $table->{sql} USING $joined",
		(   sub {
				"UPDATE $table->{sql} SET "
				  . _assignments($target, $table->{scope})
				  . " FROM $joined";
			}) x 2);
}

# Each row of the target matches one at most, whose values it can then take.
sub _update_by_key
{
	my ($target) = @_;
	my $source = choose(grep { $_->{has_key} } @sources);
	my ($table, $from) =
	  map { _aliased($_->{name}, $_->{columns}) } $target, $source;

	return
		"UPDATE $table->{sql} SET "
	  . _assignments($target, $from->{scope})
	  . " FROM $from->{sql}"
	  . _where($from->{scope}, key($table->{scope}) . ' = t2.id');
}

sub _insert
{
	my ($target) = @_;
	my $key = choose(qw(big ref n));

	return "INSERT INTO $target->{name} AS t1 ($key, s, day) "
	  . _query(qw(int text date))->{sql};
}

# The result also has the "target".  One that is inserted into has no keys.
sub random_change
{
	my (@all) = @_;

	_begin(@all);

	my $target = choose(grep { $_->{is_table} } @sources);
	my $sql = choose(
		(sub { _update_or_delete($target) }) x 2,
		sub { _update_by_key($target) },
		$target->{has_key} ? () : (sub { _insert($target) }) x 6);

	return { sql => $sql . maybe(0.3, ' RETURNING t1.*'), target => $target };
}

1;
