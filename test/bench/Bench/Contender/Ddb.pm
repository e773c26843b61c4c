# A federation, with no tuning.

package Bench::Contender::Ddb;

use strict;
use warnings FATAL => 'all';

use parent 'Bench::Contender';

use Bench::Settings;
use DDB::Federation;

sub name { return 'ddb' }

sub start_servers
{
	my ($self, $conf) = @_;

	return start_federation(
		conf => $conf,
		names => [ map { "site$_" } 0 .. setting('SITES') - 1 ]);
}

# A fragment is [name, predicate, indexes of servers...].
sub distribute
{
	my ($self, $table, @fragments) = @_;
	my $layout = join ',', map {
		my ($name, $predicate, @indexes) = @$_;

		sprintf q{ddb.fragment('%s', '{%s}', '%s')}, $name,
		  join(',', map { "site$_" } @indexes), $predicate
	} @fragments;

	return $self->sql(
		"SELECT ddb.distribute('$table', VARIADIC ARRAY[$layout])");
}

sub create_ranged
{
	my ($self, $table, $columns, @fragments) = @_;

	$self->create_plain($table, $columns);
	return $self->distribute($table,
		map { [ "from_$_->[1]", "id >= $_->[1] AND id < $_->[2]", $_->[0] ] }
		  @fragments);
}

sub distribute_by_hash
{
	my ($self, $table, $key) = @_;

	return $self->sql("SELECT ddb.distribute_by_hash('$table', '$key')");
}

sub replicate
{
	my ($self, $table) = @_;

	return $self->sql("SELECT ddb.replicate('$table')");
}

sub create_followed
{
	my ($self, $table, $columns) = @_;

	$self->create_plain($table, $columns);
	return $self->sql(
		"SELECT ddb.distribute('$table', ddb.fragment('all', '{site0,site1}', replication => 'async'))"
	);
}

sub reach_through
{
	my ($self, @ports) = @_;

	foreach my $site ($self->servers)
	{
		my $port = shift @ports;

		$self->sql(
			'SELECT ddb.alter_site' . $site->arguments =~ s/port=\K\d+/$port/r);
	}
	return;
}

1;
