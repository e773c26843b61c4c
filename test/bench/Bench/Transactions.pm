# Short transactions.  A case is a workload of Bench::Pgbench, with:
#
#	label
#	target     for ddb's rate, as Bench::Report's "against" takes it
#	trips      the most round trips that ddb may take
#	length     of a turn, as a multiple of the usual
#	only       a test of whether a contender can take part

package Bench::Transactions;

use strict;
use warnings FATAL => 'all';

use Bench::Contenders;
use Bench::Pgbench;
use Bench::Report;
use Bench::Settings;
use List::Util qw(any min sum);
use POSIX qw(ceil);

my $accounts = setting('ACCOUNTS');
my $clients = setting('CLIENTS');
my $sites = setting('SITES');
my @every_id = map { ":id$_" } 0 .. $sites - 1;
my $every_id = join ', ', @every_id;

my $columns = 'id bigint PRIMARY KEY, kind int, code int, balance int';

sub _fill
{
	my ($contender, $table, $index) = @_;

	return $contender->sql("INSERT INTO $table SELECT "
		  . $contender->id_at($index, 'n')
		  . ", n % 10, n * 7, 0 FROM generate_series(1, ${accounts}::bigint) n"
	);
}

sub _load
{
	my ($contender) = @_;

	return if $contender->{has_accounts}++;
	$contender->create_placed($_, $columns) foreach qw(account entry);
	$contender->create_plain('ordinary', $columns);
	$contender->create_replicated('tariff', $columns);
	$contender->create_replicated('kind', 'kind int PRIMARY KEY, rate int');
	$contender->sql(
		'INSERT INTO kind SELECT n, n * 3 FROM generate_series(0, 9) n');
	_fill($contender, 'account', $_) foreach 0 .. $sites - 1;
	_fill($contender, $_, 0) foreach qw(ordinary tariff);
	return $contender->analyze;
}

sub _point_read
{
	my ($table, $id) = @_;

	return checked_read("SELECT code AS answer FROM $table WHERE id = $id",
		':n * 7');
}

sub _sum_of_each_site
{
	return checked_read(
		"SELECT sum(code) AS answer FROM account WHERE id IN ($every_id)",
		":n * 7 * $sites");
}

sub _update
{
	my ($table, @ids) = @_;

	return (
		script => "UPDATE $table SET balance = balance + 1 WHERE id "
		  . (@ids == 1 ? "= @ids;\n" : 'IN (' . join(', ', @ids) . ");\n"),
		total => "SELECT sum(balance) FROM $table",
		step => scalar @ids);
}

sub _update_in_block
{
	my @updates = map { +{ _update('account', $_) } } qw(:id0 :id1);

	return (
		%{ $updates[0] },
		script =>
		  join('', "BEGIN;\n", (map { $_->{script} } @updates), 'COMMIT;'),
		step => 2);
}

sub _insert
{
	my ($table, $id) = @_;

	return (
		script => "INSERT INTO $table VALUES ($id, 0, :n, 0);",
		total => "SELECT count(*) FROM $table",
		step => 1);
}

sub _case
{
	my ($label, $baseline, $factor, $trips, %rest) = @_;

	return {
		label => $label,
		target => [ $baseline, $factor, \&at_least ],
		trips => $trips,
		%rest
	};
}

sub _takes_part
{
	my ($contender, $case) = @_;

	return !$case->{only} || $case->{only}->($contender);
}

