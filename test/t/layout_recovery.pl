# A crash in a change of layout or sites leaves the old state whole, and a site
# that was removed by force cannot come back.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = start_sites(conf => "wal_level = replica\n");
my ($london, $manchester, $edinburgh) = @sites;
federate($london, $manchester);

$london->sql(<<'SQL');
CREATE TABLE genre (name text PRIMARY KEY);
CREATE TABLE book (id int PRIMARY KEY);
CREATE TABLE loan (book int REFERENCES book);
INSERT INTO genre VALUES ('crime');
INSERT INTO book SELECT generate_series(1, 10);
INSERT INTO loan TABLE book;
SELECT ddb.replicate('genre');
SELECT ddb.distribute('book', ddb.fragment('low', '{london}', 'id <= 3'), ddb.fragment('high', '{manchester}'));
SELECT ddb.distribute_by_parent('loan', 'book');
SQL

my $state = q{SELECT name FROM ddb.sites ORDER BY 1;
	SELECT relation::text, name, predicate, sites FROM ddb.fragments ORDER BY 1, 2;
	SELECT id FROM book JOIN loan ON book = id ORDER BY 1};
my $before = $london->sql($state);

sub crash_changes_nothing
{
	my ($point, $sql) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	is($london->attempt("SET ddb.crash_at = '$point'; $sql")->{sqlstate},
		'lost', "$point: the origin crashes");
	$london->start;
	is($_->sql($state), $before, "$point: ${\ $_->name} has the old state")
	  foreach $london, $manchester;
	is_stored([ $london, $manchester ], $_, [ 3, 7 ], "$point: no $_ has moved")
	  foreach qw(book loan);
	return is_sound($manchester, qw(genre book loan));
}

my $swap =
  q{SELECT ddb.distribute('book', ddb.fragment('odd', '{manchester}', 'id % 2 = 1'),
	ddb.fragment('even', '{london}'))};
crash_changes_nothing($_, $swap) foreach qw(layout_stored rows_moved);

my $add = 'SELECT ddb.add_site' . $edinburgh->arguments;
crash_changes_nothing('site_stored', $add);
is($edinburgh->sql(q{SELECT ddb.local_site(), to_regclass('genre')}),
	'NULL|NULL', 'the new site has not joined');

$london->sql("$add; $swap");
is_stored(\@sites, 'genre', [ 1, 1, 1 ], 'it joins at the second try');
is_stored(\@sites, 'loan', [ 5, 5, 0 ], 'and the layout changes');

$edinburgh->crash;
$london->sql(q{SELECT ddb.remove_site('edinburgh', force => true)});
$edinburgh->start;
fails_with($edinburgh, $_->[0], '55000', qr/removed/,
	"a site removed by force cannot $_->[1]")
  foreach (
	[ 'SELECT * FROM book WHERE id = 2' => 'read at the remover' ],
	[ 'SELECT * FROM book WHERE id = 1' => 'read at another site' ],
	[ 'TABLE genre' => 'read its own copy' ],
	[ 'INSERT INTO book VALUES (11)' => 'insert' ],
	[ 'DELETE FROM genre' => 'change a table that it has a copy of' ],
	[ 'DROP TABLE loan' => 'change the schema' ],
	[ q{SELECT ddb.remove_site('london', force => true)} => 'remove others' ]);

$london->sql('SELECT ddb.add_site' . start_site('cardiff')->arguments);
fails_with($edinburgh, 'TABLE book', '55000', qr/removed/,
	'nor pass for a site that is added later');
is( $manchester->sql('SELECT count(*) FROM book JOIN loan ON book = id, genre'),
	10, 'the other sites go on unharmed');

done_testing();
