# Short transactions, from one pgbench client.

package Bench::Transactions;

use strict;
use warnings FATAL => 'all';

use Bench::Report;
use Bench::Relay;
use List::Util qw(sum);
use POSIX qw(ceil);
use PostgreSQL::Test::Utils;

my $rounds = $ENV{ROUNDS} // 9;
my $transactions = $ENV{TRANSACTIONS} // 3000;
my $accounts = $ENV{ACCOUNTS} // 30_000;

my $span = 100_000_000;    # server n holds the ids from n * $span on
my $warm_up = 10;          # transactions that connect and settle on a plan
my $round_trip = 0.02;     # seconds, through the relay

my $columns = 'id int PRIMARY KEY, kind int, code int, balance int';
my $next_entry = 0;

sub _load
{
	my ($contender) = @_;
	my @fragments = map { [ $_, $_ * $span, ($_ + 1) * $span ] } 0 .. 2;

	return if $contender->{has_accounts}++;
	$contender->{create}->($_, $columns, @fragments) foreach qw(account entry);
	$contender->{servers}[0]->sql(
		qq{CREATE TABLE kind (kind int PRIMARY KEY, rate int);
		INSERT INTO kind SELECT n, n * 3 FROM generate_series(0, 9) n;
		INSERT INTO account SELECT server * $span + n, n % 10, n * 7, 0
			FROM generate_series(0, 2) server, generate_series(1, $accounts) n;
		CREATE TABLE ordinary ($columns);
		INSERT INTO ordinary SELECT * FROM account WHERE id < $span});
	$contender->{replicate}->('kind');
	$_->sql('VACUUM ANALYZE') foreach @{ $contender->{servers} };
	return;
}

# A workload is a pgbench script.  A read checks its own answer; a write names
# a total, and how much each transaction must add to it.
sub _read
{
	my ($query, $expected) = @_;

	return { script => "$query \\gset\n\\if :answer != $expected\n"
		  . "SELECT 'wrong answer'::int;\n\\endif\n" };
}

sub _point_read
{
	my ($table, $id) = @_;

	return _read("SELECT code AS answer FROM $table WHERE id = $id", ':n * 7');
}

sub _update
{
	my ($table, @ids) = @_;

	return {
		script => "UPDATE $table SET balance = balance + 1 WHERE id "
		  . (@ids == 1 ? "= @ids;" : 'IN (' . join(', ', @ids) . ');'),
		total => "SELECT sum(balance) FROM $table",
		step => scalar @ids
	};
}

sub _insert
{
	my ($table, $server) = @_;

	return {
		script => "\\set entry :entry + 1\n\\set id $server * $span + :entry\n"
		  . "INSERT INTO $table VALUES (:id, 0, :n, 0);",
		total => "SELECT count(*) FROM $table",
		step => 1
	};
}

