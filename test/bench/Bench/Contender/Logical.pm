# PostgreSQL's logical replication between two servers, in binary and streaming.

package Bench::Contender::Logical;

use strict;
use warnings FATAL => 'all';

use parent 'Bench::Contender';

use DDB::Site;

sub name { return 'logical' }

sub start_servers
{
	my ($self, $conf) = @_;

	$conf .= q{
wal_level = logical
max_wal_senders = 4
wal_retrieve_retry_interval = 100ms
};
	return map { DDB::Site->create("logical$_", conf => $conf) } 0, 1;
}

sub create_followed
{
	my ($self, $table, $columns) = @_;
	my ($publisher, $subscriber) = $self->servers;
	my $conninfo = $publisher->conninfo;

	$self->at_each_server("CREATE TABLE $table ($columns)");
	$publisher->sql("CREATE PUBLICATION $table FOR TABLE $table");
	return $subscriber->sql(
		"CREATE SUBSCRIPTION $table CONNECTION \$\$$conninfo\$\$ PUBLICATION $table
		WITH (copy_data = off, binary, streaming = on)");
}

sub drop
{
	my ($self, $table) = @_;

	$self->{servers}[1]->sql("DROP SUBSCRIPTION $table");
	$self->sql("DROP PUBLICATION $table");
	return $self->at_each_server("DROP TABLE $table");
}

1;