sub _rate
{
	my ($contender, $case) = @_;
	my $count =
	  ceil(setting('TRANSACTIONS') * ($case->{length} // 1) / $clients);
	my $latencies =
	  run_workload($contender, $case, $clients, $count)->{latencies};

	return $clients * @$latencies / sum(@$latencies);
}

# The last contender is ours.
sub _compare_rates
{
	my ($title, $contenders, @cases) = @_;

	heading("$title, tps", names(@$contenders), qw(ratio target));
	foreach my $case (@cases)
	{
		my $turns = take_turns(
			setting('ROUNDS'),
			sub { _rate(@_, $case) },
			grep { _takes_part($_, $case) } @$contenders);

		row('%.0f', $case->{label},
			medians($turns, @$contenders),
			against($turns, $contenders->[-1]->name, $case->{target}));
	}
	return;
}

# Round trips are told from the time, so only those count that the client waits
# for.  Noise can only add to it.
sub _traffic
{
	my ($contender, $case) = @_;
	my $count = 9;
	my $result = run_workload($contender, $case, 1, $count,
		sub { $contender->traffic(@_) });

	return {
		trips => int(min(@{ $result->{latencies} }) * 1000 / setting('DELAY')),
		bytes => $result->{watched}{bytes} / $count
	};
}

sub _compare_traffic
{
	my ($title, $all, @cases) = @_;
	my @contenders = grep { $_->servers > 1 } @$all;

	$_->use_relay(1) foreach @contenders;
	heading("$title, round trips (bytes)", names(@contenders), 'target');
	foreach my $case (@cases)
	{
		my @traffic =
		  map { _takes_part($_, $case) ? _traffic($_, $case) : undef }
		  @contenders;
		my $target = $case->{trips};

		row('%s',
			$case->{label},
			(map { $_ && sprintf '%d (%.0f)', @$_{qw(trips bytes)} } @traffic),
			defined $target
			? ($target, at_most($traffic[-1]{trips}, $target))
			: ());
	}
	$_->use_relay(0) foreach @contenders;
	return;
}

# The background sums a row of each site, and moves money between such rows.
# ddb runs it in both contenders' turns, so that the machine is equally busy.
sub _beside_cross_site_work
{
	my %sum = _sum_of_each_site();
	my %busy = (
		length => 4,
		background => [
			contenders('ddb'), $sum{script}
			  . "UPDATE account SET balance = balance + CASE id WHEN :id0 THEN 1 - $sites ELSE 1 END
			WHERE id IN ($every_id);"
		]);

	return _compare_rates(
		'Local rows beside cross-site work',
		[ contenders(qw(plain ddb)) ],
		_case(
			'read', 'one server', 0.95, 0, _point_read('account', ':id0'),
			%busy),
		_case(
			'update', 'one server', 0.95, 0, _update('account', ':id0'), %busy)
	);
}

sub local_rows
{
	my @contenders = contenders();
	my $join =
	  'SELECT rate AS answer FROM account JOIN kind USING (kind) WHERE id = :id0';
	my @target = ('one server', 0.95, 0);
	my @cases = (
		_case('read', @target, _point_read('account', ':id0')),
		_case('update', @target, _update('account', ':id0')),
		_case('insert', @target, _insert('entry', ':new0')),
		_case(
			'join to a replicated table',
			@target,
			checked_read($join, ':n % 10 * 3')));

	_load($_) foreach @contenders;
	_compare_rates('Local rows', \@contenders, @cases);
	_compare_traffic('Local rows', \@contenders, @cases);
	return _beside_cross_site_work();
}

sub ordinary_tables
{
	my @contenders = contenders(qw(plain ddb));
	my @read = _point_read('ordinary', ':id0');
	my @target = ('one server', 0.99, 0);

	_load($_) foreach @contenders;
	return _compare_rates(
		'Ordinary tables',
		\@contenders,
		_case('read', @target, @read),
		_case('read, not prepared', @target, @read, protocol => 'simple'),
		_case('update', @target, _update('ordinary', ':id0')));
}

sub remote_rows
{
	my @contenders = contenders();
	my @slow = (length => 1 / 4);
	my @cases = (
		_case('read', 'Citus', 1.2, 1, _point_read('account', ':id1')),
		_case('update', 'Citus', 1.2, 1, _update('account', ':id1')),
		_case('insert', 'Citus', undef, 1, _insert('entry', ':new1'), @slow),
		_case(
			'sum a row of each site', 'Citus',
			2, 1,
			_sum_of_each_site(), @slow),
		_case(
			'update a row of each site', 'Citus',
			2, 2,
			_update('account', @every_id), @slow),
		_case(
			'update a replicated row', 'Citus',
			2, 2,
			_update('tariff', ':id0'), @slow,
			only => sub { $_[0]->has_replicas }),
		_case(
			'BEGIN, local update, remote update, COMMIT',
			'Citus', 1.5, 3, _update_in_block(), @slow));

	# Without Citus there is no target for the rate, but a ratio still tells.
	unless (any { $_ eq 'Citus' } names(@contenders))
	{
		$_->{target} = [ $contenders[-2]->name ] foreach @cases;
	}
	_load($_) foreach @contenders;
	_compare_rates('Remote rows', \@contenders, @cases);
	return _compare_traffic('Remote rows', \@contenders, @cases);
}

sub _load_far
{
	my ($contender) = @_;

	_load($contender);
	$contender->create_far($_, $columns) foreach qw(far_account far_entry);
	_fill($contender, 'far_account', 1);
	$contender->analyze;
	$contender->sql(
		"CREATE FUNCTION read_$_(bigint, OUT int) LANGUAGE plpgsql
			AS 'BEGIN SELECT code INTO \$2 FROM $_ WHERE id = \$1; END';
		CREATE PROCEDURE update_$_(bigint) LANGUAGE plpgsql
			AS 'BEGIN UPDATE $_ SET balance = balance + 1 WHERE id = \$1; END'"
	) foreach qw(account far_account);
	return;
}

# There are many of these, so their turns are short.
sub _far_cases
{
	my ($label, $account, $entry) = @_;
	my @read = _point_read($account, ':id1');
	my @update = _update($account, ':id1');

	return map {
		my ($kind, $factor, $trips, @workload) = @$_;

		_case("$label: $kind",
			'postgres_fdw', $factor, $trips, @workload, length => 1 / 6)
	} ( [ 'read', 2, 1, @read ],
		[ 'read, not prepared', 2, 1, @read, protocol => 'simple' ],
		[
			'read, from PL/pgSQL',
			2, 1, checked_read("SELECT read_$account(:id1) AS answer", ':n * 7')
		],
		[ 'update', undef, 1, @update ],
		[ 'update, not prepared', undef, 1, @update, protocol => 'simple' ],
		[
			'update, from PL/pgSQL', undef,
			undef, @update,
			script => "CALL update_$account(:id1);"
		],
		[ 'insert', undef, 1, _insert($entry, ':new1') ]);
}

sub linked_rows
{
	my (@contenders) = @_;
	my @cases = (
		_far_cases(qw(table far_account far_entry)),
		_far_cases(qw(view account entry)));

	_load_far($_) foreach @contenders;
	_compare_rates('Linked rows', \@contenders, @cases);
	return _compare_traffic('Linked rows', \@contenders, @cases);
}

1;
