# INSERT, UPDATE, DELETE and COPY reach the right copies, and move rows.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use PostgreSQL::Test::Utils;
use Test::More;

my @sites = start_federation();
my ($london, $manchester, $edinburgh) = @sites;
start_oracle();

on_both(
	$london, q{
CREATE TABLE parcel (id int PRIMARY KEY, zone int DEFAULT 2, dropped int,
	grams int NOT NULL DEFAULT 100 CHECK (grams > 0), tags text[],
	kilos numeric GENERATED ALWAYS AS (grams / 1000.0) STORED);
ALTER TABLE parcel DROP dropped;
CREATE TABLE scan (id int PRIMARY KEY, parcel int REFERENCES parcel ON DELETE CASCADE, note text);
CREATE TABLE rate (zone int PRIMARY KEY, pence int);
CREATE TABLE remark (zone int, body text);
});
$london->sql(
	q{
SELECT ddb.distribute('parcel', ddb.fragment('one', '{london}', 'zone = 1'),
	ddb.fragment('two', '{manchester,london}', 'zone = 2'), ddb.fragment('three', '{edinburgh}', 'zone = 3'));
SELECT ddb.distribute_by_parent('scan', 'parcel');
SELECT ddb.replicate('rate');
SELECT ddb.distribute_by_hash('remark', 'zone', copies => 2);
});
on_both($london,
	'CREATE VIEW heavy AS SELECT id, zone, grams FROM parcel WHERE grams > 500 WITH CHECK OPTION'
);

sub same_contents
{
	my ($site) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	same_answer($site, "TABLE $_") foreach qw(parcel scan rate remark);
	return is_sound($site, qw(parcel scan rate remark));
}

# An ORM takes the xmin that a write returns for the row's version.
same_answers($manchester, <<'SQL');
BEGIN;
CREATE FUNCTION finds(write text, relation text) RETURNS bigint LANGUAGE plpgsql AS $$ DECLARE r record; n bigint; total bigint = 0; BEGIN
	FOR r IN EXECUTE write || ' RETURNING xmin, ctid' LOOP
		EXECUTE format('SELECT count(*) FROM %s WHERE xmin = $1 AND ctid = $2', relation) INTO n USING r.xmin, r.ctid; total := total + n; END LOOP; RETURN total; END $$;
SELECT finds('INSERT INTO parcel VALUES (1, 1), (2, 2), (3, 3)', 'parcel');
SELECT finds('INSERT INTO scan VALUES (1, 1), (2, 3), (3, NULL)', 'scan');
SELECT finds('UPDATE parcel SET zone = 4 - zone', 'parcel');
SELECT finds('INSERT INTO parcel VALUES (3, 2), (4, 3) ON CONFLICT (id) DO UPDATE SET grams = 1', 'parcel');
SELECT finds('INSERT INTO rate VALUES (1, 1)', 'rate'), finds('UPDATE rate SET pence = 2', 'rate');
WITH was AS MATERIALIZED (SELECT ctid FROM parcel), gone AS (DELETE FROM parcel RETURNING ctid) SELECT count(*) FROM was JOIN gone USING (ctid);
ROLLBACK;
SQL
fails_with($london, 'INSERT INTO remark VALUES (1), (2) RETURNING ctid',
	'0A000', qr/ctid/);

foreach my $site (@sites)
{
	same_answers($site, <<'SQL');
INSERT INTO rate VALUES (1, 100), (2, 150), (3, 200);
INSERT INTO parcel VALUES (1, 1, 250, '{a,b}') RETURNING *;
INSERT INTO parcel (id) VALUES (2) RETURNING *;
INSERT INTO parcel (zone, id) VALUES (3, 3), (DEFAULT, 4), (1, 5) RETURNING id, kilos * 2, parcel;
INSERT INTO parcel SELECT n, n % 3 + 1, n * 10 FROM generate_series(10, 99) n;
INSERT INTO parcel SELECT id + 100, 4 - zone, grams FROM parcel;
INSERT INTO scan SELECT id, nullif(id, 10), 'seen' FROM parcel;
INSERT INTO remark VALUES (1, 'twin'), (1, 'twin'), (2, 'twin'), (NULL, NULL), (NULL, NULL);
INSERT INTO parcel VALUES (200, 1, 1), (201, 3, 0);
INSERT INTO parcel VALUES (200, 3, NULL);
INSERT INTO heavy VALUES (200, 3, 5);
INSERT INTO heavy VALUES (200, 3, 900);
UPDATE parcel SET grams = grams + 1 WHERE id = 3 RETURNING *;
UPDATE parcel SET grams = grams * 2 WHERE zone = 2;
UPDATE parcel SET tags[1] = 'x', tags[2] = 'y' WHERE zone = 3 RETURNING id, tags;
UPDATE parcel SET (grams, zone) = (SELECT 7, 3) WHERE id = 1 RETURNING *;
UPDATE parcel SET zone = zone % 3 + 1 RETURNING id, zone;
UPDATE parcel p SET grams = pence FROM rate r WHERE r.zone = p.zone AND id < 20 RETURNING id, pence;
UPDATE parcel SET grams = grams + 1 FROM rate WHERE id < 12;
UPDATE parcel SET grams = (SELECT max(grams) FROM parcel) WHERE id % 10 = 0;
UPDATE parcel SET grams = grams - 500;
UPDATE heavy SET grams = 1 WHERE zone = 3;
UPDATE heavy SET zone = 1 WHERE id % 2 = 0;
UPDATE parcel SET grams = 1 WHERE false;
UPDATE scan SET parcel = parcel + 1 WHERE id BETWEEN 20 AND 30;
UPDATE scan SET parcel = NULL WHERE id BETWEEN 31 AND 34;
UPDATE rate SET pence = pence + zone RETURNING *;
UPDATE remark SET zone = zone + 1, body = coalesce(body, 'empty');
DELETE FROM remark WHERE zone = 2 RETURNING *;
DELETE FROM parcel WHERE id = 4 RETURNING kilos;
DELETE FROM parcel USING scan WHERE scan.parcel = parcel.id AND scan.id % 7 = 0;
WITH gone AS (DELETE FROM scan WHERE id > 180 RETURNING id) INSERT INTO remark SELECT id, 'gone' FROM gone;
WITH u AS (UPDATE rate SET pence = 0 RETURNING zone) SELECT * FROM u JOIN rate USING (zone);
SQL
	same_answer($site,
		"COPY parcel (id, zone, tags) FROM STDIN;\n300\t1\t{}\n301\t2\t\\N\n302\t3\t{\"a\\tb\"}\n\\."
	);
	same_answer($site,
		"COPY scan FROM STDIN (FORMAT csv, HEADER) WHERE id > 300;\nid,parcel,note\n"
		  . qq{300,300,no\n301,301,""\n302,302,"a,b"\n303,,\n\\.});
	same_answer($site,
		"COPY parcel (id, zone, grams) FROM STDIN;\n400\t1\t1\n401\t3\t$_\n\\.")
	  foreach '0', 'heavy';
	same_contents($_) foreach @sites;
	on_both($site,
		'DELETE FROM parcel; DELETE FROM scan; DELETE FROM rate; DELETE FROM remark'
	);
}

