# The workload for majorities: counters that are read and raised at every site.
#
# A transaction that raises one adds the new value to "counter_log".  That gives the
# order of each counter's writes, which must agree with what clients saw, and when.

package Torture::Majority;

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use DDB::Random qw(pick);
use Exporter 'import';
use POSIX qw(strftime);
use Torture::Copies;

our @EXPORT = qw(majority_workload);

my @keys = 1 .. 4;

sub _open
{
	my ($site) = @_;

	return $site->sql(
		qq{
		CREATE TABLE counter (id int PRIMARY KEY, value int);
		CREATE TABLE counter_log (name text PRIMARY KEY, id int, value int);
		INSERT INTO counter SELECT generate_series(1, $keys[-1]), 0;
		SELECT ddb.replicate('counter', 'majority');
		SELECT ddb.replicate('counter_log', 'majority')});
}

sub _value
{
	my ($client, $sql) = @_;

	return ($client->sql($sql))[0][0]
	  // die { sqlstate => 'wrong', message => "no row: $sql" };
}

sub _raise_at_once
{
	my ($client, $operation) = @_;

	@$operation{qw(key is_recorded)} = (pick(@keys), 1);
	$operation->{value} = _value(
		$client, "WITH raised AS (
			UPDATE counter SET value = value + 1 WHERE id = $operation->{key} RETURNING *)
		INSERT INTO counter_log SELECT '$operation->{name}', * FROM raised RETURNING value"
	);
	return;
}

sub _read_and_raise
{
	my ($level, $locking) = @_;

	return sub {
		my ($client, $operation) = @_;
		my $key = pick(@keys);

		$client->sql("BEGIN ISOLATION LEVEL $level");

		my $value = 1 +
		  _value($client, "SELECT value FROM counter WHERE id = $key $locking");

		$client->sql("UPDATE counter SET value = $value WHERE id = $key");
		$client->sql(
			"INSERT INTO counter_log VALUES ('$operation->{name}', $key, $value)"
		);
		@$operation{qw(key value is_recorded)} = ($key, $value, 1);
		$client->sql('COMMIT');
	};
}

sub _read
{
	my ($level) = @_;

	return sub {
		my ($client, $operation) = @_;
		my $key = $operation->{key} = pick(@keys);

		$operation->{value} = _value(
			$client, "BEGIN ISOLATION LEVEL $level;
			SELECT value FROM counter WHERE id = $key; COMMIT");
	};
}

sub _read_both
{
	my ($client, $operation) = @_;
	my $key = $operation->{key} = pick(@keys);
	my ($row) = $client->sql(
		"SELECT value, (SELECT count(*) FROM counter_log WHERE id = $key)
		FROM counter WHERE id = $key");

	$operation->{value} = $row->[0];
	$operation->{anomaly} = [ torn => "value $row->[0] after $row->[1] writes" ]
	  if $row->[0] != $row->[1];
	return;
}

sub _describe
{
	my ($operation) = @_;

	return strftime('%T', gmtime $operation->{began})
	  . " $operation->{name} with $operation->{value} of counter $operation->{key}";
}

# Nothing may begin after an operation has ended, and yet come before it.
sub _out_of_order
{
	my (@operations) = @_;
	my @by_end = sort { $a->{ended} <=> $b->{ended} } @operations;
	my $latest = { value => 0, name => 'the start' };
	my @faults;

	foreach my $operation (sort { $a->{began} <=> $b->{began} } @operations)
	{
		while (@by_end && $by_end[0]{ended} < $operation->{began})
		{
			my $over = shift @by_end;

			$latest = $over if $over->{value} > $latest->{value};
		}
		push @faults,
		  _describe($operation)
		  . " is stale: $latest->{name} had $latest->{value}"
		  if $operation->{value} <
		  $latest->{value} + ($operation->{is_recorded} // 0);
	}
	return @faults;
}

sub _check_counter
{
	my ($client, $key, @history) = @_;
	my %by_name = map { $_->{name} => $_ } @history;
	my @log = $client->sql(
		"SELECT value, name FROM counter_log WHERE id = $key ORDER BY value");
	my %writer = map { $_->[0] => $by_name{ $_->[1] } } @log;
	my @answered = grep { $_->{outcome} eq 'committed' } @history;
	my $final = _value($client, "SELECT value FROM counter WHERE id = $key");
	my @faults = _out_of_order(@answered);

	push @faults, "counter $key was not raised one by one to $final"
	  if join(' ', map { $_->[0] } @log) ne join ' ', 1 .. $final;
	foreach my $operation (grep { $_->{value} > 0 } @answered)
	{
		my $writer = $writer{ $operation->{value} };

		push @faults,
		  _describe($operation) . ' has a value that is not in the log by then'
		  if !$writer
		  || $writer->{began} > $operation->{ended}
		  || ($operation->{is_recorded} && $writer != $operation);
	}
	return @faults;
}

sub _audit
{
	my ($log, @sites) = @_;
	my $history = $log->{history}{majority};
	my @faults = unequal_copies(\@sites, qw(counter counter_log));

	foreach my $key (@keys)
	{
		push @faults,
		  _check_counter(DDB::Client->new($sites[0]),
			$key, grep { $_->{key} == $key } @$history);
	}
	return @faults, misrecorded($sites[0], 'counter_log', $history);
}

# It needs the rows that the lost site may have locked.
sub _touch_all
{
	my ($client) = @_;

	$client->sql("UPDATE counter SET value = value WHERE id = $_")
	  foreach @keys;
	return;
}

sub majority_workload
{
	my @writers = jobs_at_each_site(
		'majority',
		'raise at once' => \&_raise_at_once,
		'lock and raise' => _read_and_raise('READ COMMITTED', 'FOR UPDATE'),
		'raise, repeatable read' => _read_and_raise('REPEATABLE READ', ''));
	my @readers = jobs_at_each_site(
		'majority',
		'read two tables' => \&_read_both,
		map { (lc "read, $_", _read($_)) } 'READ COMMITTED', 'REPEATABLE READ',
		'SERIALIZABLE');

	return {
		open => \&_open,
		jobs => [ @writers, @readers ],
		progress => \&_touch_all,
		audit => \&_audit
	};
}

1;
