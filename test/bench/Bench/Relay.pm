# A process that passes bytes to and from a server on 127.0.0.1, with a delay.
# A statement's time through it, divided by the delay, is its round trips.

package Bench::Relay;

use strict;
use warnings FATAL => 'all';

use IO::Select;
use IO::Socket::INET;
use POSIX ();
use Socket qw(IPPROTO_TCP TCP_NODELAY);
use Time::HiRes qw(time);

sub new
{
	my ($class, $target_port, $round_trip) = @_;
	my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 16)
	  or die "could not listen: $!\n";
	my $parent = $$;
	my $pid = fork // die "could not fork: $!\n";

	if ($pid == 0)
	{
		# The parent's END blocks would stop its servers.
		my $ok =
		  eval { _serve($listener, $target_port, $round_trip / 2, $parent) };
		POSIX::_exit($ok ? 0 : 1);
	}
	return bless { pid => $pid, port => $listener->sockport }, $class;
}

sub _serve
{
	my ($listener, $target_port, $delay, $parent) = @_;
	my $readable = IO::Select->new($listener);
	my (%peer, @in_flight);

	while (getppid == $parent)
	{
		my $wait = @in_flight ? $in_flight[0]{due} - time : 0.2;

		foreach my $socket ($readable->can_read($wait > 0 ? $wait : 0))
		{
			if ($socket == $listener)
			{
				my @ends = _connect($listener, $target_port);

				@peer{@ends} = reverse @ends;
				$readable->add(@ends);
				next;
			}

			my $packet = { to => $peer{$socket}, due => time + $delay };

			push @in_flight, $packet;
			next if sysread $socket, $packet->{data}, 65536;
			$readable->remove($socket);
			delete $peer{$socket};
		}
		_deliver(shift @in_flight)
		  while @in_flight && $in_flight[0]{due} <= time;
	}
	return 1;
}

sub _connect
{
	my ($listener, $target_port) = @_;
	my @ends = (
		scalar $listener->accept,
		IO::Socket::INET->new("127.0.0.1:$target_port"));

	$_->setsockopt(IPPROTO_TCP, TCP_NODELAY, 1) foreach @ends;
	return @ends;
}

sub _deliver
{
	my ($packet) = @_;

	return $packet->{to}->shutdown(1) unless length $packet->{data};
	return $packet->{to}->print($packet->{data});
}

sub port
{
	my ($self) = @_;

	return $self->{port};
}

1;
