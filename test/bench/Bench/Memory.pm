# What a process has in memory, apart from what it shares.

package Bench::Memory;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use PostgreSQL::Test::Utils;

our @EXPORT = qw(private_megabytes);

sub private_megabytes
{
	my ($pid) = @_;
	my ($kilobytes) =
	  (eval { slurp_file("/proc/$pid/status") } // '') =~ /^RssAnon:\s*(\d+)/m;

	return ($kilobytes // 0) / 1024;
}

1;