# The latency in seconds of each of "count" transactions.
sub _latencies
{
	my ($contender, $workload, $count) = @_;
	my $server = $contender->{servers}[0];
	my $total = $workload->{total};
	my $before = $total && $server->sql($total);
	my $runs = $warm_up + $count;

	unlink 'script', glob 'latency.*';
	append_to_file('script',
			"\\set n random(1, $accounts)\n"
		  . join('', map { "\\set id$_ $_ * $span + :n\n" } 0 .. 2)
		  . $workload->{script});
	my (undef, $errors) = run_command(
		[
			qw(pgbench -n -f script -l --log-prefix=latency),
			'-M' => $workload->{protocol} // 'prepared',
			'-t' => $runs,
			'-D' => "entry=$next_entry",
			$server->conninfo
		]);
	die "pgbench failed for $contender->{name}: $errors\n" if $errors;
	$next_entry += $runs;
	check(
		$contender, $total,
		$server->sql($total),
		$before + $runs * $workload->{step}) if $total;

	my @latencies = slurp_file((glob 'latency.*')[0]) =~ /^\d+ \d+ (\d+)/gm;
	return map { $_ / 1e6 } @latencies[ $warm_up .. $#latencies ];
}

# Prints each rate, and the last contender's over that at index "baseline".
sub _compare
{
	my ($label, $workload, $baseline, @contenders) = @_;
	my $count = $workload->{transactions} // $transactions;
	my @rates =
	  take_turns($rounds,
		sub { $count / sum(_latencies(@_, $workload, $count)) }, @contenders);

	return row(
		'%.0f', $label,
		(map { median(@$_) } @rates),
		sprintf('%.3f x', median_ratio($rates[-1], $rates[$baseline])));
}

sub local_rows
{
	my (@contenders) = @_;

	_load($_) foreach @contenders;
	heading('Local rows, tps (target 0.95 x)',
		(map { $_->{name} } @contenders), 'ddb/one');
	_compare(@$_, 0, @contenders)
	  foreach [ 'read', _point_read('account', ':id0') ],
	  [ 'update', _update('account', ':id0') ],
	  [ 'insert', _insert('entry', 0) ],
	  [
		'join to a replicated table',
		_read(
			'SELECT rate AS answer FROM account JOIN kind USING (kind) WHERE id = :id0',
			':n % 10 * 3')
	  ];
	return;
}

sub ordinary_tables
{
	my ($plain, undef, $ddb) = @_;
	my $read = _point_read('ordinary', ':id0');

	_load($_) foreach $plain, $ddb;
	heading('Ordinary tables, tps (target 0.99 x)',
		'without ddb', 'with ddb', 'ratio');
	_compare(@$_, 0, $plain, $ddb)
	  foreach [ 'read', $read ],
	  [ 'read, not prepared', { %$read, protocol => 'simple' } ],
	  [ 'update', _update('ordinary', ':id0') ];
	return;
}

sub _count_round_trips
{
	my ($contender, @workloads) = @_;
	my @ports = map { $_->port } @{ $contender->{servers} };

	$contender->{redirect}
	  ->($_, Bench::Relay->new($ports[$_], $round_trip)->port)
	  foreach 1, 2;
	my @trips =
	  map { median(_latencies($contender, $_->[1], 9)) / $round_trip }
	  @workloads;
	$contender->{redirect}->($_, $ports[$_]) foreach 1, 2;
	return \@trips;
}

sub _compare_round_trips
{
	my ($contenders, @workloads) = @_;
	my @trips = map { _count_round_trips($_, @workloads) } @$contenders;

	heading(
		'Round trips (target 1 for one row)',
		map { $_->{name} } @$contenders);
	row('%.0f', $workloads[$_][0], $trips[0][$_], $trips[1][$_])
	  foreach 0 .. $#workloads;
	return;
}

sub remote_rows
{
	my (@contenders) = @_;
	my @workloads = (
		[ 'read', _point_read('account', ':id1') ],
		[ 'update', _update('account', ':id1') ],
		[ 'insert', _insert('entry', 1) ],
		[
			'sum a row of each site',
			_read(
				'SELECT sum(code) AS answer FROM account WHERE id IN (:id0, :id1, :id2)',
				':n * 21')
		],
		[ 'update a row of each site', _update(qw(account :id0 :id1 :id2)) ]);

	_load($_) foreach @contenders;
	heading('Remote rows, tps', (map { $_->{name} } @contenders), 'ddb/fdw');
	_compare(@$_, 1, @contenders) foreach @workloads;
	return _compare_round_trips([ @contenders[ 1, 2 ] ], @workloads);
}

sub _load_far
{
	my ($contender) = @_;
	my $origin = $contender->{servers}[0];

	_load($contender);
	$contender->{create_far}->($_, $columns) foreach qw(far_account far_entry);
	$contender->{servers}[1]->sql(
		'INSERT INTO far_account TABLE account_1; VACUUM ANALYZE far_account');
	$origin->sql(
		q{SELECT 'ANALYZE ' || name FROM pg_foreign_table, CAST(ftrelid AS regclass) name
		WHERE name::text LIKE '%account%'
		\gexec});
	$origin->sql(
		"CREATE FUNCTION read_$_(int, OUT int) LANGUAGE plpgsql
			AS 'BEGIN SELECT code INTO \$2 FROM $_ WHERE id = \$1; END';
		CREATE PROCEDURE update_$_(int) LANGUAGE plpgsql
			AS 'BEGIN UPDATE $_ SET balance = balance + 1 WHERE id = \$1; END'"
	) foreach qw(account far_account);
	return;
}

sub _far_workloads
{
	my ($label, $account, $entry) = @_;
	my $read = _point_read($account, ':id1');
	my $update = _update($account, ':id1');

	return (
		[ "$label: read", $read ],
		[ "$label: read, not prepared", { %$read, protocol => 'simple' } ],
		[
			"$label: read, from PL/pgSQL",
			_read("SELECT read_$account(:id1) AS answer", ':n * 7')
		],
		[ "$label: update", $update ],
		[ "$label: update, not prepared", { %$update, protocol => 'simple' } ],
		[
			"$label: update, from PL/pgSQL",
			{ %$update, script => "CALL update_$account(:id1);" }
		],
		[ "$label: insert", _insert($entry, 1) ]);
}

sub linked_rows
{
	my (@contenders) = @_;
	my @workloads = (
		_far_workloads(qw(table far_account far_entry)),
		_far_workloads(qw(view account entry)));

	# There are many workloads, so their turns are short.
	$_->[1]{transactions} = ceil($transactions / 6) foreach @workloads;
	_load_far($_) foreach @contenders;
	heading('Linked rows, tps (target 2 x for reads)',
		(map { $_->{name} } @contenders), 'ddb/fdw');
	_compare(@$_, 0, @contenders) foreach @workloads;
	return _compare_round_trips(\@contenders, @workloads);
}

1;
