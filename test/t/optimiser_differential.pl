# Random queries over random layouts, compared with one plain server under every
# join strategy.  A difference is shrunk before it is shown.
#
#	DDB_SEED      the first round's seed (1); a failure names its own
#	DDB_ROUNDS    how many seeds to try, each with its own tables (10)
#	DDB_QUERIES   in a round (200)
#	DDB_QUERY     the number of the only one to run

use strict;
use warnings FATAL => 'all';

use DDB::Choice;
use DDB::Client;
use DDB::Federation;
use DDB::Random qw(pick);
use DDB::RandomCase;
use DDB::RandomTables;
use List::Util qw(first min sum);
use Test::More;

my ($oracle, @sites) = start_random_federation();
my @strategies = strategies($sites[0]);

# A query that the oracle expects to cost more than this is left out.
my $greatest_cost = 5000;

# Errors that are the generator's fault.
my $invalid = qr/^(?:0A|22|42(?!501))/;

# What shows in a plan that a part of the optimiser is at work.
my %features = (
	'join at the sites' => qr/SQL: SELECT .* JOIN (?!input)/,
	'full join at the sites' => qr/SQL: .* FULL JOIN /,
	'anti join at the sites' => qr/SQL: .*NOT \(EXISTS/,
	'groups at the sites' => qr/SQL: .* GROUP BY /,
	'groups before a join' =>
	  qr/(?:sum|min|max)\(\((?:count|sum|min|max)\(.*\n(?: *[A-Z].*\n)* *->  Hash .*Join/,
	'window at the sites' => qr/SQL: .* OVER /,
	'filter on a window' => qr/SQL: .* OVER .*\) part.* WHERE/,
	'limit at the sites' => qr/SQL: .* LIMIT /,
	'write with a join' => qr/SQL: (?:UPDATE .* FROM|DELETE .* USING) /,
	'insert at the sites' => qr/SQL: INSERT .* SELECT /,
	'copies left out' => qr/SQL: .*row_home/,
	'derived copies left out' =>
	  qr/SQL: .*EXISTS \(SELECT FROM [^()]* WHERE .*row_home/,
	input => qr/send the inputs/,
	'large input' => qr/send the inputs.*\n(?: *[A-Z].*\n)*?.* bytes=\d{7}/,
	'direct input' => qr/From \w+ to \w+: rows/,
	keys => qr/Filtered By: keys/,
	'Bloom filter of rows' => qr/other side's rows\n *Filtered By: Bloom/,
	'Bloom filter of sites' => qr/other side's sites\n *Filtered By: Bloom/,
	merge => qr/Merges Sorted Rows/,
	'kept rows' => qr/Kept After Runs/,
	spill => qr/Batches: (?!1 )\d|Disk/,
	'new plan for a large input' => qr/Again As: an input/,
	'new plan for a lost site' => qr/Again As: a site/);

# Only longer runs are sure to reach these.
my $rare =
  qr/large|lost|insert|anti|full|with a join|before a join|on a window/;
my %reached = map { $_ => 0 } keys %features;

my $queries = $ENV{DDB_QUERIES} // 200;
my @numbers = $ENV{DDB_QUERY} || (1 .. $queries);
my %counts;

# A place is a site with a connection to it, and another to the oracle.  Local
# tables have the same names at each place, and other rows.
sub connect_place
{
	my ($place) = @_;
	my ($memo, $scratch) = @{ $place->{local_tables} };
	my $grant = 'GRANT SELECT ON memo, scratch TO clerk';

	$place->{client} = DDB::Client->new($place->{site});
	$place->{client}->sql(
		"DROP TABLE IF EXISTS memo; CREATE TABLE $memo; CREATE TEMP TABLE $scratch; $grant"
	);
	$place->{oracle} = DDB::Client->new($oracle);
	$place->{oracle}->sql(
		"CREATE TEMP TABLE $memo; CREATE TEMP TABLE $scratch; $grant; ANALYZE memo, scratch"
	);
	return $place;
}

sub set_up
{
	my $tables = create_random_tables($oracle, @sites);
	my (@places, @local_sources);

	foreach my $site (@sites)
	{
		my %place = (site => $site);

		($local_sources[$_], $place{local_tables}[$_]) =
		  random_local_table((qw(memo scratch))[$_])
		  foreach 0, 1;
		push @places, connect_place(\%place);
	}
	return {
		%$tables,
		sources => [ (@{ $tables->{sources} }) x 2, @local_sources ],
		places => \@places
	};
}

sub result_text
{
	my ($client, $sql, $is_ordered) = @_;
	my @rows = map {
		join '|',
		  map { $_ // 'NULL' }
		  @$_
	} $client->sql($sql);

	return join "\n", ($is_ordered ? @rows : sort @rows),
	  '(' . $client->count . ')';
}

# Returns { text }, with "sqlstate" and "message" after an error.
sub attempt
{
	my ($client, $settings, $is_ordered, @steps) = @_;
	my @results;
	my $ok = eval {
		$client->sql(
			"RESET ALL; RESET ROLE; CLOSE ALL; DEALLOCATE ALL; $settings");
		push @results, result_text($client, $_, $is_ordered) foreach @steps;
		1;
	};
	my %error = $ok ? () : %{$@};

	$client->roll_back;
	return { %error, text => join "\n", @results, $error{sqlstate} // () };
}

sub plan_of
{
	my ($client, $case, $settings, $options) = @_;

	return attempt(
		$client, $case->{session} . $settings,
		1, "EXPLAIN $options $case->{explain}")->{text};
}

# Nothing if the case is too much work.  The cost alone would decide alike on every
# machine, but it misses some.
sub expected_result
{
	my ($case) = @_;
	my $client = $case->{place}{oracle};
	my $plan = plan_of($client, $case, '', '');

	return if grep { $_ > $greatest_cost } $plan =~ /\.\.(\d+)/g;

	my $result =
	  attempt($client, "$case->{session} SET statement_timeout = 100",
		$case->{is_ordered}, @{ $case->{steps} });

	return
	  if $result->{text} =~ /^57014\z/m || length $result->{text} > 200_000;
	return $result;
}

sub revive_sites
{
	my ($round) = @_;

	return unless grep { $_->revive } map { $_->{site} } @{ $round->{places} };
	connect_place($_) foreach @{ $round->{places} };
	return;
}

# Nothing if the site agrees with the oracle.
sub difference
{
	my ($round, $case, $strategy, $expected) = @_;
	my @steps = @{ $case->{steps} };

	$steps[-1] = "SELECT * FROM ddb.verify('$case->{verify}'); $steps[-1]"
	  if $case->{verify};

	my $got = attempt(
		$case->{place}{client},
		"$case->{session} $case->{settings} $strategy",
		$case->{is_ordered}, @steps);

	return if $got->{text} eq $expected->{text};
	return if $round->{lost} && ($got->{sqlstate} // '') =~ /^08/;
	revive_sites($round);
	return { case => $case, got => $got, expected => $expected };
}

sub case_text
{
	my ($case) = @_;

	return join '', map { "$_\n" } "$case->{session}$case->{settings}" || (),
	  map { "$_;" } @{ $case->{steps} };
}

# Keeps to differences of the same kind, so as not to slip to another fault.
sub smallest_difference
{
	my ($round, $choices, $strategy, $found) = @_;
	my $kind = $found->{got}{sqlstate} // '';

	shrink(
		sub { random_case($round) },
		$choices,
		sub { length case_text(@_) },
		sub {
			my ($case) = @_;
			my $expected = expected_result($case) or return 0;
			my $smaller = difference($round, $case, $strategy, $expected);

			return 0 if !$smaller || ($smaller->{got}{sqlstate} // '') ne $kind;
			return $found = $smaller;
		});
	return $found;
}

# Up to 15 lines, from just before the first that the other result lacks.
sub excerpt
{
	my ($result, $other) = @_;
	my @lines = split /\n/, $result->{text}, -1;
	my @others = split /\n/, $other->{text}, -1;
	my $start =
	  (first { $_ > $#others || $lines[$_] ne $others[$_] } 0 .. $#lines) // 0;

	$start -= min($start, 3);
	return join "\n", @lines . ' lines, from line ' . ($start + 1) . ':',
	  @lines[ $start .. min($#lines, $start + 14) ], $result->{message} // ();
}

sub report
{
	my ($round, $strategy, $found) = @_;
	my ($case, $got, $expected) = @$found{qw(case got expected)};
	my $plan = plan_of(
		$case->{place}{client},
		$case,
		"$case->{settings} $strategy",
		'(VERBOSE, COSTS OFF)');

	revive_sites($round);
	return join "\n", '== layout, made at ' . $round->{site}->name,
	  @{ $round->{layouts} },
	  '== at '
	  . $case->{place}{site}->name
	  . ($round->{lost} ? ', without ' . $round->{lost}->name : ''),
	  "$strategy;", case_text($case),
	  '== got ' . excerpt($got, $expected),
	  '== expected ' . excerpt($expected, $got), '== plan', $plan;
}

# Passes over most cases that find no rows, since they show little.
sub worthwhile_case
{
	my ($round) = @_;
	my ($case, $choices) = generate(sub { random_case($round) });
	my $expected = expected_result($case);
	my $is_empty = $expected && $expected->{text} =~ /\A(?:\(0?\)\n?)+\z/;

	return worthwhile_case($round) if !$expected || $is_empty && rand() < 0.7;
	$counts{ $expected->{sqlstate} // ($is_empty ? 'no rows' : 'rows') }++;
	return $case, $choices, $expected;
}

sub note_features
{
	my ($case, $strategy) = @_;
	my $plan = plan_of(
		$case->{place}{client},
		$case,
		"$case->{settings} $strategy; BEGIN",
		'(ANALYZE, VERBOSE, TIMING OFF)');

	$reached{$_}++ foreach grep { $plan =~ $features{$_} } keys %features;
	return;
}

# Returns the report of a difference, if there is one.
sub check_case
{
	my ($round) = @_;
	my ($case, $choices, $expected) = worthwhile_case($round);

	note "$expected->{message}: $case->{explain}"
	  if ($expected->{sqlstate} // '') =~ $invalid;
	foreach my $strategy (@strategies)
	{
		my $found = difference($round, $case, $strategy, $expected) or next;

		return report($round, $strategy,
			smallest_difference($round, $choices, $strategy, $found));
	}
	note_features($case, pick(@strategies));
	note_features($case, '')
	  if $round->{lost} || $case->{explain} =~ /\b(?:visit|click)\b/;
	return;
}

# Whatever the other sites then answer must still be right.
sub lose_site
{
	my ($round) = @_;

	$round->{lost} = pop(@{ $round->{places} })->{site};
	$round->{lost}->stop;
	return;
}

sub play
{
	my ($seed) = @_;

	srand $seed;

	my $round = set_up();
	my $differences = 0;

	foreach my $number (@numbers)
	{
		lose_site($round) if $number > 0.9 * $queries && !$round->{lost};
		srand $seed * 100_000 + $number;

		my $report = check_case($round) or next;

		diag "DDB_SEED=$seed DDB_ROUNDS=1 DDB_QUERY=$number\n$report";
		last if ++$differences == 3;
	}
	is($differences, 0, "seed $seed: the answers are one server's")
	  or note join ";\n", @{ $round->{script} }, '';
	$round->{lost}->start if $round->{lost};
	on_both($round->{site}, $round->{clean_up});
	return;
}

my $first_seed = $ENV{DDB_SEED} || 1;

play($_) foreach $first_seed .. $first_seed + ($ENV{DDB_ROUNDS} // 10) - 1;

note 'cases by outcome: ' . join ', ',
  map { "$_: $counts{$_}" } sort keys %counts;
note 'features in a sample of plans: ' . join ', ',
  map { "$_: $reached{$_}" } sort keys %reached;
ok(!grep({ $_ =~ $invalid } keys %counts), 'the queries are valid');
is(join(', ', grep { !$reached{$_} && !/$rare/ } sort keys %reached),
	'', 'the queries reach each part of the optimiser')
  if sum(values %counts) >= 2000;
has_clean_log($_) foreach @sites;

done_testing();
