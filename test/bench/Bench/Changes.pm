# Large writes that take the general path, beside one server.

package Bench::Changes;

use strict;
use warnings FATAL => 'all';

use Bench::Contenders;
use Bench::Report;
use Bench::Settings;
use Time::HiRes qw(time);

my $rows = setting('CHANGED_ROWS');
my $sites = setting('SITES');
my $half = int($rows / 2);

# "item" is placed by a column outside its key, and "count" by its key.
my $schema = <<'SQL';
CREATE TABLE item (id int PRIMARY KEY, depot int, amount int, note text);
CREATE TABLE count (id int PRIMARY KEY, depot int, amount int, note text);
CREATE TABLE part (id int PRIMARY KEY, count int REFERENCES count ON DELETE CASCADE);
CREATE TABLE stamped (LIKE count INCLUDING ALL);
CREATE INDEX ON part (count);
CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.note := ''changed''; RETURN NEW; END';
CREATE TRIGGER stamp BEFORE UPDATE ON stamped FOR EACH ROW EXECUTE FUNCTION stamp();
SQL

sub _rows
{
	my ($first) = @_;

	return "SELECT n id, n % $sites depot, 1 amount, 'note on row ' || n note
		FROM generate_series($first, $first + $rows - 1) n";
}

sub _upsert
{
	my ($table) = @_;

	return
		"INSERT INTO $table "
	  . _rows($half)
	  . " ON CONFLICT (id) DO UPDATE SET amount = $table.amount + 1";
}

sub _merge
{
	my ($table) = @_;

	return "MERGE INTO $table t USING (" . _rows($half) . ') s ON t.id = s.id
		WHEN MATCHED THEN UPDATE SET amount = t.amount + 1
		WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.depot, s.amount, s.note)';
}

# Each has a label, the tables that are filled first, and the statement.
my @changes = (
	[ 'upsert, placed by its key', ['count'], _upsert('count') ],
	[ 'upsert, placed otherwise', ['item'], _upsert('item') ],
	[ 'MERGE, placed by its key', ['count'], _merge('count') ],
	[ 'MERGE, placed otherwise', ['item'], _merge('item') ],
	[
		'DELETE that cascades to other sites',
		[qw(count part)],
		'DELETE FROM count'
	],
	[
		'UPDATE that moves each row',
		['item'],
		"UPDATE item SET depot = (depot + 1) % $sites"
	],
	[
		'UPDATE with a BEFORE trigger',
		['stamped'],
		'UPDATE stamped SET amount = 2'
	]);

sub _time_change
{
	my ($contender, $tables, $sql) = @_;

	$contender->sql('TRUNCATE item, count, part, stamped');
	$contender->sql(
		"INSERT INTO $_ "
		  . (
			$_ eq 'part'
			? "SELECT id, $rows - 1 - id FROM (" . _rows(0) . ') r'
			: _rows(0))
		  . "; ANALYZE $_") foreach @$tables;

	my $start = time;
	my $result = $contender->origin->attempt($sql);
	my $seconds = time - $start;

	check($contender, $sql, $result->{messages} || $result->{count}, $rows);
	return $seconds;
}

sub speed
{
	my @contenders = contenders(qw(plain ddb));
	my $ddb = $contenders[-1];

	$_->sql($schema) foreach @contenders;
	$ddb->distribute('item',
		map { [ "depot_$_", "depot = $_", $_ ] } 0 .. $sites - 1);
	$ddb->distribute_by_hash($_, 'id') foreach qw(count part stamped);

	heading("$rows rows, half of an upsert's or MERGE's new, seconds",
		names(@contenders), qw(ratio target));
	foreach my $change (@changes)
	{
		my ($label, $tables, $sql) = @$change;
		my $turns = take_turns(setting('BULK_ROUNDS'),
			sub { _time_change(@_, $tables, $sql) }, @contenders);
		my $contents =
		  "SELECT count(*), sum(hashtext(t::text)) FROM $tables->[-1] t";

		check(
			$ddb,
			"the rows after $label",
			$ddb->sql($contents),
			$contenders[0]->sql($contents));
		row('%.2f', $label,
			medians($turns, @contenders),
			against($turns, 'ddb', [ 'one server', 2, \&at_most ]));
	}
	$_->drop('item, count, part, stamped') foreach @contenders;
	return;
}

1;
