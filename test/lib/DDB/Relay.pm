# A process that stands for the network before servers on 127.0.0.1.
#
#	my $relay = DDB::Relay->new($port, $round_trip, $bytes_a_second);
#	$relay->port
#	$relay->cut      closes its connections, and each new one
#	$relay->stall    passes nothing on, and says nothing
#	$relay->mend
#	$relay->traffic           { bytes, trips } since the last call
#	$relay->traffic($time)    the same, without the bytes from before that time
#
# The delay and the bandwidth are optional.  All connections to a server share
# its bandwidth, each way.  For several servers, give [@ports] and use ->ports.
# For a lopsided path, give the round trip as [$there, $back].
#
# "trips" is the longest chain in which a request follows the answer to another,
# so requests that are under way together count once.

package DDB::Relay;

use strict;
use warnings FATAL => 'all';

use parent 'DDB::Proxy';

use IO::Socket::INET;
use List::Util qw(max min pairs sum0);
use Socket qw(IPPROTO_TCP TCP_NODELAY);
use Time::HiRes qw(time);

my $packet_size = 32_768;

# The state of the relay's own process.  A flow is one way of one connection.
my (@delays, $bandwidth, $window);
my $watched = '';    # select's set of descriptors to read
my %on_readable;     # by descriptor
my %flows;           # by descriptor
my %busy_flows;      # those with packets under way
my $state = 'whole';
my $sent = '';       # the time and the size of each packet, packed
my $trips = 0;       # in the longest chain ever

