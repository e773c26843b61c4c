# Where rows are stored: each kind of layout, changing it, adoption and verify.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = start_federation(conf => "wal_level = replica\n");
my ($london, $manchester, $edinburgh) = @sites;

sub distribute_books
{
	my ($site, $first, $second) = @_;

	return $site->sql(
		"SELECT ddb.distribute('book',
			ddb.fragment('old', '{london}', 'year < $first'),
			ddb.fragment('middle', '{manchester}', 'year >= $first AND year < $second'),
			ddb.fragment('new', '{edinburgh}'))");
}

$london->sql(
	q{CREATE TABLE book (id int PRIMARY KEY, year int CHECK (year > 0), title text UNIQUE);
	CREATE INDEX book_year ON book (year DESC) WHERE year > 1950;
	CREATE TABLE edition (id int PRIMARY KEY, book int REFERENCES book);
	CREATE TABLE printing (id int PRIMARY KEY, edition int REFERENCES edition);
	INSERT INTO book SELECT n, 1900 + n, 'Book ' || n FROM generate_series(0, 99) n;
	INSERT INTO edition SELECT n, n / 2 FROM generate_series(0, 199) n;
	INSERT INTO edition VALUES (200, NULL);
	INSERT INTO printing SELECT id, id FROM edition});
my $contents =
  q{SELECT count(*), md5(string_agg((b, e, p)::text, '' ORDER BY p.id))
	FROM printing p JOIN edition e ON e.id = p.edition LEFT JOIN book b ON b.id = e.book};
my $original = $london->sql($contents);

distribute_books($london, 1920, 1950);
is_stored(\@sites, 'book', [ 20, 30, 50 ], 'existing rows move to their sites');
is_stored(
	\@sites, 'printing',
	[ 201, 0, 0 ],
	'a table tied to it by foreign keys becomes global where it is');
my $definition =
  q{SELECT indexdef FROM pg_indexes WHERE tablename = 'book' UNION ALL
	SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'book'::regclass ORDER BY 1};
is( $edinburgh->sql($definition),
	$london->sql($definition),
	'the table is created with its indexes and constraints');

$manchester->sql(q{SELECT ddb.distribute_by_parent('printing', 'edition')});
$edinburgh->sql(q{SELECT ddb.distribute_by_parent('edition', 'book')});
is_stored(
	\@sites, 'printing',
	[ 41, 60, 100 ],
	'rows follow their grandparents, or the first fragment');

my $row_version = 'SELECT xmin, ctid FROM book WHERE year = 1905';
my $before = $london->sql($row_version);
distribute_books($edinburgh, 1910, 1990);
is_stored(\@sites, 'book', [ 10, 80, 10 ], 'a new layout moves rows');
is_stored(\@sites, 'printing', [ 21, 160, 20 ], 'and those that follow them');
is($london->sql($row_version), $before, 'but not a row whose site stays');

$london->sql('BEGIN');
distribute_books($london, 1901, 1902);
is($london->sql($contents), $original, 'a layout is usable before it commits');
$london->sql('ROLLBACK');
is_stored(\@sites, 'book', [ 10, 80, 10 ], 'and rolls back');

fails_with(
	$london,
	q{SELECT ddb.distribute('book', ddb.fragment('a', '{edinburgh}', 'year <> 1950'))},
	'23514',
	qr/book/,
	'a layout may not strand a row at another site');
is_stored(\@sites, 'book', [ 10, 80, 10 ], 'no row has moved');

my $reader = $manchester->session;
$reader->sql(
	q{SET plan_cache_mode = force_generic_plan;
	PREPARE count_old AS SELECT count(*) FROM book WHERE year BETWEEN 1910 AND 1929;
	EXECUTE count_old});
$london->sql(
	q{SELECT ddb.distribute('book', ddb.fragment('old', '{london,edinburgh}', 'year < 1930'),
		ddb.fragment('new', '{manchester,london}'))});
is($reader->sql('EXECUTE count_old'), 20, 'cached plans see a new layout');
is_stored(\@sites, 'edition', [ 201, 140, 61 ], 'children are with every copy');
is($_->sql($contents), $original, $_->name . ' sees each row once')
  foreach @sites;
is_sound($london, qw(book edition printing));

