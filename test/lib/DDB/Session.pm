# A psql process that stays connected to a DDB::Site.
#
#	$session->sql($sql)       the rows as text; dies on an error
#	$session->attempt($sql)   a result, whatever happens
#	$session->start($sql)     sends without waiting
#	$session->wait_until_blocked   until someone, anywhere, waits for a lock
#	$session->is_ready        would finish return at once?
#	$session->finish          the result of what was started
#	$session->quit
#
# "$sql" is psql input, so it may hold several statements and COPY data.  Like
# psql, a session goes on after an error.  A result has:
#
#	rows       lines of output, with | between columns and NULL for a null
#	count      the last statement's row count
#	sqlstate   the first error's; '00000' for none; 'lost' if the server went
#	messages   errors, warnings and notices, with their details and hints

package DDB::Session;

use strict;
use warnings FATAL => 'all';

use Carp;
use IPC::Run;
use PostgreSQL::Test::Utils;

our @CARP_NOT = qw(DDB::Site DDB::Federation);

my $marker = '<end of result>';

sub new
{
	my ($class, $site, %options) = @_;
	my $conninfo = join ' ', $site->conninfo,
	  map { "$_='$options{$_}'" } keys %options;
	my $self = bless { name => $site->name, in => '', out => '', err => '' },
	  $class;

	$self->{timer} = IPC::Run::timer($PostgreSQL::Test::Utils::timeout_default);
	$self->{psql} = IPC::Run::start(
		[ qw(psql -XAtqw -v VERBOSITY=verbose -P null=NULL -d), $conninfo ],
		\$self->{in}, \$self->{out}, \$self->{err}, $self->{timer});
	return $self;
}

sub name
{
	my ($self) = @_;

	return $self->{name};
}

sub is_closed
{
	my ($self) = @_;

	return !$self->{psql};
}

sub _pump_until
{
	my ($self, $is_done) = @_;

	$self->{timer}->start;
	until ($is_done->())
	{
		croak "$self->{name} did not answer: $self->{sql}"
		  if $self->{timer}->is_expired;
		return $self->quit
		  unless $self->{psql} && eval { $self->{psql}->pump; 1 };
	}
	return;
}

sub start
{
	my ($self, $sql) = @_;
	my $terminator = $sql =~ /(?:;|^\s*\\.*)\s*\z/m ? '' : ';';

	$self->{sql} = $sql;
	$self->{in} .=
	  "$sql$terminator\n\\echo $marker :ROW_COUNT\n\\warn $marker\n";
	$self->{psql}->pump_nb if $self->{psql};
	$self->_pump_until(sub { $self->{in} eq '' });
	return;
}

sub _has_result
{
	my ($self) = @_;

	return $self->{err} =~ /$marker\n/ && $self->{out} =~ /$marker.*\n/;
}

sub is_ready
{
	my ($self) = @_;

	$self->{psql}->pump_nb if $self->{psql};
	return $self->is_closed || !$self->{psql}->pumpable || $self->_has_result;
}

sub finish
{
	my ($self) = @_;

	$self->_pump_until(sub { $self->_has_result });

	my ($rows, $count) = split /$marker (.*)\n/, $self->{out};
	my $messages = $self->{err} =~ s/^(?:$marker|LOCATION: .*)\n//gmr;
	my ($sqlstate) = $messages =~ /\b(?:ERROR|FATAL):  (\w{5}): /;

	$self->{out} = $self->{err} = '';
	return {
		rows => [ ($rows // '') =~ /(.*)\n/g ],
		count => $count,
		sqlstate => $sqlstate // ($self->is_closed ? 'lost' : '00000'),
		messages => $messages
	};
}

sub attempt
{
	my ($self, $sql) = @_;

	$self->start($sql);
	return $self->finish;
}

sub sql
{
	my ($self, $sql) = @_;
	my $result = $self->attempt($sql);

	croak "at $self->{name}: $sql\n$result->{messages}"
	  if $result->{sqlstate} ne '00000';
	return join "\n", @{ $result->{rows} };
}

# The wait may be at any site, by a backend that works for this session.
sub wait_until_blocked
{
	return DDB::Site::wait_until_any(
		'SELECT bool_or(NOT granted) FROM pg_locks');
}

sub quit
{
	my ($self) = @_;
	my $psql = delete $self->{psql} or return;

	local $? = $?;
	$psql->kill_kill;
	return;
}

sub DESTROY
{
	my ($self) = @_;

	$self->quit unless ${^GLOBAL_PHASE} eq 'DESTRUCT';
	return;
}

1;
