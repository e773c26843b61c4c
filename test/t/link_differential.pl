# Random reads of linked tables and partitioned views, compared with one server.
#
#	DDB_SEED     the first round's seed (1)
#	DDB_ROUNDS   how many rounds, of 25 queries each (20)
#
# No answer depends on the order in which rows are read.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Flowers;
use DDB::Random qw(pick);
use Test::More;

my ($london, $taipei, $taichung, $oracle) = start_flowers();
my $session = $london->session;
my $plain = $oracle->session;

$_->sql('DELETE FROM sale WHERE id > 60') foreach $taipei, $oracle;
$_->sql(
	'DELETE FROM flower WHERE id % 4 > 1; DELETE FROM part WHERE id % 3 = 0')
  foreach $london, $oracle;

# Members that are more than a plain scan.
my $by_hand = q{CREATE VIEW by_hand AS
	SELECT id, stock, name FROM flower_100 WHERE stock > 0
	UNION ALL SELECT id, 2, name || 'x' FROM taipei.flower_200
	UNION ALL SELECT id - 100, price::int, NULL FROM taichung.flower_300};
$session->sql($by_hand);
$plain->sql($by_hand =~
	  s/(?:\w+\.)?flower_(\d)00/(SELECT * FROM flower WHERE id \/ 100 + 1 = $1) f/gr
);

# Each has two integer columns and one of text.
my %columns = (
	flower => [qw(id stock name)],
	part => [qw(id stock name)],
	by_hand => [qw(id stock name)],
	shop => [qw(id id town)],
	sale => [qw(flower shop took::text)],
	note => [qw(flower flower body)]);
my @tables;
my $aliases;

sub one_of
{
	my (@functions) = @_;

	return pick(@functions)->();
}

sub maybe
{
	my ($odds, $function) = @_;

	return rand() < $odds ? $function->() : '';
}

sub constant
{
	return pick(0, 1, 2, 3, 5, 100, 101, 149, 201, 300, int rand 300,
		'$1', '$1', '$2');
}

# A scope is a list of rows, each of which lists its three columns.
sub column
{
	my (@scope) = @_;

	return pick(@scope)->[ pick(0, 0, 1) ];
}

sub number
{
	my (@scope) = @_;
	my $column = column(@scope);

	return one_of(
		(sub { $column }) x 6,
		sub { "$column % " . pick(2, 3, 7) },
		sub { "$column + " . constant() },
		sub { "coalesce($column, " . constant() . ')' },
		sub { 'CASE WHEN ' . comparison(@scope) . " THEN $column ELSE 1 END" },
		sub { 'length(' . pick(@scope)->[2] . ')' });
}

sub string
{
	my (@scope) = @_;

	return
	  sprintf pick('%s', '%s', 'upper(%s)', q{coalesce(%s, 'f1')},
		'%s COLLATE "C"'), pick(@scope)->[2];
}

sub comparison
{
	my (@scope) = @_;
	my $operator = pick(qw(= <> < <= > >=));
	my $column = column(@scope);

	return one_of(
		(sub { number(@scope) . " $operator " . constant() }) x 3,
		sub {
			"$column $operator "
			  . constant()
			  . pick('::bigint', '::numeric', ' + 0.5', '::float8');
		},
		sub { "$column $operator " . column(@scope) },
		sub {
			"$column "
			  . pick('IS NULL', 'IS NOT NULL',
				'IS DISTINCT FROM ' . constant());
		},
		sub {
			"$column "
			  . pick('IN', 'NOT IN') . ' ('
			  . constant() . ', '
			  . pick(constant(), 5, 'NULL') . ')';
		},
		sub { string(@scope) . " $operator " . pick("'f1'", "'t1'", '$3') },
		sub { "$column > random() - 1.5" },
		sub { pick('$1', '$2') . " $operator " . constant() });
}

