# What a copy under "async" costs its primary, and how closely it follows.

package Bench::Replicas;

use strict;
use warnings FATAL => 'all';

use Bench::Contenders;
use Bench::Memory;
use Bench::Pgbench;
use Bench::Report;
use Bench::Settings;
use DDB::Client;
use List::Util qw(max sum);
use Time::HiRes qw(sleep time);

my $accounts = setting('ACCOUNTS');
my $bulk_rows = setting('BULK_ROWS');
my $columns = 'id bigint PRIMARY KEY, kind int, code int, balance int';
my $lag_samples = 100;
my $beat = 0;

# The two tables of _cost_of_writes take turns as contenders do.
sub name
{
	my ($self) = @_;

	return $self->{name};
}

sub _insert
{
	my ($table, $rows) = @_;

	return
	  "INSERT INTO $table SELECT n, n % 10, n * 7, 0 FROM generate_series(1, $rows) n";
}

sub _create
{
	my ($contender) = @_;

	$contender->create_followed('followed', $columns);
	return $contender->sql('INSERT INTO followed VALUES (0, 0, 0, 0)');
}

sub _clients
{
	my ($contender) = @_;

	return map { DDB::Client->new($_) } ($contender->servers)[ 0, 1 ];
}

# Changes arrive in order, so when row 0 has, all have.  Returns the seconds.
sub _await_replica
{
	my ($primary, $replica, $meanwhile) = @_;

	$beat++;
	$primary->sql("UPDATE followed SET code = $beat WHERE id = 0");
	my $start = time;

	until (my @rows =
		  $replica->sql("SELECT 1 FROM followed WHERE id = 0 AND code = $beat"))
	{
		$meanwhile->() if $meanwhile;
		sleep 0.002;
	}
	return time - $start;
}

sub _check_replica
{
	my ($contender) = @_;
	my $total = 'SELECT count(*), sum(id * balance + code) FROM followed';

	return check($contender, 'the replica',
		map { $_->sql($total) } ($contender->servers)[ 1, 0 ]);
}

sub _update
{
	my ($table) = @_;

	return {
		script => "UPDATE $table SET balance = balance + 1 WHERE id = :id0;\n",
		total => "SELECT sum(balance) FROM $table",
		step => 1
	};
}

sub _insert_one
{
	my ($table) = @_;

	return {
		script => "INSERT INTO $table VALUES (:new0 + $accounts, 0, 0, 1);\n",
		total => "SELECT sum(balance) FROM $table",
		step => 1
	};
}

sub _rate
{
	my ($contender, $workload) = @_;
	my $latencies =
	  run_workload($contender, $workload, 1, 5 * setting('TRANSACTIONS'))
	  ->{latencies};

	return @$latencies / sum(@$latencies);
}

# Returns the rate of updates.
sub _cost_of_writes
{
	my ($ddb) = @_;
	my @tables = map { bless { name => $_ }, __PACKAGE__ } qw(single followed);
	my $rate;

	$ddb->create_plain('single', $columns);
	$ddb->sql(
		q{SELECT ddb.distribute('single', ddb.fragment('all', '{site0}'))});
	$ddb->sql(_insert($_, $accounts)) foreach names(@tables);
	$ddb->analyze;

	heading('At the primary, transactions a second',
		names(@tables), qw(ratio target));
	foreach my $case ([ insert => \&_insert_one ], [ update => \&_update ])
	{
		my $turns = take_turns(setting('ROUNDS'),
			sub { _rate($ddb, $case->[1]->($_[0]->name)) }, @tables);

		row('%.0f', $case->[0],
			medians($turns, @tables),
			against($turns, 'followed', [ 'single', 0.85, \&at_least ]));
		$rate = median(@{ $turns->{followed} });
	}
	$ddb->drop('single');
	return $rate;
}

