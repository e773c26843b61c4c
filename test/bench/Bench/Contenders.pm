# The ways of holding the same tables.  A contender has:
#
#	name
#	servers    the first takes the statements
#	create     ->(table, columns, fragments...) makes a table keyed on "id".  A
#	           fragment is [server index, from, to]; none means "by hash".
#	create_far ->(table, columns) makes one foreign table, stored at server 1
#	replicate  ->(table), as far as the contender can
#	redirect   ->(server index, port) reaches that server through another port

package Bench::Contenders;

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Link;
use Exporter 'import';

our @EXPORT = qw(start_contenders start_links);

my $conf = q{
log_statement = none
shared_buffers = 256MB
max_wal_size = 4GB
autovacuum = off
};

sub _one_server
{
	my $server = DDB::Site->create('plain', conf => $conf);

	return {
		name => 'one server',
		servers => [$server],
		create => sub { $server->sql("CREATE TABLE $_[0] ($_[1])") },
		replicate => sub { }
	};
}

sub _create_partitioned
{
	my ($servers, $table, $columns, @fragments) = @_;
	my $method = @fragments ? 'RANGE' : 'HASH';
	my @partitions =
	  @fragments
	  ? map { [ $_->[0], "FROM ($_->[1]) TO ($_->[2])" ] } @fragments
	  : map { [ $_, "WITH (MODULUS 3, REMAINDER $_)" ] } 0 .. 2;

	# A table with foreign partitions can have no key of its own.
	$servers->[0]->sql("CREATE TABLE $table (" . $columns =~
		  s/ PRIMARY KEY//r . ") PARTITION BY $method (id)");
	foreach my $n (0 .. $#partitions)
	{
		my ($index, $bounds) = @{ $partitions[$n] };
		my $name = "${table}_$n";

		$servers->[$index]->sql("CREATE TABLE $name ($columns)");
		$servers->[0]->sql(
			$index == 0
			? "ALTER TABLE $table ATTACH PARTITION $name FOR VALUES $bounds"
			: "CREATE FOREIGN TABLE $name PARTITION OF $table
				FOR VALUES $bounds SERVER s$index");
	}
	return;
}

sub _create_foreign
{
	my ($servers, $table, $columns) = @_;

	$servers->[1]->sql("CREATE TABLE $table ($columns)");
	return $servers->[0]->sql(
		"IMPORT FOREIGN SCHEMA public LIMIT TO ($table) FROM SERVER s1 INTO public"
	);
}

sub _redirect_server
{
	my ($servers, $index, $port) = @_;

	return $servers->[0]
	  ->sql("ALTER SERVER s$index OPTIONS (SET port '$port')");
}

sub _postgres_fdw
{
	my @servers = map {
		DDB::Site->create(
			"fdw$_",
			conf => $conf . q{
enable_partitionwise_join = on
enable_partitionwise_aggregate = on
})
	} 0 .. 2;

	$servers[0]->sql('CREATE EXTENSION postgres_fdw');
	$servers[0]->sql(
		qq{CREATE SERVER s$_ FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
			host '127.0.0.1', port '${\ $servers[$_]->port}', dbname 'postgres',
			async_capable 'on', parallel_commit 'on',
			batch_size '1000', fetch_size '10000');
		CREATE USER MAPPING FOR postgres SERVER s$_}) foreach 1, 2;
	return {
		name => 'postgres_fdw',
		servers => \@servers,
		create => sub { _create_partitioned(\@servers, @_) },
		create_far => sub { _create_foreign(\@servers, @_) },
		replicate => sub { },
		redirect => sub { _redirect_server(\@servers, @_) }
	};
}

sub _create_global
{
	my ($sites, $table, $columns, @fragments) = @_;
	my $layout = join ',', map {
		sprintf
		  q{ddb.fragment('from_%2$d', '{%1$s}', 'id >= %2$d AND id < %3$d')},
		  $sites->[ $_->[0] ]->name, $_->[1], $_->[2]
	} @fragments;

	$sites->[0]->sql("CREATE TABLE $table ($columns)");
	return $sites->[0]->sql(
		@fragments
		? "SELECT ddb.distribute('$table', VARIADIC ARRAY[$layout])"
		: "SELECT ddb.distribute_by_hash('$table', 'id')");
}

sub _ddb
{
	my @sites = start_federation(conf => $conf);

	return {
		name => 'ddb',
		servers => \@sites,
		create => sub { _create_global(\@sites, @_) },
		replicate => sub { $sites[0]->sql("SELECT ddb.replicate('$_[0]')") },
		redirect => sub {
			my ($site, $port) = ($sites[ $_[0] ], $_[1]);

			$sites[0]->sql('SELECT ddb.alter_site' . $site->arguments =~
				  s/port=\d+/port=$port/r);
		}
	};
}

sub start_contenders
{
	return (_one_server(), _postgres_fdw(), _ddb());
}

sub _create_view
{
	my ($servers, $table, $columns, @fragments) = @_;
	my @members;

	foreach my $fragment (@fragments)
	{
		my ($index, $from, $to) = @$fragment;
		my $name = "${table}_" . @members;

		$servers->[$index]->sql(
			"CREATE TABLE $name ($columns, CHECK (id >= $from AND id < $to))");
		$servers->[0]->sql("SELECT ddb.link('s$index')") if $index > 0;
		push @members, $index > 0 ? "'s$index.$name'" : "'$name'";
	}
	return $servers->[0]->sql("SELECT ddb.create_partitioned_view('$table', "
		  . join(', ', @members)
		  . ')');
}

# ddb at the first server only, with no tuning.  It takes no "by hash".
sub start_links
{
	my @servers = (
		start_site('origin', conf => $conf),
		map { start_far("s$_", conf => $conf) } 1, 2);

	link_to(@servers);
	return {
		name => 'ddb links',
		servers => \@servers,
		create => sub { _create_view(\@servers, @_) },
		create_far => sub { _create_foreign(\@servers, @_) },
		replicate => sub { },
		redirect => sub { _redirect_server(\@servers, @_) }
	};
}

1;
