# One run: clients at three sites, faults one after another, and then an audit.

package Torture::Run;

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use DDB::Federation;
use DDB::Relay;
use Exporter 'import';
use List::Util qw(max shuffle sum0);
use PostgreSQL::Test::Utils;
use POSIX qw(strftime);
use Test::More;
use Time::HiRes qw(sleep time);
use Torture::Bank;
use Torture::Clients;
use Torture::Faults;

our @EXPORT = qw(torture successes report has_no_anomalies all_shapes_succeed);

# A workload makes its tables, has jobs for clients, and lists what is wrong at the end.
# It may also have a function that must succeed at any site while one other is away.
my %bank = (
	open => \&open_bank,
	jobs => [ Torture::Clients::bank_jobs() ],
	audit => sub {
		my ($log, @sites) = @_;

		return map { audit(DDB::Client->new($_), $log->{outcomes}) } @sites;
	});

# The sites reach each other through relays, of which one is slow only to answer.
# Clients connect directly.
sub _start_sites
{
	my (%options) = @_;
	my @sites = start_sites(
		names => $options{names},
		conf => q{
restart_after_crash = on
log_statement = none
log_min_error_statement = panic
autovacuum_naptime = 2s
} . ($options{conf} // ''));

	foreach my $site (@sites)
	{
		$site->{relay} =
		  DDB::Relay->new($site->port, [ 0, $site == $sites[1] ? 0.004 : 0 ]);

		my $function = $site == $sites[0] ? 'create_federation' : 'add_site';
		my $port = $site->{relay}->port;

		$sites[0]->sql(
			"SELECT ddb.$function" . $site->arguments =~ s/port=\K\d+/$port/r);
	}
	$_->{open}->(@sites) foreach @{ $options{workloads} };
	return @sites;
}

sub _prepared
{
	my (@clients) = @_;

	return map { $_->[0] }
	  map { $_->sql('SELECT gid FROM pg_prepared_xacts') } @clients;
}

# Waits for what is prepared now to end.  Returns how long that took.
sub _await_recovery
{
	my ($run) = @_;
	my $began = time;
	my @clients = map { DDB::Client->new($_) } @{ $run->{sites} };
	my @left = _prepared(@clients);

	wait_for(
		$run->{patience},
		sub {
			my %is_prepared = map { $_ => 1 } _prepared(@clients);

			@left = grep { $is_prepared{$_} } @left;
			return !@left;
		});
	push @{ $run->{prepared} }, @left;
	return time - $began;
}

sub _demand_progress
{
	my ($run, $name, $victim) = @_;
	my ($survivor) = shuffle grep { $_ != $victim } @{ $run->{sites} };

	foreach my $work (map { $_->{progress} // () } @{ $run->{workloads} })
	{
		my $client = DDB::Client->new($survivor);
		my $began = time;
		my $attempt = sub {
			eval {
				$client->sql("SET statement_timeout = '$run->{patience} s'");
				$work->($client);
				1;
			};
		};

		push @{ $run->{stalls} },
		  strftime('%T', gmtime)
		  . " $name: at ${\ $survivor->name}: $@->{message}"
		  unless wait_for($run->{patience}, $attempt);
		push @{ $run->{pauses}{$name} }, time - $began;
	}
	return;
}

# A few outages are long enough for the other sites to give up waiting.
sub _inflict
{
	my ($run, $name) = @_;
	my @victims = (shuffle @{ $run->{sites} })[ 0 .. (rand() < 0.2 ? 1 : 0) ];
	my $outage = rand() < 0.04 ? 12 : 0.1 + rand 1.5;

	note strftime('%T', gmtime), " $name: @{[ map { $_->name } @victims ]}";

	my @remedies = map { $run->{faults}{$name}->($_) } @victims;

	# Just after two sites were away, the third may have the only current copy.
	_demand_progress($run, $name, @victims)
	  if @victims == 1 && rand() < 0.5 && !$run->{has_lost_two};
	$run->{has_lost_two} = @victims > 1;
	sleep $outage;
	$_->() foreach @remedies;
	push @{ $run->{doubts}{$name} }, _await_recovery($run);
	note strftime('%T', gmtime), " recovered in $run->{doubts}{$name}[-1] s";
	return;
}

# Goes on past the deadline if some fault has not had its turn.
sub _inflict_all
{
	my ($run) = @_;
	my $deadline = time + $run->{duration};
	my @deck;

	while (
		(   time < $deadline
			|| keys %{ $run->{doubts} } < keys %{ $run->{faults} })
		&& !@{ $run->{prepared} })
	{
		foreach my $site (shuffle @{ $run->{sites} })
		{
			skew_clock($site);
			sleep rand;
		}
		@deck = shuffle sort keys %{ $run->{faults} } unless @deck;
		_inflict($run, shift @deck) if @deck;
	}
	return;
}

sub _alarming_lines
{
	my ($site) = @_;

	return grep {
		/terminated by signal (?!9:)|PANIC|TRAP|leak|was not closed|still active/
	} split /\n/, slurp_file($site->logfile);
}

# Takes seed, duration, faults, patience (for recovery and for the last answers,
# in seconds), workloads (the bank), and start_sites's names and conf.  Returns
# counts, and "anomalies": a list for each kind.
sub torture
{
	my (%run) = @_;

	$run{workloads} //= [ \%bank ];

	my @sites = _start_sites(%run);
	my $clients = Torture::Clients->start($run{seed},
		[ map { @{ $_->{jobs} } } @{ $run{workloads} } ], @sites);

	srand $run{seed};
	@run{qw(sites prepared doubts)} = (\@sites, [], {});
	_inflict_all(\%run);

	my $result = $clients->stop($run{patience});

	_await_recovery(\%run) unless @{ $run{prepared} };
	@$result{qw(doubts pauses)} = @run{qw(doubts pauses)};
	$result->{anomalies}{stalled} = $run{stalls};
	$result->{anomalies}{prepared} = $run{prepared};
	$result->{anomalies}{books} =
	  [ map { $_->{audit}->($result, @sites) } @{ $run{workloads} } ]
	  unless @{ $run{prepared} };
	$result->{anomalies}{log} = [ map { _alarming_lines($_) } @sites ];
	$result->{sites} = \@sites;
	return $result;
}

sub successes
{
	my ($by_shape) = @_;

	return sum0 map { $_->{'00000'} // 0 } values %$by_shape;
}

sub _table
{
	my ($by_shape) = @_;
	my %sqlstates = map { %$_ } values %$by_shape;
	my @columns = sort keys %sqlstates;
	my $format = '  %-32s' . '%8s' x @columns;

	return sprintf($format, '', @columns), map {
		sprintf $format, $_, map { $_ // '' } @{ $by_shape->{$_} }{@columns}
	} sort keys %$by_shape;
}

sub _longest
{
	my ($title, $times) = @_;

	return unless $times;
	return $title, map {
		sprintf '  %-20s%4d times%7.2f s', $_, scalar @{ $times->{$_} },
		  max @{ $times->{$_} }
	} sort keys %$times;
}

sub report
{
	my ($result, @kinds) = @_;
	my @lines;

	foreach my $kind (@kinds)
	{
		my $errors = $result->{errors}{$kind};

		push @lines, successes($result->{$kind}) . " $kind",
		  _table($result->{$kind}),
		  map { sprintf '%8d  %s', $errors->{$_}, $_ } sort keys %$errors;
	}
	return join "\n", @lines,
	  _longest('longest doubt after the sites were back', $result->{doubts}),
	  _longest('longest wait for a write while a site was away',
		$result->{pauses});
}

# Takes the kinds of anomaly that only this workload has, each with its test's name.
sub has_no_anomalies
{
	my ($result, %names) = @_;

	%names = (
		error => 'no statement fails but for a conflict or a fault',
		stuck => 'every statement ends',
		prepared => 'nothing stays prepared',
		log => 'no server crashes unasked, or leaks',
		%names);
	foreach my $kind (sort keys %names)
	{
		my @found = sort @{ $result->{anomalies}{$kind} // [] };

		is(scalar @found, 0, $names{$kind})
		  or diag join "\n", splice @found, 0, 20;
	}
	return;
}

# A shape such as "moving, serializable" has two traits.  A short run may not see each pair succeed.
sub all_shapes_succeed
{
	my ($result, @kinds) = @_;

	foreach my $kind (@kinds)
	{
		my %successes;

		foreach my $shape (keys %{ $result->{$kind} })
		{
			$successes{$_} += $result->{$kind}{$shape}{'00000'} // 0
			  foreach split /, /, $shape;
		}
		is(join('; ', grep { !$successes{$_} } keys %successes),
			'', "$kind of every shape succeed");
	}
	return;
}

1;
