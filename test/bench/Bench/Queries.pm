# The 22 TPC-H-shaped queries, through the relay and with no parallel workers.
#
# An outcome has seconds, bytes and trips, or else a failure in a word and its
# reason.  A result has a query's number, its count of rows, and the outcomes
# by contender's name.

package Bench::Queries;

use strict;
use warnings FATAL => 'all';

use Bench::Chart;
use Bench::Contenders;
use Bench::Report;
use Bench::Settings;
use Bench::Warehouse;
use List::Util qw(first max reduce sum0);
use PostgreSQL::Test::Utils;

my $clients = setting('CLIENTS');
my $are_ours = !-f 'tpch/queries.sql';
my $long = 2;    # seconds, after which warming up makes little difference

sub _read_queries
{
	my $text =
	  slurp_file(($are_ours ? 'test/bench/' : '') . 'tpch/queries.sql');
	my @statements = $text =~ s/^\s*--.*//gmr =~ /\s*(.+?;)\s*$/gms;
	my @numbers = split /[\s,]+/, $ENV{QUERIES} // '';

	return map {
		die "there is no query $_\n" unless /^[1-9]\d*\z/ && $_ <= @statements;
		+{ number => $_, sql => $statements[ $_ - 1 ] }
	} @numbers ? @numbers : 1 .. @statements;
}

# A quotient may be carried to more or fewer places, and others' queries may
# leave ties in any order.
sub _answer
{
	my (@rows) = @_;

	s/(\d+\.\d{7,})/sprintf '%.10g', $1/ge foreach @rows;
	return [ $are_ours ? @rows : sort @rows ];
}

