# Committed SERIALIZABLE transactions from all sites have no cycle of dependencies.
#
# A write appends a unique name to a key's list, so the final lists give the order
# of writes, and each read tells which write it came after.
#
#	DDB_SEED      chooses each client's transactions (1)
#	DDB_DURATION  of the serializable run, in seconds (6)

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use DDB::Federation;
use DDB::Random qw(pick);
use List::Util qw(first);
use PostgreSQL::Test::Utils;
use Storable qw(retrieve store);
use Test::More;
use Time::HiRes qw(sleep time);

my $seed = $ENV{DDB_SEED} || 1;
my $directory = PostgreSQL::Test::Utils::tempdir();

# A sequential scan would conflict with every write at its site.
my @sites = start_federation(
	conf => q{
enable_seqscan = off
deadlock_timeout = 100ms
log_statement = none
});

$sites[0]->sql(
	q{
	CREATE TABLE spread (key int PRIMARY KEY, list text);
	CREATE TABLE copied (key int PRIMARY KEY, list text);
	SELECT ddb.replicate('copied');
	SELECT ddb.distribute('spread',
		ddb.fragment('a', '{london}', 'key < 10'),
		ddb.fragment('b', '{manchester}', 'key >= 10 AND key < 20'),
		ddb.fragment('c', '{edinburgh}', 'key >= 20'));
	INSERT INTO spread VALUES (0), (1), (2), (10), (11), (12), (20), (21), (22);
	INSERT INTO copied VALUES (30), (31)});

my @copied = (30, 31);

sub keys_at
{
	my (@numbers) = @_;

	return map { (10 * $_, 10 * $_ + 1, 10 * $_ + 2) } @numbers;
}

# Each gives the keys that a transaction at a site chooses from.
my %shapes = (
	'local' => sub { keys_at($_[0]) },
	'local and copied' => sub { return (keys_at($_[0]), @copied) },
	'one remote site' => sub { keys_at(($_[0] + pick(1, 2)) % 3) },
	'several sites' => sub { return (keys_at(0 .. 2), @copied) },
	'read only' => sub { return (keys_at(0 .. 2), @copied) },
	'declared read only' => sub { return (keys_at(0 .. 2), @copied) });

sub table_of
{
	my ($key) = @_;

	return $key < $copied[0] ? 'spread' : 'copied';
}

