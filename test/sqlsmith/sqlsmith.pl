# sqlsmith's statements, over random layouts and under every join strategy.  None
# may crash a site, or give an internal error that a plain server does not.
#
#	make sqlsmith ROUNDS=10 SEED=1
#
#	DDB_SEED      the first round's seed; a failure names its own
#	DDB_ROUNDS    how many seeds to try, each with its own tables (10)
#	DDB_QUERIES   in a round (3000)
#
# sqlsmith calls whatever function it finds, so its statements run as an ordinary
# role.  It reads the plain server's catalog, where ddb's own functions are not.

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use DDB::Federation;
use DDB::Random qw(pick);
use DDB::RandomTables;
use IPC::Run;
use Test::More;

my ($oracle, @sites) = start_random_federation();
my @strategies = strategies($sites[0]);
my %outcomes;

sub statements
{
	my ($seed) = @_;
	my @command = (
		qw(sqlsmith --dry-run --exclude-catalog),
		"--seed=$seed",
		'--max-queries=' . ($ENV{DDB_QUERIES} // 3000),
		'--target=' . $oracle->conninfo);
	my ($output, $progress);

	IPC::Run::run(\@command, '>', \$output, '2>', \$progress)
	  or die "sqlsmith failed: $progress\n";

	# ddb refuses to sample other sites' rows, which would end a fifth of them.
	$output =~ s/ tablesample \w+ \([\d.]+\)//g;

	# The parts of aggregates give XX000 for some arrays, and which row's array
	# they get depends on the order of rows.
	return grep { !/pg_catalog\.(?:\w+_(?:accum|combine|avg)|int2int4_sum)/ }
	  split /;\n/, $output;
}

# Returns { sqlstate, message }.
sub attempt
{
	my ($client, $sql) = @_;
	my $ok = eval {
		$client->sql(
			'BEGIN; SET LOCAL ROLE clerk; SET LOCAL statement_timeout = 250');
		$client->sql($sql);
		1;
	};
	my $outcome = $ok ? { sqlstate => '00000' } : $@;

	$client->roll_back;
	return $outcome;
}

# What is wrong, if anything.
sub fault
{
	my ($client, $plain, $strategy, $sql) = @_;
	my $outcome = attempt($client, "$strategy; $sql");
	my $sqlstate = $outcome->{sqlstate};

	$outcomes{$sqlstate}++;
	return if $sqlstate !~ /^(?:XX|08|lost|down)/;
	return "a site crashed: $outcome->{message}" if grep { $_->revive } @sites;
	return if attempt($plain, $sql)->{sqlstate} eq $sqlstate;
	return "$sqlstate: $outcome->{message}";
}

sub play
{
	my ($seed) = @_;

	srand $seed;

	my $tables = create_random_tables($oracle, @sites);
	my %clients = map { $_->name => DDB::Client->new($_) } @sites;
	my $plain = DDB::Client->new($oracle);
	my %faults;

	foreach my $sql (statements($seed))
	{
		my ($site, $strategy) = (pick(@sites)->name, pick(@strategies));
		my $fault = fault($clients{$site}, $plain, $strategy, $sql) or next;
		my $case = "at $site: $strategy;\n$sql";

		$faults{$fault} = $case
		  if length $case < length($faults{$fault} // "$case.");
	}
	is(scalar keys %faults, 0, "seed $seed: no crash and no internal error")
	  or diag join "\n", @{ $tables->{layouts} },
	  map { "== $_, $faults{$_}" } sort keys %faults;
	on_both($tables->{site}, $tables->{clean_up});
	return;
}

my $first_seed = $ENV{DDB_SEED} || 1 + int rand 1_000_000;

play($_) foreach $first_seed .. $first_seed + ($ENV{DDB_ROUNDS} || 10) - 1;

diag "from seed $first_seed, by SQLSTATE: " . join ', ',
  map { "$_: $outcomes{$_}" } sort keys %outcomes;
ok($outcomes{'00000'}, 'some statements succeed');
has_clean_log($_) foreach @sites;

done_testing();
