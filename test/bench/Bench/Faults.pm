# How soon doubts, deadlocks and waits for a frozen site end, with default settings.

package Bench::Faults;

use strict;
use warnings FATAL => 'all';

use Bench::Report;
use Bench::Settings;
use DDB::Federation;
use List::Util qw(max);
use Time::HiRes qw(time);
use Torture::Faults;

my ($london, $manchester);

sub _touch
{
	my (@ids) = @_;

	return join '',
	  map { "UPDATE account SET balance = balance + 1 WHERE id = $_;" } @ids;
}

sub _doubt
{
	my $before = $london->sql('SELECT sum(balance) FROM account');

	$london->session->attempt(
		"SET ddb.crash_at = 'after_commit'; BEGIN;" . _touch(1, 2) . 'COMMIT');

	my $began = time;

	$london->start;
	$manchester->wait_until('SELECT count(*) = 0 FROM pg_prepared_xacts');

	my $seconds = time - $began;

	check(
		$london,
		'the sum after a crash',
		$london->sql('SELECT sum(balance) FROM account'),
		$before + 2);
	return $seconds;
}

sub _deadlock
{
	my @sessions = map { $_->session } $london, $manchester;

	$sessions[$_]->sql('BEGIN;' . _touch(1 + $_)) foreach 0, 1;

	my $began = time;

	$sessions[$_]->start(_touch(2 - $_) . 'COMMIT') foreach 0, 1;
	check($london, 'a deadlock',
		join(' ', sort map { $_->finish->{sqlstate} } @sessions),
		'00000 40P01');
	return time - $began;
}

# "interrupt" is given the process that waits, and the time counts from its return.
sub _frozen_query
{
	my ($sqlstate, $interrupt) = @_;
	my $session = $london->session;
	my $pid = $session->sql('SELECT pg_backend_pid() FROM account LIMIT 1');

	$session->sql('TABLE account');

	my $thaw = { faults() }->{freeze}->($manchester);

	$session->start('TABLE account');
	$interrupt->($pid) if $interrupt;

	my $began = time;
	my $got = $session->finish->{sqlstate};
	my $seconds = time - $began;

	$thaw->();
	check(
		$london,
		'a frozen site',
		substr($got, 0, length $sqlstate), $sqlstate);
	return $seconds;
}

sub _cancel
{
	my ($pid) = @_;

	$london->wait_until(
		"SELECT state = 'active' AND wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = $pid"
	);
	return $london->sql("SELECT pg_cancel_backend($pid)");
}

sub ending
{
	($london, $manchester) = start_federation(names => [qw(london manchester)]);
	$london->sql(
		q{CREATE TABLE account (id int PRIMARY KEY, balance int);
		SELECT ddb.distribute('account',
			ddb.fragment('l', '{london}', 'id = 1'), ddb.fragment('m', '{manchester}'));
		INSERT INTO account VALUES (1, 0), (2, 0)});

	heading('Faults end after, seconds', qw(longest target));
	foreach my $case (
		[ 'a doubt, with the restart of its origin', 2, \&_doubt ],
		[ 'a deadlock over two sites', 1.3, \&_deadlock ],
		[ 'a query to a frozen site', 10, sub { _frozen_query('08') } ],
		[
			'cancelling that query',
			1, sub { _frozen_query('57014', \&_cancel) }
		])
	{
		my ($label, $target, $measure) = @$case;
		my $longest = max map { $measure->() } 1 .. setting('FAILURES');

		row('%.2f', $label, $longest, "$target s", at_most($longest, $target));
	}
	$_->discard foreach $london, $manchester;
	return;
}

1;
