# Making and changing a federation.  Each mistake names the site and the fix.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils;
use Test::More;

my ($london, $manchester, $edinburgh) = start_sites();
my $sites = q{SELECT string_agg(name, ' ' ORDER BY name) FROM ddb.sites};

sub cannot_add
{
	my ($name, $conninfo, $sqlstate, $fix, $mistake) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return fails_with($london, "SELECT ddb.add_site('$name', '$conninfo')",
		$sqlstate, qr/\A(?=.*"$name")(?=.*$fix)/s, $mistake);
}

sub new_database
{
	my ($server, $name, $options) = @_;

	$server->sql("CREATE DATABASE $name TEMPLATE template0 $options");
	$server->session(dbname => $name)->sql('CREATE EXTENSION ddb');
	return $server->conninfo($name);
}

sub reconfigure
{
	my ($server, $line) = @_;

	$server->append_conf('postgresql.conf', $line);
	return $server->restart;
}

fails_with(
	$london,
	"SELECT ddb.create_federation('london', '${\ $manchester->conninfo}')",
	'22023',
	qr/"london"/,
	'the first address must lead back to this database');
federate($london, $manchester);

reconfigure($edinburgh, q{shared_preload_libraries = ''});
cannot_add('edinburgh', $edinburgh->conninfo, '55000',
	qr/shared_preload_libraries/, 'not preloaded');
fails_with($edinburgh, 'SELECT ddb.create_federation' . $edinburgh->arguments,
	'55000', qr/shared_preload_libraries/, 'the first site is not preloaded');

reconfigure($edinburgh,
	"shared_preload_libraries = 'ddb'\nmax_prepared_transactions = 0");
cannot_add('edinburgh', $edinburgh->conninfo, '55000',
	qr/max_prepared_transactions/, 'no prepared transactions');
fails_with(
	$edinburgh,
	'SELECT ddb.create_federation' . $edinburgh->arguments,
	'55000',
	qr/max_prepared_transactions/,
	'the first site has no prepared transactions');

$edinburgh->sql(
	q{CREATE ROLE peer LOGIN SUPERUSER PASSWORD 'thistle';
	CREATE ROLE clerk LOGIN; CREATE DATABASE empty});
my $hba = $edinburgh->data_dir . '/pg_hba.conf';
unlink $hba;
append_to_file($hba,
	"host all peer 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n"
);
reconfigure($edinburgh, 'max_prepared_transactions = 10');

my $as_peer = $edinburgh->conninfo . ' user=peer';
cannot_add(
	'edinburgh', "$as_peer password=daffodil",
	'(08|28)', qr/password(?!.*daffodil)/s,
	'wrong password');
cannot_add('edinburgh', $as_peer, '(08|28)', qr/password/, 'no password');
cannot_add('edinburgh', $edinburgh->conninfo . ' user=clerk',
	'42501', qr/superuser/, 'a credential without the rights');
cannot_add('edinburgh', $edinburgh->conninfo('missing'),
	'(08|3D)', qr/"missing"/, 'no such database');
cannot_add(
	'edinburgh', $edinburgh->conninfo('empty'),
	'55000', qr/CREATE EXTENSION ddb/,
	'no extension');
cannot_add(
	'edinburgh', new_database($edinburgh, 'latin', 'ENCODING LATIN1'),
	'55000',
	qr/LATIN1.*UTF8|UTF8.*LATIN1/s,
	'another encoding');
cannot_add('edinburgh',
	new_database($edinburgh, 'sorted', q{LC_COLLATE 'C.UTF-8'}),
	'55000', qr/collation/, 'another collation');

my $older = new_database($edinburgh, 'older', '');
$edinburgh->session(dbname => 'older')
  ->sql(q{UPDATE pg_extension SET extversion = '0.9' WHERE extname = 'ddb'});
cannot_add('edinburgh', $older, '55000', qr/0\.9/, 'another version');

my $taken = new_database($edinburgh, 'taken', '');
$edinburgh->session(dbname => 'taken')
  ->sql("SELECT ddb.create_federation('leith', '$taken')");
cannot_add('edinburgh', $taken, '(55000|42710)', qr/federation/,
	'a site of another federation');

cannot_add('manchester', $edinburgh->conninfo, '42710', qr/name/,
	'a name in use');
cannot_add('salford', $manchester->conninfo, '42710', qr/"manchester"/,
	'a site under a second name');
cannot_add('westminster', $london->conninfo, '42710', qr/"london"/,
	'this site under a second name');

$edinburgh->stop;
cannot_add('edinburgh', $edinburgh->conninfo, '08', qr/connect/,
	'a server that is down');
$edinburgh->start;

$london->sql(
	'BEGIN; SELECT ddb.add_site' . $edinburgh->arguments . '; ROLLBACK');
is($_->sql($sites), 'london manchester', $_->name . ' is unchanged')
  foreach $london, $manchester;
is($edinburgh->sql('SELECT ddb.local_site()'),
	'NULL', 'edinburgh has not joined');

# A late site gets the schema, and its copy of each replicated table.
$london->sql(
	q{CREATE TABLE colour (name text PRIMARY KEY);
	INSERT INTO colour VALUES ('red'), ('green');
	SELECT ddb.replicate('colour');
	CREATE TABLE tin (id serial PRIMARY KEY, colour text REFERENCES colour);
	SELECT ddb.distribute('tin', ddb.fragment('all', '{manchester}'));
	INSERT INTO tin (colour) VALUES ('red');
	CREATE VIEW red_tin AS SELECT * FROM tin WHERE colour = 'red'});
$manchester->sql(
	"SELECT ddb.add_site('edinburgh', '$as_peer password=thistle')");
is( $_->sql($sites),
	'edinburgh london manchester',
	$_->name . ' knows every site') foreach $london, $manchester, $edinburgh;
is_stored(
	[ $london, $manchester, $edinburgh ],
	'colour',
	[ 2, 2, 2 ],
	'the new site has its copy');
$edinburgh->sql(q{INSERT INTO tin (colour) VALUES ('red')});
is($edinburgh->sql('SELECT count(*) FROM red_tin'),
	2, 'the new site has the table, its sequence and its view');

fails_with(
	$london,
	"SELECT ddb.alter_site('edinburgh', '${\ $manchester->conninfo}')",
	'(22023|42710)',
	qr/"edinburgh"/,
	'a new address must lead to the same site');
$edinburgh->sql(q{ALTER ROLE peer PASSWORD 'heather'});
$london->sql("SELECT ddb.alter_site('edinburgh', '$as_peer password=heather')");
is( $manchester->session->attempt(q{INSERT INTO colour VALUES ('blue')})
	  ->{count},
	1, 'a new credential reaches every site');

fails_with($london, q{SELECT ddb.remove_site('manchester')},
	'2BP01', qr/"manchester".*tin/s, 'a site with a last copy stays');
$london->sql(q{SELECT ddb.remove_site('edinburgh')});
is( $manchester->sql($sites),
	'london manchester',
	'a site with only replicas goes');
is($edinburgh->sql('SELECT ddb.local_site()'), 'NULL', 'and knows that it has');

$london->sql(
	q{SELECT ddb.distribute('tin', ddb.fragment('all', '{manchester,london}'))}
);
$manchester->crash;
fails_with($london, q{SELECT ddb.remove_site('manchester')},
	'08', qr/manchester/, 'a site that is down is removed only by force');
$london->sql(q{SELECT ddb.remove_site('manchester', force => true)});
is($london->attempt(q{UPDATE tin SET colour = 'blue'})->{count},
	2, 'its replica takes over');

done_testing();
