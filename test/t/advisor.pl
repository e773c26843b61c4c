# The workload, and the advice that comes of it.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = start_federation(conf => 'ddb.workload_size = 40');
my ($london, $manchester, $edinburgh) = @sites;
my %club = (london => 'Arsenal', manchester => 'United', edinburgh => 'Hearts');

sub gives
{
	my ($site, $sql, $expected, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is($site->sql($sql) =~ s/\n/; /gr, $expected, $name);
}

# Each argument is [site, calls, statement].
sub declare
{
	my (@statements) = @_;

	return $london->sql(
		join '',
		'SELECT ddb.reset_workload();',
		map {
			"SELECT ddb.declare_workload(\$q\$$_->[2]\$q\$, '$_->[0]', $_->[1]);"
		} @statements);
}

# The statements for each site, with its club in the place of CLUB.
sub by_club
{
	my (@statements) = @_;

	return map {
		my $site = $_;

		map { [ $site, 1000, s/CLUB/'$club{$site}'/r ] } @statements
	} sort keys %club;
}

sub take_advice
{
	my ($table) = @_;
	my $argument = defined $table ? "\$t\$$table\$t\$" : '';
	my $statement = $london->sql("SELECT statement FROM ddb.advise($argument)");

	note $statement;
	$london->sql($statement);
	return $statement;
}

sub asks
{
	my ($site, $sql, $expected) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my %asked = map { $_ => 1 }
	  map { split /, / } $site->sql("EXPLAIN $sql") =~ /Sites: (.*)/g;

	return is(join(' ', sort keys %asked), $expected, $site->name . ": $sql");
}

sub sites_are
{
	my ($table, $expected, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return gives(
		$london, "SELECT string_agg(site, ',' ORDER BY site) FROM ddb.copies
		WHERE relation = '$table'::regclass GROUP BY fragment ORDER BY 1", $expected,
		$name);
}

$london->sql(
	q{CREATE TABLE team (id int PRIMARY KEY, club varchar(20), wins int, secret text);
	INSERT INTO team SELECT n, (ARRAY['Arsenal', 'United', 'Hearts'])[n % 3 + 1], n % 40, 's' || n
	FROM generate_series(1, 3000) n;
	CREATE TABLE here (id int);
	SELECT ddb.distribute_by_hash('team', 'id')});

subtest 'recording' => sub {
	$london->sql('SELECT ddb.reset_workload(); SELECT * FROM here');
	$manchester->sql(
		q{SELECT wins FROM team WHERE club = 'United' /* why */;
		SELECT wins FROM team WHERE club = 'City';
		EXPLAIN SELECT wins FROM team WHERE club = 'Leeds';
		UPDATE team SET wins = 1 WHERE id IN (1, 2);
		UPDATE team SET wins = 2 WHERE id IN (3, 4, 5)});
	$edinburgh->sql('PREPARE one AS SELECT club FROM team WHERE id = $1;'
		  . join('', map { "EXECUTE one ($_ % 3 + 1);" } 1 .. 20));
	gives(
		$london,
		'SELECT site, query, calls, columns, predicates FROM ddb.workload ORDER BY 1, 2',
		join('; ',
			q{edinburgh|PREPARE one AS SELECT club FROM team WHERE id = $1|20|{team.club,team.id}|{"team.id = '1'","team.id = '2'","team.id = '3'"}},
			q{manchester|SELECT wins FROM team WHERE club = ?|2|{team.club,team.wins}|{"team.club = 'City'","team.club = 'United'"}},
			q{manchester|UPDATE team SET wins = ? WHERE id IN (?, ?)|2|{team.id,team.wins}|{"team.id IN ('1', '2')","team.id IN ('3', '4', '5')"}}
		),
		'each call counts once, where it was made, with its values');

	my $calls = 'SELECT coalesce(sum(calls), 0) FROM ddb.workload';
	gives($manchester,
		"BEGIN; SELECT ddb.reset_workload(); $calls; ROLLBACK; $calls",
		'; 0; 24', 'a reset can be rolled back');
	$manchester->sql('SELECT ddb.reset_workload()');
	$edinburgh->sql(
		'EXECUTE one (1); SET ddb.record_workload = off; EXECUTE one (1); RESET ddb.record_workload'
	);
	gives($london, $calls, 1,
		'a prepared statement counts again after a reset, unless recording is off'
	);

	$edinburgh->sql(
		q{DO $$ BEGIN
			FOR n IN 1..500 LOOP PERFORM FROM team WHERE id = 1 AND wins > n; END LOOP;
			FOR n IN 1..200 LOOP EXECUTE 'SELECT 1' || repeat(', 1', n) || ' FROM team WHERE false'; END LOOP;
		END $$});
	gives(
		$london,
		q{SELECT count(*) BETWEEN 30 AND 55, max(calls), max(cardinality(predicates)) BETWEEN 50 AND 100
		FROM ddb.workload_entries()}, 't|500|t',
		'memory is bounded, and the busy statement stays');
};

subtest 'rights' => sub {
	$london->sql(
		q{CREATE ROLE fan; CREATE ROLE coach; GRANT SELECT (id, club) ON team TO fan;
		GRANT SELECT ON team TO coach; SELECT ddb.reset_workload()});
	$manchester->sql(
		q{SELECT id FROM team WHERE club = 'United'; SELECT id FROM team WHERE secret = 's7'}
	);
	my $seen = 'SELECT unnest(predicates) FROM ddb.workload ORDER BY 1';

	gives(
		$london,
		"SET ROLE fan; $seen",
		q{team.club = 'United'},
		'only granted columns are seen');
	fails_with($london, "SELECT * FROM ddb.$_('team')", '42501')
	  foreach qw(minterms advise affinity column_groups unpin);
	fails_with($london, $_, '42501')
	  foreach
	  q{SELECT ddb.declare_workload('SELECT secret FROM team', 'london', 1)},
	  'SELECT ddb.reset_workload()', q{SELECT ddb.set_capacity('london', 1)},
	  'TABLE ddb.workload_catalog';
	gives(
		$london,
		"SET ROLE coach; $seen",
		q{team.club = 'United'; team.secret = 's7'},
		'a reader sees all');
	gives($london, q{SELECT sum(row_count) FROM ddb.minterms('team')},
		3000, 'and can ask for minterms');
	$london->sql('RESET ROLE; ALTER TABLE team ENABLE ROW LEVEL SECURITY');
	gives($london, "SET ROLE coach; $seen", '', 'row security hides all');
	fails_with($london, q{SELECT * FROM ddb.advise('team')}, '42501');
	$london->sql('RESET ROLE; ALTER TABLE team DISABLE ROW LEVEL SECURITY');
};

subtest 'declaring' => sub {
	$london->sql(
		q{SELECT ddb.reset_workload();
		CREATE FUNCTION boom() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RAISE ''boom''; END';
		CREATE DOMAIN trap AS int CHECK (VALUE > boom())});
	fails_with(
		$london, "SELECT * FROM ddb.$_",
		'55000', qr/empty.*declare_workload/s)
	  foreach 'advise()',
	  map { "$_('team')" } qw(advise minterms affinity column_groups);
	fails_with($london, "SELECT ddb.declare_workload($_->[0])",
		$_->[1], $_->[2])
	  foreach (
		[ q{'SELEC 1', 'london', 1}, '42601', qr/HINT.*QUERY: +SELEC 1/s ],
		[ q{'SELECT nope FROM team', 'london', 1}, '42703', qr/nope.*HINT/s ],
		[ q{'TABLE team', 'paris', 1}, '42704', qr/The sites are/ ],
		[ q{'TABLE team', 'london', 0}, '22023', qr/calls/ ],
		[ q{NULL, 'london', 1}, '22004', qr/query/ ],
		map { [ "'$_', 'london', 1", '22023', qr/HINT/ ] } '',
		'SELECT 1',
		'DROP TABLE team',
		'TABLE team; TABLE team',
		'SELECT * INTO other FROM team');

	declare(
		map { [ 'edinburgh', 5, $_ ] } 'DELETE FROM team WHERE wins = boom()',
		q{UPDATE team SET wins = '1'::trap WHERE id = $1 AND wins < 1.5},
		'TABLE here',
		'TABLE here');
	$london->sql(
		q{SELECT FROM ddb.advise(); BEGIN; SELECT ddb.declare_workload('TABLE team', 'london', 1); ROLLBACK}
	);
	gives(
		$manchester,
		'SELECT count(*), sum(calls) FROM ddb.workload; SELECT count(*) FROM team; SELECT count(*) FROM ddb.workload_catalog',
		'3|20; 3000; 0',
		'nothing is run, and nothing is stored elsewhere');
};

subtest 'minterms' => sub {
	declare(
		[ 'london', 10, q{SELECT * FROM team WHERE club = 'Arsenal'} ],
		[ 'london', 5, q{SELECT * FROM team WHERE 'United' = club} ],
		[ 'london', 1, 'SELECT * FROM team WHERE id > 1500' ],
		[ 'london', 2, 'SELECT * FROM team WHERE NOT id > 1500' ]);
	gives(
		$edinburgh,
		q{SELECT row_count, calls FROM ddb.minterms('team') ORDER BY 2},
		'500|1; 500|2; 500|6; 500|7; 500|11; 500|12',
		'none is contradictory');

	declare(
		map {
			(   [ 'london', 1, "SELECT FROM team WHERE wins = $_" ],
				[ 'london', 1, "SELECT FROM team WHERE id < ${_}00" ])
		} 1 .. 25);
	gives(
		$london,
		q{SELECT count(*) BETWEEN 50 AND 256, sum(row_count) FROM ddb.minterms('team')},
		't|3000',
		'they are bounded, and complete');
};

subtest 'columns' => sub {
	$london->sql(
		q{CREATE TABLE wide (a text, id int PRIMARY KEY, b text, gone int, c text, d text, e text);
		ALTER TABLE wide DROP gone;
		INSERT INTO wide SELECT v, n, v, v, v, v FROM generate_series(1, 1500) n, repeat('x', 300) v}
	);
	declare(
		[ 'london', 700, 'SELECT a, d FROM wide WHERE id = $1' ],
		[ 'manchester', 500, 'SELECT b FROM wide WHERE e IS NULL' ],
		[ 'edinburgh', 300, 'SELECT c FROM wide' ]);
	gives(
		$london,
		q{SELECT affinity FROM ddb.affinity('wide') WHERE column_a = 'd'},
		'700; 700; 0; 0; 700; 0', 'affinities');
	gives(
		$london,
		q{SELECT * FROM ddb.column_groups('wide')},
		'{a,d}; {b,e}; {c}', 'groups');
	take_advice('wide');
	gives(
		$london,
		q{SELECT columns, sites FROM ddb.fragments WHERE relation = 'wide'::regclass ORDER BY 1},
		'{a,d}|{london}; {b,e}|{manchester}; {c}|{edinburgh}',
		'each group goes to its readers');
	like(take_advice('wide'), qr/no change/, 'and stays there');
	$london->sql('DROP TABLE wide');
};

subtest 'recorded values' => sub {
	my %workloads = (
		'a parameter' =>
		  'club = (ARRAY[\'Arsenal\', \'United\', \'Hearts\'])[site + 1]',
		'the rows that keys find' => 'id = (n * 7 % 999 + 1) * 3 + site',
		'ranges of keys' => 'id = site * 1000 + n * 7 % 1000 + 1');

	foreach my $name (sort keys %workloads)
	{
		my ($column, $value) = split / = /, $workloads{$name}, 2;

		$london->sql(
			q{SELECT ddb.distribute_by_hash('team', 'id'); SELECT ddb.reset_workload()}
		);
		$sites[$_]->sql(
			"DO \$\$ DECLARE site int = $_; v team.$column%TYPE; BEGIN FOR n IN 1..140 LOOP
				v = $value; PERFORM max(wins) FROM team WHERE $column = v;
				IF n % 20 = 0 THEN UPDATE team SET wins = 0 WHERE $column = v; END IF;
			END LOOP; END \$\$") foreach 0 .. 2;
		gives(
			$london,
			q{SELECT round_trips_after * 20 < round_trips_now AND cost_after < cost_now FROM ddb.advise('team')},
			't',
			"advice follows $name");
		take_advice('team');
		asks(
			$manchester,
			'UPDATE team SET wins = 0 WHERE '
			  . ($name =~ /ranges/ ? 'id = 1500' : q{club = 'United'}),
			'manchester');
	}
};

subtest 'the present layout is costed in its mode' => sub {
	my %trips = (
		sync => 220,
		async => 10,
		snapshot => 10,
		merge => 0,
		majority => 1220);

	$london->sql(
		'CREATE TABLE rate (id int PRIMARY KEY, n int); INSERT INTO rate VALUES (1, 1)'
	);
	declare(
		[ 'london', 100, 'UPDATE rate SET n = 2 WHERE id = 1' ],
		[ 'manchester', 10, 'UPDATE rate SET n = 3 WHERE id = 1' ],
		[ 'edinburgh', 1000, 'SELECT n FROM rate WHERE id = 1' ]);
	foreach my $mode (sort keys %trips)
	{
		$london->sql("SELECT ddb.replicate('rate', '$mode')");
		gives($london, q{SELECT round_trips_now FROM ddb.advise('rate')},
			$trips{$mode}, $mode);
	}
	$london->sql('DROP TABLE rate');
};

subtest 'awkward tables' => sub {
	my $table = q{"Odd 'schema"."T$$ ""1"};

	$london->sql(
		qq{CREATE SCHEMA "Odd 'schema"; CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN feeling AS mood;
		CREATE TABLE $table ("the club" text, "select" feeling, doc json, fit boolean) PARTITION BY LIST (fit);
		CREATE TABLE odd_rest PARTITION OF $table DEFAULT;
		INSERT INTO $table VALUES ('it''s \$\$', 'sad'), (NULL, NULL), ('b', 'glad')}
	);
	declare(
		[
			'london',
			100,
			qq{DELETE FROM $table WHERE "the club" = 'it''s \$\$' AND "select"::mood = 'sad'}
		],
		[
			'manchester', 100,
			q{DELETE FROM odd_rest WHERE "the club" IS NULL AND NOT fit}
		],
		[
			'edinburgh', 100,
			qq{DELETE FROM $table WHERE "the club" = 'b' OR "the club" = 'c'}
		]);
	take_advice($table);
	asks($edinburgh, qq{DELETE FROM $table WHERE "the club" = 'c'},
		'edinburgh');
	gives(
		$manchester,
		"INSERT INTO $table VALUES ('new'), (NULL); SELECT count(*) FROM $table",
		5,
		'every row fits');
	fails_with($london, q{SELECT ddb.advise('odd_rest')}, '42809', qr/instead/);
	fails_with($london, q{SELECT ddb.advise('ddb.sites')}, '42809');
	$london->sql("DROP TABLE $table; CREATE UNLOGGED TABLE scratch (id int)");
	declare(by_club('TABLE scratch'));
	take_advice();
	gives(
		$london,
		q{SELECT count(*) FROM ddb.copies WHERE relation = 'scratch'::regclass; DROP TABLE scratch},
		1,
		'an unlogged table gets no replica');
};

subtest 'types' => sub {
	my %values = (
		'char(3)' => [qw(a b)],
		'citext' => [qw(A b)],
		'text COLLATE "POSIX"' => [ 'a\\', 'b"' ],
		'cidr' => [qw(10.0.0.0/8 11.0.0.0/8)],
		'numeric(4,1)' => [qw(1.5 NaN)],
		'real' => [qw(0.1 -Infinity)],
		'boolean' => [qw(t f)],
		'bytea' => [qw(\x00 \x27)],
		'timestamptz' => [ '01/02/2020', '03/02/2020 10:00' ],
		'mood' => [qw(sad glad)]);

	$london->sql(
		q{CREATE EXTENSION citext; SET datestyle = 'SQL, DMY'; SET timezone = 'Asia/Taipei'}
	);
	foreach my $type (sort keys %values)
	{
		my ($one, $other) =
		  map { "DELETE FROM typed WHERE v = '$_'" } @{ $values{$type} };

		$london->sql(
			"CREATE TABLE typed (v $type); INSERT INTO typed VALUES ('$values{$type}[0]'), (NULL)"
		);
		declare([ 'manchester', 100, $one ], [ 'edinburgh', 100, $other ]);
		take_advice('typed');
		asks($london, $one, 'manchester');
		asks($london, $other, 'edinburgh');
		$london->sql('DROP TABLE typed');
	}
	$london->sql('RESET ALL');
};

subtest 'tables together' => sub {
	$london->sql(
		q{CREATE TABLE kit (id int PRIMARY KEY, colour text);
		CREATE TABLE squad (id int PRIMARY KEY, club text NOT NULL, rank int);
		CREATE TABLE player (id serial PRIMARY KEY, kit int REFERENCES kit, squad int REFERENCES squad, goals int);
		CREATE TABLE goal (player int REFERENCES player, minute int);
		INSERT INTO kit SELECT n, 'c' || n FROM generate_series(0, 9) n;
		INSERT INTO squad SELECT id, club FROM team WHERE id <= 300;
		INSERT INTO player (kit, squad) SELECT n % 10, n % 300 + 1 FROM generate_series(1, 1500) n;
		INSERT INTO goal SELECT id FROM player});
	declare(
		by_club(
			'SELECT * FROM player p JOIN squad s ON s.id = p.squad JOIN kit k ON k.id = p.kit WHERE club = CLUB',
			'UPDATE player p SET goals = 0 FROM squad s WHERE s.id = p.squad AND club = CLUB',
			'DELETE FROM goal USING player p, squad s WHERE player = p.id AND s.id = p.squad AND club = CLUB',
			'UPDATE squad SET rank = 1 WHERE club = CLUB'));
	take_advice();
	gives(
		$london,
		q{SELECT DISTINCT relation::text, parent FROM ddb.fragments WHERE parent IS NOT NULL ORDER BY 1},
		'goal|player; player|squad',
		'children follow the parent that they are used with');
	sites_are('kit', 'edinburgh,london,manchester', 'what all read is copied');
	sites_are(
		'squad',
		'edinburgh; london; manchester',
		'what each writes is its own');
	like(take_advice(), qr/no change/, 'the advice is stable');
	$london->sql(q{SELECT ddb.distribute_by_parent('player', 'kit')});
	like(take_advice('player'), qr/by_parent.*squad/,
		'one table finds its parent too');
	is_sound($london, qw(kit squad player goal));
};

subtest 'join graphs' => sub {
	my $graph =
	  q{SELECT string_agg(fragment_a || '-' || fragment_b, ' '), min(graph) FROM ddb.join_graph};

	$london->sql(
		q{CREATE TABLE a (k int, x int); CREATE TABLE b (k bigint, y int);
		SELECT ddb.distribute('a', ddb.fragment('low', '{london}', 'k < 10'), ddb.fragment('high', '{manchester}'));
		SELECT ddb.distribute('b', ddb.fragment('p', '{london}', 'k < 10 AND y = 1'),
			ddb.fragment('q', '{london}', 'k < 10 AND y <> 1'), ddb.fragment('r', '{edinburgh}', 'k >= 10'))}
	);
	gives(
		$london,
		"$graph('a', 'b')",
		'low-p low-q high-r|partitioned',
		'by columns of one name');
	declare([ 'london', 1, 'SELECT FROM a WHERE x IN (SELECT y FROM b)' ]);
	gives(
		$london,
		"$graph('b', 'a')",
		'p-low p-high q-low q-high r-low r-high|total',
		'by the workload');
	$london->sql(
		q{SELECT ddb.distribute_by_hash('a', 'x'), ddb.distribute_by_hash('b', 'y')}
	);
	gives(
		$london,
		"$graph('a', 'b')",
		'hash_0-hash_0 hash_1-hash_1 hash_2-hash_2|simple',
		'hashed alike');
	gives($london,
		q{SELECT count(*), min(graph) FROM ddb.join_graph('squad', 'player')},
		'3|simple', 'derived');
	fails_with($london, "$graph('a', 'kit')", '55000', qr/foreign key/);
	$london->sql('DROP TABLE a, b, goal, player, squad, kit');
};

subtest 'pins and capacities' => sub {
	declare(by_club('SELECT * FROM team'));
	take_advice('team');
	sites_are('team', 'edinburgh,london,manchester',
		'unhindered, all have a copy');
	$edinburgh->sql(
		q{SELECT ddb.pin('team', '{edinburgh}', $$secret LIKE 's1%'$$)});
	take_advice('team');
	sites_are(
		'team',
		'edinburgh; edinburgh,london,manchester',
		'pinned rows stay');
	asks($london, q{SELECT * FROM team WHERE secret LIKE 's1%'}, 'edinburgh');
	$london->sql(q{SELECT ddb.pin('team', '{london}', 'wins = 3')});
	fails_with($london, q{SELECT ddb.advise('team')}, '53400', qr/ddb.pins/);
	fails_with($london, q{SELECT ddb.unpin('team', 'wins = 4')}, '42704');
	fails_with($london, q{SELECT ddb.pin('team', '{london}', 'nope')}, '42703');
	fails_with($london, q{SELECT ddb.set_capacity('london', -1)}, '22023');

	$manchester->sql(
		q{SELECT ddb.unpin('team'); SELECT ddb.set_capacity(name, 70000) FROM ddb.sites}
	);
	take_advice('team');
	$london->sql('CREATE EXTENSION pgstattuple');
	gives($london,
		q{SELECT tuple_len BETWEEN 1 AND 70000 FROM pgstattuple('team')},
		't', 'a site gets no more than it can hold');

	declare([ 'london', 1_000_000, 'SELECT * FROM team WHERE id = $1' ]);
	$london->sql(
		q{SELECT ddb.undistribute('team'); SELECT ddb.set_capacity('edinburgh', 1e9::int)}
	);
	like(
		take_advice('team'),
		qr/\A(?!.* OR ).*\(id [<>]/s,
		'it gets one range, as large as fits');

	my $leeds = start_site('leeds');
	$london->sql(
		q{BEGIN; SELECT ddb.set_capacity('london', NULL); ROLLBACK;
		SELECT ddb.pin('here', '{london}'); SELECT ddb.replicate('here');
		SELECT ddb.add_site} . $leeds->arguments);
	gives(
		$_,
		'SELECT count(*) FROM ddb.capacities; TABLE ddb.pins',
		'3; here|{london}|true',
		$_->name . ' knows them') foreach $manchester, $leeds;
};

done_testing();