sub subquery_test
{
	my ($depth, @scope) = @_;
	my ($from, @inner) = from_item($depth - 1);
	my $link = column(@inner) . ' = ' . column(@scope);
	my $filter = comparison(@inner);

	return one_of(
		(   sub {
				pick('', 'NOT ')
				  . "EXISTS (SELECT FROM $from WHERE $link AND $filter)";
			}) x 2,
		sub {
			column(@scope)
			  . pick(' IN', ' NOT IN')
			  . ' (SELECT '
			  . number(@inner)
			  . " FROM $from WHERE $filter)";
		},
		sub {
			column(@scope)
			  . ' >= (SELECT '
			  . pick(qw(min max count)) . '('
			  . column(@inner)
			  . ") FROM $from WHERE "
			  . pick($link, $filter) . ')';
		});
}

sub condition
{
	my ($depth, @scope) = @_;

	return one_of(
		(sub { comparison(@scope) }) x 3,
		sub {
			'('
			  . comparison(@scope)
			  . pick(' AND ', ' OR ', ' OR NOT ')
			  . condition($depth, @scope) . ')';
		},
		(sub { subquery_test($depth, @scope) }) x ($depth > 0 ? 2 : 0));
}

sub aggregate
{
	my (@scope) = @_;

	return one_of(
		sub { 'count(*)' },
		(   sub {
				pick(qw(count sum min max avg bit_or)) . '('
				  . number(@scope) . ')';
			}) x 4,
		sub { 'count(DISTINCT ' . number(@scope) . ')' }
	) . maybe(0.25, sub { ' FILTER (WHERE ' . comparison(@scope) . ')' });
}

sub table
{
	my $table = pick(@tables);
	my $alias = 't' . ++$aliases;

	return ("$table $alias", [ map { "$alias.$_" } @{ $columns{$table} } ]);
}

sub derived_table
{
	my ($depth, @outer) = @_;
	my $alias = 't' . ++$aliases;

	return ('(' . query($depth - 1, @outer) . ") $alias (a, b, c)",
		[ map { "$alias.$_" } qw(a b c) ]);
}

sub joined_tables
{
	my ($depth) = @_;
	my ($left, @left) = from_item($depth - 1);
	my $is_lateral = rand() < 0.15;
	my ($right, @right) =
	  $is_lateral ? derived_table(1, @left) : from_item($depth - 1);
	my $join =
	  $is_lateral
	  ? pick('JOIN', 'LEFT JOIN') . ' LATERAL'
	  : pick('', '', qw(LEFT LEFT RIGHT FULL)) . ' JOIN';
	my $on =
		pick(@left)->[ pick(0, 0, 1) ] . ' = '
	  . pick(@right)->[0]
	  . maybe(0.4, sub { ' AND ' . comparison(@left, @right) });

	return ("($left $join $right ON $on)", @left, @right);
}

# Returns its SQL and its scope.
sub from_item
{
	my ($depth) = @_;

	return table() if $depth <= 0;
	return one_of(
		(\&table) x 2,
		(sub { joined_tables($depth) }) x 3,
		sub { derived_table($depth) });
}

sub grouped
{
	my ($source, @scope) = @_;
	my $key =
	  one_of((sub { number(@scope) }) x 4, sub { constant() . '::int' });
	my ($first, $text, $clause) = @{
		pick(
			[ 'count(*)::int', 'min(' . string(@scope) . ')', '' ],
			[ $key, 'max(' . string(@scope) . ')', ' GROUP BY 1' ],
			[ $key, string(@scope), pick(' GROUP BY 1, 3', ' GROUP BY 3, 1') ],
			[
				column(@scope),
				pick(@scope)->[2],
				pick(' GROUP BY 1, 3', ' GROUP BY ROLLUP (1, 3)')
			])
	};

	return
		"SELECT $first, ("
	  . aggregate(@scope)
	  . " % 1000 * 7)::int, $text $source$clause"
	  . maybe(
		0.3,
		sub {
			' HAVING '
			  . aggregate(@scope) . ' > '
			  . pick(constant(), 1, '(SELECT count(*) FROM shop)');
		});
}

sub ordering
{
	return ' ORDER BY ' . join ', ',
	  map { $_ . pick('', '', ' DESC', ' NULLS FIRST', ' DESC NULLS LAST') }
	  @{ pick([ 1, 2, 3 ], [ 2, 3, 1 ], [ 3, 1, 2 ]) };
}

