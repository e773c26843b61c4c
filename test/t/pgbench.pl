# pgbench's own tables and scripts work unchanged, at every site.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use IPC::Run;
use Test::More;

my @sites = my ($london, $manchester) = start_federation();
my ($clients, $transactions) = (2, 5);

# Runs it at all the given sites at once, and asserts that each prints "pattern".
sub pgbench
{
	my ($arguments, $pattern, @at) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my (%outputs, %runs);

	foreach my $site (@at)
	{
		$runs{ $site->name } = IPC::Run::start(
			[ 'pgbench', split(' ', $arguments), $site->conninfo ],
			'>&', \$outputs{ $site->name });
	}
	foreach my $name (sort keys %runs)
	{
		ok($runs{$name}->finish && $outputs{$name} =~ $pattern,
			"$name: pgbench $arguments")
		  || diag($outputs{$name});
	}
	return;
}

# A snapshot across sites may be refused, so a transaction can have several tries.
sub run_script
{
	my ($options, @at) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $total = $clients * $transactions;

	return pgbench("$options -c $clients -t $transactions --max-tries=20",
		qr{actually processed: $total/$total$}m, @at);
}

sub books
{
	my ($site) = @_;

	return $site->sql(
		'SELECT (SELECT count(*) FROM pgbench_history),
			(SELECT sum(abalance) FROM pgbench_accounts) - (SELECT sum(delta) FROM pgbench_history),
			(SELECT sum(tbalance) FROM pgbench_tellers) - (SELECT sum(bbalance) FROM pgbench_branches),
			(SELECT count(*) FROM pgbench_accounts
				JOIN (SELECT aid, sum(delta) FROM pgbench_history GROUP BY aid) h USING (aid)
				WHERE abalance <> sum)');
}

pgbench('--initialize --quiet --foreign-keys', qr/^done/m, $london);
$london->sql(<<'SQL');
SELECT ddb.replicate('pgbench_branches');
SELECT ddb.distribute_by_hash('pgbench_accounts', 'aid');
SELECT ddb.distribute_by_hash('pgbench_tellers', 'tid', copies => 2);
SELECT ddb.distribute_by_hash('pgbench_history', 'aid');
SQL

# Left to itself, pgbench begins by vacuuming and by emptying the history.
run_script('-b select-only', $manchester);

my $count = 0;
foreach my $script (qw(tpcb-like simple-update select-only))
{
	foreach my $mode (qw(simple extended prepared))
	{
		run_script("--no-vacuum -b $script -M $mode", @sites);
		$count += @sites * $clients * $transactions if $script ne 'select-only';
	}
	is(books($_), "$count|0|0|0",
		$_->name . ": the books balance after $script")
	  foreach @sites;
	next if $script ne 'tpcb-like';
	is( $london->sql('SELECT sum(bbalance) FROM pgbench_branches'),
		$london->sql('SELECT sum(delta) FROM pgbench_history'),
		'the branch has all the money');
}
is_sound($london, qw(pgbench_tellers pgbench_branches pgbench_history));

done_testing();
