# A connection that speaks the simple query protocol itself.  Unlike a
# DDB::Session it needs no psql, so a forked process can send thousands of
# statements a second.
#
#	my $client = DDB::Client->new($site);    # connects when it has to
#	$client->sql($sql)    the rows, as arrays; dies with { sqlstate, message }
#	$client->count        the last statement's row count
#	$client->warning      the SQLSTATE of its last warning, or ''
#	$client->roll_back    ends the transaction block, if there is one
#	$client->twin         a second client of the same site, the same each time
#
# The SQLSTATE is 'lost' if the server went, and 'down' if it was not there.

package DDB::Client;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use IO::Socket::INET;
use POSIX ();
use Socket qw(MSG_NOSIGNAL);

our @EXPORT = qw(in_child);

# Runs a function in a new process, and returns its pid.
sub in_child
{
	my ($function) = @_;
	my $pid = fork // die "could not fork: $!\n";

	return $pid if $pid != 0;

	# The parent's handlers and END blocks would stop its servers.
	local @SIG{qw(INT TERM __DIE__)} = ('DEFAULT') x 3;
	my $ok = eval { $function->(); 1 };

	print STDERR ref $@ ? "$@->{message}\n" : $@ unless $ok;
	return POSIX::_exit($ok ? 0 : 1);
}

sub new
{
	my ($class, $site) = @_;

	return bless { address => $site->host . ':' . $site->port }, $class;
}

sub twin
{
	my ($self) = @_;

	return $self->{twin} //= bless { address => $self->{address} }, ref $self;
}

sub _give_up
{
	my ($self, $sqlstate) = @_;

	delete $self->{socket};
	die { sqlstate => $sqlstate, message => 'no connection' };
}

sub _receive
{
	my ($self) = @_;
	my $buffer = \$self->{buffer};

	while (length $$buffer < 5 || length $$buffer <= unpack 'x N', $$buffer)
	{
		sysread $self->{socket}, $$buffer, 65536, length $$buffer or return;
	}
	return unpack 'a x4 a*',
	  substr $$buffer, 0, 1 + unpack('x N', $$buffer), '';
}

sub _columns
{
	my ($body) = @_;
	my @columns;

	substr $body, 0, 2, '';
	while (length $body)
	{
		my $length = unpack 'l>', substr $body, 0, 4, '';

		push @columns, $length < 0 ? undef : substr $body, 0, $length, '';
	}
	return \@columns;
}

sub _report
{
	my ($body) = @_;

	return { $body =~ /([^\0])([^\0]*)\0/g };
}

sub _exchange
{
	my ($self, $kind, $payload, $if_lost) = @_;
	my (@rows, $error);

	$self->{warning} = '';
	send $self->{socket}, $kind . pack('N', 4 + length $payload) . $payload,
	  MSG_NOSIGNAL;
	while (my ($type, $body) = $self->_receive)
	{
		push @rows, _columns($body) if $type eq 'D';
		($self->{count}) = $body =~ /(\d*)\0/ if $type eq 'C';
		$error = _report($body) if $type eq 'E';
		$self->{warning} = _report($body)->{C} if $type eq 'N';
		next if $type ne 'Z';

		$self->{in_block} = $body ne 'I';
		die { sqlstate => $error->{C}, message => $error->{M} } if $error;
		return @rows;
	}
	return $self->_give_up($if_lost);
}

sub sql
{
	my ($self, $sql) = @_;

	unless ($self->{socket})
	{
		$self->{buffer} = '';
		$self->{socket} = IO::Socket::INET->new($self->{address})
		  or $self->_give_up('down');
		$self->_exchange('', pack('n n', 3, 0) . "user\0postgres\0\0", 'down');
	}
	return $self->_exchange('Q', "$sql\0", 'lost');
}

sub count
{
	my ($self) = @_;

	return $self->{count};
}

sub warning
{
	my ($self) = @_;

	return $self->{warning};
}

sub roll_back
{
	my ($self) = @_;

	return unless $self->{socket} && $self->{in_block};
	eval { $self->sql('ROLLBACK'); 1 } or delete $self->{socket};
	return;
}

1;
