# The time to plan a point query on a table of many fragments.

package Bench::Planning;

use strict;
use warnings FATAL => 'all';

use Bench::Contenders;
use Bench::Report;
use Bench::Settings;

my $fragments = setting('FRAGMENTS');
my $sites = setting('SITES');
my $width = 10;

sub _load
{
	my ($contender) = @_;

	$contender->create_ranged(
		'wide',
		'id int PRIMARY KEY, code int',
		map { [ $_ % $sites, $_ * $width, ($_ + 1) * $width ] }
		  0 .. $fragments - 1);
	return $contender->sql(
		"INSERT INTO wide SELECT n, n * 7
		FROM generate_series(0, $fragments * $width - 1) n");
}

sub _milliseconds
{
	my ($contender, $session, $server) = @_;
	my $id = (int(rand($fragments / $sites - 1)) * $sites + $server) * $width;
	my $query = "SELECT code FROM wide WHERE id = $id";
	my ($milliseconds) =
	  $session->sql("EXPLAIN (SUMMARY) $query") =~ /^Planning Time: (\S+)/m;

	check($contender, $query, $session->sql($query), $id * 7);
	return $milliseconds;
}

sub point_query
{
	my @contenders = contenders(qw(plain postgres_fdw ddb));
	my %measure = (
		'local row' => sub { _milliseconds(@_, $_[0]->origin, 0) },
		'remote row' => sub { _milliseconds(@_, $_[0]->origin, 1) },
		'the first in a session' =>
		  sub { _milliseconds(@_, $_[0]->origin->session, 0) });

	_load($_) foreach @contenders;
	heading("Planning, $fragments fragments, ms (target 5)",
		names(@contenders));
	row('%.3f', $_,
		medians(take_turns(25, $measure{$_}, @contenders), @contenders))
	  foreach sort keys %measure;
	return;
}

1;
