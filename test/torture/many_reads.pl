# As many sums as pgbench can read during transfers, with skewed clocks and no faults.
#
#	DDB_READS=1000000 test/run test/torture/many_reads.pl

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use IPC::Run;
use PostgreSQL::Test::Utils;
use POSIX qw(ceil);
use Test::More;

my @sites =
  start_federation(conf => "log_statement = none\nautovacuum_naptime = 2s");
my $reads_at_each = ceil(($ENV{DDB_READS} || 6000) / @sites);

$sites[0]->sql(
	q{
	CREATE TABLE account (id int PRIMARY KEY, balance bigint, transfers int);
	SELECT ddb.distribute_by_hash('account', 'id');
	INSERT INTO account SELECT generate_series(1, 30), 0, 0});
$sites[$_]->sql(
	"ALTER SYSTEM SET ddb.clock_skew = ${\ (9000 * ($_ - 1))}; SELECT pg_reload_conf()"
) foreach 0 .. 2;

my $transfer = <<'END';
\set source random(1, 29)
\set target random(:source + 1, 30)
\set amount random(1, 100000)
BEGIN;
UPDATE account SET balance = balance - :amount, transfers = transfers + 1 WHERE id = :source;
UPDATE account SET balance = balance + :amount WHERE id = :target;
COMMIT;
END

my $read = <<'END';
SELECT sum(balance) AS total FROM account \gset
\if :total != 0
SELECT 'a torn read'::int;
\endif
END

sub start_pgbench
{
	my ($site, $script, @options) = @_;
	my $output = '';
	my $file = PostgreSQL::Test::Utils::tempdir() . '/script';

	append_to_file($file, $script);

	my $process = IPC::Run::start(
		[ qw(pgbench -n -M prepared -f), $file, @options, $site->conninfo ],
		'>&', \$output);

	return { process => $process, output => \$output };
}

my @tellers = map { start_pgbench($_, $transfer, qw(-R 100 -T 86400)) } @sites;
my @readers = map { start_pgbench($_, $read, '-t', $reads_at_each) } @sites;

foreach my $reader (@readers)
{
	$reader->{process}->finish;
	like(
		${ $reader->{output} },
		qr{processed: $reads_at_each/},
		"$reads_at_each sums at a site are all right");
}
foreach my $teller (@tellers)
{
	$teller->{process}->kill_kill;
	unlike(${ $teller->{output} }, qr/error/, 'no transfer fails');
}

my $transfers = $sites[0]->sql('SELECT sum(transfers) FROM account');

cmp_ok(
	$transfers, '>',
	$reads_at_each / 100,
	"$transfers transfers ran meanwhile");

done_testing();
