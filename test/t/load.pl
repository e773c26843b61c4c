# Many clients, many sites and many statements, over SCRAM and verified TLS.
# "make load" runs it at full size.

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use DDB::Federation;
use DDB::Tls;
use IPC::Run;
use List::Util qw(max);
use PostgreSQL::Test::Utils;
use Test::More;

my ($clients, $transactions, $site_count, $statements) =
  $ENV{DDB_FULL_LOAD} ? (100, 50, 16, 1_000_000) : (5, 5, 4, 1600);

# Each server has its own clients, and a connection for each of the other two's.
my $conf =
  sprintf
  "max_connections = %d\nmax_prepared_transactions = %d\nlog_statement = none",
  3 * $clients + 3 * $site_count + 20, 3 * $clients;
my @sites;

sub add_site
{
	my ($name) = @_;
	my $site = start_site($name, conf => $conf);

	require_tls($site);
	push @sites, $site;
	return $sites[0]->sql(
		sprintf q{SELECT ddb.%s('%s', '%s')},
		@sites > 1 ? 'add_site' : 'create_federation',
		$name, tls_conninfo($site));
}

add_site($_) foreach qw(london manchester edinburgh);
my $london = $sites[0];
$london->sql(<<'SQL');
CREATE TABLE account (id int PRIMARY KEY, balance bigint NOT NULL, note text);
CREATE TABLE transfer (id bigserial PRIMARY KEY, account int REFERENCES account, amount int);
CREATE TABLE rate (id int PRIMARY KEY, value numeric);
SELECT ddb.distribute_by_hash('account', 'id');
SELECT ddb.distribute_by_parent('transfer', 'account');
SELECT ddb.replicate('rate');
INSERT INTO account SELECT generate_series(1, 3000), 0;
INSERT INTO rate SELECT generate_series(1, 10), 1;
CREATE INDEX ON transfer (account);
ANALYZE;
SQL

# Accounts are locked in order, so nothing excuses an error, and none is retried.
my $script = PostgreSQL::Test::Utils::tempdir() . '/transfer.sql';
append_to_file($script, <<'SQL');
\set a random(1, 1500)
\set b random(1501, 3000)
BEGIN;
UPDATE account SET balance = balance - 5 WHERE id = :a;
UPDATE account SET balance = balance + 5 WHERE id = :b;
INSERT INTO transfer (account, amount) VALUES (:a, 5);
COMMIT;
SELECT balance * value FROM account, rate WHERE account.id = :b AND rate.id = 1;
SQL

sub transfer_at_all_sites
{
	my ($count) = @_;
	my $total = $count * $transactions;
	my $before = $london->sql('SELECT count(*) FROM transfer');
	my @outputs;
	my @runs = map {
		IPC::Run::start(
			[
				qw(pgbench --no-vacuum --verbose-errors -M prepared),
				"-c$count", "-t$transactions", "-f$script",
				$sites[$_]->conninfo
			],
			'>&',
			\$outputs[$_])
	} 0 .. $#sites;

	foreach my $i (0 .. $#sites)
	{
		ok( $runs[$i]->finish && $outputs[$i] =~ m{processed: $total/$total$}m,
			$sites[$i]->name . ": $count clients run without error"
		) || diag($outputs[$i]);
	}
	return is(
		$sites[-1]->sql(
			"SELECT sum(balance), (SELECT count(*) - $before FROM transfer) FROM account"
		),
		'0|' . $total * @sites,
		'the books balance at ' . @sites . ' sites');
}

subtest 'many clients' => sub {
	transfer_at_all_sites($clients);
	is( $sites[1]->sql(
			q{SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'peer'}
		),
		't',
		'the sites talk through TLS');
};

# In kB.  Unlike the memory contexts, it also covers what libpq allocates.
sub private_memory
{
	my ($pid) = @_;

	return slurp_file("/proc/$pid/status") =~ /^RssAnon:\s*(\d+)/m
	  ? $1
	  : die "process $pid has ended\n";
}

subtest 'many statements' => sub {
	my $client = DDB::Client->new($london);
	my @mix = (
		('SELECT balance, %2$d FROM account WHERE id = %1$d') x 3,
		('EXECUTE lookup(%1$d + 0 * %2$d)') x 8,
		q{UPDATE account SET note = 'n%2$d' WHERE id = %1$d},
		'SELECT sum(balance) + %2$d FROM account WHERE id BETWEEN %1$d AND %1$d + 5',
		'BEGIN',
		'INSERT INTO transfer (account, amount) VALUES (%1$d, -%2$d)',
		'UPDATE rate SET value = %2$d WHERE id = %1$d %% 10 + 1',
		'DELETE FROM transfer WHERE account = %1$d AND amount < 0',
		'COMMIT',
		'SELECT count(*), %2$d FROM account JOIN transfer ON account = account.id WHERE account.id = %1$d',
		'SELECT 1 / (id - %1$d), %2$d FROM account WHERE id = %1$d');
	my $errors = 0;
	my $run = sub {
		my ($first, $last) = @_;

		foreach my $i ($first .. $last)
		{
			no warnings 'redundant';    ## no critic (ProhibitNoWarnings)
			eval {
				$client->sql(sprintf $mix[ $i % @mix ],
					int($i / @mix) % 3000 + 1, $i);
				1;
			} or $errors += $@->{sqlstate} ne '22012';
		}
	};
	my $pid = ($client->sql('SELECT pg_backend_pid()'))[0][0];

	$client->sql(
		'PREPARE lookup (int) AS SELECT balance FROM account WHERE id = $1;
		BEGIN; UPDATE rate SET value = 1');
	my @pids = (
		$pid,
		map {
			$_->sql("SELECT pid FROM ddb.transactions WHERE origin_pid = $pid")
		} @sites[ 1, 2 ]);
	$client->sql('COMMIT');

	# By then the caches are full.
	my $warm = $statements / 4;
	$run->(0, $warm - 1);
	my @before = map { private_memory($_) } @pids;
	$run->($warm, $statements - 1);
	my @after = map { private_memory($_) } @pids;

	is($errors, 0, "$statements statements run");
	note "kB at the origin and the other two sites: @before, and then @after";
	cmp_ok(max(map { $after[$_] - $before[$_] } 0 .. $#pids),
		'<', 1024, 'memory is flat');
};

subtest 'many sites' => sub {
	add_site("site$_") foreach @sites + 1 .. $site_count;
	$london->sql(q{SELECT ddb.distribute_by_hash('account', 'id')});
	is( $london->sql(
			q{SELECT count(*) FROM ddb.fragment_sizes('account') WHERE row_count > 0}
		),
		$site_count,
		'every site has rows');
	transfer_at_all_sites(2);
	$sites[-1]
	  ->sql('ALTER TABLE rate ADD since date; UPDATE rate SET value = 2');
	is_sound($london, qw(account transfer rate));
	is($sites[-1]->sql('SELECT * FROM ddb.doctor()'),
		'', 'the doctor is content');
};

done_testing();
