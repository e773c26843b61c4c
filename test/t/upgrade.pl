# pg_upgrade of one site, and a federation of two versions.
# The old version is that of DDB_OLD_INSTALLATION, or else the same as the new.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::Library;
use PostgreSQL::Test::Utils;
use Test::More;

# test/run puts its own installation first.
my ($programs) = grep { -x "$_/postgres" } split /:/, $ENV{PATH};
my $old_programs =
  $ENV{DDB_OLD_INSTALLATION} ? "$ENV{DDB_OLD_INSTALLATION}/bin" : $programs;
my %alike = (initdb => ['--data-checksums']);
my ($london, $manchester) = start_federation(
	%alike,
	names => [qw(london manchester)],
	installation => $ENV{DDB_OLD_INSTALLATION});
my $upgraded = start_site('upgraded', %alike, extension => 0);

note join ' to ', map { $_->pg_version } $manchester, $upgraded;
make_library($london);

# These have yet to reach the other copies.
$london->stop;
$manchester->sql(
	'INSERT INTO review VALUES (4, 4); UPDATE shelf SET books = 21 WHERE id = 2'
);

# PostgreSQL 15.20 gives every column an option that 18.6 cannot restore.
$manchester->sql(
	q{UPDATE pg_attribute SET attoptions = NULL WHERE attoptions::text ~ 'pg_attver'}
);
$_->stop foreach $manchester, $upgraded;
$london->start;

chdir PostgreSQL::Test::Utils::tempdir_short
  or die "could not change directory: $!\n";
command_ok(
	[
		qw(pg_upgrade --no-sync -U postgres),
		-b => $old_programs,
		-B => $programs,
		-d => $manchester->data_dir,
		-D => $upgraded->data_dir,
		-p => $manchester->port,
		-P => $upgraded->port
	],
	'pg_upgrade')
  or diag map { slurp_file($_) =~ /^pg_restore: error.*/msg }
  glob $upgraded->data_dir . '/pg_upgrade_output.d/*/log/*';
chdir $ENV{TESTDIR} or die "could not change directory: $!\n";

$upgraded->start;
fails_with($upgraded, 'TABLE genre', '55000', qr/ddb\.rejoin/,
	'the new server is fenced');
$upgraded->sql(
	"SELECT ddb.alter_site('manchester', '${\ $upgraded->conninfo}'); SELECT ddb.rejoin()"
);
is( $london->sql(
		'SELECT (SELECT sum(stars) FROM review), (SELECT sum(books) FROM shelf), (SELECT count(*) FROM busy)'
	),
	'9|32|20',
	'the old version has all the rows of the new');
is( library_contents($upgraded),
	library_contents($london),
	'both versions read alike');

$manchester->start;
fails_with(
	$manchester, 'TABLE genre', '55000',
	qr/taken the place/,
	'the old server is fenced');
$manchester->stop;

$london->sql(
	q{UPDATE author SET city = 'Manchester' WHERE id < 8; ALTER TABLE book ADD title text; GRANT ALL ON genre TO PUBLIC}
);
$upgraded->sql('GRANT ALL ON book TO PUBLIC');
library_works($upgraded);

done_testing();
