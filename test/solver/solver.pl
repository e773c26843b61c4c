# Tests the predicate solver: random expressions against brute force, then
# chosen cases.  Also tests the allocator against brute force.  DDB_SEED picks
# other expressions and problems, and DDB_TABLES more of them.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib $FindBin::RealBin;

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use RandomPredicates;
use Test::More;

my $seed = $ENV{DDB_SEED} // 1;
my $tables = $ENV{DDB_TABLES} // 200;

my $server = PostgreSQL::Test::Cluster->new('solver');
$server->init(extra => [ '--locale=C', '--encoding=UTF8' ]);
$server->append_conf(
	'postgresql.conf', q{
	timezone = 'America/Los_Angeles'
	log_statement = none
	jit = off
});
$server->start;
$server->safe_psql('postgres',
	"\\set module '$ENV{DDB_SOLVER_MODULE}'\n"
	  . slurp_file("$FindBin::RealBin/probe.sql"));

my $has_icu = $server->safe_psql('postgres',
	"SELECT count(*) FROM pg_collation WHERE collname = 'en-x-icu'");
$server->safe_psql(
	'postgres', q{
	CREATE COLLATION english (provider = icu, locale = 'en');
	CREATE COLLATION caseless (provider = icu, locale = 'en-u-ks-level2', deterministic = false);
}) if $has_icu;

sub literal
{
	my ($text) = @_;
	return defined $text ? "\$t\$$text\$t\$" : 'NULL';
}

sub text_array
{
	my (@items) = @_;
	return 'ARRAY[' . join(', ', map { literal($_) } @items) . ']::text[]';
}

sub prune_check
{
	my ($plain, $clause, $generic, @parameters) = @_;

	return sprintf
	  "check_prune('t', %s, %s, solver_prune(%s), solver_run(%s, %s))",
	  literal($clause), $plain, literal($clause), literal($generic),
	  join(', ', @parameters, 0);
}

sub layout_checks
{
	my ($random, $context) = @_;
	my $plain = rand() < 0.4 ? 'true' : 'false';
	my $predicates = text_array($random->layout($plain eq 'true'));
	my @checks = (
		"check_match('t')",
		"check_overlap('t', $predicates, $plain)",
		(map { "check_determined('t', '{$_}')" } 'a', 'a,b', 'a,b,c'),
		map { prune_check($plain, $random->clause) } 1 .. 20);

	return (
		"SELECT 'UPDATE t SET matches = ' || matches_sql($predicates) \\gexec",
		"SELECT FROM solver_build('t', $predicates);",
		"SELECT problem || ' for ' || ($predicates)::text || $context FROM ("
		  . join(' UNION ALL ', map { "SELECT $_" } @checks)
		  . ') checks (problem);');
}

sub test_random_expressions
{
	my @script;

	srand $seed;
	foreach (1 .. $tables)
	{
		my $random = RandomPredicates->new($has_icu);
		my $table = $random->table_sql('t');
		my $context = literal($table =~ s/^[^(]*(.*?);.*/ over $1/r);

		push @script, $table,
		  (map { layout_checks($random, $context) } 1 .. 5), 'DROP TABLE t;';
	}

	my @problems = split /\n/,
	  $server->safe_psql('postgres', join "\n", @script);

	foreach my $property (qw(sound precise match overlap determined))
	{
		my @found = sort { length $a <=> length $b }
		  grep { /^$property:/ } @problems;

		is(scalar @found, 0, "$property, with seed $seed")
		  or diag(join "\n", splice @found, 0, 3);
	}
	return;
}

# Each statement of cases.sql that returns something is followed by "-- result".
sub test_chosen_cases
{
	my $script = slurp_file("$FindBin::RealBin/cases.sql");
	my @cases = $script =~ /^(.*); +-- (.*)$/mg;
	my @results = grep { length } split /\n/,
	  $server->safe_psql('postgres', $script);

	while (my ($statement, $expected) = splice @cases, 0, 2)
	{
		is(shift @results, $expected, $statement);
	}
	is_deeply(\@results, [], 'every result was expected');
	return;
}

sub test_unproven_not_null
{
	my $kept = $server->safe_psql(
		'postgres', q{
		CREATE TABLE unproven (id int);
		ALTER TABLE unproven ADD NOT NULL id NOT VALID;
		SELECT solver_prune('true') FROM solver_build('unproven', '{id IS NULL}');
	});

	is($kept, '{0}', 'a NOT VALID constraint does not rule out NULL');
	return;
}

sub test_allocation
{
	my ($solvable, $worst) = split /\|/, $server->safe_psql(
		'postgres', "SELECT count(ratio), max(ratio)
		FROM generate_series(1, $tables) n, allocation_ratio($seed * 100000 + n) ratio"
	);

	cmp_ok(
		$solvable, '>',
		$tables / 2,
		'most allocation problems can be solved');
	cmp_ok($worst, '<=', 1.05,
		"the allocator's worst cost is $worst of an exhaustive search's");
	return;
}

test_allocation();
test_random_expressions();
test_chosen_cases();
test_unproven_not_null() if $server->pg_version >= 18;
done_testing();
