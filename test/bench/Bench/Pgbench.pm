# Runs a workload with pgbench.  A workload has:
#
#	script      in which :n is a random account's number, :id0, :id1... are its
#	            ids at each server, and :new0 and :new1 are ids never used before
#	protocol    if not "prepared"
#	total       a query, to whose result each transaction must add "step"
#	background  a contender, and a script for it to run meanwhile at a steady rate

package Bench::Pgbench;

use strict;
use warnings FATAL => 'all';

use Bench::Report;
use Bench::Settings;
use Exporter 'import';
use IPC::Run;
use List::Util qw(min);
use PostgreSQL::Test::Utils;

our @EXPORT = qw(checked_read run_workload start_background);

my $warm_up = 10;    # transactions that connect and settle on a plan
my $serial = 0;      # no :new is made of a number above it

# The script of a read that checks its own answer.
sub checked_read
{
	my ($query, $expected) = @_;

	return (script => "$query \\gset\n\\if :answer != $expected\n"
		  . "SELECT 'wrong answer'::int;\n\\endif\n");
}

# Each client has accounts of its own, so that none waits for another.  Only
# the variables in use are set, as each costs time.
sub _write_script
{
	my ($file, $contender, $script, $clients) = @_;
	my $last = int(setting('ACCOUNTS') / $clients) - 1;
	my @lines = ("\\set n random(0, $last) * $clients + :client_id + 1");

	push @lines, "\\set serial :serial + $clients",
	  '\set fresh :serial + :client_id'
	  if $script =~ /:new/;
	foreach my $index (0 .. setting('SITES') - 1)
	{
		push @lines, "\\set id$index " . $contender->id_at($index, ':n')
		  if $script =~ /:id$index\b/;
		push @lines, "\\set new$index " . $contender->id_at($index, ':fresh')
		  if $script =~ /:new$index\b/;
	}
	unlink $file;
	return append_to_file($file, join "\n", @lines, $script);
}

# Returns a function that waits for the end, and takes a signal to hasten it.
sub _start
{
	my ($contender, $name, $script, $clients, @arguments) = @_;
	my ($output, $errors) = ('', '');

	_write_script($name, $contender, $script, $clients);
	my $pgbench = IPC::Run::start(
		[
			qw(pgbench -n -f),
			$name, '-c', $clients, @arguments,
			$contender->origin->conninfo . " application_name=$name"
		],
		'>',
		\$output,
		'2>',
		\$errors);

	return sub {
		$pgbench->signal(@_) if @_;
		die 'pgbench failed for ' . $contender->name . ": $errors$output\n"
		  if !$pgbench->finish
		  || $output =~ /failed transactions: [1-9]|processed: 0/;
	};
}

# pgbench takes SIGALRM to mean that its time is up.
sub start_background
{
	my ($contender, $script, $rate) = @_;
	my $finish = _start(
		$contender, 'background', $script, 1,
		qw(-M prepared -T 3600 -R),
		$rate // setting('BACKGROUND'));

	$contender->origin->wait_until(
		q{SELECT count(*) > 0 FROM pg_stat_activity
		WHERE application_name = 'background' AND query ~ 'UPDATE'});
	return sub { $finish->('ALRM') };
}

sub _read_log
{
	my (@latencies, @starts);

	foreach my $line (map { split /\n/, slurp_file($_) } glob 'latency.*')
	{
		my (undef, $number, $latency, undef, $seconds, $micros) = split ' ',
		  $line;

		next if $number <= $warm_up;
		push @latencies, $latency / 1e6;
		push @starts, $seconds + ($micros - $latency) / 1e6;
	}
	unlink glob 'latency.*';
	return { latencies => \@latencies, start => min(@starts) };
}

# Each client runs "count" transactions, after some to warm up.  Returns their
# latencies in seconds, the time of their start, and what "watch" returns for
# that time; it is called before the total is checked.
sub run_workload
{
	my ($contender, $workload, $clients, $count, $watch) = @_;
	my ($total, $background) = @$workload{qw(total background)};
	my $before = $total && $contender->sql($total);
	my $runs = $warm_up + $count;
	my $stop = $background && start_background(@$background);

	_start(
		$contender, 'foreground', $workload->{script}, $clients,
		qw(-l --log-prefix=latency),
		'-M' => $workload->{protocol} // 'prepared',
		'-t' => $runs,
		'-D' => "serial=$serial")->();
	$stop->() if $stop;
	$serial += ($runs + 1) * $clients;

	my $result = _read_log();
	$result->{watched} = $watch->($result->{start}) if $watch;
	check(
		$contender, $total,
		$contender->sql($total),
		$before + $runs * $clients * $workload->{step}) if $total;
	return $result;
}

1;
