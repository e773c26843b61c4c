# The workload for async and snapshot copies.
#
# The "pot" has one primary, and each transaction leaves its sums at zero.  An "owner"
# moves between fragments with different primaries, and its "items" follow it.

package Torture::Lagging;

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use DDB::Random qw(pick);
use Exporter 'import';
use List::Util qw(shuffle);
use Torture::Copies;

our @EXPORT = qw(lagging_workload);

my $owners = 30;

sub _tables
{
	my ($mode) = @_;

	return map { "${mode}_$_" } qw(pot owner item);
}

sub _open
{
	my ($mode, @sites) = @_;
	my ($pot, $owner, $item) = _tables($mode);
	my @names = map { $_->name } @sites, @sites;

	# One fragment has a site without a copy.
	my $branches = join ', ', map {
		sprintf
		  q{ddb.fragment('b%d', '{%s}', 'branch = %d', replication => '%s')},
		  $_, join(',', @names[ $_ .. $_ + ($_ ? 2 : 1) ]), $_, $mode
	} 0 .. 2;

	$sites[0]->sql(
		qq{
		CREATE TABLE $pot (name text PRIMARY KEY, amount bigint, moves int);
		CREATE TABLE $owner (id int PRIMARY KEY, branch int NOT NULL, note text);
		CREATE TABLE $item (id int PRIMARY KEY,
			owner int NOT NULL REFERENCES $owner ON DELETE CASCADE, note text);
		INSERT INTO $pot SELECT n, 0, 0 FROM generate_series(0, 9) n;
		INSERT INTO $owner SELECT n, n % 3 FROM generate_series(1, $owners) n;
		SELECT ddb.replicate('$pot', '$mode');
		SELECT ddb.distribute('$owner', $branches);
		SELECT ddb.distribute_by_parent('$item', '$owner')});
	$sites[0]->sql("SELECT ddb.refresh_every('$_', '500 ms')")
	  foreach $mode eq 'snapshot' ? ($pot, $owner) : ();
	return;
}

sub _transfer
{
	my ($mode, $client, $operation) = @_;
	my ($pot) = _tables($mode);
	my $amount = 1 + int rand 1000;

	$client->sql('BEGIN');
	$client->sql(
		"UPDATE $pot SET amount = amount + $amount, moves = moves + 1 WHERE name = '$_'"
	) foreach sort { $a <=> $b } (shuffle 0 .. 9)[ 0, 1 ];
	$client->sql(
		"INSERT INTO $pot VALUES ('$operation->{name}', -2 * $amount, -2)");
	$operation->{is_recorded} = 1;
	$client->sql('COMMIT');
	$operation->{has_committed} = 1;
	$operation->{anomaly} = [ stale => "$operation->{name} is missing" ]
	  if $mode eq 'async'
	  && !$client->sql("SELECT 1 FROM $pot WHERE name = '$operation->{name}'");
	return;
}

sub _add_up
{
	my ($pot, $client, $operation) = @_;
	my ($sums) = $client->sql("SELECT sum(amount), sum(moves) FROM $pot");

	$operation->{anomaly} = [ torn => "the sums are @$sums" ]
	  if "@$sums" ne '0 0';
	return;
}

# The function is given an owner, an item and a note.
sub _change
{
	my ($statement) = @_;

	return sub {
		my ($client, $operation) = @_;

		$client->sql(
			$statement->(
				pick(1 .. $owners),
				pick(1 .. 3 * $owners),
				"'$operation->{name}'"));
	};
}

sub _shapes
{
	my ($mode) = @_;
	my ($pot, $owner, $item) = _tables($mode);

	return (
		'transfer' => sub { _transfer($mode, @_) },
		'sum' => sub { _add_up($pot, @_) },
		'move an owner' => _change(
			sub {
				"UPDATE $owner SET branch = (branch + 1) % 3, note = $_[2] WHERE id = $_[0]";
			}),
		'give an item' => _change(
			sub {
				"INSERT INTO $item SELECT $_[1], id, $_[2] FROM $owner WHERE id = $_[0] FOR KEY SHARE
				ON CONFLICT (id) DO UPDATE SET owner = excluded.owner, note = excluded.note"
			}),
		'replace an owner' => _change(
			sub {
				"WITH gone AS (DELETE FROM $owner WHERE id = $_[0] RETURNING id)
				INSERT INTO $owner SELECT id, $_[1] % 3, $_[2] FROM gone"
			}));
}

sub _audit
{
	my ($mode, $log, @sites) = @_;
	my @tables = _tables($mode);

	DDB::Client->new($sites[0])->sql("SELECT ddb.refresh('$_')")
	  foreach $mode eq 'snapshot' ? @tables : ();
	return unequal_copies(\@sites, @tables),
	  misrecorded($sites[1], $tables[0], $log->{history}{$mode});
}

sub lagging_workload
{
	my ($mode) = @_;

	return {
		open => sub { _open($mode, @_) },
		jobs => [ jobs_at_each_site($mode, _shapes($mode)) ],
		audit => sub { _audit($mode, @_) }
	};
}

1;
