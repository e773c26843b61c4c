# Sites for TAP tests, and assertions about them.  Run a test with test/run.
#
#	use DDB::Federation;
#	use Test::More;
#
#	my ($london, $manchester, $edinburgh) = start_federation();
#	my $oracle = start_oracle();    # one plain server, to compare with
#
#	on_both($london, 'CREATE TABLE t (id int PRIMARY KEY)');
#	$london->sql(q{SELECT ddb.distribute_by_hash('t', 'id')});
#	same_answer($manchester, 'INSERT INTO t VALUES (1), (2)');
#	is($edinburgh->sql('SELECT count(*) FROM t'), 2, 'both rows are seen');
#	fails_with($london, 'INSERT INTO t VALUES (1)', '23505', qr/t_pkey/);
#
#	my $session = $london->session;    # for transactions and races
#	$session->start('UPDATE ...');
#	$session->wait_until_blocked;
#	is($session->finish->{sqlstate}, '00000', 'the waiter goes on');
#
#	$edinburgh->crash;
#	$edinburgh->start;
#	done_testing();
#
# DDB::Site and DDB::Session list the other methods.  The assertions take a
# site or a session.

package DDB::Federation;

use strict;
use warnings FATAL => 'all';

use DDB::Site;
use Exporter 'import';
use Test::More;
use Time::HiRes ();

our @EXPORT = qw(
  start_site start_sites federate start_federation start_oracle
  on_both create_spread same_answer same_answers same_result fails_with is_sound is_stored let_moment_pass
);

my $oracle;

# A running server with the extension created, not yet part of a federation.
#	conf => more lines for postgresql.conf
#	initdb => more arguments for initdb
#	installation => the directory that has another PostgreSQL's bin
#	extension => 0 to leave CREATE EXTENSION out
sub start_site
{
	my ($name, %options) = @_;
	my $site = DDB::Site->create(
		$name,
		initdb => $options{initdb},
		installation => $options{installation},
		conf => "shared_preload_libraries = 'ddb'\n" . ($options{conf} // ''));

	$site->sql('CREATE EXTENSION ddb') if $options{extension} // 1;
	return $site;
}

# Takes start_site's options, and names => [...].
sub start_sites
{
	my (%options) = @_;

	return
	  map { start_site($_, %options) }
	  @{ $options{names} // [qw(london manchester edinburgh)] };
}

sub federate
{
	my ($first, @others) = @_;

	$first->sql('SELECT ddb.create_federation' . $first->arguments);
	$first->sql('SELECT ddb.add_site' . $_->arguments) foreach @others;
	return ($first, @others);
}

# Takes start_sites's options.
sub start_federation
{
	my (%options) = @_;

	return federate(start_sites(%options));
}

sub start_oracle
{
	my (%options) = @_;

	$oracle = DDB::Site->create('oracle', %options);
	return $oracle;
}

# Runs SQL that must succeed, at a site and at the oracle.
sub on_both
{
	my ($site, $sql) = @_;

	$oracle->sql($sql);
	return $site->sql($sql);
}

# Creates a table on both sides.  Its first column, "site", places the rows: 0 at
# london, 1 at manchester with a replica at london, and the rest at edinburgh.
sub create_spread
{
	my ($site, $table, $columns) = @_;

	on_both($site, "CREATE TABLE $table (site int, $columns)");
	return $site->sql(
		"SELECT ddb.distribute('$table', ddb.fragment('l', '{london}', 'site = 0'),
			ddb.fragment('m', '{manchester,london}', 'site = 1'), ddb.fragment('e', '{edinburgh}'))"
	);
}

sub _comparable
{
	my ($result, $ordered) = @_;
	my @rows = @{ $result->{rows} };

	return "SQLSTATE $result->{sqlstate}" if $result->{sqlstate} ne '00000';
	return join "\n", ($ordered ? @rows : sort @rows),
	  "($result->{count} rows)";
}

# Asserts that two results of one statement have the same rows, row count and
# SQLSTATE.  Order counts if the statement ends in an ORDER BY.
sub same_result
{
	my ($got, $expected, $sql, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $ordered = $sql =~ /\bORDER BY\b[^()]*\z/;
	my $passed =
	  is(_comparable($got, $ordered), _comparable($expected, $ordered), $name);

	diag($got->{messages}, $expected->{messages}) unless $passed;
	return $passed;
}

sub _test_name
{
	my ($site, $sql) = @_;

	return $site->name . ': ' . $sql =~ s/\s+/ /gr;
}

# Runs a statement at a site and at the oracle, and compares the results.
sub same_answer
{
	my ($site, $sql, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return same_result(
		$site->attempt($sql),
		$oracle->attempt($sql),
		$sql, $name // _test_name($site, $sql));
}

# The same for each statement of a script.  Each ends its line with a semicolon.
sub same_answers
{
	my ($site, $script) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	same_answer($site, $_) foreach $script =~ /\s*(.+?);$/gms;
	return;
}

# "sqlstate" may be a class, such as '08'.  "pattern", if given, must match the
# message with its detail and hint.
sub fails_with
{
	my ($site, $sql, $sqlstate, $pattern, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $result = $site->attempt($sql);

	$pattern //= qr/^/;
	return ok(
		$result->{sqlstate} =~ /^$sqlstate/ && $result->{messages} =~ $pattern,
		$name // _test_name($site, $sql))
	  || diag("expected $sqlstate matching $pattern\n"
		  . "got $result->{sqlstate} $result->{messages}");
}

# A site that a snapshot reaches late knows when it began only to within the time
# that a message takes, which is long on a busy machine.
sub let_moment_pass
{
	return Time::HiRes::sleep(0.1);
}

# Asserts that ddb.verify finds nothing wrong with the tables.
sub is_sound
{
	my ($site, @tables) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $result =
	  $site->attempt(join '',
		map { "SELECT * FROM ddb.verify('$_');" } @tables);

	return is(join("\n", @{ $result->{rows} }) . $result->{messages},
		'', $site->name . ": verify @tables");
}

# Asserts how many rows each of the sites holds in its own heap.
sub is_stored
{
	my ($sites, $table, $counts, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my @stored = map {
		$_->sql(
			"CREATE EXTENSION IF NOT EXISTS pgstattuple;
			SELECT tuple_count FROM pgstattuple('$table')")
	} @$sites;

	return is("@stored", "@$counts", $name);
}

1;
