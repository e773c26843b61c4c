# Compares the schemas of sites through pg_dump, which shares no code with ddb.
# Objects that are meant to stay local belong in a schema named "mine".

package DDB::Schema;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use IPC::Run;
use Test::More;

our @EXPORT = qw(same_schema schema_of);

# Leaves out what differs by design: how each site steps through a sequence.
sub schema_of
{
	my ($site) = @_;
	my $dump;

	IPC::Run::run(
		[ qw(pg_dump --schema-only -N ddb -N mine -d), $site->conninfo ],
		'>', \$dump)
	  or croak 'pg_dump failed';
	$dump =~
	  s/^(?:--|\\|\s+(?:START WITH|INCREMENT BY|MINVALUE|CACHE) ).*\n//gm;
	$dump =~ s/^ALTER DEFAULT PRIVILEGES .*\n//gm;
	return [ sort split /\n{2,}/, $dump ];
}

sub same_schema
{
	my ($sites, $name) = @_;
	my ($first, @others) = map { schema_of($_) } @$sites;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is_deeply(\@others, [ ($first) x @others ], $name);
}

1;
