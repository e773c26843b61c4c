# The time to plan a point query on a table of many fragments.

package Bench::Planning;

use strict;
use warnings FATAL => 'all';

use Bench::Report;

my $fragments = $ENV{FRAGMENTS} // 1000;
my $width = 10;

sub _load
{
	my ($contender) = @_;

	$contender->{create}->(
		'wide',
		'id int PRIMARY KEY, code int',
		map { [ $_ % 3, $_ * $width, ($_ + 1) * $width ] } 0 .. $fragments - 1);
	return $contender->{servers}[0]->sql(
		"INSERT INTO wide SELECT n, n * 7
		FROM generate_series(0, $fragments * $width - 1) n");
}

sub _milliseconds
{
	my ($contender, $session, $server) = @_;
	my $id = (int(rand($fragments / 3 - 1)) * 3 + $server) * $width;
	my $query = "SELECT code FROM wide WHERE id = $id";
	my ($milliseconds) =
	  $session->sql("EXPLAIN (SUMMARY) $query") =~ /^Planning Time: (\S+)/m;

	check($contender, $query, $session->sql($query), $id * 7);
	return $milliseconds;
}

sub point_query
{
	my (@contenders) = @_;
	my %measure = (
		'local row' => sub { _milliseconds(@_, $_[0]{servers}[0], 0) },
		'remote row' => sub { _milliseconds(@_, $_[0]{servers}[0], 1) },
		'the first in a session' =>
		  sub { _milliseconds(@_, $_[0]{servers}[0]->session, 0) });

	_load($_) foreach @contenders;
	heading("Planning, $fragments fragments, ms (target 5)",
		map { $_->{name} } @contenders);
	row('%.3f', $_,
		map { median(@$_) } take_turns(25, $measure{$_}, @contenders))
	  foreach sort keys %measure;
	return;
}

1;