# The first answer ever, which is the plain server's, is the right one.
sub _check_answer
{
	my ($contender, $query, @rows) = @_;
	my $got = _answer(@rows);
	my $expected = $query->{answer} //= $got;

	check(
		$contender,
		"query $query->{number}",
		$got->[$_] // 'no row',
		$expected->[$_] // 'no row') foreach 0 .. max($#$got, $#$expected);
	return;
}

sub _sessions
{
	my ($contender) = @_;
	my $limit = int(setting('QUERY_LIMIT') * 1000);

	$contender->{sessions} //=
	  [ map { $contender->origin->session } 1 .. $clients ];
	$_->sql("SET statement_timeout = $limit;\n\\timing on")
	  foreach @{ $contender->{sessions} };
	return @{ $contender->{sessions} };
}

# What is left of a failed query must not slow the next.
sub _abandon_sessions
{
	my ($contender) = @_;

	delete $contender->{sessions};
	return $contender->at_each_server(
		q{SELECT pg_cancel_backend(pid) FROM pg_stat_activity
		WHERE backend_type = 'client backend' AND state = 'active' AND pid <> pg_backend_pid()}
	);
}

sub _failure
{
	my ($result) = @_;
	my %words = ('57014' => 'timed out', '0A000' => 'refused');
	my ($reason) = $result->{messages} =~ /(?:ERROR|FATAL):  (.*)/;

	return {
		failure => $words{ $result->{sqlstate} } // 'failed',
		reason => $reason // 'the connection was lost'
	};
}

# All clients run the query at once.
sub _run
{
	my ($contender, $query) = @_;
	my @sessions = _sessions($contender);

	$contender->traffic;
	$_->start($query->{sql}) foreach @sessions;
	my @results = map { $_->finish } @sessions;
	my $outcome = $contender->traffic;

	if (my $failed = first { $_->{sqlstate} ne '00000' } @results)
	{
		_abandon_sessions($contender);
		return _failure($failed);
	}
	$outcome->{bytes} /= $clients;
	$outcome->{seconds} =
	  median(map { pop(@{ $_->{rows} }) =~ /^Time: (\S+) ms/ } @results) / 1000;
	_check_answer($contender, $query, @{ $_->{rows} }) foreach @results;
	return $outcome;
}

sub _median_outcome
{
	my (@outcomes) = @_;
	my %median;

	return $_ foreach grep { $_->{failure} } @outcomes;
	foreach my $figure (qw(seconds bytes trips))
	{
		$median{$figure} = median(map { $_->{$figure} } @outcomes);
	}
	return \%median;
}

# A first run that is long, or fails, is also the last.
sub _measure
{
	my ($query, $plain, @others) = @_;
	my %outcomes = ($plain->name => _run($plain, $query));
	my $reason = $outcomes{ $plain->name }{reason};

	die "one server cannot answer query $query->{number}: $reason\n" if $reason;
	$outcomes{ $_->name } = _run($_, $query) foreach @others;

	my $turns = take_turns(
		setting('QUERY_ROUNDS'),
		sub { _run(@_, $query) },
		grep { ($outcomes{ $_->name }{seconds} // $long) < $long } $plain,
		@others);
	$outcomes{$_} = _median_outcome(@{ $turns->{$_} }) foreach keys %$turns;
	$outcomes{'better peer'} =
	  reduce { $b->{seconds} < $a->{seconds} ? $b : $a }
	  grep { $_ && !$_->{failure} } @outcomes{qw(postgres_fdw Citus)};
	return {
		number => $query->{number},
		rows => scalar @{ $query->{answer} },
		outcomes => \%outcomes
	};
}

sub _ratio
{
	my ($ours, $theirs) = @_;

	return defined $ours && $theirs ? $ours / $theirs : undef;
}

sub _print_times
{
	my ($result, @names) = @_;
	my $outcomes = $result->{outcomes};
	my @ratios = map { _ratio($outcomes->{ddb}{seconds}, $_ && $_->{seconds}) }
	  $outcomes->{'one server'}, $outcomes->{'better peer'};

	return row(
		'%.0f',
		"query $result->{number}, rows: $result->{rows}",
		(map { $_->{failure} // $_->{seconds} * 1000 } @$outcomes{@names}),
		map { $_ && sprintf '%.2f x', $_ } @ratios);
}

sub _print_traffic
{
	my ($results, @names) = @_;

	heading('Round trips (kB)', @names);
	foreach my $result (@$results)
	{
		row('%s',
			"query $result->{number}",
			map {
				$_->{failure} // sprintf '%d (%.0f)', $_->{trips},
				  $_->{bytes} / 1000
			} @{ $result->{outcomes} }{@names});
	}
	foreach my $name (@names)
	{
		remark("$name, query $_->{number}: $_->{outcomes}{$name}{reason}")
		  foreach
		  grep { ($_->{outcomes}{$name}{failure} // '') =~ /refused|failed/ }
		  @$results;
	}
	return;
}

sub _totals
{
	my ($results, $name) = @_;
	my @answered =
	  grep { $_ && !$_->{failure} } map { $_->{outcomes}{$name} } @$results;

	return {
		answered => scalar @answered,
		seconds => sum0(map { $_->{seconds} } @answered),
		megabytes => sum0(map { $_->{bytes} } @answered) / 1e6,
		trips => sum0(map { $_->{trips} } @answered)
	};
}

# "targets" takes the totals by name, and returns the most that ddb may have of
# some figures, with that in words.  A total with a query left out meets none.
sub _print_totals
{
	my ($results, $targets, @names) = @_;
	my %totals = map { $_ => _totals($results, $_) } @names;
	my %target = $targets->(\%totals);
	my $missing = @$results - $totals{ddb}{answered};

	heading('All queries', @names, 'target');
	row('%d',
		'answered within ' . setting('QUERY_LIMIT') . ' s',
		(map { $totals{$_}{answered} } @names),
		scalar @$results,
		at_most($missing, 0));
	foreach my $line (
		[ seconds => '%.2f', 'seconds for those' ],
		[ megabytes => '%.1f', 'MB between sites' ],
		[ trips => '%d', 'round trips' ])
	{
		my ($figure, $format, $label) = @$line;
		my ($most, $words) = @{ $target{$figure} // [] };

		row($format, $label,
			(map { $totals{$_}{$figure} } @names),
			$words
			? ( $words, at_most($missing ? 'Inf' : $totals{ddb}{$figure}, $most)
			  )
			: ());
	}
	return row(
		'%.2f x',
		q{over one server's time for all},
		map { _ratio($totals{$_}{seconds}, $totals{'one server'}{seconds}) }
		  @names);
}

sub _print_slower_than_peers
{
	my (@results) = @_;
	my @contested = grep { $_->{outcomes}{'better peer'} } @results or return;
	my @slower = map { $_->{number} } grep {
		($_->{outcomes}{ddb}{seconds} // 'Inf') >
		  $_->{outcomes}{'better peer'}{seconds}
	} @contested;

	return remark('Queries slower than the better peer (target none): '
		  . (join(', ', @slower) || 'none') . '; '
		  . at_most(scalar @slower, 0));
}

sub _allow_parallel_workers
{
	my ($contender, $is_allowed) = @_;

	return $contender->at_each_server(
			'ALTER SYSTEM SET max_parallel_workers_per_gather = '
		  . ($is_allowed ? 'DEFAULT' : 0)
		  . '; SELECT pg_reload_conf()');
}

sub _conditions
{
	return sprintf '%s, %d sites, links of %s ms and %s Mbit/s%s',
	  $ENV{TPCH_DATA} ? 'TPC-H data' : 'scale ' . setting('SCALE'),
	  (map { setting($_) } qw(SITES DELAY BANDWIDTH)),
	  $clients > 1 ? ", $clients clients" : '';
}

sub _compare
{
	my ($layout, $load, $targets, @others) = @_;
	my @queries = _read_queries();
	my @contenders = (Bench::Warehouse::load_plain(), @others);
	my @results;

	$load->($_) foreach @others;
	_allow_parallel_workers($_, 0) foreach @contenders;
	$_->use_relay(1) foreach @others;
	remark("\nTPC-H-shaped queries, $layout: " . _conditions());
	heading('Time, ms', names(@contenders), 'ddb / one', 'ddb / better peer');
	foreach my $query (@queries)
	{
		push @results, _measure($query, @contenders);
		_print_times($results[-1], names(@contenders));
	}
	_print_traffic(\@results, names(@others));
	_print_totals(
		\@results, $targets,
		names(@contenders[ 0 .. $#contenders - 1 ]),
		@others > 2 ? 'better peer' : (), 'ddb');

	delete $_->{sessions} foreach @contenders;
	$_->use_relay(0) foreach @others;
	_allow_parallel_workers($_, 1) foreach @contenders;
	Bench::Warehouse::drop($_) foreach @others;
	return @results;
}

sub _hashed_targets
{
	my ($totals) = @_;

	return (
		seconds => [
			max(3, 2.5 * $totals->{'one server'}{seconds}),
			'3, or 2.5 x one server'
		],
		megabytes => [ 10, 10 ]);
}

sub hashed
{
	my @others = contenders(qw(postgres_fdw citus ddb));
	my @results = _compare(
		'six tables hashed',
		sub {
			Bench::Warehouse::load_hashed(@_,
				qw(supplier customer part partsupp orders lineitem));
		},
		\&_hashed_targets,
		@others);

	_print_slower_than_peers(@results);
	return Bench::Chart::draw('chart.svg', _conditions(), \@results,
		'one server', names(@others));
}

sub _replicated_targets
{
	my ($totals) = @_;
	my $citus = $totals->{Citus} or return;

	return (
		seconds => [ $citus->{seconds} / 2, '0.5 x Citus' ],
		megabytes => [ $citus->{megabytes} / 10, '0.1 x Citus' ]);
}

sub replicated
{
	return _compare(
		'orders and lineitem hashed, the rest replicated',
		sub { Bench::Warehouse::load_hashed(@_, qw(orders lineitem)) },
		\&_replicated_targets,
		contenders(qw(postgres_fdw citus ddb)));
}

# The peers have no such layout.
sub regions
{
	return _compare(
		'by region, with derived children and two copies',
		\&Bench::Warehouse::load_by_region,
		sub { }, contenders('ddb'));
}

1;
