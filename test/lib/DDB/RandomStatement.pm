# Random reads and writes that give an optimiser much to do.
#
# Both functions take the sources, each { name, columns, is_large, is_table,
# has_key }, and return { sql, is_ordered }.  Draw them with DDB::Choice.

package DDB::RandomStatement;

use strict;
use warnings FATAL => 'all';

use DDB::Choice;
use DDB::RandomClause;
use DDB::RandomExpression;
use DDB::RandomQuery;
use DDB::Templates;
use Exporter 'import';

our @EXPORT = qw(random_query random_change);

sub _recursion
{
	my ($start, $step) = (any_table(), any_table());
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
				@cte_types = some_types();
				return sprintf 'WITH cte AS %s(%s)',
				  choose('', 'MATERIALIZED ', 'NOT MATERIALIZED '),
				  query(@cte_types)->{sql};
			}) x 2,
		sub { 'WITH RECURSIVE cte AS (' . _recursion() . ')' });
	my $cte = { name => 'cte', columns => result_columns(@cte_types) };
	local @DDB::RandomQuery::sources = (@sources, ($cte) x @sources);
	my $query = query(@types);

	return { %$query, sql => "$with $query->{sql}" };
}

# Only here is it certain for which rows a subquery runs, and so whether one
# that finds several rows fails.
sub _unchecked_scalar
{
	my $from = from_clause();
	my $scope = $from->{scope};
	my $value = subquery(choose($scope, $scope, []), \&query, any_type());

	return {
			sql => 'SELECT '
		  . key($scope) . ', '
		  . choose($value,
			sub { 'CASE WHEN ' . predicate($scope) . " THEN $value END" })
		  . $from->{sql}
	};
}

sub _table_of_size
{
	my ($wants_large) = @_;
	local @DDB::RandomQuery::sources =
	  grep { !$_->{is_large} == !$wants_large } @sources;

	return any_table();
}

sub _join_kind
{
	return choose('', '', 'LEFT ', 'RIGHT ', 'FULL ') . 'JOIN';
}

# Both sides' text is needed, and may be more than is expected, or sent at once.
sub _wide_join
{
	my ($one, $other) = (_table_of_size(1), _table_of_size(1));

	return {sql => 'SELECT count(*), sum(hashtext(concat(t1.s, t2.s)))'
		  . " FROM $one->{sql} "
		  . _join_kind()
		  . " $other->{sql} ON "
		  . join(' = ', map { "$_." . choose(qw(id ref big)) } qw(t1 t2))
		  . maybe(0.6, ' AND t2.id % 1 = 0 AND t2.id + 0 = t2.id') };
}

# The large table has few groups, which are best made before the join.
sub _star_join
{
	my ($large, $small) = (_table_of_size(1), _table_of_size(0));
	my $group =
	  expression(any_type(), choose($small->{scope}, $large->{scope}));

	return {
		sql => 'SELECT '
		  . join(', ',
			$group, several(2, sub { aggregate(any_type(), $large->{scope}) }))
		  . " FROM $large->{sql} "
		  . _join_kind()
		  . " $small->{sql} ON "
		  . choose(qw(t1.n t1.grade)) . ' = '
		  . column('int', $small->{scope})
		  . where_clause($large->{scope})
		  . group_by($group)
	};
}

sub _locking
{
	my ($one, $other) = (any_table(), any_table());
	my $scope = [ map { @{ $_->{scope} } } $one, $other ];

	return {
		sql => 'SELECT '
		  . select_list(outputs($scope, some_types()))
		  . " FROM $one->{sql}, $other->{sql}"
		  . where_clause($scope, join_condition($one->{scope}, $other->{scope}))
		  . choose(' FOR UPDATE OF t1', ' FOR SHARE'),
		locks_rows => 1
	};
}

sub _merged_columns
{
	my ($one, $other) = (any_table(), any_table());
	my $column = choose(qw(id ref big));

	return {sql => "SELECT $column, count(*), "
		  . aggregate(any_type(), $other->{scope})
		  . " FROM $one->{sql} "
		  . _join_kind()
		  . " $other->{sql} USING ($column)"
		  . where_clause($one->{scope})
		  . ' GROUP BY 1' };
}

sub _from_template
{
	my $template = choose(templates());
	my @small = grep { !$_->{is_large} } @sources;
	my $sql = $template =~ s/\b[ABC]\b/choose(@small)->{name}/ger;

	return {
		sql => $sql =~ s/\bKEY\b/choose(qw(id ref id ref big))/ger,
		locks_rows => scalar $template =~ / FOR (?:UPDATE|SHARE)/,
		is_ordered => scalar $template =~ /ORDER BY (?:[^()]|\([^()]*\))*$/
	};
}

sub random_query
{
	my (@all) = @_;

	begin_statement(@all);
	return choose(
		(sub { query(several(4, \&any_type)) }) x 34,
		(sub { _with(several(4, \&any_type)) }) x 4,
		(\&_unchecked_scalar) x 2,
		(\&_from_template) x 10,
		\&_locking,
		\&_merged_columns,
		(\&_wide_join, \&_star_join, \&_star_join) x ($is_large ? 8 : 0));
}