sub simple_query
{
	my ($depth, @outer) = @_;
	my ($from, @scope) = from_item($depth);
	my @where = (
		(@outer ? column(@scope) . pick(' = ', ' < ') . column(@outer) : ()),
		(rand() < 0.6 ? condition($depth, @scope) : ()));
	my $source =
	  "FROM $from" . (@where ? ' WHERE ' . join ' AND ', @where : '');

	return grouped($source, @scope) if rand() < 0.35;
	return sprintf 'SELECT %s%s, %s, %s %s', pick('', '', '', 'DISTINCT '),
	  number(@scope), one_of(
		(sub { number(@scope, @outer) }) x 5,
		sub { constant() },
		sub {
			'('
			  . pick('rank()', 'count(*)')
			  . ' OVER (PARTITION BY '
			  . number(@scope)
			  . ' ORDER BY '
			  . column(@scope)
			  . '))::int';
		}),
	  string(@scope), $source;
}

sub query
{
	my ($depth, @outer) = @_;
	my $sql = simple_query($depth, @outer);

	$sql .= pick(
		' UNION ALL ',
		' UNION ALL ',
		' UNION ',
		' EXCEPT ',
		' INTERSECT ALL ')
	  . simple_query($depth - 1, @outer)
	  if rand() < 0.15;
	return $sql if rand() < 0.65;
	return
		$sql
	  . ordering()
	  . maybe(0.7, sub { ' LIMIT ' . pick(0, 1, 7, 30, '$1', '$2') })
	  . maybe(0.3, sub { ' OFFSET ' . pick(3, 3, '$2') });
}

sub settings
{
	my @settings = (
		(   map { "enable_$_ = off" }
			  qw(hashjoin mergejoin nestloop hashagg sort material seqscan memoize)
		),
		(   map { "enable_partitionwise_$_ = on" }
			  qw(join join aggregate aggregate)),
		('plan_cache_mode = force_generic_plan') x 4,
		'constraint_exclusion = ' . pick(qw(on off)),
		'join_collapse_limit = 1',
		'cpu_operator_cost = 10',
		'parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0'
	);

	return join '', map { "SET $_; " } grep { rand() < 0.15 } @settings;
}

sub compare
{
	my ($seed, $settings, $sql) = @_;
	my $prepare = "DEALLOCATE ALL; PREPARE p (int, int, text) AS $sql;";
	my $execute = sprintf 'EXECUTE p (%d, %s, %s)', pick(2, 101, 205),
	  pick(0, 1, 149, 'NULL'), pick("'f5'", 'NULL');
	my $name = "seed $seed: $settings$prepare $execute";
	my $expected = $plain->attempt("$prepare $execute");

	same_result($session->attempt("$prepare $execute"), $expected, $sql, $name)
	  or return;
	return if $expected->{sqlstate} ne '00000';
	is( $session->attempt(
				'EXPLAIN (VERBOSE, '
			  . pick('FORMAT JSON', 'COSTS OFF', 'ANALYZE')
			  . ") $execute")->{messages},
		'',
		"explained, $name");
	return;
}

my $first_seed = $ENV{DDB_SEED} // 1;

foreach my $seed ($first_seed .. $first_seed + ($ENV{DDB_ROUNDS} // 20) - 1)
{
	srand $seed;
	my $settings = settings();

	# A linked table that seems large is asked for one key at a time.
	my $rows = pick(-1, 50, 10_000_000);

	$session->sql(
		"RESET ALL; ANALYZE flower_100, part, note;
		UPDATE pg_class SET reltuples = $rows, relpages = 1 WHERE relkind = 'f'; $settings"
	);
	@tables = @{
		pick(
			[ keys %columns ], [ keys %columns ],
			[qw(shop sale)], [qw(shop sale shop sale note)],
			[qw(part flower)])
	};
	@tables = sort @tables;
	foreach (1 .. 25)
	{
		$aliases = 0;

		# After a write at a link, its scans share a cursor.
		$session->sql('BEGIN; DELETE FROM flower WHERE id IN (199, 299)')
		  if $seed % 2;
		compare($seed, $settings, query(pick(0, 1, 1, 2)));
		BAIL_OUT('the server has gone') if $session->is_closed;
		$session->sql('ROLLBACK') if $seed % 2;
	}
}

done_testing();
