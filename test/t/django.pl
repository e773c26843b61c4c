# A Django application migrates and works at two sites, through PgBouncer.
# The application is in test/django.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use DDB::PgBouncer;
use IPC::Run;
use Test::More;

# Debian's modules are for Debian's interpreter, which may not be the first on PATH.
my $python = -x '/usr/bin/python3' ? '/usr/bin/python3' : 'python3';

my @sites = my ($london, $manchester) =
  start_federation(names => [qw(london manchester)]);
$_->sql('CREATE ROLE shop LOGIN; GRANT CREATE ON SCHEMA public TO shop')
  foreach @sites;
my $pool = DDB::PgBouncer->create('shop', @sites);

sub python_at
{
	my ($site, $arguments) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	local @ENV{qw(PGHOST PGPORT PGDATABASE PYTHONPATH DJANGO_SETTINGS_MODULE)}
	  = ('127.0.0.1', $pool->port, $site->name, 'test/django', 'settings');
	my $output;

	return ok(
		IPC::Run::run(
			[ $python, '-m', split ' ', $arguments ],
			\undef, '>&', \$output,
			IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default)),
		$site->name . ": $arguments") || diag($output);
}

python_at($london, 'django migrate shop 0001');

# The rows are there for the later migrations to deal with.
$london->session(user => 'shop')->sql(<<'SQL');
INSERT INTO shop_product (code, price) VALUES ('old', 1);
INSERT INTO shop_customer (title, city, points) VALUES ('old 1', 'London', 1), ('old 2', 'Manchester', 2);
INSERT INTO shop_order (customer_id, placed) SELECT id, now() FROM shop_customer;
INSERT INTO shop_line (order_id, product_id, quantity) SELECT id, 1, 1 FROM shop_order;

SELECT ddb.distribute('shop_customer',
	ddb.fragment('south', '{london}', $$city = 'London'$$),
	ddb.fragment('north', '{manchester}', $$city = 'Manchester'$$),
	ddb.fragment('others', '{manchester,london}'));
SELECT ddb.distribute_by_parent('shop_order', 'shop_customer');
SELECT ddb.distribute_by_parent('shop_line', 'shop_order');
SELECT ddb.distribute_by_parent('shop_customer_wishes', 'shop_customer');
SELECT ddb.distribute_by_hash('django_session', 'session_key');
SELECT ddb.distribute_by_hash(t, 'id')
FROM unnest('{auth_user,auth_user_groups,auth_user_user_permissions}'::regclass[]) t;
SELECT ddb.replicate(t)
FROM unnest('{shop_product,auth_group,auth_group_permissions,auth_permission,django_content_type,
	django_migrations}'::regclass[]) t;
SQL

python_at($manchester, 'django migrate');
is( $_->sql(
		'SELECT name, points, profile, stock, pg_typeof(product_id) FROM shop_customer c
		JOIN shop_order o ON customer_id = c.id JOIN shop_line ON order_id = o.id
		JOIN shop_product p ON product_id = p.id ORDER BY name'),
	"old 1|4294967297|{}|10|bigint\nold 2|4294967298|{}|10|bigint",
	$_->name . ': the migrations have changed every row') foreach @sites;

python_at($_, 'work') foreach @sites;
is_sound($london,
	split ' ', $london->sql('SELECT DISTINCT relation FROM ddb.fragments'));

done_testing();