sub run_transaction
{
	my ($client, $transaction, $level, @keys) = @_;
	my $mode = $transaction->{shape} =~ /declared/ ? 'READ ONLY' : '';

	$client->sql("BEGIN ISOLATION LEVEL $level $mode");
	foreach my $step (1 .. pick(2, 3, 4))
	{
		my $table = table_of(my $key = pick(@keys));
		my $keys = join ', ', $key, rand() < 0.2 ? pick(@keys) : ();

		if ($transaction->{shape} =~ /read only/ || rand() < 0.6)
		{
			push @{ $transaction->{reads} },
			  $client->sql("SELECT key, list FROM $table WHERE key IN ($keys)");
		}
		else
		{
			push @{ $transaction->{writes} },
			  map { "$_->[0] $transaction->{name}.$step" } $client->sql(
				"UPDATE $table SET list = list || '$transaction->{name}.$step '
				WHERE key IN ($keys) RETURNING key");
		}
		sleep rand 0.005 if rand() < 0.3;
	}
	return $client->sql('COMMIT');
}

sub run_client
{
	my ($number, $level, $deadline) = @_;
	my $client = DDB::Client->new($sites[ $number % 3 ]);
	my @transactions;

	srand $seed * 100 + $number;
	while (time < $deadline)
	{
		my $shape = pick(sort keys %shapes);
		my $transaction = {
			name => "$number-" . @transactions,
			shape => $shape,
			reads => [],
			writes => []
		};
		my @keys = $shapes{$shape}->($number % 3);

		$transaction->{sqlstate} = eval {
			run_transaction($client, $transaction, $level, @keys);
			'00000';
		} // $@->{sqlstate};
		$client->roll_back;
		push @transactions, $transaction;
	}
	return store(\@transactions, "$directory/$number");
}

sub record_history
{
	my ($level, $seconds) = @_;

	$sites[0]->sql(q{UPDATE spread SET list = ''; UPDATE copied SET list = ''});

	my $deadline = time + $seconds;
	my @pids = map {
		my $number = $_;
		in_child(sub { run_client($number, $level, $deadline) })
	} 0 .. 5;

	waitpid $_, 0 and $? == 0 or die "a client failed\n" foreach @pids;
	return map { @{ retrieve("$directory/$_") } } 0 .. 5;
}

sub writer_of
{
	my ($item) = @_;

	return $item =~ s/\..*//r;
}

# $graph->{$earlier}{$later} says why one transaction must precede another.
sub dependencies
{
	my ($final, @committed) = @_;
	my %writers =
	  map {
		$_ => [ map { writer_of($_) } split ' ', $final->{$_} ]
	  } keys %$final;
	my %graph = map { $_->{name} => {} } @committed;
	my $add = sub { $graph{ $_[0] }{ $_[1] } = $_[2] if $_[0] ne $_[1] };

	while (my ($key, $order) = each %writers)
	{
		$add->(@$order[ $_ - 1, $_ ], "ww $key") foreach 1 .. $#$order;
	}
	foreach my $reader (@committed)
	{
		foreach my $read (@{ $reader->{reads} })
		{
			my ($key, $list) = @$read;
			my $seen = $list =~ tr/ //;
			my $order = $writers{$key};

			$add->($order->[ $seen - 1 ], $reader->{name}, "wr $key") if $seen;
			$add->($reader->{name}, $order->[$seen], "rw $key")
			  if $seen < @$order;
		}
	}
	return \%graph;
}

# Drops transactions with no predecessor until none is left, or each has one.
sub find_cycle
{
	my ($graph) = @_;
	my %before = map { $_ => {} } keys %$graph;

	foreach my $earlier (keys %$graph)
	{
		$before{$_}{$earlier} = 1 foreach keys %{ $graph->{$earlier} };
	}

	my @free = grep { !%{ $before{$_} } } keys %before;

	while (defined(my $name = pop @free))
	{
		delete $before{$name};
		push @free, grep { delete $before{$_}{$name} && !%{ $before{$_} } }
		  keys %{ $graph->{$name} };
	}
	return unless %before;

	my (%visited, @path);
	my ($name) = sort keys %before;

	until ($visited{$name}++)
	{
		unshift @path, $name;
		($name) = sort keys %{ $before{$name} };
	}
	return ($name, @path[ 0 .. first { $path[$_] eq $name } 0 .. $#path ]);
}

sub report_restarts
{
	my ($level, @history) = @_;

	foreach my $shape (sort(keys %shapes), 'all')
	{
		my @ran = grep { $shape eq 'all' || $_->{shape} eq $shape } @history;

		note sprintf '%s, %s: %d transactions, %.0f%% restart', $level, $shape,
		  scalar @ran,
		  100 * grep({ $_->{sqlstate} ne '00000' } @ran) / (@ran || 1);
	}
	return;
}

# Checks what holds at both levels, and describes a cycle if there is one.
sub cycle_under
{
	my ($level, $seconds) = @_;
	my @history = record_history($level, $seconds);
	my @committed = grep { $_->{sqlstate} eq '00000' } @history;
	my %final = map { @$_ }
	  DDB::Client->new($sites[0])->sql('TABLE spread UNION ALL TABLE copied');
	my %shape = map { $_->{name} => $_->{shape} } @committed;
	my %succeeded = reverse %shape;
	my @stored;

	foreach my $key (keys %final)
	{
		push @stored, map { "$key $_" } split ' ', $final{$key};
	}
	report_restarts($level, @history);
	is( join(
			' ', grep { !/00000|40001|40P01/ } map { $_->{sqlstate} } @history),
		'',
		"$level: only conflicts make transactions fail");
	is(keys %succeeded, keys %shapes, "$level: some of each shape commit");
	is_deeply(
		[ sort @stored ],
		[ sort map { @{ $_->{writes} } } @committed ],
		"$level: the lists have just the committed writes");
	is( grep({ index($final{ $_->[0] }, $_->[1]) != 0 }
			map { @{ $_->{reads} } } @committed),
		0,
		"$level: each read is the start of the final list");

	my $graph = dependencies(\%final, @committed);
	my @cycle = find_cycle($graph);

	return join ' ', map {
		"$cycle[$_] ($shape{$cycle[$_]}) -[$graph->{$cycle[$_]}{$cycle[$_ + 1]}]->"
	} 0 .. $#cycle - 1;
}

note "seed $seed";
is(cycle_under('SERIALIZABLE', $ENV{DDB_DURATION} || 6),
	'', 'SERIALIZABLE: there is no cycle');

my $cycle = cycle_under('REPEATABLE READ', 3);

like($cycle, qr/rw.*rw/, 'REPEATABLE READ: the check finds write skew');
note $cycle;
is_sound($sites[0], qw(spread copied));

done_testing();
