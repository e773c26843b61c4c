# The workload for merged copies: every site writes the same few rows of "card" and
# of "split_card", which is in vertical fragments, and rows of its own in "card_log".

package Torture::Merge;

use strict;
use warnings FATAL => 'all';

use DDB::Random qw(pick);
use Exporter 'import';
use Torture::Copies;

our @EXPORT = qw(merge_workload);

my $cards = 200;

sub _open
{
	my (@sites) = @_;
	my ($left, $middle, $right) = map { $_->name } @sites;

	return $sites[0]->sql(
		qq{
		CREATE TABLE card (id int PRIMARY KEY, a text, b text, c text);
		CREATE TABLE card_log (name text PRIMARY KEY);
		INSERT INTO card SELECT generate_series(1, $cards, 2);
		CREATE TABLE split_card (LIKE card INCLUDING ALL);
		INSERT INTO split_card TABLE card;
		SELECT ddb.replicate('card', 'merge');
		SELECT ddb.distribute('split_card',
			ddb.fragment('front', '{$left,$middle}', columns => '{a}', replication => 'merge'),
			ddb.fragment('back', '{$right,$middle}', columns => '{b,c}', replication => 'merge'));
		SELECT ddb.replicate('card_log', 'merge')});
}

# The function is given a key, a column, a value and a table.  A fault that is not
# mended would be hidden by later writes, so the keys in use drift.
sub _change
{
	my ($statement) = @_;

	return sub {
		my ($client, $operation) = @_;
		my $id = (int($operation->{began}) + int rand 8) % $cards;

		$client->sql('BEGIN');
		$client->sql(
			$statement->(
				$id, pick(qw(a b c)),
				"'$operation->{name}'", pick(qw(card split_card))));
		$client->sql("INSERT INTO card_log VALUES ('$operation->{name}')");
		$operation->{is_recorded} = 1;
		$client->sql('COMMIT');
	};
}

my %shapes = (
	'update' =>
	  _change(sub { "UPDATE $_[3] SET $_[1] = $_[2] WHERE id = $_[0]" }),
	'update several' => _change(
		sub {
			"UPDATE $_[3] SET a = b, b = $_[2] WHERE id BETWEEN $_[0] AND $_[0] + 3";
		}),
	'upsert' => _change(
		sub {
			"INSERT INTO $_[3] (id, $_[1]) VALUES ($_[0], $_[2])
			ON CONFLICT (id) DO UPDATE SET $_[1] = excluded.$_[1]"
		}),
	'delete' => _change(sub { "DELETE FROM $_[3] WHERE id = $_[0]" }));

sub _audit
{
	my ($log, @sites) = @_;

	return unequal_copies(\@sites, qw(card split_card card_log)),
	  misrecorded($sites[0], 'card_log', $log->{history}{merge});
}

sub merge_workload
{
	return {
		open => \&_open,
		jobs => [ jobs_at_each_site('merge', %shapes) ],
		audit => \&_audit
	};
}

1;
