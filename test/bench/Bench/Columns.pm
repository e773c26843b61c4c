# Queries on one column group, beside a global table of just those columns.

package Bench::Columns;

use strict;
use warnings FATAL => 'all';

use Bench::Contenders;
use Bench::Pgbench;
use Bench::Report;
use Bench::Settings;
use List::Util qw(sum);
use POSIX qw(ceil);

my $rows = setting('ACCOUNTS');
my $group = 'kind int, code int, balance int';

# The two tables take turns as contenders do.
sub name
{
	my ($self) = @_;

	return $self->{name};
}

sub _load
{
	my ($ddb, $index) = @_;
	my $other = 1 - $index;

	$ddb->sql(
		"CREATE TABLE narrow (id bigint PRIMARY KEY, $group);
		CREATE TABLE split (id bigint PRIMARY KEY, maker text, note text, $group);
		SELECT ddb.distribute('narrow', ddb.fragment('numbers', '{site$index}'));
		SELECT ddb.distribute('split', ddb.fragment('words', '{site$other}', columns => '{maker,note}'),
			ddb.fragment('numbers', '{site$index}', columns => '{kind,code,balance}'));
		INSERT INTO narrow SELECT n, n % 10, n * 7, 0 FROM generate_series(1, $rows) n;
		INSERT INTO split SELECT id, 'maker', md5(id::text), kind, code, balance FROM narrow ORDER BY id"
	);
	return $ddb->analyze;
}

sub _microseconds
{
	my ($ddb, $table, $case) = @_;
	my (undef, $query, $answer, $protocol, $length) = @$case;
	my $workload =
	  { checked_read(sprintf($query, $table), $answer), protocol => $protocol };
	my $latencies =
	  run_workload($ddb, $workload, 1, ceil(setting('TRANSACTIONS') * $length))
	  ->{latencies};

	return 1e6 * sum(@$latencies) / @$latencies;
}

sub one_group
{
	my ($ddb) = contenders('ddb');
	my @tables = map { bless { name => $_ }, __PACKAGE__ } qw(narrow split);
	my @point = ('SELECT code AS answer FROM %s WHERE id = :n', ':n * 7');
	my @scan =
	  ('SELECT sum(code) AS answer FROM %s', 7 * $rows * ($rows + 1) / 2);
	my @cases = (
		[ 'read', @point, 'prepared', 1 ],
		[ 'read, not prepared', @point, 'simple', 1 ],
		[ 'scan', @scan, 'prepared', 1 / 50 ]);

	heading('One column group, microseconds', names(@tables), qw(ratio target));
	foreach my $index (0, 1)
	{
		_load($ddb, $index);
		foreach my $case (@cases)
		{
			my $turns = take_turns(setting('ROUNDS'),
				sub { _microseconds($ddb, $_[0]->name, $case) }, @tables);

			row('%.1f',
				(qw(local remote))[$index] . ": $case->[0]",
				medians($turns, @tables),
				against($turns, 'split', [ 'narrow', 1.1, \&at_most ]));
		}
		$ddb->drop('narrow, split');
	}
	return;
}

1;
