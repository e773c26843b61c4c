# Partitions over postgres_fdw, tuned.  It has no replicas, so a replicated
# table is stored at the first server alone.

package Bench::Contender::Fdw;

use strict;
use warnings FATAL => 'all';

use parent 'Bench::Contender';

use Bench::Settings;
use DDB::Site;

sub name { return 'postgres_fdw' }
sub has_replicas { return 0 }

sub start_servers
{
	my ($self, $conf) = @_;

	$conf .= q{
enable_partitionwise_join = on
enable_partitionwise_aggregate = on
};
	return
	  map { DDB::Site->create("fdw$_", conf => $conf) }
	  0 .. setting('SITES') - 1;
}

sub connect_servers
{
	my ($self) = @_;
	my @ports = map { $_->port } $self->servers;

	$self->sql('CREATE EXTENSION postgres_fdw');
	$self->sql(
		qq{CREATE SERVER s$_ FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
			host '127.0.0.1', port '$ports[$_]', dbname 'postgres',
			async_capable 'on', parallel_commit 'on',
			batch_size '1000', fetch_size '10000');
		CREATE USER MAPPING FOR postgres SERVER s$_}) foreach 1 .. $#ports;
	return;
}

# A partition is [server's index, bounds].
sub _create_partitioned
{
	my ($self, $table, $columns, $method, @partitions) = @_;

	# A table with foreign partitions can have no key of its own.
	my $without_key = $columns =~ s/,?\s+PRIMARY KEY(?: \(.*?\))?//r;

	$self->sql("CREATE TABLE $table ($without_key) PARTITION BY $method");
	foreach my $n (0 .. $#partitions)
	{
		my ($index, $bounds) = @{ $partitions[$n] };
		my $name = "${table}_$n";

		$self->{servers}[$index]->sql("CREATE TABLE $name ($columns)");
		$self->{partitions}{$table}{$name} = $self->{servers}[$index];
		$self->sql(
			$index == 0
			? "ALTER TABLE $table ATTACH PARTITION $name FOR VALUES $bounds"
			: "CREATE FOREIGN TABLE $name PARTITION OF $table
				FOR VALUES $bounds SERVER s$index");
	}
	return;
}

sub create_ranged
{
	my ($self, $table, $columns, @fragments) = @_;

	return $self->_create_partitioned($table, $columns, 'RANGE (id)',
		map { [ $_->[0], "FROM ($_->[1]) TO ($_->[2])" ] } @fragments);
}

sub create_hashed
{
	my ($self, $table, $columns, $key) = @_;
	my $sites = $self->servers;

	return $self->_create_partitioned($table, $columns, "HASH ($key)",
		map { [ $_, "WITH (MODULUS $sites, REMAINDER $_)" ] } 0 .. $sites - 1);
}

# One foreign table, stored at server 1.
sub create_far
{
	my ($self, $table, $columns) = @_;

	$self->{servers}[1]->sql("CREATE TABLE $table ($columns)");
	return $self->sql(
		"IMPORT FOREIGN SCHEMA public LIMIT TO ($table) FROM SERVER s1 INTO public"
	);
}

sub create_index
{
	my ($self, $table, $columns) = @_;
	my $parts = $self->{partitions}{$table} // { $table => $self->origin };

	$parts->{$_}->sql("CREATE INDEX ON $_ ($columns)") foreach keys %$parts;
	return;
}

sub drop
{
	my ($self, $table) = @_;
	my $parts = delete $self->{partitions}{$table} // {};

	$self->SUPER::drop($table);
	$parts->{$_}->sql("DROP TABLE IF EXISTS $_") foreach keys %$parts;
	return;
}

# A database-wide ANALYZE passes foreign tables over.
sub analyze
{
	my ($self) = @_;

	$self->SUPER::analyze;
	return $self->sql(
		"SELECT 'ANALYZE ' || ftrelid::regclass FROM pg_foreign_table\n\\gexec"
	);
}

sub reach_through
{
	my ($self, @ports) = @_;

	$self->sql("ALTER SERVER s$_ OPTIONS (SET port '$ports[$_]')")
	  foreach 1 .. $#ports;
	return;
}

1;
