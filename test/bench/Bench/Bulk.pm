# The time and the memory that whole tables take.

package Bench::Bulk;

use strict;
use warnings FATAL => 'all';

use Bench::Contenders;
use Bench::Memory;
use Bench::Report;
use Bench::Settings;
use List::Util qw(max sum sum0);
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep time);

my $columns = 'id int PRIMARY KEY, amount int, day date, note text';
my $bulk_rows = setting('BULK_ROWS');
my $bulk_rounds = setting('BULK_ROUNDS');
my $memory_rows = setting('MEMORY_ROWS');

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

	$contender->create_hashed('big', $columns, 'id')
	  unless $contender->{has_big}++;
	$contender->sql('TRUNCATE big');
	$contender->at_each_server('CHECKPOINT');
	return;
}

sub _timed
{
	my ($contender, $sql, $count) = @_;
	my $start = time;
	my $result = $contender->origin->attempt($sql);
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
		$contender->sql(
			'SELECT count(*) FROM big WHERE amount = id % 1000 + 1'),
		$count);
	return \@seconds;
}

sub speed
{
	my @contenders = contenders();
	my @steps = (
		[ 'COPY in', [ 'Citus', 1, \&at_most ] ],
		[ 'SELECT *', [ 'one server', 1.1, \&at_most ] ],
		[ 'UPDATE all', [ 'Citus', 1, \&at_most ] ]);

	_write_rows($bulk_rows);
	heading("$bulk_rows rows, seconds", names(@contenders), qw(ratio target));

	my $rounds =
	  take_turns($bulk_rounds, sub { _one_round(@_, $bulk_rows) }, @contenders);
	foreach my $step (0 .. $#steps)
	{
		my ($label, $target) = @{ $steps[$step] };
		my %turns;

		$turns{$_} = [ map { $_->[$step] } @{ $rounds->{$_} } ]
		  foreach keys %$rounds;
		row('%.2f', $label,
			medians(\%turns, @contenders),
			against(\%turns, 'ddb', $target));
	}
	return;
}

sub _temporary_megabytes
{
	my (@servers) = @_;
	my @files = map { glob $_->data_dir . '/base/pgsql_tmp/{*,*/*}' } @servers;

	return sum0(map { -f $_ && -s _ || 0 } @files) / 2**20;
}

# The kernel keeps no peak of private memory alone, so it is sampled.
sub _peak_megabytes
{
	my ($contender, $table, $sql) = @_;
	my @servers = $contender->servers;
	my %peak = (private => 0, temporary => 0);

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
		$peak{private} =
		  max($peak{private}, map { private_megabytes($_) } @pids);
		$peak{temporary} =
		  max($peak{temporary}, _temporary_megabytes(@servers));
	} until $session->is_ready;

	my $result = $session->finish;
	check($contender, $sql, $result->{messages} || $result->{count},
		$memory_rows);
	return \%peak;
}

sub _print_peaks
{
	my ($label, $target, @megabytes) = @_;

	return row('%.1f', $label, @megabytes, $target,
		at_most($megabytes[-1], $target));
}

sub _compare_memory
{
	my ($table, @contenders) = @_;
	my $peaks = sub {
		map { _peak_megabytes($_, $table, @_) } @contenders;
	};
	my $allowed = 50 + $contenders[-1]
	  ->sql(q{SELECT pg_size_bytes(current_setting('work_mem')) / 2 ^ 20});

	_write_rows($memory_rows);
	heading("$memory_rows rows, peak MB", names(@contenders), 'target');
	_print_peaks('COPY in: private memory of any backend',
		$allowed, map { $_->{private} } $peaks->("\\copy $table FROM rows"));

	my @scans = $peaks->("\\copy (SELECT * FROM $table) TO /dev/null");
	_print_peaks('scan: private memory of any backend',
		$allowed, map { $_->{private} } @scans);
	return _print_peaks('scan: temporary files', 0,
		map { $_->{temporary} } @scans);
}

sub memory
{
	# On PostgreSQL 15, postgres_fdw copies these rows in one at a time.
	my @contenders = contenders(qw(plain citus ddb));

	_empty_table($_) foreach @contenders;
	return _compare_memory('big', @contenders);
}

sub _create_in_shares
{
	my ($contender, $table, $count) = @_;
	my $sites = setting('SITES');
	my $share = int($count / $sites) + 1;

	return $contender->create_ranged($table, $columns,
		map { [ $_, $_ * $share, ($_ + 1) * $share ] } 0 .. $sites - 1);
}

sub _empty_members
{
	my ($contender, $table) = @_;

	return $contender->at_each_server(
		qq{SELECT 'TRUNCATE ' || relname FROM pg_class
		WHERE relkind = 'r' AND relname ~ '^$table(_[0-9]+)?\$'
		\\gexec
		CHECKPOINT});
}

sub _timed_sum
{
	my ($contender, $table) = @_;
	my $sql = "SELECT sum(amount) FROM $table";
	my $start = time;
	my $total = $contender->sql($sql);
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

sub _compare_seconds
{
	my ($label, $rounds, $measure, @contenders) = @_;
	my $turns = take_turns($rounds, $measure, @contenders);

	return row(
		'%.3f', $label,
		medians($turns, @contenders),
		against($turns, 'ddb links', [ 'postgres_fdw', 0.5, \&at_most ]));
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
		$contender->create_far('far_big', $columns);
		_create_in_shares($contender, 'shares', $bulk_rows);
	}
	heading("$bulk_rows rows, seconds", names(@contenders), qw(ratio target));
	_compare_table(@$_, @contenders)
	  foreach [qw(table far_big)], [qw(view shares)];

	_create_in_shares($links, 'huge', $memory_rows);
	return _compare_memory('huge', $links);
}

1;
