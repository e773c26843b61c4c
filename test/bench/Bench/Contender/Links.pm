# Partitioned views, with ddb at the first server only and no tuning.  A link
# is a foreign server, so the rest is as for postgres_fdw.

package Bench::Contender::Links;

use strict;
use warnings FATAL => 'all';

use parent 'Bench::Contender::Fdw';

use Bench::Settings;
use DDB::Federation;
use DDB::Link;

sub name { return 'ddb links' }

sub start_servers
{
	my ($self, $conf) = @_;

	return (start_site('origin', conf => $conf),
		map { start_far("s$_", conf => $conf) } 1 .. setting('SITES') - 1);
}

sub connect_servers
{
	my ($self) = @_;

	return link_to($self->servers);
}

sub create_ranged
{
	my ($self, $table, $columns, @fragments) = @_;
	my @members;

	foreach my $fragment (@fragments)
	{
		my ($index, $from, $to) = @$fragment;
		my $name = "${table}_" . @members;

		$self->{servers}[$index]->sql(
			"CREATE TABLE $name ($columns, CHECK (id >= $from AND id < $to))");
		$self->sql("SELECT ddb.link('s$index')") if $index > 0;
		push @members, $index > 0 ? "'s$index.$name'" : "'$name'";
	}
	return $self->sql("SELECT ddb.create_partitioned_view('$table', "
		  . join(', ', @members)
		  . ')');
}

1;
