# The contenders of this run.  Each starts when a section first asks for it.

package Bench::Contenders;

use strict;
use warnings FATAL => 'all';

use Bench::Contender;
use Bench::Contender::Citus;
use Bench::Contender::Ddb;
use Bench::Contender::Fdw;
use Bench::Contender::Links;
use Bench::Contender::Logical;
use Exporter 'import';
use List::Util qw(any);

our @EXPORT = qw(contenders check_contenders);

my %classes = (
	plain => 'Bench::Contender',
	postgres_fdw => 'Bench::Contender::Fdw',
	citus => 'Bench::Contender::Citus',
	ddb => 'Bench::Contender::Ddb',
	logical => 'Bench::Contender::Logical',
	links => 'Bench::Contender::Links');
my @asked_for = split /[\s,]+/, lc($ENV{CONTENDERS} // '');
my %started;

sub _start
{
	my ($key) = @_;

	return $started{$key} //= $classes{$key}->new;
}

sub _has_citus
{
	return _start('plain')
	  ->sql(
		q{SELECT count(*) FROM pg_available_extensions WHERE name = 'citus'});
}

sub _takes_part
{
	my ($key) = @_;

	return 1 if $key ne 'postgres_fdw' && $key ne 'citus';
	return any { $_ eq $key } @asked_for if @asked_for;
	return $key ne 'citus' || _has_citus();
}

sub check_contenders
{
	$classes{$_} or die "there is no contender \"$_\"\n" foreach @asked_for;
	die "this server does not have Citus installed\n"
	  if _takes_part('citus') && !_has_citus();
	return;
}

# Those of the given contenders that take part, or else of the usual four.
sub contenders
{
	my (@keys) = @_;

	return map { _start($_) }
	  grep { _takes_part($_) } @keys ? @keys : qw(plain postgres_fdw citus ddb);
}

1;
