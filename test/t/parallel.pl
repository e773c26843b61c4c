# Sites run a heavy query with a small result on parallel workers.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils 'slurp_file';
use Test::More;

# The leader leaves the rows to its workers, so that every answer depends on them.
my @sites = my ($london, $manchester, $edinburgh) = start_federation(
	conf => q{
parallel_setup_cost = 0
parallel_tuple_cost = 0.001
min_parallel_table_scan_size = 0
parallel_leader_participation = off
max_parallel_workers_per_gather = 2
log_temp_files = 0
autovacuum = off
});
my $oracle = start_oracle();

on_both(
	$london, q{
	CREATE TABLE sale (id int PRIMARY KEY, shop int, amount int, note text);
	CREATE TABLE visit (id int PRIMARY KEY, shop int);
	CREATE TABLE step (id int PRIMARY KEY, visit int NOT NULL REFERENCES visit);
	CREATE TABLE stay (id int PRIMARY KEY);
	CREATE FUNCTION guarded(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql
		AS 'BEGIN RETURN n % 3; EXCEPTION WHEN OTHERS THEN RETURN 0; END';
	CREATE ROLE clerk;
	GRANT SELECT ON sale TO clerk});
$london->sql(
	q{SELECT ddb.distribute('sale', ddb.fragment('a', '{london}', 'id <= 20000'),
		ddb.fragment('b', '{manchester}', 'id > 20000 AND id <= 40000'), ddb.fragment('c', '{edinburgh}'));
	SELECT ddb.distribute_by_hash('visit', 'id', copies => 2);
	SELECT ddb.distribute_by_parent('step', 'visit');
	SELECT ddb.distribute('stay', ddb.fragment('a', '{london, manchester}', 'guarded(id) = 0'),
		ddb.fragment('b', '{manchester, edinburgh}'))});
on_both(
	$london, q{
	INSERT INTO sale SELECT i, i % 50, i % 1000, repeat('x', 300) FROM generate_series(1, 60000) i;
	INSERT INTO visit SELECT i, i * 7 FROM generate_series(1, 9000) i;
	INSERT INTO step SELECT i, i % 9000 + 1 FROM generate_series(1, 9000) i;
	INSERT INTO stay SELECT generate_series(1, 9000);
	ANALYZE});

# These are marked IMMUTABLE so that they run where the row is.
$london->sql(
	q{CREATE FUNCTION in_worker(int) RETURNS bool IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
		AS $$BEGIN RETURN (SELECT leader_pid IS NOT NULL FROM pg_stat_get_activity(pg_backend_pid())); END$$;
	CREATE FUNCTION runs_as(int) RETURNS text IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
		AS $$BEGIN RETURN current_user; END$$;
	CREATE FUNCTION worker_limit(int) RETURNS text IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
		AS $$BEGIN RETURN (SELECT setting FROM pg_settings WHERE name = 'max_parallel_workers'); END$$;
	CREATE FUNCTION visits(int) RETURNS bigint IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
		AS $$BEGIN RETURN (SELECT count(*) FROM public.visit); END$$;
	CREATE FUNCTION dawdle(int) RETURNS bool IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
		AS $$BEGIN PERFORM pg_sleep(600); RETURN true; END$$;
	CREATE TABLE tool (id int CHECK (num_nulls(in_worker(id), runs_as(id), worker_limit(id), visits(id), dawdle(id)) = 0));
	SELECT ddb.replicate('tool')});

my $by_site =
  q{SELECT count(*) FILTER (WHERE id <= 20000), count(*) FILTER (WHERE id > 20000 AND id <= 40000),
	count(*) FILTER (WHERE id > 40000) FROM sale WHERE CASE WHEN amount = 1 THEN in_worker(id) END};

is($london->sql($by_site),
	'20|20|20', 'every site uses workers, the origin too');
is( $london->sql(
		'SELECT count(*) FROM sale WHERE id + 0 > 0 AND id > 40000 AND CASE WHEN amount = 1 THEN in_worker(id) END'
	),
	20,
	'so does a statement that runs whole at another site');
is( $london->sql(
		q{SELECT DISTINCT worker_limit(id) FROM sale WHERE amount = 1}),
	3,
	'slots are left for background jobs');
is($london->sql('SHOW max_parallel_workers'),
	8, 'the session keeps its setting');

my $session = $london->session;
$session->sql(
	"SET plan_cache_mode = force_generic_plan; PREPARE by_site AS $by_site; EXECUTE by_site"
);
is($session->sql('SET max_parallel_workers_per_gather = 0; EXECUTE by_site'),
	'0|0|0', 'the origin can forbid workers');
is($session->sql('RESET max_parallel_workers_per_gather; EXECUTE by_site'),
	'20|20|20', 'and allow them again');

sub set_workers
{
	my ($site, $count) = @_;

	$site->sql(
		"ALTER SYSTEM SET max_parallel_workers_per_gather = $count; SELECT pg_reload_conf()"
	);
	return $site->wait_until(
		"SELECT current_setting('max_parallel_workers_per_gather') = '$count'");
}

set_workers($manchester, 0);
is($london->session->sql($by_site),
	'20|0|20', 'a site can forbid them for itself');
set_workers($manchester, 2);

same_answers(
	$london, q{
	SELECT shop, count(*), sum(amount), avg(amount), stddev(amount) FROM sale GROUP BY shop;
	SELECT id, amount FROM sale ORDER BY amount DESC, id LIMIT 7;
	SELECT count(*), sum(shop) FROM visit;
	SELECT count(*), sum(visit) FROM step;
	SELECT count(*) FROM stay;
	SELECT count(*) FROM sale s JOIN visit v ON v.shop = s.id WHERE s.amount < 5;
	SELECT sum(1 / (id - 50000)) FROM sale;
});
$session->sql('SET ddb.join_strategy = bloom');
same_answer($session,
	'SELECT count(*), sum(s.amount) FROM sale s JOIN visit v ON v.shop = s.id');
$session->sql('RESET ddb.join_strategy');

foreach my $size (64, 4096)
{
	my $bloom =
	  "SELECT md5(ddb.bloom($size, id)) FROM sale WHERE id <= 20000 AND amount = 1";

	is( $session->sql($bloom),
		$session->sql(
			"BEGIN; SET LOCAL max_parallel_workers_per_gather = 0; $bloom; COMMIT"
		),
		"workers build the same Bloom filter of $size bytes");
}

is( $session->sql(
		q{SET ROLE clerk; SELECT count(*) FROM sale WHERE amount = 1 AND runs_as(id) = 'clerk'; RESET ROLE}
	),
	60,
	"workers have the caller's role");
is( $london->sql(
		"SELECT count(*) FROM sale WHERE CASE WHEN id % 10000 = 1 AND $_ THEN visits(id) = 9000 END AND $_"
	),
	$_ eq 'true' ? 6 : 2,
	"a function that reads other sites' rows runs in no worker, where $_"
) foreach 'true', 'id <= 20000';

my $total =
  'SELECT count(*), sum(amount) FROM sale WHERE CASE WHEN id % 1000 = 1 THEN in_worker(id) END';

foreach my $level ('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE')
{
	is( $session->sql(
			"BEGIN ISOLATION LEVEL $level;
			UPDATE sale SET amount = 3 WHERE id % 1000 = 1;
			SAVEPOINT s;
			DELETE FROM sale WHERE id % 2000 = 1;
			$total;
			ROLLBACK TO s;
			$total;
			ROLLBACK"),
		"30|90\n60|180",
		"$level: workers see the transaction's writes");
}

$session->sql(
	'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM sale WHERE id = 1');
$edinburgh->sql('UPDATE sale SET amount = 2 WHERE id % 1000 = 1');
is($session->sql("$total; COMMIT"),
	'60|60', 'workers at a site that is reached late have the old snapshot');
is( $session->sql(
		"BEGIN; DECLARE c CURSOR FOR $total;
		UPDATE sale SET amount = 1 WHERE id % 1000 = 1;
		FETCH c; COMMIT"),
	'60|120',
	"a cursor's workers do not see later writes");

sub temporary_files
{
	my ($sql) = @_;
	my $start = -s $manchester->logfile;

	same_answer($london, $sql);
	return
	  scalar(() =
		  slurp_file($manchester->logfile, $start) =~ /temporary file:/g);
}

is(temporary_files('SELECT id, note FROM sale'),
	0, 'a large scan needs no temporary file');
is(temporary_files('SELECT id, note FROM sale WHERE amount >= 0'),
	0, 'nor does one with a condition');
is(temporary_files('SELECT id, note FROM sale WHERE amount - amount = 0'),
	1, 'a result that was expected to be small spills');

my $workers =
  q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'parallel worker'};
my $pid = $session->sql('SELECT pg_backend_pid()');

$session->start('SELECT count(*) FROM sale WHERE dawdle(id)');
$_->wait_until("SELECT ($workers) > 0") foreach @sites;
$london->sql("SELECT pg_cancel_backend($pid)");
is($session->finish->{sqlstate}, '57014', 'a query can be cancelled');
ok($_->wait_until("SELECT ($workers) = 0"), $_->name . ': its workers stop')
  foreach @sites;

done_testing();
