# Random layouts, keys, triggers, rows and statements, compared with one plain
# server.
#
#	DDB_SEED    the first round's seed (1); a failure names its own
#	DDB_ROUNDS  how many seeds to try (18)
#	DDB_MODES   if set, every round has all modes of replication but "merge"

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Random qw(:DEFAULT in_modes random_split);
use DDB::RandomSchema;
use DDB::RandomWrite;
use Test::More;

my @sites = start_federation(conf => "log_statement = none");
my $oracle = start_oracle(conf => "log_statement = none");

my @tables = qw(author paper review);
my %parents = (paper => 'author', review => 'paper');
my $first_seed = $ENV{DDB_SEED} // 1;

# Every third round has partitioned tables.
sub is_partitioned
{
	my ($seed) = @_;

	return $seed % 3 == 0;
}

# Every sixth has vertical fragments, which refuse some keys and layouts.
sub is_split
{
	my ($seed) = @_;

	return $seed % 6 == 1;
}

# Every fourth has copies that lag or vote, which refuse some keys too.
sub has_modes
{
	my ($seed) = @_;

	return $ENV{DDB_MODES} || $seed % 4 == 3;
}

# A table or one of its partitions, and the table that it references.
sub ddl_target
{
	my ($seed, $table) = @_;

	return $table . (is_partitioned($seed) ? pick('', '', qw(_low _rest)) : ''),
	  $parents{$table};
}

sub create_tables
{
	my ($site, $seed) = @_;
	my %end =
	  map { $_ => is_partitioned($seed) ? partitioning($_) : '' } @tables;
	my ($on_delete, $on_update) =
	  map {
		pick(
			'CASCADE', 'CASCADE', 'SET NULL', 'SET DEFAULT',
			'NO ACTION', 'RESTRICT')
	  } 1, 2;
	my $deferral = pick('', '', 'DEFERRABLE', 'INITIALLY DEFERRED');
	my $key = is_split($seed) ? 'PRIMARY KEY' : pick('', 'PRIMARY KEY');
	my $rest = 'n int, s text, u int, hits int DEFAULT 0';
	my $sql = "
CREATE TABLE author (id int PRIMARY KEY, ref int, $rest) $end{author};
CREATE TABLE paper (id int PRIMARY KEY, ref int REFERENCES author ON DELETE $on_delete ON UPDATE $on_update $deferral, $rest) $end{paper};
CREATE TABLE review (id int $key, ref int REFERENCES paper ON DELETE CASCADE ON UPDATE CASCADE, $rest) $end{review};"
	  . join '', map {
			"\nINSERT INTO $_ VALUES "
		  . random_rows(1 .. 30)
		  . "; UPDATE $_ SET u = id * 3;"
	  } @tables;

	note $site->name, ": $sql";
	return on_both($site, $sql);
}

sub lay_out
{
	my ($seed, $site, $table) = @_;
	my @names = map { $_->name } @sites;
	my $call =
		is_split($seed) && rand() < 0.7
	  ? random_split($table, @names)
	  : random_layout($table, $parents{$table}, @names);

	$call = in_modes($call, qw(sync async async async snapshot majority))
	  if has_modes($seed);
	note $call;

	my $result = $site->attempt($call);

	return lay_out($seed, $site, $table)
	  if (is_split($seed) || has_modes($seed))
	  && $result->{sqlstate} eq '0A000';
	return is($result->{messages}, '', "seed $seed: $table is laid out");
}

# Which of several broken constraints is reported depends on the order of rows.
sub agrees
{
	my ($seed, $site, $sql) = @_;
	my @results = $site->attempt($sql);

	$sql = 'DO $$BEGIN RAISE feature_not_supported; END$$'
	  if (is_split($seed) || has_modes($seed))
	  && $sql =~ /^(?:ALTER|CREATE)/
	  && $results[0]{sqlstate} eq '0A000';
	push @results, $oracle->attempt($sql);
	$_->{sqlstate} =~ s/^23.../23000/ foreach @results;
	return same_result(@results, $sql, "seed $seed, " . $site->name . ": $sql");
}

sub random_statement
{
	return pick(\&random_read, \&random_write, (\&random_keyed_write) x 2)
	  ->(@tables);
}

# A schema change comes first, as one server refuses it behind deferred checks.
sub random_step
{
	my ($seed) = @_;
	my @statements = (
		rand() < 0.15 ? random_ddl(ddl_target($seed, pick(@tables))) : (),
		map { random_statement() } 0 .. rand 4);

	return @statements if rand() < 0.7;
	return 'BEGIN' . pick('', '', '', ' ISOLATION LEVEL REPEATABLE READ'),
	  pick((undef) x 2, 'SET CONSTRAINTS ALL DEFERRED') // (),
	  (map { rand() < 0.3 ? ('SAVEPOINT s', $_, 'ROLLBACK TO s') : $_ }
		  @statements),
	  pick(qw(COMMIT COMMIT COMMIT ROLLBACK));
}

# Only what reads must wait for the replicas.
sub catch_up
{
	my ($site) = @_;

	return $site->sql(
		q{SELECT ddb.wait_for_replicas();
		SELECT ddb.refresh(relation) FROM (SELECT DISTINCT relation FROM ddb.fragments
			WHERE replication = 'snapshot' AND cardinality(sites) > 1) s});
}

# Stops at the first difference, since every later answer would differ too.
sub play
{
	my ($seed) = @_;

	foreach my $step (1 .. 30)
	{
		my $site = pick(@sites);
		my @statements = random_step($seed);
		my $is_block = $statements[0] =~ /^BEGIN/;

		foreach my $sql (@statements,
			"WITH told AS (DELETE FROM trail RETURNING *) TABLE told")
		{
			catch_up($site)
			  if has_modes($seed)
			  && $sql =~ ($is_block ? qr/^BEGIN/ : qr/^\(?SELECT/);
			return on_both($site, 'ROLLBACK') unless agrees($seed, $site, $sql);
		}
		lay_out($seed, $site, pick(@tables)) if $step % 12 == 0;
	}
	catch_up($sites[0]);
	agrees($seed, pick(@sites), "TABLE $_") foreach @tables;
	return is_sound(pick(@sites), @tables);
}

on_both($sites[0], 'CREATE TABLE trail (what text);' . trigger_functions());
$sites[0]->sql(q{SELECT ddb.distribute_by_hash('trail', 'what')});

foreach my $seed ($first_seed .. $first_seed + ($ENV{DDB_ROUNDS} // 18) - 1)
{
	srand $seed;

	my $site = pick(@sites);
	my $triggers = pick(0, 0, 1, 2, 5);

	create_tables($site, $seed);
	foreach my $table (@tables)
	{
		agrees($seed, $site, $_)
		  foreach rand() < 0.5 ? random_key(ddl_target($seed, $table)) : (),
		  map { random_trigger(ddl_target($seed, $table)) } 1 .. $triggers;
	}
	lay_out($seed, $site, $_) foreach @tables;
	play($seed);
	on_both(pick(@sites), 'TRUNCATE trail; DROP TABLE ' . join ', ', @tables);
}

done_testing();
