# SCRAM and verified TLS between sites.  The tests' own sessions stay trusted.
#
#	require_tls($site)         adds superuser "peer", who needs both
#	tls_conninfo($site)        how other sites then reach it
#	root_certificate($site)    the file that vouches for it

package DDB::Tls;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use PostgreSQL::Test::Utils;

our @EXPORT = qw(require_tls tls_conninfo root_certificate);

sub root_certificate
{
	my ($site) = @_;

	return $site->data_dir . '/server.crt';
}

sub require_tls
{
	my ($site) = @_;
	my ($directory, $host) = ($site->data_dir, $site->host);

	system_or_bail(
		qw(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2),
		-subj => '/CN=' . $site->name,
		-addext => "subjectAltName=IP:$host",
		-keyout => "$directory/server.key",
		-out => root_certificate($site));
	chmod 0600, "$directory/server.key";
	$site->sql(
		q{SET password_encryption = 'scram-sha-256'; CREATE ROLE peer SUPERUSER LOGIN PASSWORD 'sesame'}
	);
	unlink "$directory/pg_hba.conf";
	$site->append_conf('pg_hba.conf',
		"hostssl all peer $host/32 scram-sha-256\nhost all postgres $host/32 trust"
	);
	$site->append_conf('postgresql.conf', 'ssl = on');
	$site->reload;
	$site->wait_until(q{SELECT current_setting('ssl')::bool});
	return;
}

sub tls_conninfo
{
	my ($site) = @_;

	return
		$site->conninfo
	  . ' user=peer password=sesame channel_binding=require sslmode=verify-full sslrootcert='
	  . root_certificate($site);
}

1;
