# The SQL in the README and the tutorial runs, and prints what they show.
#
# A block runs at london, unless its first line is "-- at SITE".  A "text" block
# that follows it is psql's output.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

my @sites = start_sites(extension => 0);
my %sites = map { $_->name => $_ } @sites;
my %hosts;
@hosts{qw(ldn man edi tpe)} = (@sites, $sites[-1]);

sub run_block
{
	my ($sql, $database) = @_;
	my $site = $sites{ $sql =~ /\A-- at (\w+)$/m ? $1 : 'london' };
	my @at = $sql =~ /\A-- at every site$/m ? @sites : $site;
	my $output;

	if ($sql =~ s/\A(CREATE EXTENSION ddb;) +-- at every site$//m)
	{
		$_->session(dbname => $database)->sql("$1") foreach @sites;
	}
	$sql =~ s/'host=(\w+) dbname=(\w+)'/"'" . $hosts{$1}->conninfo($2) . "'"/ge;
	IPC::Run::run([ qw(psql -Xq -v VERBOSITY=terse), $_->conninfo($database) ],
		\$sql, '>&', \$output)
	  foreach @at;
	return $output =~ s/ +$//gmr =~ s/\n+\z/\n/r;
}

sub run_page
{
	my ($page, $database) = @_;
	my $text = slurp_file($page);

	$_->sql("CREATE DATABASE $database") foreach @sites;
	while ($text =~ /^```sql\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?/gms)
	{
		my ($sql, $expected) = ($1, $2);
		my $output = run_block($sql, $database);
		my $name = "$page: " . ($sql =~ /^(?!--)(.{1,60})/m)[0];

		defined $expected
		  ? is($output, $expected, $name)
		  : unlike($output, qr/ERROR|FATAL|WARNING/, $name);
	}
	return;
}

# What the README's link takes for granted.
my $flowers =
  'CREATE TABLE public.flower_%1$d (id int PRIMARY KEY CHECK (id BETWEEN %1$d AND %1$d + 99))';
$hosts{tpe}->sql('CREATE DATABASE flowers');
$hosts{tpe}->session(dbname => 'flowers')->sql(sprintf $flowers, 200);
$sites{london}->session(dbname => 'template1')->sql(sprintf $flowers, 100);

run_page('README.md', 'fires');
is( $sites{manchester}->session(dbname => 'fires')
	  ->sql('SELECT city, sum(damage) FROM fire GROUP BY city ORDER BY city'),
	"Leeds|250\nManchester|900",
	'the other site has the same answer');
run_page('docs/tutorial.md', 'shop');

my %listed =
  map { $_ => 1 } slurp_file('docs/reference.md') =~ /^\| `([\w.]+)[(`]/gm;
my $shop = $sites{london}->session(dbname => 'shop');
my $public = <<'SQL';
SELECT relname FROM pg_class WHERE relnamespace = 'ddb'::regnamespace AND relkind = 'v'
UNION SELECT name FROM pg_settings WHERE name LIKE 'ddb.%' AND short_desc NOT LIKE '%for tests.'
SQL
is(join(' ', grep { !$listed{$_} } split ' ', $shop->sql($public)),
	'', 'the reference has every view and setting');
delete @listed{
	split ' ',
	$shop->sql(
		"$public UNION SELECT proname FROM pg_proc WHERE pronamespace = 'ddb'::regnamespace"
	)
};
is(join(' ', sort keys %listed), '', 'and nothing that does not exist');

done_testing();
