# Citus, with one shard of each table at each node, the coordinator included.

package Bench::Contender::Citus;

use strict;
use warnings FATAL => 'all';

use parent 'Bench::Contender';

use Bench::Settings;
use DDB::Site;

sub name { return 'Citus' }

# Citus would turn TLS on, which the others do without.
sub start_servers
{
	my ($self, $conf) = @_;
	my $sites = setting('SITES');

	$conf .= qq{
shared_preload_libraries = 'citus'
citus.shard_count = $sites
citus.enable_repartition_joins = on
citus.node_conninfo = 'sslmode=disable'
citus.local_hostname = '127.0.0.1'
};
	return map { DDB::Site->create("citus$_", conf => $conf) } 0 .. $sites - 1;
}

sub connect_servers
{
	my ($self) = @_;
	my ($coordinator, @workers) =
	  map { q{'127.0.0.1', } . $_->port } $self->servers;

	$self->at_each_server('CREATE EXTENSION citus');
	$self->sql("SELECT citus_set_coordinator_host($coordinator)");
	$self->sql("SELECT citus_add_node($_)") foreach @workers;
	return $self->sql(
		"SELECT citus_set_node_property($coordinator, 'shouldhaveshards', true)"
	);
}

sub distribute_by_hash
{
	my ($self, $table, $key) = @_;

	return $self->sql("SELECT create_distributed_table('$table', '$key')");
}

sub replicate
{
	my ($self, $table) = @_;

	return $self->sql("SELECT create_reference_table('$table')");
}

sub create_placed
{
	my ($self, $table, $columns) = @_;

	$self->create_hashed($table, $columns, 'id');
	$self->{id_of_port} //= {
		split /[|\n]/,
		$self->sql(
			"SELECT nodeport, min(id)
			FROM generate_series(0, 9999::bigint) id JOIN pg_dist_shard_placement
				ON shardid = get_shard_id_for_distribution_column('$table', id)
			GROUP BY nodeport")
	};
	return;
}

# Citus places rows only by hash.  A bigint is hashed by the XOR of its halves,
# so all of these go where one small id is known to.
sub id_at
{
	my ($self, $index, $n) = @_;
	my $known = $self->{id_of_port}{ $self->{servers}[$index]->port };

	return "$n * 4294967296 + ($n # $known)";
}

# The relay poses as a pooler, so that a node still reaches itself directly.
sub reach_through
{
	my ($self, @ports) = @_;
	my $routes = join ',',
	  map { sprintf '(%d, %d)', $_->port, shift @ports } $self->servers;

	return $self->at_each_server(
		"DELETE FROM pg_dist_poolinfo;
		INSERT INTO pg_dist_poolinfo
			SELECT nodeid, 'port=' || port
			FROM pg_dist_node JOIN (VALUES $routes) route (nodeport, port) USING (nodeport)
			WHERE nodeport NOT IN (port, inet_server_port())");
}

1;
