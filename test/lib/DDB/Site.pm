# A PostgreSQL::Test::Cluster that listens on 127.0.0.1 and keeps a session open.
#
#	$site->sql($sql), ->attempt($sql)   as in DDB::Session
#	$site->session(user => ..., dbname => ...)   another session
#	$site->conninfo                     how other sites reach it
#	$site->wait_until($query)           polls until the query gives true
#	$site->clone($name, %options)       a running server from a base backup
#	$site->crash, ->stop, ->start, ->restart, ->revive, ->discard, ->arm($point)

package DDB::Site;

use strict;
use warnings FATAL => 'all';

use parent 'PostgreSQL::Test::Cluster';

use Carp;
use DDB::Client;
use DDB::Session;
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep time);

$PostgreSQL::Test::Utils::use_unix_sockets = 0;
$ENV{PGUSER} = 'postgres';    ## no critic (RequireLocalizedPunctuationVars)

my @running;

sub create
{
	my ($class, $name, %options) = @_;
	my $self = $class->new($name,
		$options{installation} ? (install_path => $options{installation}) : ());

	$self->_make_data_directory(@{ $options{initdb} // [] });
	$self->append_conf(
		'postgresql.conf', qq{
port = ${\ $self->port}
max_prepared_transactions = 50
shared_buffers = 32MB
timezone = 'UTC'
jit = off
} . ($options{conf} // ''));
	$self->start;
	push @running, $self;
	return $self;
}

# Copying is faster than initdb.  Each name has its own template, so that the
# servers of one test have different system identifiers.
sub _make_data_directory
{
	my ($self, @arguments) = @_;
	my $template = join '_',
	  "$PostgreSQL::Test::Utils::tmp_check/template", $self->name,
	  $self->pg_version->major, @arguments;

	if (-d $template)
	{
		mkdir $_ foreach $self->backup_dir, $self->archive_dir;
		return system_or_bail('cp', '-a', $template, $self->data_dir);
	}

	$self->init(extra =>
		  [ qw(-U postgres -E UTF8 --locale=C --wal-segsize=1), @arguments ]);
	system_or_bail('cp', '-a', $self->data_dir, "$template.$$");
	rename "$template.$$", $template;    # fails if another test was first
	return;
}

# Takes init_from_backup's options, and "from" to use an earlier backup.
sub clone
{
	my ($self, $name, %options) = @_;
	my $clone = DDB::Site->new($name);

	$self->backup($name) unless $options{from};
	$clone->init_from_backup($self, $options{from} // $name, %options);
	$clone->append_conf('postgresql.conf', $options{conf} // '');
	$clone->start;
	push @running, $clone;
	return $clone;
}

sub conninfo
{
	my ($self, $dbname) = @_;

	return sprintf 'host=%s port=%d user=postgres dbname=%s',
	  $self->host, $self->port, $dbname // 'postgres';
}

# The arguments of ddb.create_federation and ddb.add_site, in parentheses.
sub arguments
{
	my ($self) = @_;

	return sprintf q{('%s', '%s')}, $self->name, $self->conninfo;
}

sub session
{
	my ($self, %options) = @_;

	return DDB::Session->new($self, %options);
}

sub _own_session
{
	my ($self) = @_;

	delete $self->{session} if $self->{session} && $self->{session}->is_closed;
	return $self->{session} //= $self->session;
}

sub sql
{
	my ($self, $sql) = @_;

	return $self->_own_session->sql($sql);
}

sub attempt
{
	my ($self, $sql) = @_;

	return $self->_own_session->attempt($sql);
}

sub running
{
	return grep { defined $_->{_pid} } @running;
}

# Waits until the query gives true at any of the given servers.
sub wait_until_any
{
	my ($query, @sites) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	@sites = running() unless @sites;
	while (time < $deadline)
	{
		return 1
		  if grep { ($_->attempt($query)->{rows}[0] // '') eq 't' } @sites;
		sleep 0.02;
	}
	croak "timed out waiting for: $query";
}

sub wait_until
{
	my ($self, $query) = @_;

	return wait_until_any($query, $self);
}

sub stop
{
	my ($self, @arguments) = @_;

	delete $self->{session};
	return $self->SUPER::stop(@arguments);
}

# Another site can then have its name.
sub discard
{
	my ($self) = @_;

	$self->stop;
	return $self->clean_node;
}

# Also brings back a server that has died by itself.
sub start
{
	my ($self, @arguments) = @_;

	$self->crash;
	return $self->SUPER::start(@arguments);
}

# Starts the server if it has died, and says whether it had.
sub revive
{
	my ($self) = @_;

	return 0 if eval { DDB::Client->new($self)->sql('SELECT'); 1 };
	$self->start;
	return 1;
}

sub restart
{
	my ($self) = @_;

	$self->stop;
	return $self->start;
}

# It will crash at that fault point, and its next start disarms it.
sub arm
{
	my ($self, $point) = @_;

	$self->sql(
		"ALTER SYSTEM SET ddb.crash_at = '$point'; SELECT pg_reload_conf()");
	$self->wait_until(q{SELECT current_setting('ddb.crash_at') <> ''});
	return $self->sql('ALTER SYSTEM RESET ddb.crash_at');
}

# Sets ddb.switch_off, and waits for the workers that began without it.
sub switch_off
{
	my ($self, $part) = @_;

	$self->sql(
		"ALTER SYSTEM SET ddb.switch_off = '$part'; SELECT pg_reload_conf()");
	return $self->wait_until(
		"SELECT current_setting('ddb.switch_off') = '$part' AND NOT EXISTS (SELECT FROM pg_stat_activity
			WHERE backend_type = 'ddb $part' AND backend_start < pg_conf_load_time())");
}

# Stops the server without a checkpoint, unless it is down already.
sub crash
{
	my ($self) = @_;

	return $self->stop('immediate', fail_ok => 1);
}

sub teardown_node
{
	my ($self) = @_;

	return $self->crash;
}

1;
