# A process that stands before servers on 127.0.0.1, and can damage one of the
# messages that sites exchange through it.
#
#	my $mutator = DDB::Mutator->new(@ports);
#	$mutator->ports
#	$mutator->arm($n, $seed)    damage message number $n from now; none if it is negative
#	$mutator->report            the messages seen since, and what was done
#
# It keeps the protocol's own framing whole, so the damage reaches ddb's decoders.

package DDB::Mutator;

use strict;
use warnings FATAL => 'all';

use parent 'DDB::Proxy';

use DDB::Random qw(pick);
use IO::Select;
use IO::Socket::INET;
use Socket qw(IPPROTO_TCP TCP_NODELAY);

my @edge_bytes = (0, 1, 2, 0x3f, 0x40, 0x7f, 0x80, 0xff);
my @edge_words = (0, 1, 0xffff, 0x10000, 0x7fffffff, 0x80000000, 0xffffffff);

# The state of the mutator's own process.
my ($target, $seen, $deed) = (-1, 0, '');
my $sockets = IO::Select->new;
my %on_readable;

sub new
{
	my ($class, @ports) = @_;

	return $class->start(\@ports, \&_listen, \&_serve);
}

# Returns what report would have.
sub arm
{
	my ($self, $n, $seed) = @_;

	return $self->ask("$n $seed") =~ /(\d+) (.*)/;
}

sub report
{
	my ($self) = @_;

	return $self->arm(-1, 0);
}

sub _watch
{
	my ($socket, $handler) = @_;

	$on_readable{$socket} = $handler;
	return $sockets->add($socket);
}

sub _listen
{
	my ($listener, $port) = @_;

	return _watch($listener, sub { _accept($listener, $port) });
}

sub _serve
{
	my ($control) = @_;
	my $is_wanted = 1;

	local $SIG{PIPE} = 'IGNORE';
	_watch(
		$control,
		sub {
			my $command = $control->getline // return $is_wanted = 0;

			$control->say("$seen $deed");
			($target, my $seed) = split ' ', $command;
			($seen, $deed) = (0, '');
			srand $seed;
		});
	while ($is_wanted)
	{
		($on_readable{$_} // next)->() foreach $sockets->can_read;
	}
	return;
}

sub _accept
{
	my ($listener, $port) = @_;
	my $client = $listener->accept or return;
	my $server = IO::Socket::INET->new("127.0.0.1:$port") or return;

	foreach my $flow (
		{ from => $client, to => $server, asks => 1 },
		{ from => $server, to => $client, has_started => 1 })
	{
		$flow->{buffer} = '';
		$flow->{from}->setsockopt(IPPROTO_TCP, TCP_NODELAY, 1);
		_watch($flow->{from}, sub { _pass_on($flow) });
	}
	return;
}

sub _pass_on
{
	my ($flow) = @_;
	my $buffer = \$flow->{buffer};
	my $out = '';

	unless (sysread $flow->{from}, $$buffer, 1 << 20, length $$buffer)
	{
		$sockets->remove(@$flow{qw(from to)});
		delete @on_readable{ @$flow{qw(from to)} };
		return;
	}

	# The first message has no type.
	$out = substr $$buffer, 0, unpack('N', $$buffer), ''
	  unless $flow->{has_started}++;
	while (length $$buffer >= 5 && length $$buffer > unpack 'x N', $$buffer)
	{
		my ($type, $body) = unpack 'a x4 a*', substr $$buffer, 0,
		  1 + unpack('x N', $$buffer), '';

		$body = _filter($flow, $type, $body);
		$out .= pack('a N', $type, 4 + length $body) . $body;
	}
	return $flow->{to}->print($out);
}

# A request is the one binary parameter of a Bind, and a reply any column of a row.
sub _filter
{
	my ($flow, $type, $body) = @_;

	if ($flow->{asks})
	{
		return $body
		  unless $type eq 'B' && $body =~ /\A(\0\w*\0\0\x01\0\x01\0\x01)/;
		my ($head, $value, $tail) = unpack 'a' . length($1) . ' N/a a*', $body;

		return pack 'a* N/a a*', $head, _see('request', $value), $tail;
	}

	# A site that believed a damaged greeting would fence itself, and end the test.
	$flow->{is_spared} = $body =~ /\A..(?:set_config|greet|instance)\0/s
	  if $type eq 'T';
	return $body if $type ne 'D' || $flow->{is_spared};

	my $out = substr $body, 0, 2, '';
	while (length $body)
	{
		my $length = unpack 'l>', substr $body, 0, 4, '';
		my $value = $length < 0 ? undef : substr $body, 0, $length, '';
		my $passed = defined $value ? _see('reply', $value) : undef;

		$out .=
		  defined $passed && ($passed ne '' || $value eq '')
		  ? pack 'N/a', $passed
		  : pack 'l>', -1;
	}
	return $out;
}

# The end of a message is its own part, and text is less likely to hide a fault than a number.
sub _position
{
	my ($message) = @_;
	my $length = length $message;
	my $position;

	for (1 .. 3)
	{
		$position = int($length * (1 - rand()**2));
		last if substr($message, $position, 1) !~ /[ -~]/;
	}
	return $position;
}

# Each gives how many bytes to replace, and with what.
my @mutations = (
	(sub { (1, chr pick(@edge_bytes)) }) x 3,
	(sub { (1, chr((ord($_[0]) + pick(-2, -1, 1, 2)) % 256)) }) x 2,
	sub { (1, chr rand 256) },
	sub { (1, chr(ord($_[0]) ^ 1 << rand 8)) },
	sub { (4, pack 'N', pick(@edge_words)) },
	sub { (8, chr(pick(@edge_bytes)) x 8) },
	sub { (length $_[0], '') },
	sub { (1 + int rand 8, '') },
	sub { (0, substr $_[0], 0, 1 + rand 16) },

	# A string or a value becomes a null.
	sub { (ord $_[0], "\0") });

sub _see
{
	my ($kind, $message) = @_;

	# A conninfo stays whole, so that no site is sent to another address.
	return $message if $message eq '' || index($message, '127.0.0.1') >= 0;
	return $message if $seen++ != $target;

	$deed =
	  $kind eq 'request'
	  ? 'request of kind ' . unpack 'x C', $message
	  : $kind;
	for (1 .. pick(1, 1, 1, 2, 3))
	{
		my $position = _position($message);
		my ($count, $bytes) = pick(@mutations)->(substr $message, $position);

		$deed .= sprintf ', %d bytes at %d of %d to "%s"', $count, $position,
		  length $message,
		  unpack 'H*', $bytes;
		substr $message, $position, $count, $bytes;
	}
	return $message;
}

1;
