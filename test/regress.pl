# Runs pg_regress on the tests named in DDB_REGRESS, on one server with ddb
# preloaded.  They make sites out of its databases, at current_setting('port').

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils;
use Test::More;

my $server = start_site('regress');

foreach my $test (split ' ', $ENV{DDB_REGRESS})
{
	my $output = "$PostgreSQL::Test::Utils::log_path/pg_regress_$test";
	my $passed = run_log(
		[
			$ENV{PG_REGRESS}, '--bindir=',
			'--host=' . $server->host, '--port=' . $server->port,
			'--user=postgres', "--dbname=regress_$test",
			"--outputdir=$output", $test
		]);

	ok($passed, "sql/$test.sql");
	diag(slurp_file("$output/regression.diffs"))
	  if -s "$output/regression.diffs";
}

done_testing();
