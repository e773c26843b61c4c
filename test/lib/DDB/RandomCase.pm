# Ways to run a random statement.  random_case takes { sources, places }, draws
# with DDB::Choice, and returns:
#
#	steps       SQL, each with a result to compare
#	is_ordered  whether the order of their rows counts
#	explain     its main statement
#	verify      the table that it changes, if any; its transaction stays open
#	place       one of those given
#	session     SQL that affects the results
#	settings    SQL that must not

package DDB::RandomCase;

use strict;
use warnings FATAL => 'all';

use DDB::Choice;
use DDB::RandomStatement;
use Exporter 'import';

our @EXPORT = qw(random_case);

sub _arguments
{
	return choose(2, 0, 1, 5, 12, 25, 'NULL'), choose(q{'a'}, q{'bb'}, 'NULL');
}

sub _with_arguments
{
	my ($sql) = @_;
	my ($number, $text) = _arguments();

	return $sql =~ s/\$1/($number + 0)/gr =~ s/\$2/${text}::text/gr;
}

sub _plain_case
{
	my ($query) = @_;
	my $sql = _with_arguments($query->{sql});

	return { %$query, steps => [$sql], explain => $sql };
}

# From the sixth run on, the plan may be one that is kept.
sub _prepared_case
{
	my ($query) = @_;
	my ($mode, $runs) = @{ choose([ 'force_generic_plan', 3 ], [ 'auto', 7 ]) };

	return {
		%{ _plain_case($query) },
		steps => [
			"SET plan_cache_mode = $mode; PREPARE q (int, text) AS $query->{sql}",
			map { sprintf 'EXECUTE q (%s, %s)', _arguments() } 1 .. $runs
		]
	};
}

sub _function_case
{
	my ($query) = @_;
	my $body =
	  "DECLARE result record; BEGIN FOR result IN $query->{sql} LOOP RETURN NEXT result::text; END LOOP; END";

	return {
		%{ _plain_case($query) },
		steps => [
			'BEGIN; SET plan_cache_mode = '
			  . choose('auto', 'force_generic_plan')
			  . "; CREATE FUNCTION pg_temp.f(int, text) RETURNS SETOF text LANGUAGE plpgsql AS \$f\$$body\$f\$",
			map { sprintf 'SELECT pg_temp.f(%s, %s)', _arguments() } 1,
			2
		]
	};
}

sub _cursor_case
{
	my ($query) = @_;
	my $case = _plain_case($query);
	my $sql = $case->{explain};
	my $fetches = 'FETCH 1 c; FETCH 3 c; FETCH ALL c';

	return $case if $query->{locks_rows};

	return {
		%$case,
		steps => choose(
			["BEGIN; DECLARE c CURSOR FOR $sql; $fetches"],
			[
				"BEGIN; DECLARE c SCROLL CURSOR FOR $sql; MOVE 2 c; MOVE ABSOLUTE 0 c; $fetches"
			],
			[ "DECLARE c CURSOR WITH HOLD FOR $sql", $fetches ],
			[
				"BEGIN; DECLARE c CURSOR FOR $sql; DECLARE d CURSOR FOR $sql; MOVE 1 d; $fetches"
			])
	};
}

sub _change_case
{
	my ($change, $query) = @_;
	my $sql = _with_arguments($change->{sql});
	my $table = $change->{target}{name};

	return {
		steps => [
			"BEGIN; $sql",
			maybe(0.3, sub { _with_arguments($query->()->{sql}) }) || (),
			'RESET ROLE',
			$change->{target}{is_large}
			? "SELECT count(*), sum(hashtext(t::text)) FROM $table t"
			: "TABLE $table"
		],
		explain => $sql,
		verify => $table
	};
}

sub random_case
{
	my ($round) = @_;
	my @sources = @{ $round->{sources} };
	my $query = sub { random_query(@sources) };
	my $case = choose(
		(sub { _plain_case($query->()) }) x 20,
		sub { _prepared_case($query->()) },
		sub { _function_case($query->()) },
		(sub { _cursor_case($query->()) }) x 2,
		(sub { _change_case(random_change(@sources), $query) }) x 3);

	$case->{place} = choose(@{ $round->{places} });
	$case->{session} = maybe(0.15, 'SET ROLE clerk;')
	  . maybe(0.1, q{SET timezone = 'Asia/Tokyo'; SET datestyle = 'German';});
	$case->{settings} = join '', maybe(0.3, q{SET work_mem = '64kB';}), maybe(
		0.1,
		sub {
			q{SET default_transaction_isolation = '}
			  . choose('repeatable read', 'serializable') . q{';};
		}),
	  maybe(0.08, 'SET geqo_threshold = 2; SET geqo_effort = 1;'),
	  maybe(0.05, 'SET join_collapse_limit = 1; SET from_collapse_limit = 1;'),
	  maybe(
		0.01,
		'SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0;'
	  ),
	  map { maybe(0.08, "SET enable_$_ = off;") }
	  qw(hashjoin mergejoin nestloop hashagg sort material seqscan);
	return $case;
}

1;