$london->sql(
	q{SELECT ddb.distribute_by_hash('book', 'id', '{manchester,edinburgh}', 2)}
);
is_stored(
	\@sites, 'book',
	[ 0, 100, 100 ],
	'hashed with two copies on two sites');
$london->sql(q{SELECT ddb.replicate('book')});
is_stored(\@sites, 'printing', [ 201, 201, 201 ], 'replicated');
$london->sql(q{SELECT ddb.distribute_by_hash('book', 'title')});
is($_->sql($contents), $original, $_->name . ' reads the hashed rows')
  foreach @sites;
is_sound($manchester, qw(book edition printing));

# Tables that exist at several sites already.
my $by_branch =
  q{SELECT ddb.distribute('loan', ddb.fragment('l', '{london}', 'branch = 0'),
	ddb.fragment('m', '{manchester}', 'branch = 1'), ddb.fragment('e', '{edinburgh}', 'branch = 2'))};
foreach my $n (0 .. 2)
{
	$sites[$n]->sql(
		"CREATE TABLE loan (id int PRIMARY KEY, branch int);
		INSERT INTO loan VALUES ($n, $n), (10 + $n, 2);
		CREATE TABLE genre (name text PRIMARY KEY, shelf int);
		INSERT INTO genre VALUES ('crime', 1), ('local $n', 2)");
}
$edinburgh->sql('ALTER TABLE loan ALTER branch TYPE bigint');
fails_with(
	$london, $by_branch, '42',
	qr/\A(?=.*edinburgh)(?=.*branch)/s,
	'a differing definition is refused by name');
$edinburgh->sql(
	'ALTER TABLE loan ALTER branch TYPE int; INSERT INTO loan VALUES (1, 2)');
fails_with($london, $by_branch, '23505', qr/loan_pkey/, 'so is a clashing key');
is_stored(\@sites, 'loan', [ 2, 2, 3 ], 'which leaves each table as it was');
$edinburgh->sql('DELETE FROM loan WHERE id = 1');
$london->sql($by_branch);
is_stored(\@sites, 'loan', [ 1, 1, 4 ], 'adopted rows move only if misplaced');

$manchester->sql(q{UPDATE genre SET shelf = 9 WHERE name = 'crime'});
fails_with($london, q{SELECT ddb.replicate('genre')},
	'23505', qr/genre_pkey/, 'copies that disagree are not adopted');
$manchester->sql(q{UPDATE genre SET shelf = 1 WHERE name = 'crime'});
$london->sql(q{SELECT ddb.replicate('genre')});
is_stored(\@sites, 'genre', [ 4, 4, 4 ], 'identical rows count once');
is_sound($edinburgh, qw(loan genre));

$manchester->sql(q{SELECT ddb.undistribute('loan')});
is_stored([$manchester], 'loan', [6], 'undistribute gathers the rows');
is($london->sql(q{SELECT to_regclass('loan')}),
	'NULL', 'and drops the other tables');

# Damage one site's rows, while it has forgotten that its tables are global.
$london->sql(
	q{CREATE TABLE shelf (id int PRIMARY KEY, floor int);
	INSERT INTO shelf VALUES (1, 0), (2, 1);
	SELECT ddb.distribute('shelf', ddb.fragment('ground', '{london}', 'floor = 0'),
		ddb.fragment('upper', '{edinburgh}'))});

sub damage
{
	my ($sql) = @_;

	$edinburgh->sql(
		'CREATE TABLE saved AS TABLE ddb.layout_catalog; DELETE FROM ddb.layout_catalog'
	);
	$edinburgh->session->sql($sql);
	$edinburgh->sql(
		'INSERT INTO ddb.layout_catalog TABLE saved; DROP TABLE saved');
	return $edinburgh->restart;
}

damage('INSERT INTO shelf VALUES (3, 0)');
like($london->sql(q{SELECT * FROM ddb.verify('shelf')}),
	qr/misplaced.*edinburgh/, 'verify finds a misplaced row');
damage('UPDATE shelf SET id = 1, floor = 5 WHERE id = 3');
like($london->sql(q{SELECT * FROM ddb.verify('shelf')}),
	qr/duplicate/, 'a duplicate key');
damage(q{UPDATE genre SET shelf = 7 WHERE name = 'crime'});
like($london->sql(q{SELECT * FROM ddb.verify('genre')}),
	qr/differ.*edinburgh/, 'and a differing copy');

done_testing();
