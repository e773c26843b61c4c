# What is done to the sites.  Each fault takes a site, and returns a function that
# brings it back.

package Torture::Faults;

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use DDB::Random qw(pick);
use Exporter 'import';
use Time::HiRes qw(sleep time);

our @EXPORT = qw(faults crash_at skew_clock wait_for);

my %frozen;

# A stopped server cannot be shut down.
END { kill 'CONT', keys %frozen }

sub wait_for
{
	my ($seconds, $is_done) = @_;
	my $deadline = time + $seconds;

	until ($is_done->())
	{
		return 0 if time > $deadline;
		sleep 0.02;
	}
	return 1;
}

sub _ask
{
	my ($site, $sql) = @_;

	return map { $_->[0] } eval { DDB::Client->new($site)->sql($sql) };
}

sub _unset
{
	my ($site, $name) = @_;

	return $site->adjust_conf('postgresql.auto.conf', $name, undef);
}

# In the file, as ALTER SYSTEM needs a connection that a fault may end.
sub _set
{
	my ($site, $name, $value) = @_;

	_unset($site, $name);
	$site->append_conf('postgresql.auto.conf', "$name = $value");
	kill 'HUP', $site->{_pid};
	return;
}

sub skew_clock
{
	my ($site) = @_;
	my $skew =
	  pick(0, -9000, 9000, int(rand 200) - 100, int(rand 18_000) - 9000);
	my $query =
	  "SELECT 1 FROM pg_settings WHERE name = 'ddb.clock_skew' AND setting = '$skew'";

	_set($site, 'ddb.clock_skew', $skew);
	wait_for(60, sub { _ask($site, $query) })
	  or die $site->name . " did not skew its clock\n";
	return;
}

sub _crash
{
	my ($site) = @_;

	$site->crash;
	return sub { $site->start };
}

sub crash_at
{
	my (@points) = @_;

	return sub {
		my ($site) = @_;

		_set($site, 'ddb.crash_at', pick(@points));
		wait_for(3, sub { !-e $site->data_dir . '/postmaster.pid' });
		_unset($site, 'ddb.crash_at');
		return _crash($site);
	};
}

# The server ends its other processes, and recovers by itself.
sub _kill_backend
{
	my ($site) = @_;
	my @pids = _ask(
		$site, q{SELECT pid FROM pg_stat_activity
		WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()});

	kill 'KILL', pick(@pids) if @pids;
	return sub {
		wait_for(60, sub { _ask($site, 'SELECT 1') })
		  or die $site->name . " did not recover\n";
	};
}

sub _children
{
	my ($parent) = @_;
	my @children;

	foreach my $path (glob '/proc/[0-9]*/stat')
	{
		open my $file, '<', $path or next;
		my $status = <$file> // '';
		close $file;
		push @children, $1 if $status =~ /^(\d+) .*\) \S $parent /;
	}
	return @children;
}

sub _freeze
{
	my ($site) = @_;

	kill 'STOP', $site->{_pid};
	my @pids = ($site->{_pid}, _children($site->{_pid}));

	@frozen{@pids} = ();
	kill 'STOP', @pids;
	return sub { kill 'CONT', @pids; delete @frozen{@pids} };
}

sub _on_relay
{
	my ($method) = @_;

	return sub {
		my ($site) = @_;

		$site->{relay}->$method;
		return sub { $site->{relay}->mend };
	};
}

# Takes further fault points.
sub faults
{
	my (@points) = @_;

	return (
		'crash' => \&_crash,
		'crash in a commit' => crash_at(
			qw(before_prepare participant_prepare participant_prepared
			  after_prepare after_decision_record after_commit
			  between_prepares between_commits after_early_prepare
			  participant_commit participant_finished), @points),
		'killed backend' => \&_kill_backend,
		'freeze' => \&_freeze,
		'cut link' => _on_relay('cut'),
		'stalled link' => _on_relay('stall'));
}

1;
