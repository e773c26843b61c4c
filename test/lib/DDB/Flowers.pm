# One small schema, on a plain server and spread over links.
#
#	flower	a partitioned view: one member here, one at each of two links
#	part	the same rows in a partitioned table with linked partitions
#	shop, sale	two tables at one link
#	note	a local table

package DDB::Flowers;

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Link;
use Exporter 'import';

our @EXPORT = qw(start_flowers);

my $columns = q{id int NOT NULL, name text, price numeric(8, 2),
	stock int DEFAULT 7, weight float8, picked date};

sub _rows
{
	my ($table, $from, $to) = @_;

	return "INSERT INTO $table
		SELECT n, CASE WHEN n % 11 > 0 THEN 'f' || n % 13 END, nullif(n % 17, 3) / 4.0,
			nullif(n % 5, 4), n % 7 / 2.0, date '2020-01-01' + n % 9
		FROM generate_series($from, $to) n WHERE n % 100 BETWEEN 1 AND 80;";
}

sub _member
{
	my ($suffix, $from, $to) = @_;

	return "CREATE TABLE flower$suffix ($columns, PRIMARY KEY (id),
			CHECK (id BETWEEN $from AND $to), CHECK (price >= 0));
		CREATE TABLE part$suffix ($columns);"
	  . _rows("flower$suffix", $from, $to) . _rows("part$suffix", $from, $to);
}

my $shops = q{
	CREATE TABLE shop (id serial PRIMARY KEY, town varchar(12), opened timestamptz,
		tags text[], facts jsonb, code char(3) DEFAULT 'new');
	INSERT INTO shop (town, opened, tags, facts)
		SELECT nullif('t' || n % 4, 't3'), timestamptz '2020-01-01 00:00+00' + n * interval '7 h',
			ARRAY['a', 'b' || n % 2], jsonb_build_object('n', n % 3)
		FROM generate_series(1, 12) n;
	CREATE TABLE sale (id int PRIMARY KEY, shop int, flower int, amount bigint, took interval);
	INSERT INTO sale SELECT n, nullif(n % 15, 0), n * 7 % 300, nullif(n % 23, 5), n * interval '1 min'
		FROM generate_series(1, 2500) n;};

my $notes = q{
	CREATE TABLE note (flower int, body text);
	INSERT INTO note SELECT n * 37 % 320, 'n' || n FROM generate_series(1, 20) n;
	INSERT INTO note VALUES (NULL, 'none'), (37, 'again'), (111, 'again');};

# Returns the origin, the two far servers and the oracle.
sub start_flowers
{
	my $london = start_site('london');
	my $taipei = start_far('taipei');
	my $taichung = start_far('taichung');
	my $oracle = start_oracle();

	$oracle->sql(_member('', 1, 300) . $shops . $notes);
	$oracle->sql('ALTER TABLE part ADD CHECK (id BETWEEN 1 AND 300)');
	$taipei->sql(_member('_200', 101, 200) . $shops);
	$taichung->sql(_member('_300', 201, 300));
	$london->sql(_member('_100', 1, 100) . $notes);
	link_to($london, $taipei, $taichung);
	$london->sql(
		"SELECT ddb.create_partitioned_view('flower', 'flower_100', 'taipei.flower_200', 'taichung.flower_300');
		CREATE TABLE part ($columns) PARTITION BY RANGE (id);
		ALTER TABLE part ATTACH PARTITION part_100 FOR VALUES FROM (1) TO (101);
		ALTER TABLE part ATTACH PARTITION taipei.part_200 FOR VALUES FROM (101) TO (201);
		ALTER TABLE part ATTACH PARTITION taichung.part_300 FOR VALUES FROM (201) TO (301);
		ALTER TABLE taipei.shop SET SCHEMA public;
		ALTER TABLE taipei.sale SET SCHEMA public");
	return ($london, $taipei, $taichung, $oracle);
}

1;
