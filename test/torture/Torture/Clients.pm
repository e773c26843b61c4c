# The processes that use the sites.  Each has a job: a function, and the shapes that
# it is called with at random.  The bank's jobs make transfers and check reads.
#
# They share a directory.  The size of a teller's file there is the serial number
# of its last acknowledged transfer, which is thus read and written atomically.

package Torture::Clients;

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use DDB::Random qw(pick);
use List::Util qw(max sum0);
use PostgreSQL::Test::Utils ();
use POSIX qw(WNOHANG strftime);
use Storable qw(retrieve store);
use Time::HiRes qw(sleep time);
use Torture::Bank;

# What a client must be ready for while sites fail.
my $expected = qr/^(?:40001|40P01|08...|57P0[123]|lost|down)$/;

# After these, a transaction that was asked to commit may have done so.
my $uncertain = qr/^(?:08007|lost|wrong)$/;

sub bank_jobs
{
	return ([ \&_transfer, { transfer_shapes() } ]) x TELLERS,
	  ([ \&_read, { read_shapes() } ]) x TELLERS;
}

sub is_uncertain
{
	my ($sqlstate) = @_;

	return scalar $sqlstate =~ $uncertain;
}

# The jobs are dealt to the sites in turn.
sub start
{
	my ($class, $seed, $jobs, @sites) = @_;
	my $self =
	  bless { directory => PostgreSQL::Test::Utils::tempdir(), parent => $$ },
	  $class;

	PostgreSQL::Test::Utils::append_to_file("$self->{directory}/teller$_", '')
	  foreach 0 .. TELLERS - 1;
	foreach my $number (0 .. $#$jobs)
	{
		push @{ $self->{pids} }, in_child(
			sub {
				srand $seed * 100 + $number;
				$self->_run(
					$number,
					$sites[ $number % @sites ],
					@{ $jobs->[$number] });
			});
	}
	return $self;
}

sub _run
{
	my ($self, $number, $site, $step, $shapes) = @_;
	my @names = sort keys %$shapes;
	my $report = sub { store($self->{log}, "$self->{directory}/log$number") };

	@$self{qw(number site client log)} =
	  ($number, $site->name, DDB::Client->new($site), {});
	local $SIG{TERM} = sub {
		$self->anomaly(stuck => 'no answer');
		$report->();
		POSIX::_exit(0);
	};
	while (getppid == $self->{parent} && !-e "$self->{directory}/stop")
	{
		$self->{shape} = pick(@names);
		$self->$step($shapes->{ $self->{shape} });
	}
	return $report->();
}

sub anomaly
{
	my ($self, $kind, $text) = @_;
	my $now = time;

	push @{ $self->{log}{anomalies}{$kind} },
	  sprintf '%s.%03d %s at %s: %s', strftime('%T', gmtime $now),
	  1000 * ($now - int $now), $self->{shape}, $self->{site}, $text;
	return;
}

# Returns the SQLSTATE.
sub attempt
{
	my ($self, $kind, $function) = @_;
	my $error = eval { $function->(); 1 } ? { sqlstate => '00000' } : $@;
	my $sqlstate = ref $error ? $error->{sqlstate} : die $error;

	$self->{log}{$kind}{ $self->{shape} }{$sqlstate}++ if $sqlstate ne 'down';
	return $sqlstate if $sqlstate eq '00000';

	$self->{log}{errors}{$kind}
	  { "$sqlstate " . $error->{message} =~ s/"\w+"|\d+/_/gr }++;
	$self->anomaly(error => "$sqlstate $error->{message}")
	  if $sqlstate !~ $expected;
	$self->{client}->roll_back;
	sleep 0.05 if $sqlstate !~ /^40/;
	return $sqlstate;
}

sub _transfer
{
	my ($self, $shape) = @_;
	my $transfer = random_transfer($self->{number}, ++$self->{serial});

	$self->{shape} .= ', ' . lc $transfer->{level};

	my $sqlstate =
	  $self->attempt(transfers => sub { $shape->($self->{client}, $transfer) });

	if ($sqlstate eq '00000')
	{
		# COMMIT warns of a site that was cut off before it could show the transfer.
		$self->{client}->warning eq '08006'
		  or truncate "$self->{directory}/teller$self->{number}",
		  $self->{serial}
		  or die "could not truncate: $!\n";
		$self->{log}{outcomes}{ $transfer->{name} } = 'committed';
	}
	elsif (!$transfer->{may_commit} || !is_uncertain($sqlstate))
	{
		$self->{log}{outcomes}{ $transfer->{name} } = 'failed';
	}
	sleep rand 0.04;
	return;
}

sub _read
{
	my ($self, $shape) = @_;
	my @acknowledged =
	  map { -s "$self->{directory}/teller$_" || 0 } 0 .. TELLERS - 1;
	my @rows;

	return
	  if $self->attempt(reads => sub { @rows = $shape->($self->{client}) }) ne
	  '00000';

	my $count = sum0 map { $_->[0] } @rows;
	my $total = sum0 map { $_->[1] // 0 } @rows;

	$self->anomaly(torn => "$count accounts hold $total")
	  if $count != ACCOUNTS || $total != ACCOUNTS * OPENING_BALANCE;
	foreach my $teller (0 .. TELLERS - 1)
	{
		my $seen = max 0, map { $_->[ 2 + $teller ] // 0 } @rows;

		$self->anomaly(
			stale => "saw $teller.$seen after $teller.$acknowledged[$teller]")
		  if $seen < $acknowledged[$teller];
	}
	return;
}

sub _merge
{
	my ($into, $from) = @_;

	while (my ($key, $value) = each %$from)
	{
		if (!exists $into->{$key}) { $into->{$key} = $value }
		elsif (ref $value eq 'HASH') { _merge($into->{$key}, $value) }
		elsif (ref $value) { push @{ $into->{$key} }, @$value }
		else { $into->{$key} += $value }
	}
	return;
}

# Returns their logs as one.  A client that takes longer than "patience" is stuck.
sub stop
{
	my ($self, $patience) = @_;
	my $deadline = time + $patience;
	my @pids = @{ $self->{pids} };
	my %log;

	PostgreSQL::Test::Utils::append_to_file("$self->{directory}/stop", '');
	sleep 0.05
	  while (@pids = grep { waitpid($_, WNOHANG) == 0 } @pids)
	  && time < $deadline;
	kill 'TERM', @pids;
	waitpid $_, 0 foreach @pids;
	_merge(\%log, retrieve("$self->{directory}/log$_"))
	  foreach 0 .. $#{ $self->{pids} };
	return \%log;
}

1;
