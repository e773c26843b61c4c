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

our @EXPORT = qw(torture successes report);

# The sites reach each other through relays; clients connect directly.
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
		$site->{relay} = DDB::Relay->new($site->port);

		my $function = $site == $sites[0] ? 'create_federation' : 'add_site';
		my $port = $site->{relay}->port;

		$sites[0]->sql(
			"SELECT ddb.$function" . $site->arguments =~ s/port=\K\d+/$port/r);
	}
	open_bank(@sites);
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

# A few outages are long enough for the other sites to give up waiting.
sub _inflict
{
	my ($run, $name) = @_;
	my @victims = (shuffle @{ $run->{sites} })[ 0 .. (rand() < 0.2 ? 1 : 0) ];
	my $outage = rand() < 0.04 ? 12 : 0.1 + rand 1.5;

	note strftime('%T', gmtime), " $name: @{[ map { $_->name } @victims ]}";

	my @remedies = map { $run->{faults}{$name}->($_) } @victims;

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
# in seconds), and start_sites's names and conf.  Returns counts, and "anomalies":
# a list for each kind.
sub torture
{
	my (%run) = @_;
	my @sites = _start_sites(%run);
	my $clients = Torture::Clients->start($run{seed}, @sites);

	srand $run{seed};
	@run{qw(sites prepared doubts)} = (\@sites, [], {});
	_inflict_all(\%run);

	my $result = $clients->stop($run{patience});

	_await_recovery(\%run) unless @{ $run{prepared} };
	$result->{doubts} = $run{doubts};
	$result->{anomalies}{prepared} = $run{prepared};
	$result->{anomalies}{books} =
	  [ map { audit(DDB::Client->new($_), $result->{outcomes}) } @sites ]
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

sub report
{
	my ($result) = @_;
	my $doubts = $result->{doubts};
	my @lines;

	foreach my $kind (qw(reads transfers))
	{
		my $errors = $result->{errors}{$kind};

		push @lines, successes($result->{$kind}) . " $kind",
		  _table($result->{$kind}),
		  map { sprintf '%8d  %s', $errors->{$_}, $_ } sort keys %$errors;
	}
	return join "\n", @lines, 'longest doubt after the sites were back', map {
		sprintf '  %-20s%4d times%7.2f s', $_, scalar @{ $doubts->{$_} },
		  max @{ $doubts->{$_} }
	} sort keys %$doubts;
}

1;
