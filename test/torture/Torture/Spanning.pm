# The workload for async transactions that write at several primaries.
#
# Each site is the primary of one branch's purses, and has replicas of the others'.
# Purses pay each other and move between branches.  The two columns of "balanced" have
# a primary each, and a third site has replicas of both.

package Torture::Spanning;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use List::Util qw(shuffle);
use Torture::Copies;

our @EXPORT = qw(spanning_workload);

my $purses = 30;

sub _open
{
	my (@sites) = @_;
	my @names = map { $_->name } @sites, @sites;
	my @copies = map { "'{" . join(',', @names[ $_ .. $_ + 2 ]) . "}'" } 0 .. 2;
	my $branches = join ', ',
	  map { "ddb.fragment('b$_', $copies[$_], 'branch = $_', NULL, 'async')" }
	  0 .. 2;

	return $sites[0]->sql(
		qq{
		CREATE TABLE purse (id int PRIMARY KEY, branch int NOT NULL, amount bigint);
		CREATE TABLE balanced (id int PRIMARY KEY, debit bigint, credit bigint);
		INSERT INTO purse SELECT n, n % 3, 0 FROM generate_series(1, $purses) n;
		INSERT INTO balanced SELECT n, 0, 0 FROM generate_series(1, $purses) n;
		SELECT ddb.distribute('purse', $branches);
		SELECT ddb.distribute('balanced', ddb.fragment('d', $copies[0], NULL, '{debit}', 'async'),
			ddb.fragment('c', $copies[1], NULL, '{credit}', 'async'))});
}

# The function is given two different ids.
sub _change
{
	my ($statement) = @_;

	return sub { $_[0]->sql($statement->((shuffle 1 .. $purses)[ 0, 1 ])) };
}

# A session that has just written would ask the primaries anyway.
sub _check
{
	my ($opening, @queries) = @_;

	return sub {
		my ($writer, $operation) = @_;
		my $client = $writer->twin;
		my ($count, $sum) = (0, 0);

		$client->roll_back;
		$client->sql($opening) if $opening;
		foreach my $row (map { $client->sql($_) } @queries)
		{
			$count += $row->[0];
			$sum += $row->[1] // 0;
		}
		$client->roll_back;
		$operation->{anomaly} = [ torn => "$count rows add up to $sum" ]
		  if $count != $purses || $sum != 0;
	};
}

sub _shapes
{
	my $total = 'SELECT count(*), sum(amount) FROM purse';

	return (
		'pay' => _change(
			sub {
				"UPDATE purse SET amount = amount + CASE id WHEN $_[0] THEN $_[1] ELSE -$_[1] END
				WHERE id IN ($_[0], $_[1])"
			}),
		'move a purse' => _change(
			sub { "UPDATE purse SET branch = $_[1] % 3 WHERE id = $_[0]" }),
		'book both columns' => _change(
			sub {
				"UPDATE balanced SET debit = debit + $_[1], credit = credit + $_[1] WHERE id = $_[0]";
			}),
		'count the purses' => _check(undef, $total),
		'count them by branch' => _check(
			'BEGIN ISOLATION LEVEL REPEATABLE READ',
			map { "$total WHERE branch = $_" } 0 .. 2),
		'find each purse' => _check(
			undef,
			"SELECT count(*), 0 FROM generate_series(1, $purses) n, LATERAL (SELECT FROM purse WHERE id = n OFFSET 0) p"
		),
		'compare the columns' =>
		  _check(undef, 'SELECT count(*), sum(debit - credit) FROM balanced'));
}

sub spanning_workload
{
	return {
		open => \&_open,
		jobs => [ jobs_at_each_site('async', _shapes()) ],
		audit => sub {
			my ($log, @sites) = @_;

			return unequal_copies(\@sites, qw(purse balanced));
		}
	};
}

1;
