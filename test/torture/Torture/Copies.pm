# What the workloads of the replication modes share.

package Torture::Copies;

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use Exporter 'import';
use Time::HiRes qw(sleep time);
use Torture::Clients;

our @EXPORT = qw(jobs_at_each_site unequal_copies misrecorded);

# Each shape takes a client and an operation, which has a unique "name".  It sets
# "is_recorded" just before it commits a row of that name, and may set "anomaly" to a
# kind and a text.  The log keeps the operations that are recorded or have a "key".
sub _operate
{
	my ($mode, $self, $shape) = @_;
	my %operation =
	  (name => "$self->{number}." . ++$self->{serial}, began => time);
	my $sqlstate = $self->attempt("$mode transactions",
		sub { $shape->($self->{client}, \%operation) });

	$operation{ended} = time;
	$operation{outcome} =
		$sqlstate eq '00000' || $operation{has_committed} ? 'committed'
	  : Torture::Clients::is_uncertain($sqlstate) ? 'unknown'
	  : 'failed';
	$self->anomaly(@{ $operation{anomaly} }) if $operation{anomaly};
	push @{ $self->{log}{history}{$mode} }, \%operation
	  if $operation{is_recorded} || $operation{key};
	sleep rand 0.04;
	return;
}

sub jobs_at_each_site
{
	my ($mode, %shapes) = @_;

	return ([ sub { _operate($mode, @_) }, \%shapes ]) x 3;
}

sub _contents
{
	my ($site, $table) = @_;

	return join ' ',
	  map { @$_ }
	  DDB::Client->new($site)->sql("SELECT t::text FROM $table t ORDER BY 1");
}

# Waits for the copies to catch up, and lists those that differ even so.
sub unequal_copies
{
	my ($sites, @tables) = @_;
	my $client = DDB::Client->new($sites->[0]);
	my @faults;

	eval { $client->sql('SELECT ddb.wait_for_replicas()'); 1 }
	  or return "the copies do not catch up: $@->{message}";
	foreach my $table (@tables)
	{
		my %distinct = map { _contents($_, $table) => 1 } @$sites;

		push @faults, "the sites show different rows of $table"
		  if keys %distinct > 1;
		push @faults,
		  map { "$table: $_->[0]" }
		  $client->sql("SELECT v::text FROM ddb.verify('$table') v");
	}
	return @faults;
}

# The operations whose rows in the table belie what their clients were told.
sub misrecorded
{
	my ($site, $table, $history) = @_;
	my %is_stored =
	  map { $_->[0] => 1 }
	  DDB::Client->new($site)->sql("SELECT name FROM $table");

	return map { "$_->{name} $_->{outcome}, but $table differs" } grep {
			 $_->{is_recorded}
		  && $_->{outcome} ne 'unknown'
		  && ($_->{outcome} eq 'committed' xor $is_stored{ $_->{name} })
	} @$history;
}

1;
