# Snapshots across sites under errors, functions, maintenance and other writers' locks.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;
use Time::HiRes qw(sleep);

my @sites = my ($london, $manchester, $edinburgh) = start_federation();

$london->sql(
	q{CREATE TABLE account (id int PRIMARY KEY, balance int NOT NULL, code int UNIQUE);
	SELECT ddb.distribute('account', ddb.fragment('a', '{london}', 'id < 10'),
		ddb.fragment('b', '{manchester}', 'id >= 10 AND id < 20'), ddb.fragment('c', '{edinburgh}'));
	INSERT INTO account VALUES (1, 100), (11, 100), (21, 100);
	CREATE TABLE note (n int);
	CREATE FUNCTION pause() RETURNS int LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN 0; END';
	CREATE FUNCTION balance_of(n int) RETURNS int STABLE LANGUAGE sql AS 'SELECT balance FROM account WHERE id = n';
	CREATE FUNCTION total() RETURNS int STABLE LANGUAGE plpgsql AS $$
		DECLARE here int := (SELECT balance FROM account WHERE id = 1) + pause();
		BEGIN RETURN here + (SELECT sum(balance) FROM account WHERE id > 1); END $$;
	CREATE FUNCTION inlined() RETURNS int LANGUAGE sql AS 'SELECT total()';
	CREATE FUNCTION simple() RETURNS int LANGUAGE plpgsql
		AS 'BEGIN RETURN balance_of(1) + pause() + balance_of(11) + balance_of(21); END';
	CREATE PROCEDURE echo(INOUT n int) LANGUAGE plpgsql AS 'BEGIN END';
	CREATE FUNCTION set_total() RETURNS trigger STABLE LANGUAGE plpgsql AS 'BEGIN NEW.n := total(); RETURN NEW; END';
	CREATE TRIGGER set_total BEFORE INSERT ON note FOR EACH ROW EXECUTE FUNCTION set_total();

	CREATE FUNCTION rest_of_total() RETURNS int STABLE LANGUAGE sql AS 'SELECT sum(balance) FROM account WHERE id > 1';
	CREATE FUNCTION add_rest() RETURNS trigger STABLE LANGUAGE plpgsql
		AS 'BEGIN NEW.n := NEW.n + rest_of_total(); RETURN NEW; END';
	CREATE TABLE added (n int);
	CREATE TRIGGER add_rest BEFORE INSERT ON added FOR EACH ROW EXECUTE FUNCTION add_rest();
	CREATE TABLE parted (n int) PARTITION BY LIST (n);
	CREATE TABLE part PARTITION OF parted DEFAULT;
	CREATE TABLE checked (n int CHECK (n + rest_of_total() = 300));
	CREATE DOMAIN rest AS int CHECK (VALUE + rest_of_total() = 300);
	CREATE FUNCTION step(int, int) RETURNS int STABLE LANGUAGE sql AS 'SELECT $2 + rest_of_total()';
	CREATE AGGREGATE with_rest(int) (sfunc = step, stype = int);

	CREATE TABLE pair (n int, page_filler text DEFAULT repeat('x', 1000)) WITH (fillfactor = 10);
	INSERT INTO pair VALUES (0), (1);
	CREATE OPERATOR !!! (rightarg = int, function = balance_of);
	CREATE FUNCTION hidden_total(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 0 * (!!! 11) + 300; END';
	CREATE FUNCTION named_total(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT sum(balance) FROM account); END';
	CREATE FUNCTION constant_total() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
		DECLARE here int := (SELECT balance FROM account WHERE id = 1) + pause();
		BEGIN RETURN here + (SELECT sum(balance) FROM account WHERE id > 1); END $$;
	CREATE FUNCTION constant_rest(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql
		AS $$ BEGIN EXECUTE 'SELECT $1 + sum(balance) FROM acc' || 'ount WHERE id > 1' INTO n USING n; RETURN n; END $$;
	CREATE FUNCTION plans_with_total() RETURNS int LANGUAGE plpgsql
		AS $$ BEGIN EXECUTE 'SELECT FROM added WHERE n = rest_of_total()'; RETURN 0; END $$}
);

my $reader = $london->session;
my $holder = $london->session;
my $other = $manchester->session;
my $all = q{SELECT string_agg(balance::text, ' ' ORDER BY id) FROM account};
my $served = 'SELECT pid FROM ddb.transactions WHERE origin_pid = '
  . $reader->sql('SELECT pg_backend_pid()');
my $sum = 'SELECT sum(balance) FROM account';

sub transfer
{
	my ($from, $to) = @_;

	$other->sql(
		"UPDATE account SET balance = balance + CASE id WHEN $from THEN -1 ELSE 1 END WHERE id IN ($from, $to)"
	);
	return;
}

sub await_lock_wait
{
	my ($site) = @_;

	$site->wait_until(
		q{SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND waitstart < now() - interval '50 ms'}
	);
	return;
}

# The rows of a statement, while which something happens as it first calls pause().
sub with_pause
{
	my ($sql, $meanwhile) = @_;

	$holder->sql('SELECT pg_advisory_lock(1)');
	$reader->start($sql);
	await_lock_wait($london);
	$meanwhile->();
	$holder->sql('SELECT pg_advisory_unlock(1)');
	return $reader->finish->{rows};
}

$london->sql(
	q{CREATE FUNCTION early_rest(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
		BEGIN IF n IS NULL THEN RETURN n; END IF; RETURN n + (SELECT sum(balance) FROM far_account); END $$;
	CREATE FUNCTION constant_of(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT balance FROM account WHERE id = n';
	CREATE FUNCTION simple_constant(n int) RETURNS int LANGUAGE plpgsql
		AS 'BEGIN RETURN constant_of(n) + pause() + constant_of(n + 10) + constant_of(n + 20); END'}
);
$reader->sql('INSERT INTO parted VALUES (0)');
$london->sql(
	'CREATE TRIGGER add_rest BEFORE INSERT ON part FOR EACH ROW EXECUTE FUNCTION add_rest()'
);
$reader->sql(
	'PREPARE routed AS SELECT 300 * count(*) FROM account WHERE id = 10 * total() - 2999; EXECUTE routed'
);

# The session first calls this function before its view exists.
$reader->sql('SELECT early_rest(NULL)');
$london->sql('CREATE VIEW far_account AS SELECT * FROM account WHERE id > 1');
my $here = '(SELECT balance FROM account WHERE id = 1) + pause()';
foreach my $sql (
	"SELECT early_rest($here)",
	'SELECT simple_constant(1)',
	'EXECUTE routed',
	'SELECT simple()',
	'SELECT inlined()',
	'CALL echo(total())',
	'INSERT INTO note VALUES (0) RETURNING n',
	'CREATE TEMP TABLE made AS SELECT total(); TABLE made',
	'COPY (SELECT total()) TO STDOUT',
	'DECLARE held CURSOR WITH HOLD FOR SELECT total(); FETCH held',
	'SET parallel_setup_cost = 0; SELECT total() + count(*) FROM note WHERE n < 0',
	'BEGIN; CALL echo(balance_of(1) + pause() + balance_of(11) + balance_of(21)); COMMIT',
	"BEGIN ISOLATION LEVEL REPEATABLE READ;
	CALL echo(length(pg_advisory_xact_lock(1)::text) + pause() + total()); COMMIT",
	"INSERT INTO added SELECT $here RETURNING n",
	"INSERT INTO parted SELECT $here RETURNING n",
	"INSERT INTO checked SELECT $here RETURNING 300",
	"SELECT 300 WHERE ($here)::rest IS NOT NULL",
	"SELECT with_rest($here)",
	'SELECT constant_total()',
	"SELECT constant_rest($here)",
	"SELECT $here + (SELECT nentry FROM ts_stat('SELECT to_tsvector(''x'') FROM account, generate_series(1, balance) WHERE id > 1'))"
  )
{
	is_deeply(with_pause($sql, sub { transfer(1, 21) }),
		[300], "one snapshot in $sql");
}

# These only seem to read a table.  A plain INSERT is the first to use the index.
foreach my $body (q{AS 'SELECT extract(year FROM note)'},
	'RETURN extract(year FROM note)')
{
	is_deeply(
		$london->attempt(
			"BEGIN; CREATE TEMP TABLE day (day date);
			CREATE FUNCTION pg_temp.year_of(note date) RETURNS numeric IMMUTABLE LANGUAGE sql $body;
			CREATE UNIQUE INDEX ON day (pg_temp.year_of(day));
			INSERT INTO day VALUES ('2000-01-01');
			INSERT INTO day VALUES ('2000-01-02'), ('2001-01-01') ON CONFLICT (pg_temp.year_of(day)) DO NOTHING RETURNING *;
			ROLLBACK")->{rows},
		['2001-01-01'],
		"an index on a function is found: $body");
}

# The inner query is run to plan another, or by a function that claims to read nothing.
foreach my $call ('plans_with_total()', 'hidden_total(n)', 'named_total(n)')
{
	is_deeply(
		with_pause(
			"SELECT sum(n + pause() * $call) FROM pair",
			sub { $london->sql('UPDATE pair SET n = 1 - n') }),
		[1],
		"$call does not move the snapshot of a running scan");
}

# A transaction that is running must stay so in each action's snapshot.
$london->sql(
	q{CREATE TABLE queue (n int); CREATE TABLE archive (n int); INSERT INTO queue VALUES (1);
	CREATE RULE keep AS ON DELETE TO queue DO ALSO INSERT INTO archive
		SELECT OLD.n + pause() + min(id) - 1 FROM account GROUP BY OLD.n;
	CREATE FUNCTION never() RETURNS bool LANGUAGE plpgsql AS 'BEGIN PERFORM FROM pair; RETURN false; END';
	CREATE RULE keep_more AS ON DELETE TO queue DO ALSO INSERT INTO archive SELECT OLD.n WHERE never()}
);
my $slow = $london->session;
$slow->sql('BEGIN; INSERT INTO queue VALUES (2)');
$london->sql('SELECT pg_current_xact_id()');
with_pause('DELETE FROM queue',
	sub { $london->sql('INSERT INTO queue VALUES (3)') });
$slow->sql('COMMIT');
is($london->sql('TABLE queue UNION ALL TABLE archive ORDER BY 1'),
	"1\n2\n3", 'the actions of a rule lose no row');
$london->sql(
	q{CREATE OR REPLACE RULE keep_more AS ON DELETE TO queue DO ALSO INSERT INTO archive
		SELECT -sum(balance) FROM account WHERE id > 1});
my $rest = $london->sql('SELECT rest_of_total()');
with_pause('DELETE FROM queue', sub { transfer(1, 21) });
is($london->sql('SELECT -min(n) FROM archive'), $rest, 'and have one snapshot');

$london->sql(
	q{CREATE FUNCTION notes() RETURNS SETOF note STABLE LANGUAGE sql AS 'TABLE note'}
);
unlike(
	$reader->sql('EXPLAIN SELECT * FROM notes()'),
	qr/Function Scan/,
	'stable functions are still inlined');

is( $reader->sql(
		q{DO $$ DECLARE r record; BEGIN
			FOR r IN SELECT id FROM account LOOP
				BEGIN
					UPDATE account SET balance = balance + 1 / (id - r.id);
				EXCEPTION WHEN division_by_zero THEN ASSERT total() = 300;
				END;
				UPDATE account SET balance = balance;
				COMMIT;
			END LOOP; END $$;} . $sum),
	300,
	'a procedure catches errors and commits');

# The first statement fails after it has taken the snapshot.
my $before = $reader->sql($all);
$_->sql('CREATE ROLE stranger') foreach @sites;
$reader->attempt(
	'BEGIN ISOLATION LEVEL REPEATABLE READ; SAVEPOINT s; SET LOCAL ROLE stranger; TABLE note; ROLLBACK TO s'
);
let_moment_pass();
transfer(11, 21);
is($reader->sql("$all; COMMIT"),
	$before, 'a snapshot outlasts the failure of its first statement');

# Edinburgh shows a later commit, which Manchester's snapshot cannot take in.
$reader->sql(
	'BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT balance_of(11); SAVEPOINT s');
$other->sql('BEGIN ISOLATION LEVEL SERIALIZABLE');
transfer(11, 21);
$other->sql('COMMIT');
foreach my $id (21, 11, 21)
{
	fails_with($reader, "SELECT balance_of($id); ROLLBACK TO s",
		'40001', undef,
		"a caught failure does not change the snapshot of row $id");
}
$reader->sql('ROLLBACK');

# The cursor comes to Edinburgh only after it would have forgotten.
$before = $reader->sql('SELECT balance_of(21)');
$reader->sql(
	'BEGIN; DECLARE c CURSOR FOR SELECT balance_of(21); UPDATE account SET balance = balance WHERE id < 20; SELECT 1'
);
let_moment_pass();
$edinburgh->sql('UPDATE account SET balance = balance + 1 WHERE id = 21');
sleep 2.5;
is_deeply($reader->attempt('FETCH c; COMMIT')->{rows},
	[$before], "a write leaves a cursor's snapshot announced");
$edinburgh->sql('UPDATE account SET balance = balance - 1 WHERE id = 21');

# The last cursor finds no room to be announced.  An old transaction in another database
# is in every snapshot's xmin, but holds back no vacuum.
my $elsewhere = $edinburgh->session(dbname => 'template1');
$elsewhere->sql('BEGIN; SELECT pg_current_xact_id()');
$reader->sql(
	join ';', 'BEGIN',
	(map { "DECLARE c$_ CURSOR FOR SELECT balance_of(21)" } 1 .. 5),
	(map { "CLOSE c$_" } 1 .. 4),
	'SELECT 1');
let_moment_pass();
$edinburgh->sql('UPDATE account SET balance = balance + 1 WHERE id = 21');
$edinburgh->wait_until(
	q{SELECT backend_xmin IS NULL FROM pg_stat_activity WHERE backend_type = 'ddb horizon'}
);
$edinburgh->sql('VACUUM account');
fails_with($reader, 'FETCH c5; ROLLBACK',
	'40001', undef, 'a snapshot whose rows have been vacuumed fails');
$elsewhere->quit;
$edinburgh->sql('UPDATE account SET balance = balance - 1 WHERE id = 21');

# The rebuilt index has no entry for the deleted row.
$edinburgh->sql('INSERT INTO account VALUES (25, 0)');
$reader->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$edinburgh->sql('CREATE DATABASE spare; CREATE TABLE own (n int)');
$edinburgh->wait_until(
	q{SELECT backend_xmin IS NOT NULL FROM pg_stat_activity WHERE backend_type = 'ddb horizon'}
);
is( $edinburgh->attempt(
		'CREATE INDEX CONCURRENTLY ON own (n); DROP DATABASE spare')
	  ->{sqlstate},
	'00000',
	'a kept snapshot holds up no other maintenance');

# It is done at Edinburgh, and then waits for the reader at London.
my $rebuilder = $edinburgh->session;
$rebuilder->start(
	'DELETE FROM account WHERE id = 25; REINDEX TABLE CONCURRENTLY account');
await_lock_wait($london);
fails_with($reader, 'SELECT count(*) FROM account WHERE id = 25', '40001');
$reader->sql('ROLLBACK');
is($rebuilder->finish->{sqlstate}, '00000', 'the index is rebuilt everywhere');

# The insert has voted at Manchester, and waits at Edinburgh for a lock that only that site has.
$london->sql(
	q{CREATE TABLE entry (id int);
	SELECT ddb.distribute('entry', ddb.fragment('b', '{manchester}', 'id < 20'), ddb.fragment('c', '{edinburgh}'))}
);
my $locker = $edinburgh->session;
$locker->sql('BEGIN; ALTER TABLE entry SET TABLESPACE pg_default');
$reader->start('INSERT INTO entry VALUES (12), (22)');
await_lock_wait($edinburgh);
is($manchester->sql('SELECT count(*) FROM pg_prepared_xacts'),
	1, 'one site votes while another waits');
is_deeply($_->attempt($sum)->{rows},
	[300], 'and readers pass it at ' . $_->name)
  foreach $other, $london, $locker;
my $gid = $manchester->sql('SELECT gid FROM pg_prepared_xacts');
fails_with($manchester,
	"SET ROLE stranger; COMMIT PREPARED '$gid'; RESET ROLE", '42501');
is_deeply(
	$holder->attempt(
		"BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY; $sum; SELECT 1; COMMIT")
	  ->{rows},
	[ 300, 1 ],
	'also after a commit by hand was refused');
$holder->sql(
	"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM entry WHERE id = 12");
$locker->sql('ROLLBACK');
is($reader->finish->{count}, 2, 'it commits afterward');
is($holder->sql('SELECT count(*) FROM entry; COMMIT'),
	0, 'unseen by a snapshot that passed it');

foreach my $end ('COMMIT', 'ROLLBACK')
{
	$reader->sql('BEGIN; INSERT INTO account VALUES (2, 0)');
	$other->start('INSERT INTO account VALUES (22, 0), (12, 0), (2, 0)');
	await_lock_wait($london);
	$reader->sql("INSERT INTO account VALUES (12, 0), (22, 0); $end");
	is( $other->finish->{sqlstate} . ' '
		  . $london->sql('SELECT count(*) FROM account'),
		($end eq 'COMMIT' ? '23505' : '00000') . ' 6',
		"two inserts of the same keys queue until $end");
	$london->sql('DELETE FROM account WHERE balance = 0');
}

# Whatever its path, a write that waits at one site holds no later one.
foreach my $sql (
	'UPDATE account SET balance = balance RETURNING id',
	'UPDATE account SET code = id',
	'UPDATE account SET code = id FROM (VALUES (1), (2)) v')
{
	$reader->sql('BEGIN; UPDATE account SET balance = balance WHERE id = 1');
	$other->start($sql);
	await_lock_wait($london);
	is( $reader->attempt('UPDATE account SET balance = balance; COMMIT')
		  ->{sqlstate} . ' ' . $other->finish->{count},
		'00000 3',
		"two writers queue: $sql");
}

# Each would hold its own site, and wait for the other's.
$reader->sql('BEGIN; LOCK TABLE account');
$_->start('BEGIN; LOCK TABLE account; COMMIT') foreach $other, $locker;
await_lock_wait($_) foreach $manchester, $edinburgh;
$reader->sql('COMMIT');
is($_->finish->{sqlstate}, '00000', 'LOCK TABLE queues at ' . $_->name)
  foreach $other, $locker;
fails_with($other,
	'BEGIN; SET LOCAL ROLE stranger; LOCK TABLE account; ROLLBACK', '42501');

$other->sql('BEGIN; SELECT FROM account WHERE id = 21 FOR SHARE');
fails_with($reader, 'SELECT FROM account FOR UPDATE NOWAIT', '55P03');
fails_with(
	$reader,
	'BEGIN; SET LOCAL lock_timeout = 50; DELETE FROM account RETURNING id; ROLLBACK',
	'55P03');
is($reader->sql('SELECT id FROM account ORDER BY id FOR UPDATE SKIP LOCKED'),
	"1\n11", 'SKIP LOCKED passes a row');
is($reader->sql('SELECT id FROM account ORDER BY id FOR SHARE NOWAIT'),
	"1\n11\n21", 'FOR SHARE shares it');
$other->sql('COMMIT');

foreach my $width (1, 300_000)
{
	my $result = $reader->attempt(
		"UPDATE account SET balance = balance + 1 RETURNING id, repeat('x', $width)"
	);

	is(join(' ', map { /^(\d+)\|x/ } sort @{ $result->{rows} }),
		'11 1 21', "RETURNING gives each row of $width bytes once");
}
is($reader->sql($sum), 306, 'and changes each once');

# Edinburgh stops with the statement on its way, and goes on only once that has ended.
foreach my $sql (
	$sum,
	"BEGIN ISOLATION LEVEL REPEATABLE READ; $sum",
	'UPDATE account SET balance = 0 RETURNING id',
	'BEGIN; SAVEPOINT s; UPDATE account SET balance = 0',
	'INSERT INTO account VALUES (12, 1), (22, 1)',
	'BEGIN; SELECT FROM account FOR UPDATE',
	'BEGIN; LOCK TABLE account')
{
	$reader->sql('BEGIN; UPDATE account SET balance = balance WHERE id = 21');
	my $pid = $edinburgh->sql($served);

	$reader->sql('COMMIT');
	kill 'STOP', $pid;
	my $result = $reader->attempt("SET statement_timeout = 200; $sql");

	kill 'CONT', $pid;
	$reader->attempt('ROLLBACK; RESET statement_timeout');
	is($result->{sqlstate}, '57014', "a timeout ends $sql")
	  or diag $result->{messages};
	$_->wait_until('SELECT count(*) = 0 FROM ddb.transactions') foreach @sites;
}
is($reader->sql($sum), 306, 'and leaves nothing changed');

# London has committed, and Edinburgh is slow to hear of it.
$reader->sql(
	'INSERT INTO account VALUES (12, 1); BEGIN; UPDATE account SET balance = 0'
);
my ($first, $second) = map { $_->sql($served) } $manchester, $edinburgh;
my %followers;

# A session sees the commit at another site, and then reads Edinburgh alone.
sub follow
{
	my ($site, $sql) = @_;

	($followers{ $site->name . ": $sql" } = $site->session)
	  ->start("$sql; SELECT balance FROM account WHERE id = 21");
	return;
}

follow($edinburgh, "SELECT balance FROM account WHERE id = 11 $_ FOR SHARE")
  foreach '', 'AND random() >= 0';
$manchester->wait_until('SELECT count(*) = 2 FROM pg_locks WHERE NOT granted');
kill 'STOP', $first;
$reader->start('COMMIT');
$edinburgh->wait_until('SELECT count(*) = 1 FROM pg_prepared_xacts');
kill 'STOP', $second;
kill 'CONT', $first;
$london->wait_until('SELECT balance = 0 FROM account WHERE id = 1');
is_deeply(
	$holder->attempt(
		"SET statement_timeout = '2s'; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT balance FROM account WHERE id = 1; COMMIT"
	)->{rows},
	[0],
	'a frozen participant holds up no reader at the origin');

$manchester->wait_until('SELECT balance = 0 FROM account WHERE id = 11');
my $impatient = $london->session;
fails_with(
	$impatient,
	'SET statement_timeout = 100; SELECT balance FROM account WHERE id = 21; RESET statement_timeout',
	'57014');
$impatient->start(
	'SELECT balance FROM account WHERE id = 1; SELECT balance FROM account WHERE id = 21'
);
$followers{'london, after a cancelled wait'} = $impatient;
follow($_, 'SELECT balance FROM account WHERE id = 1')
  foreach $london, $edinburgh;
follow($_, 'SELECT balance FROM account WHERE id = 11')
  foreach $london, $manchester;
follow($edinburgh,
	'UPDATE account SET balance = balance WHERE id = 12 RETURNING balance');
$edinburgh->wait_until(
	q{SELECT count(*) >= 8 OR NOT EXISTS (TABLE pg_prepared_xacts) FROM pg_stat_activity
	WHERE wait_event_type = 'Extension' AND backend_type = 'client backend'});

# That commit comes after Edinburgh's own, but has voted before it.
$holder->sql(
	'RESET statement_timeout; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
let_moment_pass();
$edinburgh->sql('INSERT INTO entry VALUES (23)');
kill 'CONT', $second;
$reader->finish;
is($holder->sql('SELECT count(*) FROM entry WHERE id = 23; COMMIT'),
	0, 'a slow commit does not bring later ones into a snapshot');
is_deeply(
	$followers{$_}->finish->{rows},
	[ 0, 0 ],
	"a session does not lose sight of it at $_") foreach sort keys %followers;

done_testing();
