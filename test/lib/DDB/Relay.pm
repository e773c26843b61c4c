# A process that passes bytes to and from a server on 127.0.0.1.
#
#	my $relay = DDB::Relay->new($port, $round_trip);    # the delay is optional
#	$relay->port
#	$relay->cut      closes its connections, and each new one
#	$relay->stall    passes nothing on, and says nothing
#	$relay->mend
#
# A statement's time through it, divided by the delay, is its round trips.

package DDB::Relay;

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use IO::Select;
use IO::Socket::INET;
use Socket qw(IPPROTO_TCP TCP_NODELAY);
use Time::HiRes qw(sleep time);

sub new
{
	my ($class, $target_port, $round_trip) = @_;
	my $listener =
	  IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 256)
	  or die "could not listen: $!\n";
	my $parent = $$;
	my $pid = in_child(
		sub { _serve($listener, $target_port, ($round_trip // 0) / 2, $parent) }
	);

	return bless { pid => $pid, port => $listener->sockport }, $class;
}

sub _serve
{
	my ($listener, $target_port, $delay, $parent) = @_;
	my $readable = IO::Select->new($listener);
	my $state = 'whole';
	my (%peer, @in_flight);

	local $SIG{PIPE} = 'IGNORE';
	local $SIG{USR1} = sub { $state = 'cut' };
	local $SIG{USR2} = sub { $state = 'stalled' };
	local $SIG{HUP} = sub { $state = 'whole' };
	while (getppid == $parent)
	{
		my $wait = @in_flight ? $in_flight[0]{due} - time : 0.2;

		sleep 0.2 while $state eq 'stalled' && getppid == $parent;
		if ($state eq 'cut')
		{
			$readable = IO::Select->new($listener);
			%peer = @in_flight = ();
		}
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
	return;
}

sub _connect
{
	my ($listener, $target_port) = @_;
	my $near = $listener->accept or return;
	my $far = IO::Socket::INET->new("127.0.0.1:$target_port") or return;

	$_->setsockopt(IPPROTO_TCP, TCP_NODELAY, 1) foreach $near, $far;
	return ($near, $far);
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

sub cut
{
	my ($self) = @_;

	return kill 'USR1', $self->{pid};
}

sub stall
{
	my ($self) = @_;

	return kill 'USR2', $self->{pid};
}

sub mend
{
	my ($self) = @_;

	return kill 'HUP', $self->{pid};
}

1;
