# The eight TPC-H-shaped tables: their data, and the ways of spreading them.

package Bench::Warehouse;

use strict;
use warnings FATAL => 'all';

use Bench::Contenders;
use Bench::Settings;
use List::Util qw(any pairkeys);

my $money = 'numeric(15, 2)';

# Parents come first.  A table is hashed on its first column.
my @definitions = (
	region => [
		'r_regionkey',
		'r_regionkey int, r_name char(25), r_comment varchar(152)'
	],
	nation => [
		'n_nationkey',
		'n_nationkey int, n_name char(25), n_regionkey int, n_comment varchar(152)'
	],
	supplier => [
		's_suppkey',
		"s_suppkey int, s_name char(25), s_address varchar(40), s_nationkey int,
		s_phone char(15), s_acctbal $money, s_comment varchar(101)"
	],
	customer => [
		'c_custkey',
		"c_custkey int, c_name varchar(25), c_address varchar(40), c_nationkey int,
		c_phone char(15), c_acctbal $money, c_mktsegment char(10), c_comment varchar(117)"
	],
	part => [
		'p_partkey',
		"p_partkey int, p_name varchar(55), p_mfgr char(25), p_brand char(10),
		p_type varchar(25), p_size int, p_container char(10), p_retailprice $money,
		p_comment varchar(23)"
	],
	partsupp => [
		'ps_partkey, ps_suppkey',
		"ps_partkey int, ps_suppkey int, ps_availqty int, ps_supplycost $money,
		ps_comment varchar(199)"
	],
	orders => [
		'o_orderkey',
		"o_orderkey int, o_custkey int, o_orderstatus char(1), o_totalprice $money,
		o_orderdate date, o_orderpriority char(15), o_clerk char(15),
		o_shippriority int, o_comment varchar(79)"
	],
	lineitem => [
		'l_orderkey, l_linenumber',
		"l_orderkey int, l_partkey int, l_suppkey int, l_linenumber int,
		l_quantity $money, l_extendedprice $money, l_discount $money, l_tax $money,
		l_returnflag char(1), l_linestatus char(1), l_shipdate date,
		l_commitdate date, l_receiptdate date, l_shipinstruct char(25),
		l_shipmode char(10), l_comment varchar(44)"
	]);
my %definition = @definitions;
my @tables = pairkeys @definitions;
my %indexes = (lineitem => 'l_partkey, l_suppkey', orders => 'o_custkey');

sub _columns
{
	my ($table) = @_;
	my ($key, $columns) = @{ $definition{$table} };

	return $columns =~ s/(,(?! \d)|\z)/ NOT NULL$1/gr . ", PRIMARY KEY ($key)";
}

sub _copy
{
	my ($contender, $direction) = @_;

	$contender->sql("\\copy $_ $direction 'tpch/$_' (DELIMITER '|')")
	  foreach @tables;
	return;
}

sub _finish
{
	my ($contender) = @_;

	$contender->create_index($_, $indexes{$_}) foreach sort keys %indexes;
	$contender->analyze;
	return $contender->at_each_server('CHECKPOINT');
}

# The plain server is loaded once.  Unless the folder "tpch" has been given, it
# generates the rows, and writes them there for the others.
sub load_plain
{
	my ($plain) = contenders('plain');

	return $plain if $plain->{has_warehouse}++;
	$plain->create_plain($_, _columns($_)) foreach @tables;
	if (-d 'tpch')
	{
		_copy($plain, 'FROM');
	}
	else
	{
		mkdir 'tpch' or die "could not create a folder: $!\n";
		$plain->sql('\set scale '
			  . setting('SCALE')
			  . "\n\\i test/bench/tpch/generate.sql");
		_copy($plain, 'TO');
	}
	_finish($plain);
	return $plain;
}

# Hashes the given tables, and replicates the rest.
sub load_hashed
{
	my ($contender, @hashed) = @_;

	foreach my $table (@tables)
	{
		my $columns = _columns($table);

		(any { $_ eq $table } @hashed)
		  ? $contender->create_hashed($table, $columns, $columns =~ /^(\w+)/)
		  : $contender->create_replicated($table, $columns);
	}
	_copy($contender, 'FROM');
	return _finish($contender);
}

# Each region is at a site and at the next, so that the sites' rows overlap.
sub _distribute_by_region
{
	my ($ddb, $table, $column) = @_;
	my $sites = setting('SITES');
	my @regions = split /\n/, load_plain()->sql(
		q{SELECT string_agg(n_nationkey::text, ', ') FROM nation
		GROUP BY n_regionkey ORDER BY n_regionkey});

	return $ddb->distribute(
		$table,
		map {
			my $home = int($_ * $sites / @regions);

			[
				"region_$_", "$column IN ($regions[$_])",
				$home, ($home + 1) % $sites
			]
		} 0 .. $#regions);
}

sub load_by_region
{
	my ($ddb) = @_;

	$ddb->create_plain($_, _columns($_)) foreach @tables;
	$ddb->replicate($_) foreach qw(region nation);
	$ddb->sql(
		q{SELECT ddb.distribute_by_hash('part', 'p_partkey', copies => 2)});
	_distribute_by_region($ddb, qw(supplier s_nationkey));
	_distribute_by_region($ddb, qw(customer c_nationkey));
	foreach my $child (
		[qw(partsupp ps_suppkey supplier)],
		[qw(orders o_custkey customer)],
		[qw(lineitem l_orderkey orders)])
	{
		my ($table, $column, $parent) = @$child;

		$ddb->sql(
			"ALTER TABLE $table ADD FOREIGN KEY ($column) REFERENCES $parent;
			SELECT ddb.distribute_by_parent('$table', '$parent')");
	}
	_copy($ddb, 'FROM');
	return _finish($ddb);
}

sub drop
{
	my ($contender) = @_;

	$contender->drop($_) foreach reverse @tables;
	return;
}

1;
