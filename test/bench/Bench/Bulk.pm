# The time and the memory that whole tables take.

package Bench::Bulk;

use strict;
use warnings FATAL => 'all';

use Bench::Report;
use List::Util qw(max sum);
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep time);

my $columns = 'id int PRIMARY KEY, amount int, day date, note text';
my $bulk_rows = $ENV{BULK_ROWS} // 1_000_000;
my $bulk_rounds = $ENV{BULK_ROUNDS} // 3;
my $memory_rows = $ENV{MEMORY_ROWS} // 10_000_000;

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
	my @labels = ('COPY in', 'SELECT *', 'UPDATE all');

	_write_rows($bulk_rows);
	heading("$bulk_rows rows, seconds",
		(map { $_->{name} } @contenders), 'ddb/one');

	my @rounds =
	  take_turns($bulk_rounds, sub { _one_round(@_, $bulk_rows) }, @contenders);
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
	my ($contender, $table, $sql) = @_;
	my @servers = @{ $contender->{servers} };
	my $peak = 0;

	# New backends, connected to each other before they are listed.
	$_->restart foreach @servers;
	my $session = $servers[0]->session;
	$session->sql("SELECT count(*) FROM $table WHERE amount = 0");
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
	check($contender, $sql, $result->{messages} || $result->{count},
		$memory_rows);
	return $peak;
}

sub _compare_memory
{
	my ($table, @contenders) = @_;

	_write_rows($memory_rows);
	heading("$memory_rows rows, peak MB (target 50)",
		map { $_->{name} } @contenders);
	foreach my $step ([ 'COPY in', "\\copy $table FROM rows" ],
		[ 'scan', "\\copy (SELECT * FROM $table) TO /dev/null" ])
	{
		row('%.1f', $step->[0],
			map { _peak_megabytes($_, $table, $step->[1]) } @contenders);
	}
	return;
}

sub memory
{
	my @all = @_;

	# On PostgreSQL 15, postgres_fdw copies these rows in one at a time.
	my @contenders = grep { $_->{name} ne 'postgres_fdw' } @all;

	_empty_table($_) foreach @contenders;
	return _compare_memory('big', @contenders);
}

sub _create_in_thirds
{
	my ($contender, $table, $count) = @_;
	my $third = int($count / 3) + 1;

	return $contender->{create}->(
		$table, $columns, map { [ $_, $_ * $third, ($_ + 1) * $third ] } 0 .. 2
	);
}

sub _empty_members
{
	my ($contender, $table) = @_;

	$_->sql(
		qq{SELECT 'TRUNCATE ' || relname FROM pg_class
		WHERE relkind = 'r' AND relname ~ '^$table(_[0-9])?\$'
		\\gexec
		CHECKPOINT}) foreach @{ $contender->{servers} };
	return;
}

sub _timed_sum
{
	my ($contender, $table) = @_;
	my $sql = "SELECT sum(amount) FROM $table";
	my $start = time;
	my $total = $contender->{servers}[0]->sql($sql);
	my $seconds = time - $start;

	check($contender, $sql, $total, sum(map { $_ % 1000 } 1 .. $bulk_rows));
	return $seconds;
}

sub _timed_load
{
	my ($contender, $table, $sql) = @_;

	_empty_members($contender, $table);
	my $seconds = _timed($contender, $sql, $bulk_rows);
	_timed_sum($contender, $table);
	return $seconds;
}

# Prints each time, and how many times as fast the second contender is.
sub _compare_seconds
{
	my ($label, $rounds, $measure, @contenders) = @_;
	my @seconds = take_turns($rounds, $measure, @contenders);

	return row(
		'%.3f', $label,
		(map { median(@$_) } @seconds),
		sprintf('%.2f x', median_ratio(@seconds)));
}

sub _compare_table
{
	my ($label, $table, @contenders) = @_;
	my $insert = "INSERT INTO $table
		SELECT n, n % 1000, make_date(2000 + n % 30, 1, 1), 'note on row ' || n
		FROM generate_series(1, $bulk_rows) n";
	my $select = "SELECT * FROM $table\n\\g /dev/null";

	# One turn each, as postgres_fdw can take a minute.
	_compare_seconds("$label: COPY in",
		1, sub { _timed_load(@_, $table, "\\copy $table FROM rows") },
		@contenders);
	_compare_seconds("$label: INSERT ... SELECT",
		1, sub { _timed_load(@_, $table, $insert) }, @contenders);
	_compare_seconds("$label: SELECT *",
		$bulk_rounds, sub { _timed(@_, $select, $bulk_rows) }, @contenders);
	_compare_seconds("$label: sum",
		$bulk_rounds, sub { _timed_sum(@_, $table) }, @contenders);
	return;
}

sub linked_tables
{
	my (@contenders) = @_;
	my $links = $contenders[-1];

	_write_rows($bulk_rows);
	foreach my $contender (@contenders)
	{
		$contender->{create_far}->('far_big', $columns);
		_create_in_thirds($contender, 'thirds', $bulk_rows);
	}
	heading("$bulk_rows rows, seconds (target 2 x)",
		(map { $_->{name} } @contenders), 'fdw/ddb');
	_compare_table(@$_, @contenders)
	  foreach [qw(table far_big)], [qw(view thirds)];

	_create_in_thirds($links, 'huge', $memory_rows);
	return _compare_memory('huge', $links);
}

1;
