# A process that listens on 127.0.0.1 in the place of some servers.  Its subclasses
# say what becomes of the bytes.

package DDB::Proxy;

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use IO::Socket::INET;
use Socket qw(AF_UNIX SOCK_STREAM);

# In the new process, "listen" is called with each listener and its server's port, and
# then "serve" with the socket that commands come by.
sub start
{
	my ($class, $ports, $listen, $serve) = @_;
	my @listeners = map {
		IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 512)
		  or die "could not listen: $!\n"
	} @$ports;
	my ($control, $far_end) = IO::Socket->socketpair(AF_UNIX, SOCK_STREAM, 0)
	  or die "could not create a socket pair: $!\n";

	in_child(
		sub {
			close $control;
			$listen->($listeners[$_], $ports->[$_]) foreach 0 .. $#$ports;
			$serve->($far_end);
		});
	return bless {
		control => $control,
		ports => [ map { $_->sockport } @listeners ]
	}, $class;
}

sub ports
{
	my ($self) = @_;

	return @{ $self->{ports} };
}

# Sends a line to the process, and returns its answer.
sub ask
{
	my ($self, $command) = @_;

	$self->{control}->say($command);
	return $self->{control}->getline // die ref($self) . " has gone\n";
}

1;
