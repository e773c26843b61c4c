# A throw-away MariaDB server on 127.0.0.1, with one database, "test".
#
#	my $maria = DDB::MariaDB->create;
#
#	$maria->sql($sql)               the rows as text; dies on an error
#	$maria->serve($site, 'maria')   makes it a mysql_fdw server of that name
#	$maria->stop, ->start

package DDB::MariaDB;

use strict;
use warnings FATAL => 'all';

use Carp;
use IPC::Run;
use POSIX qw(WNOHANG);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep time);

# No option file is read, so nothing is shared with the system's own server.
my @client = qw(mariadb --no-defaults --protocol=tcp -h127.0.0.1 -uroot -BN);
my @tuning = qw(--innodb-log-file-size=4M --innodb-buffer-pool-size=16M
  --innodb-flush-log-at-trx-commit=0);

my @servers;

sub _server_program
{
	my ($program) = grep { -x } map { "$_/mariadbd" } split(/:/, $ENV{PATH}),
	  '/usr/sbin';

	return $program;
}

# Can this site reach one?
sub is_available_to
{
	my ($site) = @_;

	return _server_program()
	  && $site->sql(
		q{SELECT count(*) FROM pg_available_extensions WHERE name = 'mysql_fdw'}
	  );
}

sub create
{
	my ($class) = @_;
	my $self = bless {
		directory => PostgreSQL::Test::Utils::tempdir_short(),
		port => PostgreSQL::Test::Cluster::get_free_port()
	}, $class;

	system_or_bail(
		qw(mariadb-install-db --no-defaults --skip-name-resolve),
		'--auth-root-authentication-method=normal',
		"--datadir=$self->{directory}/data",
		@tuning);
	push @servers, $self;
	$self->start;
	return $self;
}

sub _attempt
{
	my ($self, $sql) = @_;
	my ($rows, $errors);

	# A client that cannot connect would break a pipe to its input.
	IPC::Run::run([ @client, "-P$self->{port}", '-e', $sql, 'test' ],
		\undef, \$rows, \$errors)
	  or return (undef, $errors);
	chomp $rows;
	return $rows =~ tr/\t/|/r;
}

sub sql
{
	my ($self, $sql) = @_;
	my ($rows, $errors) = $self->_attempt($sql);

	return $rows // croak "at MariaDB: $sql\n$errors";
}

sub serve
{
	my ($self, $site, $name) = @_;

	$site->sql(
		"CREATE EXTENSION IF NOT EXISTS mysql_fdw;
		CREATE SERVER $name FOREIGN DATA WRAPPER mysql_fdw
			OPTIONS (host '127.0.0.1', port '$self->{port}');
		CREATE USER MAPPING FOR PUBLIC SERVER $name
			OPTIONS (username 'root', password '')");
	return;
}

sub start
{
	my ($self) = @_;
	my $program = _server_program() // croak 'mariadbd is not installed';
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	$self->{pid} = fork // croak "could not fork: $!";
	if ($self->{pid} == 0)
	{
		# The parent's END blocks would stop its servers.
		exec($program,
			qw(--no-defaults --bind-address=127.0.0.1 --skip-name-resolve),
			"--port=$self->{port}",
			"--datadir=$self->{directory}/data",
			"--socket=$self->{directory}/socket",
			"--tmpdir=$self->{directory}",
			@tuning) or POSIX::_exit(1);
	}
	until (defined(($self->_attempt('SELECT 1'))[0]))
	{
		delete $self->{pid} if waitpid $self->{pid}, WNOHANG;
		croak 'MariaDB did not start' if !$self->{pid} || time > $deadline;
		sleep 0.05;
	}
	return;
}

sub stop
{
	my ($self) = @_;
	my $pid = delete $self->{pid} or return;

	kill 'TERM', $pid;
	waitpid $pid, 0;
	return;
}

# The server ignores an interrupt, so the test must live to stop it.
$SIG{$_} ||= sub { exit 1 }    ## no critic (RequireLocalizedPunctuationVars)
  foreach qw(INT TERM HUP);

END
{
	local $? = $?;
	$_->stop foreach @servers;
}

1;
