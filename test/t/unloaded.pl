# A site started without the library never passes its rows off as a whole table.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my ($london, $manchester) = start_federation(names => [qw(london manchester)]);

$london->sql(
	q{CREATE TABLE stock (id int PRIMARY KEY);
	INSERT INTO stock SELECT generate_series(1, 10);
	SELECT ddb.distribute_by_hash('stock', 'id');
	CREATE VIEW some_stock AS SELECT * FROM stock});
$manchester->sql('CREATE TABLE memo (id int)');

$manchester->append_conf('postgresql.conf', q{shared_preload_libraries = ''});
$manchester->restart;

fails_with($manchester, $_, '55000', qr/shared_preload_libraries/)
  foreach 'SELECT count(*) FROM stock', 'TABLE some_stock',
  'INSERT INTO stock VALUES (11)', 'UPDATE stock SET id = -id',
  'DELETE FROM stock', 'COPY stock TO STDOUT',
  'COPY stock FROM PROGRAM $$echo 11$$',
  'TRUNCATE stock', 'ALTER TABLE stock ADD note text',
  'DROP TABLE stock CASCADE', 'DROP EXTENSION ddb CASCADE',
  q{SELECT ddb.replicate('memo')};
is($manchester->sql('INSERT INTO memo VALUES (1); TABLE memo'),
	1, 'ordinary tables still work');
like(
	$_->sql('SELECT site, fix FROM ddb.doctor()'),
	qr/\Amanchester\|Add ddb to shared_preload_libraries.*\z/,
	$_->name . ': the doctor has the fix') foreach $london, $manchester;
fails_with(
	$london, 'SELECT count(*) FROM stock',
	'(55000|08)',
	qr/\A(?=.*manchester)(?=.*shared_preload_libraries)/s,
	'another site is told what is wrong');

$manchester->append_conf('postgresql.conf',
	q{shared_preload_libraries = 'ddb'});
$manchester->restart;
is($_->sql('SELECT sum(id) FROM stock'), 55, $_->name . ' has every row again')
  foreach $london, $manchester;

done_testing();