my $file = PostgreSQL::Test::Utils::tempdir() . '/parcels';
append_to_file($file, "1\t1\nbad\t2\n3\t2\n4\tbad\n5\t3\n");

# A server that lacks an option refuses it, as the oracle does.
foreach my $options (
	'ON_ERROR stop',
	'ON_ERROR ignore',
	'ON_ERROR ignore, REJECT_LIMIT 1',
	'ON_ERROR ignore, REJECT_LIMIT 2')
{
	same_answer(
		$manchester,
		"COPY parcel (id, zone) FROM '$file' ($options)",
		"COPY with $options treats bad lines as one server does");
	same_answer(
		$london,
		'DELETE FROM parcel RETURNING id, zone',
		'and stores the same rows');
}

# More rows than one batch holds.
same_answer(
	$manchester,
	join('',
		"COPY parcel (id, zone) FROM STDIN;\n",
		(map { "$_\t" . ($_ % 3 + 1) . "\n" } 1 .. 15_000),
		'\.'),
	'COPY of many rows');
same_answers($edinburgh, <<'SQL');
INSERT INTO scan SELECT id, id FROM parcel;
UPDATE parcel SET zone = 4 - zone;
DELETE FROM parcel WHERE id > 30;
SQL
same_contents($london);
is_stored(
	\@sites, 'scan',
	[ 20, 10, 10 ],
	'rows are only where their parents are');

fails_with($manchester, $_, '23514', qr/parcel/)
  foreach 'INSERT INTO parcel VALUES (50, 1), (51, 3), (52, 9)',
  'INSERT INTO parcel VALUES (50, NULL)', 'UPDATE parcel SET zone = zone + 1',
  'UPDATE parcel SET zone = 0 WHERE zone = 3',
  "COPY parcel (id, zone) FROM STDIN;\n50\t3\n51\t9\n\\.";
same_contents($edinburgh);

$edinburgh->sql(
	'INSERT INTO rate VALUES (1, 0); UPDATE rate SET pence = random() * 1e9');
$london->sql(
	'UPDATE parcel SET tags = ARRAY[clock_timestamp()::text, gen_random_uuid()::text]'
);
is_sound($london, qw(rate parcel));

$london->sql(
	q{CREATE TABLE word (spelling text);
	SELECT ddb.distribute('word', ddb.fragment('a', '{london}', $$spelling ~ '^.a[a-z]'$$),
		ddb.fragment('b', '{edinburgh}', $$spelling ~ '^..b'$$))});
is( $manchester->attempt(q{INSERT INTO word VALUES ('cat'), ('bib')})->{count},
	2, 'predicates that may overlap are accepted');
fails_with($manchester, q{INSERT INTO word VALUES ('cab')},
	'(23514|42P17)', qr/word/, 'but not a row that fits both');

$manchester->stop;
$edinburgh->stop;
is($london->attempt($_)->{messages}, '', "alone: $_")
  foreach 'UPDATE parcel SET grams = 5 WHERE zone = 1',
  'DELETE FROM parcel WHERE zone = 1',
  q{INSERT INTO word VALUES ('hat')};
fails_with($london, 'UPDATE parcel SET grams = 5 WHERE zone = 2',
	'08', qr/manchester/);
fails_with($london, 'DELETE FROM rate', '08', qr/manchester|edinburgh/);

done_testing();
