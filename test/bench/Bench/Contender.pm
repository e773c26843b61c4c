# A way of holding tables.  This class is one plain server; its subclasses
# spread the same tables over several, of which the first takes the statements.
#
#	create_ranged(table, columns, fragments...)   keyed on "id"; a fragment is
#	                                              [server's index, from, to]
#	create_hashed(table, columns, key)
#	create_replicated(table, columns)
#	create_followed(table, columns)               the second server has a copy
#	                                              that lags; not all have this
#
# A subclass overrides those, or distribute_by_hash and replicate.  It also has
# reach_through(ports...), which tells its servers where to find each other.

package Bench::Contender;

use strict;
use warnings FATAL => 'all';

use Bench::Settings;
use DDB::Relay;
use DDB::Site;

my $span = 100_000_000;    # server n holds the ids from n * $span on

sub new
{
	my ($class) = @_;
	my $self = bless {}, $class;

	$self->{servers} = [
		$self->start_servers(
			q{
log_statement = none
shared_buffers = 256MB
max_wal_size = 4GB
max_connections = 300
max_prepared_transactions = 300
autovacuum = off
})
	];
	$self->connect_servers;
	return $self;
}

sub name { return 'one server' }
sub connect_servers { return }
sub distribute_by_hash { return }
sub replicate { return }
sub has_replicas { return 1 }

sub start_servers
{
	my ($self, $conf) = @_;

	return DDB::Site->create('plain', conf => $conf);
}

sub servers
{
	my ($self) = @_;

	return @{ $self->{servers} };
}

sub origin
{
	my ($self) = @_;

	return $self->{servers}[0];
}

sub sql
{
	my ($self, $sql) = @_;

	return $self->origin->sql($sql);
}

sub at_each_server
{
	my ($self, $sql) = @_;

	$_->sql($sql) foreach $self->servers;
	return;
}

sub create_plain
{
	my ($self, $table, $columns) = @_;

	return $self->sql("CREATE TABLE $table ($columns)");
}

sub create_ranged
{
	my ($self, $table, $columns) = @_;

	return $self->create_plain($table, $columns);
}

sub create_hashed
{
	my ($self, $table, $columns, $key) = @_;

	$self->create_plain($table, $columns);
	return $self->distribute_by_hash($table, $key);
}

sub create_replicated
{
	my ($self, $table, $columns) = @_;

	$self->create_plain($table, $columns);
	return $self->replicate($table);
}

# A table in which id_at says where a row goes.
sub create_placed
{
	my ($self, $table, $columns) = @_;

	return $self->create_ranged($table, $columns,
		map { [ $_, $_ * $span, ($_ + 1) * $span ] } 0 .. setting('SITES') - 1);
}

# The id of a server's nth row, as an expression for both SQL and pgbench.
sub id_at
{
	my ($self, $index, $n) = @_;

	return $index * $span . " + $n";
}

sub create_index
{
	my ($self, $table, $columns) = @_;

	return $self->sql("CREATE INDEX ON $table ($columns)");
}

sub drop
{
	my ($self, $table) = @_;

	return $self->sql("DROP TABLE $table CASCADE");
}

sub analyze
{
	my ($self) = @_;

	return $self->at_each_server('VACUUM ANALYZE');
}

sub _relay
{
	my ($self) = @_;

	return $self->{relay} //= DDB::Relay->new(
		[ map { $_->port } $self->servers ],
		setting('DELAY') / 1000,
		setting('BANDWIDTH') * 1e6 / 8);
}

# Whether sessions that start from now on reach other servers through the relay.
sub use_relay
{
	my ($self, $is_used) = @_;

	return if $self->servers == 1;
	return $self->reach_through(
		$is_used ? $self->_relay->ports : map { $_->port } $self->servers);
}

# As in DDB::Relay.
sub traffic
{
	my ($self, $since) = @_;

	return { bytes => 0, trips => 0 } if $self->servers == 1;
	return $self->_relay->traffic($since);
}

1;
