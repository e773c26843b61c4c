# A throw-away PgBouncer on 127.0.0.1 that pools by transaction.  Each site is a
# database of its name, and clients get in as "user".
#
#	my $pool = DDB::PgBouncer->create($user, @sites);
#	$pool->port

package DDB::PgBouncer;

use strict;
use warnings FATAL => 'all';

use Carp;
use IO::Socket::INET;
use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep time);

my @processes;

sub _program
{
	my ($program) = grep { -x } map { "$_/pgbouncer" } split(/:/, $ENV{PATH}),
	  '/usr/sbin';

	return $program;
}

sub create
{
	my ($class, $user, @sites) = @_;
	my $self = bless { port => PostgreSQL::Test::Cluster::get_free_port() },
	  $class;
	my $file = PostgreSQL::Test::Utils::tempdir() . '/pgbouncer.ini';
	my $databases = join "\n",
	  map { $_->name . ' = ' . $_->conninfo =~ s/user=\w+/user=$user/r } @sites;

	append_to_file($file, <<"END");
[databases]
$databases
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $self->{port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
logfile = $PostgreSQL::Test::Utils::log_path/pgbouncer.log
END
	push @processes, IPC::Run::start([ _program(), '--quiet', $file ], \undef);
	$self->_wait_until_listening;
	return $self;
}

sub _wait_until_listening
{
	my ($self) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	until (IO::Socket::INET->new("127.0.0.1:$self->{port}"))
	{
		croak 'PgBouncer did not start' if time > $deadline;
		sleep 0.01;
	}
	return;
}

sub port
{
	my ($self) = @_;

	return $self->{port};
}

END
{
	local $? = $?;

	foreach my $process (@processes)
	{
		$process->signal('KILL');
		$process->finish;
	}
}

1;
