# No damage to a message between sites crashes a server or hangs a session.
#
# Each case runs real work through DDB::Mutator, which damages one of its requests
# or replies.  DDB_ROUNDS is the number of cases for each piece of work, and
# DDB_SEED chooses them; "make fuzz" runs many.

use strict;
use warnings FATAL => 'all';

use DDB::Client;
use DDB::Federation;
use DDB::Mutator;
use PostgreSQL::Test::Utils;
use Test::More;

my $rounds = $ENV{DDB_ROUNDS} || 2;
my $seed = $ENV{DDB_SEED} || 1;

my @sites = start_sites(
	conf => "log_statement = none\nrestart_after_crash = on\nautovacuum = off");
my $london = $sites[0];
my $mutator = DDB::Mutator->new(map { $_->port } @sites);

foreach my $i (0 .. $#sites)
{
	$london->sql(
		sprintf
		  q{SELECT ddb.%s('%s', '%s port=%d sslmode=disable gssencmode=disable')},
		$i ? 'add_site' : 'create_federation',
		$sites[$i]->name,
		$sites[$i]->conninfo,
		($mutator->ports)[$i]);
}
$london->sql(<<'SQL');
CREATE ROLE clerk;
CREATE TYPE mood AS ENUM ('low', 'high');
CREATE TABLE parent (id serial PRIMARY KEY, zone int, code text UNIQUE, amount numeric, tags text[], mood mood,
	extra jsonb, during int4range, EXCLUDE USING gist (during WITH &&));
CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE, n int);
CREATE TABLE copied (id serial PRIMARY KEY, parent int REFERENCES parent ON DELETE SET NULL ON UPDATE CASCADE, note varchar(20));
CREATE TABLE keyless (a int, b text);
CREATE TABLE split (id int PRIMARY KEY, a text, b int);
CREATE TABLE parted (id int, day int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE early PARTITION OF parted FOR VALUES FROM (0) TO (5);
CREATE TABLE late PARTITION OF parted DEFAULT;
INSERT INTO parent (zone, code, amount, tags, mood, extra, during)
	SELECT i % 3, 'c' || i, i * 1.5, '{a,b}', 'low', '{"k": [1]}', int4range(i, i + 1) FROM generate_series(1, 12) i;
INSERT INTO child SELECT i, i % 12 + 1, i FROM generate_series(1, 24) i;
INSERT INTO copied (parent, note) SELECT i, 'n' FROM generate_series(1, 6) i;
INSERT INTO keyless SELECT i, 'k' FROM generate_series(1, 6) i;
INSERT INTO split SELECT i, 's', i FROM generate_series(1, 6) i;
INSERT INTO parted SELECT i, i FROM generate_series(1, 9) i;
SELECT ddb.distribute('parent', ddb.fragment('l', '{london}', 'zone = 0'),
	ddb.fragment('m', '{manchester}', 'zone = 1'), ddb.fragment('e', '{edinburgh}'));
SELECT ddb.distribute_by_parent('child', 'parent');
SELECT ddb.distribute('copied', ddb.fragment('all', '{manchester,edinburgh,london}'));
SELECT ddb.distribute_by_hash('keyless', 'a', copies => 2);
SELECT ddb.distribute('split', ddb.fragment('a', '{manchester}', columns => '{a}'), ddb.fragment('b', '{edinburgh}', columns => '{b}'));
SELECT ddb.distribute_by_hash('parted', 'id');
SELECT format('CREATE TABLE by_%s (id int PRIMARY KEY, code text, n numeric)', mode),
	format('INSERT INTO by_%s SELECT i, i, i FROM generate_series(1, 5) i', mode),
	format('SELECT ddb.replicate(%L, %L)', 'by_' || mode, mode)
	FROM unnest('{async,snapshot,merge,majority}'::text[]) mode \gexec
CREATE TABLE far_async (id int PRIMARY KEY);
SELECT ddb.distribute('far_async', ddb.fragment('all', '{manchester,london}', replication => 'async'));
CREATE TABLE merged_parts (LIKE split INCLUDING ALL);
SELECT ddb.distribute('merged_parts', ddb.fragment('a', '{manchester,edinburgh}', NULL, '{a}', 'merge'),
	ddb.fragment('b', '{edinburgh,manchester}', NULL, '{b}', 'merge'));
CREATE TABLE wordy AS SELECT i % 9 AS n, repeat('x', 1500) AS words FROM generate_series(1, 800) i;
CREATE MATERIALIZED VIEW totals AS SELECT zone, sum(amount) FROM parent GROUP BY zone;
CREATE UNIQUE INDEX ON totals (zone);
ANALYZE;
SQL

# Each line begins in a transaction, and the last that it is in is rolled back.
my $join = 'SELECT * FROM parent p JOIN child c ON p.id = c.n';
my $spread = 'COMMIT; SELECT ddb.wait_for_replicas()';
my $churn = 'SET n = random(), id = -id WHERE abs(id) < 4';
my $online = 'SET LOCAL ddb.online_threshold = 0; SELECT';
my @work = split /\n/, <<"SQL";
SELECT * FROM parent ORDER BY code
SELECT * FROM parent WHERE zone = 1 AND code > current_user::text AND amount > extract(year FROM now()) - 9999
SELECT zone, avg(amount), stddev(n) FROM parent JOIN child ON parent = parent.id GROUP BY zone
SET LOCAL ddb.join_strategy = ship; $join
SET LOCAL ddb.join_strategy = keys; $join
SET LOCAL ddb.join_strategy = bloom; $join
SET LOCAL ddb.join_strategy = direct; $join
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; TABLE split; TABLE parted
SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; TABLE keyless; SAVEPOINT s; UPDATE split SET b = 1; ROLLBACK TO s
DECLARE c CURSOR FOR SELECT * FROM child, generate_series(1, 300) WHERE n > 0; FETCH 4000 FROM c
DECLARE c CURSOR FOR SELECT * FROM parted; MOVE 8 FROM c; UPDATE parted SET day = day + 1 WHERE CURRENT OF c
DECLARE c CURSOR FOR SELECT * FROM copied; MOVE 2 FROM c; DELETE FROM copied WHERE CURRENT OF c
SELECT * FROM parent JOIN parted USING (id) FOR UPDATE
INSERT INTO parent VALUES (100, 1, 'new', 1e20, '{x}', 'high', '[]', '[50,60)'), (101, 2, 'newer', NULL, NULL, NULL, NULL, NULL)
INSERT INTO child VALUES (1, 2, 0), (90, 4, 0) ON CONFLICT (id) DO UPDATE SET n = 5
INSERT INTO copied VALUES (50, 1, 'given')
UPDATE parent SET zone = (zone + 1) % 3, id = id + 200 WHERE id < 4
UPDATE keyless SET b = random()::text; UPDATE copied SET note = random()::int
UPDATE parted SET day = 9 - day, id = id + 20
DELETE FROM parent WHERE id < 6
MERGE INTO split USING child ON split.id = child.id WHEN MATCHED THEN UPDATE SET a = 'm' WHEN NOT MATCHED THEN INSERT VALUES (child.id)
SELECT setval('copied_id_seq', 60); LOCK TABLE keyless
ANALYZE copied, parent; EXPLAIN $join
ALTER TABLE keyless ADD c serial; CREATE UNIQUE INDEX ON keyless (c)
REFRESH MATERIALIZED VIEW totals
UPDATE parent SET amount = 0; REFRESH MATERIALIZED VIEW CONCURRENTLY totals
SELECT ddb.distribute('keyless', ddb.fragment('x', '{manchester,london}', 'a < 3'), ddb.fragment('y', '{edinburgh}'))
SELECT ddb.undistribute('split')
SELECT ddb.verify('child'); SELECT ddb.fragment_sizes('split'); TABLE ddb.blocking
SELECT ddb.fd_violations(NULL::child, '{parent}', '{n}'); TABLE ddb.workload
SELECT count(*) FROM ddb.doctor()
SELECT * FROM ddb.advise('keyless'); GRANT SELECT ON keyless TO pg_monitor, clerk
SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; TABLE parted; UPDATE split SET a = 't', b = 0; COMMIT
COMMIT; CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS built ON split (b, id); DROP INDEX CONCURRENTLY built
COMMIT; CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS spanning ON child (n); DROP INDEX CONCURRENTLY spanning
SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; TABLE split; COMMIT
SET LOCAL ddb.join_strategy = ship; SELECT count(*) FROM parted JOIN wordy ON day = n AND words > id::text
UPDATE copied SET note = random()::int RETURNING xmin, ctid
INSERT INTO merged_parts VALUES (1, 'a', 1), (2, 'b', 2); DELETE FROM merged_parts
SELECT ddb.verify('by_async'), ddb.verify('by_merge'), ddb.reset_workload()
$online ddb.distribute_by_hash('parent', 'id')
$online ddb.distribute_by_parent('copied', 'parent')
$online ddb.distribute_by_hash('split', 'id')
DO \$\$BEGIN PERFORM ddb.remove_site('edinburgh');EXCEPTION WHEN dependent_objects_still_exist THEN END\$\$
SELECT ddb.rejoin()
UPDATE by_majority $churn; TABLE by_majority; COMMIT
UPDATE by_snapshot $churn; COMMIT; BEGIN; SELECT ddb.refresh('by_snapshot'); SELECT ddb.repair('copied')
UPDATE by_async $churn; $spread
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; TABLE far_async; TABLE far_async FOR SHARE
UPDATE by_merge $churn; $spread
SQL

my $federation = $london->sql('SELECT id FROM ddb.federation_catalog');
my @functions = split /\n/, $london->sql(<<'SQL');
SELECT proname, array_to_string(proargtypes::regtype[], '|') FROM pg_proc
WHERE pronamespace = 'ddb'::regnamespace AND pronargs > 0 AND NOT has_function_privilege('clerk', oid, 'EXECUTE') ORDER BY 1
SQL

my $client = DDB::Client->new($london);
my %log_read = map { $_->name => 0 } @sites;
my (%damaged, %outcomes);

sub outcome_of
{
	my ($sql, $patience) = @_;
	my $outcome = eval {
		local $SIG{ALRM} = sub { BAIL_OUT("this hung: $sql") };
		alarm $PostgreSQL::Test::Utils::timeout_default;
		$client->sql("SET statement_timeout = '$patience'");
		$client->sql($_) foreach 'BEGIN', split /; /, $sql;
		'00000';
	} // $@->{sqlstate};

	alarm 0;
	$client->roll_back;
	return $outcome;
}

# What the servers have logged of crashes and of the sanitizers' findings.
sub new_faults
{
	my @faults;

	foreach my $site (@sites)
	{
		my $log = slurp_file($site->logfile, $log_read{ $site->name });

		$log_read{ $site->name } += length $log;
		push @faults,
		  map { $site->name . ": $_" }
		  $log =~
		  /(.*(?:terminated by signal|exited with exit code|PANIC:|TRAP:|runtime error: ).*)/g;
	}
	return grep { !/background worker .* exit code 1/ } @faults;
}

# Nothing if the case did no harm.  Otherwise it waits until the servers are back.
sub failure_of
{
	my ($outcome, $case) = @_;
	my @faults = new_faults();

	$outcomes{$outcome}++;
	return unless @faults || $outcome eq 'lost';
	sleep 1;
	$_->poll_query_until('postgres', 'SELECT true') foreach @sites;
	return join ' ', "$case: $outcome", @faults, new_faults();
}

note "DDB_SEED=$seed";
srand $seed;
my %messages;
foreach my $sql (@work)
{
	$mutator->report;
	is(outcome_of($sql, '50s'), '00000', "undamaged: $sql");
	($messages{$sql}) = $mutator->report;
}
foreach my $sql (@work)
{
	my @failures;

	foreach my $round (1 .. $rounds)
	{
		$mutator->arm(int rand $messages{$sql}, int rand 2**31);
		my $outcome = outcome_of($sql, '1s');
		my (undef, $deed) = $mutator->report;

		$damaged{ $deed =~ s/,.*//r || 'nothing' }++;
		push @failures, failure_of($outcome, $deed);
	}
	is(join("\n", @failures), '', "damaged: $sql");
}

# Sites also call each other's private functions, with arguments in plain SQL.
my %edges = (
	boolean => [qw(true false)],
	integer => [ -2**31, -1, 0, 1, 2, 63, 64, 2**31 - 1 ],
	bigint => [
		'-9223372036854775808', -1, 0, 1, 7, 8, '9223372036854775807',
		$federation
	],
	'bigint[]' =>
	  [ '{}', '{0}', '{-1,9223372036854775807}', '{NULL}', '{{1},{2}}' ],
	text => [
		'', 'ddb_', 'ddb_1_2_3_4_5_6', 'ddb_ffffffffffffffff_99_-1_0_0',
		'x' x 300
	],
	'text[]' => [
		'{}', '{NULL}',
		'{"TABLE x",c,a,""}', '{"TABLE public.split",s,"",;}',
		'{"","","",""}'
	],
	bytea => [ '', '\x00', '\x01' . 'ff' x 40 ],
	oid => [ 0, 1259 ],
	regclass => [qw(0 pg_class split totals)],
	interval => [ '0', '-100000 years' ]);
foreach my $function (@functions)
{
	my ($name, @types) = split /\|/, $function;
	my @failures;

	foreach my $round (1 .. $rounds)
	{
		my $sql = "SELECT ddb.$name(" . join(
			', ',
			map {
				rand() < 0.05
				  ? "NULL::$_"
				  : "'$edges{$_}[rand @{$edges{$_}}]'::$_"
			} @types) . ')';

		push @failures, failure_of(outcome_of($sql, '1s'), $sql);
	}
	is(join("\n", @failures), '', "odd arguments: ddb.$name");
}

note 'damaged: ', join ', ', map { "$_ ($damaged{$_})" } sort keys %damaged;
note 'outcomes: ', join ', ', map { "$_ ($outcomes{$_})" } sort keys %outcomes;
ok($damaged{reply} && $outcomes{'08P01'}, 'the damage reaches the decoders');
is(join("\n", new_faults()), '', 'no server crashed later');

done_testing();