sub new
{
	my ($class, $target, $round_trip, $bytes_a_second) = @_;

	return $class->start(
		ref $target ? $target : [$target],
		\&_listen,
		sub {
			@delays =
			  ref $round_trip ? @$round_trip : (($round_trip // 0) / 2) x 2;
			$bandwidth = $bytes_a_second // 1e10;
			$window = $bandwidth * sum0(@delays) + 4 * $packet_size;
			_serve(@_);
		});
}

sub port
{
	my ($self) = @_;

	return $self->{ports}[0];
}

sub cut
{
	my ($self) = @_;

	return $self->ask('cut');
}

sub stall
{
	my ($self) = @_;

	return $self->ask('stalled');
}

sub mend
{
	my ($self) = @_;

	return $self->ask('whole');
}

sub traffic
{
	my ($self, $since) = @_;
	my ($bytes, $chain) = split ' ', $self->ask('traffic ' . ($since // 0));
	my $earlier = $self->{chain} // 0;

	$self->{chain} = $chain;
	return { bytes => $bytes, trips => $chain - $earlier };
}

sub _watch
{
	my ($socket, $handler) = @_;

	$on_readable{ fileno $socket } = $handler;
	vec($watched, fileno $socket, 1) = 1;
	return;
}

# A copy of the list, which is safe to go through while flows end.
sub _all
{
	my ($flows) = @_;
	my @copy = values %$flows;

	return @copy;
}

sub _tally
{
	my ($since) = @_;
	my $bytes =
	  sum0 map { $_->[1] } grep { $_->[0] >= $since } pairs unpack '(d N)*',
	  $sent;

	$sent = '';
	return "$bytes $trips";
}

# A command is "traffic" or a new state.  Returns false once the owner has gone.
sub _obey
{
	my ($control) = @_;
	my ($command, $since) = split ' ', $control->getline // return 0;

	return $control->say(_tally($since)) if $command eq 'traffic';
	$state = $command;
	if ($state eq 'cut')
	{
		_end($_) foreach _all(\%flows);
	}
	return $control->say($state);
}

# Waits for one of the sockets or for the next packet that is due, and passes
# on what it can.  Returns whether a command is waiting.
sub _pump
{
	my ($control) = @_;
	my $writable = '';
	my $due = min map { _deliver($_, \$writable) } _all(\%busy_flows);
	my $readable = $watched;

	vec($readable, fileno $control, 1) = 1;
	return 0
	  if select($readable, $writable, undef, $due && max(0, $due - time)) <= 0;
	return 1 if vec $readable, fileno $control, 1;

	my $bits = unpack 'b*', $readable;
	$on_readable{ pos($bits) - 1 }->() while $bits =~ /1/g;
	return 0;
}

sub _serve
{
	my ($control) = @_;

	local $SIG{PIPE} = 'IGNORE';
	do
	{
		1 until $state eq 'stalled' || _pump($control);
	} while (_obey($control));
	return;
}

sub _listen
{
	my ($listener, $port) = @_;
	my @lanes = ({ free_at => 0 }, { free_at => 0 });

	return _watch($listener, sub { _accept($listener, $port, @lanes) });
}

sub _accept
{
	my ($listener, $port, @lanes) = @_;
	my $client = $listener->accept or return;

	return if $state eq 'cut';
	my $server = IO::Socket::INET->new("127.0.0.1:$port") or return;
	my $last_request = 0;

	foreach my $flow (
		{ from => $client, to => $server, lane => $lanes[0], asks => 1 },
		{ from => $server, to => $client, lane => $lanes[1] })
	{
		@$flow{qw(packets bytes last_request)} = ([], 0, \$last_request);
		$flow->{from}->setsockopt(IPPROTO_TCP, TCP_NODELAY, 1);
		$flow->{from}->blocking(0);
		$flows{ fileno $flow->{from} } = $flow;
		_watch($flow->{from}, sub { _receive($flow) });
	}
	return;
}

# An empty packet is the end of the flow.
sub _receive
{
	my ($flow) = @_;
	my ($lane, $descriptor) = ($flow->{lane}, fileno $flow->{from});
	my $data = '';
	my $size = sysread $flow->{from}, $data, $packet_size;
	my $now = time;

	return if !defined $size && $!{EAGAIN};
	$size //= 0;
	$lane->{free_at} = max($lane->{free_at}, $now) + $size / $bandwidth;
	push @{ $flow->{packets} },
	  {
		data => $data,
		due => $lane->{free_at} + $delays[ $flow->{asks} ? 0 : 1 ],
		trip => $flow->{asks} ? $trips + 1 : ${ $flow->{last_request} }
	  };
	$sent .= pack 'd N', $now, $size;
	$busy_flows{$descriptor} = $flow;
	$flow->{bytes} += $size;
	$flow->{has_ended} = $size == 0;
	return _throttle($flow);
}

# As in TCP, a sender is held up once a window of its bytes is under way.
sub _throttle
{
	my ($flow) = @_;

	vec($watched, fileno $flow->{from}, 1) =
	  !$flow->{has_ended} && $flow->{bytes} < $window ? 1 : 0;
	return;
}

# The sockets close when neither flow refers to them.
sub _end
{
	my ($flow) = @_;
	my $descriptor = fileno $flow->{from};

	$flow->{to}->shutdown(1);
	vec($watched, $descriptor, 1) = 0;
	delete $_->{$descriptor} foreach \%on_readable, \%flows, \%busy_flows;
	return;
}

# Writes the packets that are due.  Returns the time of the next, or nothing;
# if the receiver is full, it is added to the set "writable".
sub _deliver
{
	my ($flow, $writable) = @_;

	while (my $packet = $flow->{packets}[0])
	{
		return $packet->{due} if $packet->{due} > time;

		my $size = syswrite $flow->{to}, $packet->{data};

		if (!defined $size && $!{EAGAIN})
		{
			vec($$writable, fileno $flow->{to}, 1) = 1;
			return;
		}
		return _end($flow) unless $size;

		${ $flow->{last_request} } = $packet->{trip} if $flow->{asks};
		$trips = max($trips, $packet->{trip}) unless $flow->{asks};
		$flow->{bytes} -= $size;
		_throttle($flow);
		substr $packet->{data}, 0, $size, '';
		shift @{ $flow->{packets} } if $packet->{data} eq '';
	}
	delete $busy_flows{ fileno $flow->{from} };
	return;
}

1;
