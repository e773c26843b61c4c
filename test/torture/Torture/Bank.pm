# The bank's tables, and the shapes of its transfers and reads.
#
# A transfer adds two entries to the ledger, and leaves its serial number in its
# teller's column of both accounts.  One that is a single statement keeps its
# entries in the accounts, until a later transaction posts them.

package Torture::Bank;

use strict;
use warnings FATAL => 'all';

use DDB::Random qw(pick);
use Exporter 'import';
use List::Util qw(shuffle sum0);
use Time::HiRes qw(sleep);

our @EXPORT = qw(
  TELLERS ACCOUNTS OPENING_BALANCE open_bank transfer_shapes read_shapes
  random_transfer audit
);

## no critic (ProhibitConstantPragma)
use constant { TELLERS => 6, ACCOUNTS => 36, OPENING_BALANCE => 1000 };

# The accounts after these move between sites.
use constant SETTLED => 30;
## use critic

my @serials = map { "serial$_" } 0 .. TELLERS - 1;
my $latest = join ', ', map { "max($_)" } @serials;
my $summary = "count(*), sum(balance), $latest";

sub open_bank
{
	my (@sites) = @_;
	my $columns = join ', ', map { "$_ int DEFAULT 0" } @serials;
	my $branches = join ', ',
	  map { "ddb.fragment('b$_', '{${\ $sites[$_]->name}}', 'branch = $_')" }
	  0 .. 2;

	$sites[0]->sql(
		qq{
		CREATE TABLE account (id int PRIMARY KEY, branch int NOT NULL,
			balance bigint, fees bigint DEFAULT 0, unposted text DEFAULT '',
			$columns);
		CREATE TABLE ledger (branch int NOT NULL, transfer text, account int,
			amount int);
		CREATE TABLE holder (id int PRIMARY KEY, paid bigint DEFAULT 0);
		CREATE TABLE treasury (id int PRIMARY KEY, taken bigint DEFAULT 0);
		SELECT ddb.distribute('account', $branches);
		SELECT ddb.distribute('ledger', $branches);
		SELECT ddb.distribute_by_hash('holder', 'id');
		SELECT ddb.replicate('treasury');
		INSERT INTO account SELECT id, id % 3, ${\ OPENING_BALANCE}
			FROM generate_series(1, ${\ ACCOUNTS}) id;
		INSERT INTO holder SELECT id FROM account;
		INSERT INTO treasury SELECT generate_series(0, 2);
		CREATE FUNCTION branch_summary(int) RETURNS SETOF record
		STABLE LANGUAGE plpgsql AS
		'BEGIN RETURN QUERY SELECT $summary FROM account WHERE branch = \$1; END'}
	);
	return;
}

sub random_transfer
{
	my ($teller, $serial) = @_;
	my @accounts = (shuffle 1 .. ACCOUNTS)[ 0, 1 ];
	my $amount = pick(-1, 1) * (1 + int rand 100_000);

	return {
		name => "$teller.$serial",
		mark => "serial$teller = $serial",
		level =>
		  pick(('READ COMMITTED') x 2, 'REPEATABLE READ', 'SERIALIZABLE'),
		accounts => [ sort { $a <=> $b } @accounts ],
		amounts => [ $amount, -$amount ]
	};
}

# Naming the branch keeps other sites out of a statement.
sub _where
{
	my (@ids) = @_;
	my $condition = 'id IN (' . join(', ', @ids) . ')';

	return $condition if grep { $_ > SETTLED } @ids;
	return "$condition AND branch IN (" . join(', ', map { $_ % 3 } @ids) . ')';
}

sub _change
{
	my ($client, $rows, $sql) = @_;
	my @returned = $client->sql($sql);

	die { sqlstate => 'wrong', message => $client->count . " rows: $sql" }
	  if $client->count != $rows;
	return @returned;
}

