# The time and the memory that whole tables take.

package Bench::Bulk;

use strict;
use warnings FATAL => 'all';

use Bench::Report;
use List::Util qw(max);
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep time);

my $columns = 'id int PRIMARY KEY, amount int, day date, note text';

sub _write_rows
{
	my ($count) = @_;

	open my $file, '>', 'rows' or die "could not write the rows: $!\n";
	printf {$file} "%d\t%d\t20%02d-01-01\tnote on row %d\n", $_, $_ % 1000,
	  $_ % 30, $_
	  foreach 1 .. $count;
	close $file or die "could not write the rows: $!\n";
	return;
}

sub _empty_table
{
	my ($contender) = @_;

	$contender->{create}->('big', $columns) unless $contender->{has_big}++;
	$contender->{servers}[0]->sql('TRUNCATE big');
	$_->sql('CHECKPOINT') foreach @{ $contender->{servers} };
	return;
}

sub _timed
{
	my ($contender, $sql, $count) = @_;
	my $start = time;
	my $result = $contender->{servers}[0]->attempt($sql);
	my $seconds = time - $start;

	check($contender, $sql, $result->{messages} || $result->{count}, $count);
	return $seconds;
}

sub _one_round
{
	my ($contender, $count) = @_;

	_empty_table($contender);
	my @seconds = map { _timed($contender, $_, $count) } q{\copy big FROM rows},
	  "SELECT * FROM big\n\\g /dev/null", 'UPDATE big SET amount = amount + 1';
	check(
		$contender,
		'the updated rows',
		$contender->{servers}[0]
		  ->sql('SELECT count(*) FROM big WHERE amount = id % 1000 + 1'),
		$count);
	return \@seconds;
}

sub speed
{
	my (@contenders) = @_;
	my $count = $ENV{BULK_ROWS} // 1_000_000;
	my @labels = ('COPY in', 'SELECT *', 'UPDATE all');

	_write_rows($count);
	heading("$count rows, seconds",
		(map { $_->{name} } @contenders), 'ddb/one');

	my @rounds = take_turns($ENV{BULK_ROUNDS} // 3,
		sub { _one_round(@_, $count) }, @contenders);
	foreach my $step (0 .. $#labels)
	{
		my @seconds = map {
			[ map { $_->[$step] } @$_ ]
		} @rounds;

		row('%.2f', $labels[$step],
			(map { median(@$_) } @seconds),
			sprintf('%.2f x', median_ratio($seconds[-1], $seconds[0])));
	}
	return;
}

sub _private_megabytes
{
	my ($pid) = @_;
	my ($kilobytes) =
	  (eval { slurp_file("/proc/$pid/status") } // '') =~ /^RssAnon:\s*(\d+)/m;

	return ($kilobytes // 0) / 1024;
}

# The kernel keeps no peak of private memory alone, so it is sampled.
sub _peak_megabytes
{
	my ($contender, $sql, $count) = @_;
	my @servers = @{ $contender->{servers} };
	my $peak = 0;

	# New backends, connected to each other before they are listed.
	$_->restart foreach @servers;
	my $session = $servers[0]->session;
	$session->sql('SELECT count(*) FROM big WHERE id < 100');
	my @pids = map {
		split ' ',
		  $_->sql('SELECT pid FROM pg_stat_activity WHERE client_port > 0')
	} @servers;

	$session->start($sql);
	do
	{
		sleep 0.005;
		$peak = max($peak, map { _private_megabytes($_) } @pids);
	} until $session->is_ready;

	my $result = $session->finish;
	check($contender, $sql, $result->{messages} || $result->{count}, $count);
	return $peak;
}

sub memory
{
	my @all = @_;

	# On PostgreSQL 15, postgres_fdw copies these rows in one at a time.
	my @contenders = grep { $_->{name} ne 'postgres_fdw' } @all;
	my $count = $ENV{MEMORY_ROWS} // 10_000_000;

	_write_rows($count);
	_empty_table($_) foreach @contenders;
	heading("$count rows, peak MB (target 50)", map { $_->{name} } @contenders);
	foreach my $step ([ 'COPY in', q{\copy big FROM rows} ],
		[ 'scan', q{\copy (SELECT * FROM big) TO /dev/null} ])
	{
		row('%.1f', $step->[0],
			map { _peak_megabytes($_, $step->[1], $count) } @contenders);
	}
	return;
}

1;