# Several rows may match one of the target's, so the values come from that one.
sub _assignments
{
	my ($target, $scope) = @_;
	my $column =
	  choose(grep { $_->{sql} !~ /^(?:id|ref|grade|code)$/ }
		  @{ $target->{columns} });
	my $value = output($column->{type}, $scope);

	return "$column->{sql} = "
	  . ($column->{type} eq 'int' ? "$value % 1000" : $value);
}

sub _update_or_delete
{
	my ($target) = @_;
	my $table = aliased($target->{name}, $target->{columns});
	my $from = joins(0.3);
	my $joined = $from->{sql}
	  . where_clause(
		[ map { @{ $_->{scope} } } $table, $from ],
		join_condition($table->{scope}, $from->{scope}));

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
	  map { aliased($_->{name}, $_->{columns}) } $target, $source;

	return
		"UPDATE $table->{sql} SET "
	  . _assignments($target, $from->{scope})
	  . " FROM $from->{sql}"
	  . where_clause($from->{scope}, key($table->{scope}) . ' = t2.id');
}

sub _merge
{
	my ($target) = @_;
	my $source = choose(grep { $_->{has_key} } @sources);
	my ($table, $from) =
	  map { aliased($_->{name}, $_->{columns}) } $target, $source;
	my $both = [ map { @{ $_->{scope} } } $table, $from ];

	return
		"MERGE INTO $table->{sql} USING $from->{sql} ON "
	  . key($table->{scope})
	  . ' = t2.id'
	  . maybe(0.3, sub { ' AND ' . predicate($both) })
	  . maybe(0.3,
		sub { ' WHEN MATCHED AND ' . predicate($both) . ' THEN DELETE' })
	  . ' WHEN MATCHED THEN UPDATE SET '
	  . _assignments($target, $both)
	  . maybe(
		0.7,
		' WHEN NOT MATCHED THEN INSERT (id, n, s) VALUES (-t2.id, t2.n, t2.s)');
}

sub _upsert
{
	my ($target) = @_;
	my $table = aliased($target->{name}, $target->{columns});
	my $rows = query('int')->{sql};

	return
		"INSERT INTO $target->{name} AS t1 (id, n) SELECT c1 % 40, count(*)"
	  . " FROM ($rows) r WHERE c1 IS NOT NULL GROUP BY 1 ON CONFLICT (id) DO "
	  . choose(
		'NOTHING',
		'UPDATE SET n = excluded.n',
		sub { 'UPDATE SET ' . _assignments($target, $table->{scope}) });
}

sub _insert
{
	my ($target) = @_;
	my $key = choose(qw(big ref n));

	my $rows = query(qw(int text date))->{sql};

	return "INSERT INTO $target->{name} AS t1 ($key, s, day) "
	  . ($key eq 'big' ? $rows : "SELECT c1 % 1000, c2, c3 FROM ($rows) r");
}

# The new rows may belong where their sources are.
sub _insert_beside
{
	my ($target) = @_;
	my $from = from_clause();
	my @ids = grep { /\.id$/ } map { $_->{sql} } @{ $from->{scope} };

	return _insert($target) unless @ids;

	my $key = choose(@ids);

	return
		"INSERT INTO $target->{name} AS t1 (id, ref, big, n) SELECT "
	  . join(', ', map { choose(($key) x 5, "$key + 1", 'NULL::int') } 1 .. 3)
	  . ', '
	  . choose(
		("1$from->{sql}") x 3,
		"count(*)$from->{sql} GROUP BY $key",
		"rank() OVER (ORDER BY $key)$from->{sql}");
}

# The rest of the statement must see the tables as they were.
sub _read_after
{
	my ($sql, $target) = @_;
	my $changed = aliased('changed', $target->{columns});
	my $other = any_table();

	return
		"WITH changed AS ($sql RETURNING t1.*) SELECT count(*), "
	  . aggregate(any_type(), $other->{scope})
	  . " FROM $changed->{sql} "
	  . _join_kind()
	  . " $other->{sql} ON "
	  . key($changed->{scope}) . ' = '
	  . key($other->{scope});
}

# The result also has the "target".
sub random_change
{
	my (@all) = @_;

	begin_statement(@all);

	my $target = choose(grep { $_->{is_table} } @sources);
	my $sql = choose(
		(sub { _update_or_delete($target) }) x 2,
		sub { _update_by_key($target) },
		sub { _merge($target) },
		$target->{has_key}
		? sub { _upsert($target) }
		: (sub { _insert($target) }, (sub { _insert_beside($target) }) x 2) x 3
	);

	return { sql => $sql, target => $target } if $sql =~ /^MERGE/;
	return {
		sql => choose(
			($sql) x 5,
			("$sql RETURNING t1.*") x 2,
			sub { _read_after($sql, $target) }),
		target => $target
	};
}

1;