# A write that made a round trip could not take less than the delay.
sub _lag
{
	my ($ddb, $rate) = @_;
	my $limit = 100 + setting('DELAY');

	$ddb->use_relay(1);
	$_->restart foreach $ddb->servers;
	my @clients = _clients($ddb);
	my $write =
	  median(@{ run_workload($ddb, _update('followed'), 1, 100)->{latencies} });
	my $stop =
	  start_background($ddb, _update('followed')->{script}, int $rate / 2);

	_await_replica(@clients);
	my @lags = map { sleep rand 0.03; 1000 * _await_replica(@clients) }
	  1 .. $lag_samples;

	$stop->();
	_await_replica(@clients);
	_check_replica($ddb);
	$ddb->use_relay(0);

	heading('Through the relay', 'ms');
	row('%.2f',
		'a write at the primary',
		1000 * $write,
		at_most(1000 * $write, setting('DELAY') / 2));
	row('%.0f', 'lag at half load, median', median(@lags));
	row('%.0f', "the longest (target $limit)",
		max(@lags), at_most(max(@lags), $limit));
	return;
}

# In seconds from the first write until the replica has the last, and from the last.
sub _one_turn
{
	my ($contender, $cases, $figures) = @_;
	my @clients = _clients($contender);

	_create($contender);
	_await_replica(@clients);
	foreach my $case (@$cases)
	{
		my ($label, $sql) = @$case;
		my $start = time;

		$clients[0]->sql($sql);
		my $behind = _await_replica(@clients);

		push @{ $figures->{$label}{all}{ $contender->name } }, time - $start;
		push @{ $figures->{$label}{behind}{ $contender->name } }, $behind;
		_check_replica($contender);
	}
	$contender->drop('followed');
	return 0;
}

sub _apply
{
	my (@contenders) = @_;
	my $singles = setting('CHANGED_ROWS');
	my @cases = (
		[
			"insert $bulk_rows rows",
			_insert('followed', $bulk_rows),
			behind => 0.5
		],
		[
			"$singles transactions of one row",
			"DO \$\$BEGIN FOR n IN 1..$singles LOOP
				UPDATE followed SET balance = balance + 1 WHERE id = n; COMMIT;
			END LOOP; END\$\$", all => 1
		],
		[
			'update all',
			'UPDATE followed SET balance = balance + 1 WHERE id > 0',
			behind => 0.5
		],
		[ 'delete all', 'DELETE FROM followed WHERE id > 0', behind => 0.5 ]);
	my %figures;

	take_turns(setting('BULK_ROUNDS'),
		sub { _one_turn($_[0], \@cases, \%figures) }, @contenders);
	heading('Seconds until the replica has it',
		names(@contenders), qw(ratio target));
	foreach my $case (@cases)
	{
		my ($label, undef, %factor) = @$case;
		my ($all, $behind) = @{ $figures{$label} }{qw(all behind)};

		row('%.2f', $label,
			medians($all, @contenders),
			against($all, 'ddb', [ 'logical', $factor{all}, \&at_most ]));
		row('%.2f',
			'  of which after the last commit',
			medians($behind, @contenders),
			against($behind, 'ddb', [ 'logical', $factor{behind}, \&at_most ]));
	}
	return;
}

sub _memory
{
	my ($ddb) = @_;
	my @clients = _clients($ddb);

	heading('Peak private MB of any process', qw(primary replica));
	foreach my $rows (map { int setting('MEMORY_ROWS') / $_ } 10, 1)
	{
		my @peaks = (0, 0);

		_create($ddb);
		$clients[0]->sql(_insert('followed', $rows));
		_await_replica(
			@clients,
			sub {
				$peaks[$_] = max($peaks[$_],
					map { private_megabytes($_->[0]) }
					  $clients[$_]->sql('SELECT pid FROM pg_stat_activity'))
				  foreach 0, 1;
			});
		_check_replica($ddb);
		row('%.1f', "a transaction of $rows rows", @peaks);
		$ddb->drop('followed');
	}
	return;
}

sub async
{
	my ($logical, $ddb) = contenders(qw(logical ddb));

	_create($ddb);
	_lag($ddb, _cost_of_writes($ddb));
	$ddb->drop('followed');
	_apply($logical, $ddb);
	return _memory($ddb);
}

1;
