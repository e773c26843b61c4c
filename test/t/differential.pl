# Random layouts, rows and statements, compared with one plain server.
#
#	DDB_SEED    the first round's seed (1); a failure names its own
#	DDB_ROUNDS  how many seeds to try (30)

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Random;
use Test::More;

my @sites = start_federation();
start_oracle();

my @tables = qw(author paper review);
my $first_seed = $ENV{DDB_SEED} // 1;

# Every sixth round has partitioned tables.
sub create_tables
{
	my ($site, $seed) = @_;
	my %end = map { $_ => $seed % 6 ? '' : partitioning($_) } @tables;
	my $action = pick('CASCADE', 'SET NULL', 'NO ACTION');

	return on_both(
		$site, "
CREATE TABLE author (id int PRIMARY KEY, ref int, n int, s text) $end{author};
CREATE TABLE paper (id int PRIMARY KEY, ref int REFERENCES author ON DELETE $action ON UPDATE $action, n int, s text) $end{paper};
CREATE TABLE review (id int, ref int REFERENCES paper ON DELETE CASCADE ON UPDATE CASCADE, n int, s text) $end{review}"
	);
}

sub lay_out
{
	my ($site, $index) = @_;
	my $call = random_layout(
		$tables[$index],
		$index ? $tables[ $index - 1 ] : undef,
		map { $_->name } @sites);

	note $call;
	return $site->sql($call);
}

# Stops at the first difference, since every later answer would differ too.
sub play
{
	my ($seed) = @_;

	foreach my $step (1 .. 40)
	{
		my $site = pick(@sites);
		my @statements =
		  map { rand() < 0.5 ? random_read(@tables) : random_write(@tables) }
		  0 .. rand 4;

		@statements = ('BEGIN', @statements, pick(qw(COMMIT COMMIT ROLLBACK)))
		  if rand() < 0.3;
		foreach my $sql (@statements)
		{
			next
			  if same_answer($site, $sql,
				"seed $seed, " . $site->name . ": $sql");
			return on_both($site, 'ROLLBACK');
		}
		lay_out($site, int rand @tables) if $step % 15 == 0;
	}
	same_answer(pick(@sites), "TABLE $_", "seed $seed: all of $_")
	  foreach @tables;
	return is_sound(pick(@sites), @tables);
}

foreach my $seed ($first_seed .. $first_seed + ($ENV{DDB_ROUNDS} // 30) - 1)
{
	srand $seed;

	my $site = pick(@sites);
	create_tables($site, $seed);
	on_both($site, "INSERT INTO $_ VALUES " . random_rows(1 .. 30))
	  foreach @tables;
	lay_out($site, $_) foreach 0 .. $#tables;
	play($seed);
	on_both(pick(@sites), 'DROP TABLE ' . join ', ', @tables);
}

done_testing();
