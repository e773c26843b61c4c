# What taking the advice does for a skewed workload, and how long advice takes.

package Bench::Advice;

use strict;
use warnings FATAL => 'all';

use Bench::Contenders;
use Bench::Report;
use Bench::Settings;
use DDB::Client;
use Time::HiRes qw(time);

my $sites = setting('SITES');
my $shoppers = 1000 * $sites;
my $own_share = 0.9;    # of a site's calls, those for its own region
my $recorded_calls = 6000;
my $counted_calls = 1500;

# No statement on one shopper says what region that is in.
my $schema = <<"SQL";
CREATE TABLE product (id int PRIMARY KEY, price int);
CREATE TABLE shopper (id int PRIMARY KEY, region text NOT NULL, name text, balance int);
CREATE TABLE purchase (id bigserial PRIMARY KEY, shopper int NOT NULL REFERENCES shopper,
	product int NOT NULL REFERENCES product, amount int);
CREATE INDEX ON purchase (shopper);
INSERT INTO product SELECT n, n FROM generate_series(0, 99) n;
INSERT INTO shopper SELECT n, 'region ' || n % $sites, 'shopper ' || n, 0
	FROM generate_series(0, $shoppers - 1) n;
INSERT INTO purchase (shopper, product, amount) SELECT n % $shoppers, n % 100, 1
	FROM generate_series(1, $shoppers * 5) n;
SQL

# Each has its share of the calls, and takes a shopper, a region and a product.
my @statements = (
	[ 40, 'SELECT name, balance FROM shopper WHERE id = %1$d' ],
	[ 20, 'SELECT count(*), sum(amount) FROM purchase WHERE shopper = %1$d' ],
	[ 15, 'UPDATE shopper SET balance = balance + 1 WHERE id = %1$d' ],
	[ 10, 'SELECT price FROM product WHERE id = %3$d' ],
	[
		10,
		'INSERT INTO purchase (shopper, product, amount) VALUES (%1$d, %3$d, 1)'
	],
	[ 5, q{SELECT sum(balance) FROM shopper WHERE region = 'region %2$d'} ]);

# Each site makes half as many calls as the one before.  A call is [site, SQL].
sub _calls
{
	my ($count) = @_;
	my @origins = map { ($_) x 2**($sites - 1 - $_) } 0 .. $sites - 1;
	my @formats = map { ($_->[1]) x $_->[0] } @statements;

	return map {
		my $site = $origins[ rand @origins ];
		my $region =
		  rand() < $own_share
		  ? $site
		  : ($site + 1 + int rand($sites - 1)) % $sites;

		[
			$site,
			sprintf $formats[ rand @formats ],
			int(rand 1000) * $sites + $region,
			$region, rand 100
		]
	} 1 .. $count;
}

sub _connect
{
	my ($ddb) = @_;

	return map { DDB::Client->new($_) } $ddb->servers;
}

sub _measured_trips
{
	my ($ddb, @calls) = @_;

	$ddb->analyze;
	my @clients = _connect($ddb);

	$_->sql('SET ddb.record_workload = off; SELECT count(*) FROM shopper')
	  foreach @clients;
	$ddb->traffic;
	$clients[ $_->[0] ]->sql($_->[1]) foreach @calls;
	return $ddb->traffic->{trips} / @calls;
}

# The calls that are counted are not those that were recorded.
sub _round_trips
{
	my ($plain, $ddb) = @_;
	my @recorded = _calls($recorded_calls);
	my @counted = _calls($counted_calls);
	my @clients = _connect($ddb);
	my $totals =
	  'SELECT sum(id * balance), (SELECT sum(shopper * amount) FROM purchase) FROM shopper';

	$_->sql($schema) foreach $plain, $ddb;
	$ddb->distribute_by_hash($_, 'id') foreach qw(product shopper purchase);
	$ddb->sql('SELECT ddb.reset_workload()');
	$clients[ $_->[0] ]->sql($_->[1]) foreach @recorded;

	# Advice depends on distances, so it is asked for once they have been seen.
	$ddb->use_relay(1);
	my $hashed = _measured_trips($ddb, @counted);
	my ($now, $after, $statement) = split /\|/,
	  $ddb->origin->session->sql(
		'SELECT round_trips_now, round_trips_after, statement FROM ddb.advise()'
	  ), 3;

	$ddb->sql($statement);
	my $advised = _measured_trips($ddb, @counted);

	$ddb->use_relay(0);
	$plain->sql(join ';', map { $_->[1] } @recorded, @counted, @counted);
	check($ddb, 'the totals', $ddb->sql($totals), $plain->sql($totals));

	heading('Round trips for each call', qw(predicted measured));
	row('%.3f', 'hashed on the keys', $now / @recorded, $hashed);
	row('%.3f', 'as advised', $after / @recorded, $advised);
	row('%.1f',
		'times fewer (target 5)',
		$now / $after,
		$hashed / $advised,
		at_least($hashed / $advised, 5));
	remark("\n$statement");
	$_->drop('product, shopper, purchase') foreach $plain, $ddb;
	return;
}

# A tenth of the statements write, and there are some 500 simple predicates.
sub _time_to_advise
{
	my ($ddb) = @_;
	my @columns = map { "c$_" } 1 .. 199;

	$ddb->sql('CREATE TABLE broad (id int PRIMARY KEY, '
		  . join(', ', map { "$_ int" } @columns)
		  . '); INSERT INTO broad SELECT n, '
		  . join(', ', map { "abs(hashint4(n * $_)) % 10" } 1 .. @columns)
		  . ' FROM generate_series(1, 10000) n; SELECT ddb.reset_workload()');
	foreach my $n (1 .. 1000)
	{
		my @used =
		  map { $columns[ ($n % 10 * 20 + rand 25) % @columns ] } 1 .. 12;
		my $where = sprintf 'WHERE c%d = %d AND %s < %d', 1 + rand 5, rand 10,
		  pop @used, 4 + rand 2;
		my $sql =
		  $n % 10
		  ? 'SELECT ' . join(', ', @used) . " FROM broad $where"
		  : "UPDATE broad SET $used[0] = 1 $where";

		$ddb->sql(sprintf q{SELECT ddb.declare_workload('%s', 'site%d', %d)},
			$sql, rand $sites, 1 + rand 1000);
	}

	heading('200 columns and 1,000 statements (target 5)', 'seconds');
	foreach my $function (qw(minterms affinity column_groups advise))
	{
		my $start = time;

		$ddb->sql("SELECT count(*) FROM ddb.$function('broad')");
		my $seconds = time - $start;

		row('%.2f', "ddb.$function", $seconds, at_most($seconds, 5));
	}
	return $ddb->drop('broad');
}

sub advice
{
	my ($plain, $ddb) = contenders(qw(plain ddb));

	srand 1;
	_round_trips($plain, $ddb);
	return _time_to_advise($ddb);
}

1;