sub _update_one
{
	my ($client, $transfer, $leg, $more) = @_;

	return _change($client, 1,
		"UPDATE account SET balance = balance + $transfer->{amounts}[$leg], "
		  . join(', ', $transfer->{mark}, $more // ())
		  . ' WHERE '
		  . _where($transfer->{accounts}[$leg]));
}

sub _update_both
{
	my ($client, $transfer, $is_unposted) = @_;
	my ($first, $second) = @{ $transfer->{accounts} };
	my $amount =
	  "(CASE id WHEN $first THEN 1 ELSE -1 END * $transfer->{amounts}[0])";
	my $entry =
	  $is_unposted
	  ? ", unposted = unposted || ' $transfer->{name}:' || ${amount}::text"
	  : '';

	return _change($client, 2,
		"UPDATE account SET balance = balance + $amount, $transfer->{mark}$entry WHERE "
		  . _where($first, $second));
}

# Each entry is [transfer, account, amount].
sub _post
{
	my ($client, @entries) = @_;

	return unless @entries;
	return $client->sql('INSERT INTO ledger VALUES ' . join ', ',
		map { sprintf q{(%d, '%s', %d, %d)}, $_->[1] % 3, @$_ } @entries);
}

sub _unposted_entries
{
	my ($id, $unposted) = @_;

	return map { /(.*):(.*)/ && [ $1, $id, $2 ] } split ' ', $unposted;
}

sub _in_block
{
	my ($body) = @_;

	return sub {
		my ($client, $transfer) = @_;

		$client->sql("BEGIN ISOLATION LEVEL $transfer->{level}");
		$body->($client, $transfer);
		_post(
			$client,
			map {
				[
					$transfer->{name}, $transfer->{accounts}[$_],
					$transfer->{amounts}[$_]
				]
			} 0,
			1);
		$transfer->{may_commit} = 1;
		$client->sql('COMMIT');
	};
}

sub _two_updates
{
	my ($client, $transfer) = @_;

	_update_one($client, $transfer, $_) foreach 0, 1;
	return;
}

sub _one_statement
{
	my ($client, $transfer) = @_;

	$client->sql("SET default_transaction_isolation = '$transfer->{level}'");
	$transfer->{may_commit} = 1;
	return _update_both($client, $transfer, 1);
}

sub _moving
{
	my ($client, $transfer) = @_;

	$transfer->{accounts} =
	  [ pick(1 .. SETTLED), pick(SETTLED + 1 .. ACCOUNTS) ];
	_update_one($client, $transfer, 0);
	return _update_one($client, $transfer, 1,
		'branch = (branch + ' . pick(1, 2) . ') % 3');
}

sub _with_savepoints
{
	my ($client, $transfer) = @_;

	$client->sql('SAVEPOINT kept');
	_update_one($client, $transfer, 0);
	$client->sql('SAVEPOINT undone');
	_update_both($client, $transfer);
	$client->sql('ROLLBACK TO undone');
	_update_one($client, $transfer, 1);
	return $client->sql('RELEASE kept');
}

sub _posting
{
	my ($client, $transfer) = @_;

	foreach my $leg (0, 1)
	{
		my ($row) = _change($client, 1,
				'SELECT id, unposted FROM account WHERE '
			  . _where($transfer->{accounts}[$leg])
			  . ' FOR UPDATE');

		_post($client, _unposted_entries(@$row));
		_update_one($client, $transfer, $leg, q{unposted = ''});
	}
	return;
}

# An account's fees equal what its holder paid, and all fees the treasury's takings.
sub _with_fee
{
	my ($client, $transfer) = @_;
	my ($payer) = @{ $transfer->{accounts} };
	my $fee = 1 + int rand 1000;

	_update_one($client, $transfer, 0, "fees = fees + $fee");
	_update_one($client, $transfer, 1);
	_change($client, 1,
		"UPDATE holder SET paid = paid + $fee WHERE id = $payer");
	return _change($client, 1,
		"UPDATE treasury SET taken = taken + $fee WHERE id = $payer % 3");
}

# Each takes a client and a transfer, and sets "may_commit" before it might.
sub transfer_shapes
{
	return (
		'two updates' => _in_block(\&_two_updates),
		'one update' => _in_block(\&_update_both),
		'one statement' => \&_one_statement,
		'moving' => _in_block(\&_moving),
		'savepoints' => _in_block(\&_with_savepoints),
		'posting' => _in_block(\&_posting),
		'with a fee' => _in_block(\&_with_fee));
}

sub _query
{
	my ($sql) = @_;

	return sub { $_[0]->sql($sql) };
}

# A few reads last long enough for the sites to want to forget their snapshots.
sub _dawdle
{
	my $chance = rand;

	sleep $chance < 0.0005 ? rand 3 : rand 0.03 if $chance < 0.02;
	return;
}

sub _cursor
{
	my ($client) = @_;
	my @rows;

	$client->sql('BEGIN; DECLARE c CURSOR FOR SELECT 1, balance, '
		  . join(', ', @serials)
		  . ' FROM account');
	foreach my $count (10, 'ALL')
	{
		_dawdle();
		push @rows, $client->sql("FETCH $count FROM c");
	}
	$client->sql('COMMIT');
	return @rows;
}

sub _site_by_site
{
	my ($level) = @_;

	return sub {
		my ($client) = @_;
		my @rows;

		$client->sql("BEGIN ISOLATION LEVEL $level");
		foreach my $branch (shuffle 0 .. 2)
		{
			push @rows,
			  $client->sql(
				"SELECT $summary FROM account WHERE branch = $branch");
			_dawdle();
		}
		$client->sql('COMMIT');
		return @rows;
	};
}

# Each takes a client, and gives rows of a count of accounts, their sum, and each
# teller's latest serial number in them.
sub read_shapes
{
	my $columns = join ', ', map { "$_ int" } @serials;

	return (
		'sum' => _query("SELECT $summary FROM account"),
		'function' => _query(
			"SELECT s.* FROM generate_series(0, 2) b,
			branch_summary(b) s (n bigint, total numeric, $columns)"),
		'join' => _query(
			"SELECT count(*), sum(balance + fees - paid), $latest
			FROM account JOIN holder USING (id)"),
		'with a copy' => _query(
			"SELECT count(*),
				sum(balance + fees) - (SELECT sum(taken) FROM treasury), $latest
			FROM account"),
		'cursor' => \&_cursor,
		'repeatable read' => _site_by_site('REPEATABLE READ'),
		'serializable' => _site_by_site('SERIALIZABLE'));
}

# What is wrong with the books.  "outcomes" has 'committed' or 'failed' for each
# transfer whose teller was told.
sub audit
{
	my ($client, $outcomes) = @_;
	my @accounts = $client->sql('SELECT id, unposted, balance FROM account');
	my (%by_transfer, %by_account, @faults);

	foreach
	  my $entry ($client->sql('SELECT transfer, account, amount FROM ledger'),
		map { _unposted_entries(@$_) } @accounts)
	{
		push @{ $by_transfer{ $entry->[0] } }, $entry->[2];
		$by_account{ $entry->[1] } += $entry->[2];
	}
	push @faults, 'there are ' . @accounts . ' accounts'
	  if @accounts != ACCOUNTS;
	push @faults, map { "account $_->[0] disagrees with the ledger" }
	  grep { $_->[2] != OPENING_BALANCE + ($by_account{ $_->[0] } // 0) }
	  @accounts;
	push @faults, map { "transfer $_ has the entries @{$by_transfer{$_}}" }
	  grep { @{ $by_transfer{$_} } != 2 || sum0(@{ $by_transfer{$_} }) != 0 }
	  keys %by_transfer;
	push @faults, map { "transfer $_ $outcomes->{$_}, but the ledger differs" }
	  grep { $outcomes->{$_} eq 'committed' xor $by_transfer{$_} }
	  keys %$outcomes;
	return @faults;
}

1;
