# Servers without ddb, for TAP tests of links.
#
#	use DDB::Link;
#
#	my $taipei = start_far('taipei');
#	my $old = start_far('old', prepared => 0);
#	my $closed = start_far('closed', passwords => 1);
#
#	link_to($london, $taipei);    # a link, and a schema, named taipei
#	my $conninfo = far_login($closed, 'ann', 'secret');    # makes the role
#
# Each is a DDB::Site.

package DDB::Link;

use strict;
use warnings FATAL => 'all';

use DDB::Site;
use Exporter 'import';

our @EXPORT = qw(start_far far_login link_to);

# Takes conf and initdb as start_site does, and:
#	prepared => 0 for a server without prepared transactions
#	passwords => 1 to ask every role but postgres for its password
sub start_far
{
	my ($name, %options) = @_;
	my $conf = $options{conf} // '';

	$conf .= "\nmax_prepared_transactions = 0" unless $options{prepared} // 1;
	my $far =
	  DDB::Site->create($name, initdb => $options{initdb}, conf => $conf);

	return $far unless $options{passwords};
	unlink $far->data_dir . '/pg_hba.conf';
	$far->append_conf('pg_hba.conf',
		"host all postgres samehost trust\nhost all all samehost scram-sha-256"
	);
	$far->restart;
	return $far;
}

# Creates a role that may use every table, and returns its conninfo.
sub far_login
{
	my ($far, $role, $password) = @_;

	$far->sql(
		"CREATE ROLE $role LOGIN PASSWORD '$password'
		IN ROLE pg_read_all_data, pg_write_all_data");
	return $far->conninfo =~ s/user=\w+/user=$role password=$password/r;
}

# "$site" may be a session.
sub link_to
{
	my ($site, @fars) = @_;

	$site->sql('SELECT ddb.link' . $_->arguments) foreach @fars;
	return;
}

1;
