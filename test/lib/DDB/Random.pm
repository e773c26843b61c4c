# Random SQL over tables with the columns (id int, ref int, n int, s text), where
# "ref" may reference the "id" of the table before.  Seed it with srand.
#
# No statement's outcome depends on the order of rows, or could be either of two
# errors, so one server's answer is the only right one.

package DDB::Random;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';

our @EXPORT =
  qw(partitioning pick some_sites random_layout random_rows random_read random_write);
our @EXPORT_OK = qw(in_modes one_of random_predicate random_split random_value);

sub pick
{
	my (@choices) = @_;

	return $choices[ rand @choices ];
}

# Calls one of the functions, so that only its random numbers are drawn.
sub one_of
{
	my (@functions) = @_;

	return pick(@functions)->();
}

sub _value
{
	my ($column) = @_;

	return pick(map { "'$_'" } '', qw(a A b bb c Z)) if $column =~ /\bs\b/;
	return int rand 10 if $column =~ /\bn\b/;
	return 1 + int rand($column =~ /\bu\b/ ? 200 : 30);
}

sub random_value
{
	my ($column) = @_;

	return rand() < 0.15 ? 'NULL' : _value($column);
}

sub _comparison
{
	my ($prefix) = @_;
	my $column =
	  sprintf pick('%sid', '%sref', '%sn', '%sn', '%ss', 'lower(%ss)',
		'%sid %% 4'), $prefix;
	my $value = sub { _value($column) };

	return "$column " . one_of(
		(sub { pick(qw(= = <> < <= > >=)) . ' ' . $value->() }) x 4,
		sub { pick('IS NULL', 'IS NOT NULL') },
		sub { 'BETWEEN ' . $value->() . ' AND ' . $value->() },
		sub { 'IS DISTINCT FROM ' . $value->() },
		sub {
			pick('IN', 'NOT IN') . ' ('
			  . $value->() . ', '
			  . random_value($column) . ')';
		});
}

sub random_predicate
{
	my ($prefix, $depth) = @_;

	$depth //= 2;
	return _comparison($prefix) if $depth == 0 || rand() < 0.5;
	return sprintf '%s(%s %s %s)', pick('', '', 'NOT '),
	  random_predicate($prefix, $depth - 1),
	  pick(qw(AND OR)), random_predicate($prefix, $depth - 1);
}

sub some_sites
{
	my (@sites) = @_;

	return join ',',
	  map { splice @sites, rand @sites, 1 } 1 .. pick(1, 1, 2, 2, 3);
}

# Each fragment leaves out the rows of those before it; the last takes the rest.
sub _fragments
{
	my (@sites) = @_;
	my ($earlier, @fragments) = ('');

	foreach my $n (0 .. rand 3)
	{
		my $predicate = random_predicate('', 1);

		push @fragments, sprintf q{ddb.fragment('f%d', '{%s}', $$%s$$)},
		  $n, some_sites(@sites), $earlier . $predicate;
		$earlier .= "($predicate) IS NOT TRUE AND ";
	}
	return join ', ', @fragments, sprintf q{ddb.fragment('rest', '{%s}')},
	  some_sites(@sites);
}

sub random_layout
{
	my ($table, $parent, @sites) = @_;

	return 'SELECT ddb.' . one_of(
		(sub { "distribute('$table', " . _fragments(@sites) . ')' }) x 3,
		(sub { "distribute_by_parent('$table', '$parent')" }) x
		  ($parent ? 4 : 0),
		sub {
			sprintf "distribute_by_hash('$table', '%s', copies => %d)",
			  pick(qw(id ref n s)), pick(1, 2);
		},
		sub { "replicate('$table')" });
}

# Two groups of the columns that the table has by then, and maybe some whole rows.
sub random_split
{
	my ($table, @sites) = @_;
	my $some = pick('ref', 'n,s', 'u', 'ref,u', 's,u', 'ref,n,s,u');
	my $columns =
	  "SELECT attname::text FROM pg_attribute WHERE attrelid = '$table'::regclass AND attnum > 1 AND NOT attisdropped";
	my @fragments = map {
		sprintf
		  q{ddb.fragment('%s', '{%s}', columns => ARRAY(%s AND attname %s ('{%s}')))},
		  $_->[0], some_sites(@sites), $columns, $_->[1], $some
	} [ some => '= ANY' ], [ others => '<> ALL' ];

	push @fragments, sprintf q{ddb.fragment('whole', '{%s}', $$%s$$)},
	  some_sites(@sites), random_predicate('', 1)
	  if rand() < 0.4;
	return "SELECT ddb.distribute('$table', " . join(', ', @fragments) . ')';
}

# The same layout, with one of the modes for each fragment that has copies enough.
sub in_modes
{
	my ($call, @modes) = @_;
	my $with_mode = sub {
		my ($sites, $rest) = @_;
		my $mode = pick(@modes);

		$mode = 'async' if $mode eq 'majority' && $sites !~ /\{.*,.*,/;
		return "ddb.fragment($sites$rest, replication => '$mode')";
	};

	$call =~ s/(replicate\('[^']*')\)/"$1, '" . pick(@modes) . "')"/e;
	$call =~
	  s/ddb\.fragment\(('\w+', '\{[^}]*\}')((?:[^()]++|(\((?2)\)))*)\)/$with_mode->("$1", "$2")/ge;
	return $call;
}

sub _row
{
	my ($id, $ref) = @_;

	return sprintf '(%s, %s, %s, %s)', $id, $ref, random_value('n'),
	  random_value('s');
}

sub random_rows
{
	my (@ids) = @_;

	return join ', ', map { _row($_, random_value('ref')) } @ids;
}

sub random_read
{
	my (@tables) = @_;
	my ($t, $u) = (pick(@tables), pick(@tables));
	my ($on_t, $on_u) = (random_predicate('t.'), random_predicate('u.'));
	my $link = pick('u.ref = t.id', 'u.ref = t.id', 'u.id = t.id', 'u.n = t.n');

	return pick(
		"SELECT * FROM $t t WHERE $on_t",
		"SELECT * FROM $t WHERE id = " . _value('id'),
		"SELECT s, count(*), sum(n), min(ref) FROM $t t WHERE $on_t GROUP BY s",
		"SELECT * FROM $t t WHERE $on_t ORDER BY n DESC, s, ref, id LIMIT 5",
		"SELECT * FROM $t t JOIN $u u ON $link WHERE $on_t AND $on_u",
		"SELECT * FROM $t t "
		  . pick(qw(LEFT RIGHT FULL))
		  . " JOIN $u u ON $link AND $on_u WHERE $on_t",
		"SELECT * FROM $t t WHERE "
		  . pick('', 'NOT ')
		  . "EXISTS (SELECT FROM $u u WHERE $link AND $on_u)",
		"SELECT id, (SELECT max(n) FROM $u u WHERE $link) FROM $t t WHERE $on_t",
		"SELECT n FROM $t t WHERE $on_t "
		  . pick(qw(UNION EXCEPT INTERSECT))
		  . " ALL SELECT n FROM $u u WHERE $on_u");
}

sub random_write
{
	my (@tables) = @_;
	my ($t, $u) = (pick(@tables), pick(@tables));
	my ($on_t, $on_u) = (random_predicate('t.'), random_predicate('u.'));
	my $free_id = "(SELECT coalesce(max(id), 0) FROM $t)";

	return pick(
		"INSERT INTO $t AS t VALUES " . random_rows(_value('id')),
		"INSERT INTO $t AS t VALUES "
		  . join(', ', map { _row(_value('id'), 'NULL') } 1, 2),
		"INSERT INTO $t AS t SELECT $free_id + row_number() OVER (ORDER BY t), ref, n, s FROM $t t WHERE $on_t ORDER BY t LIMIT 6",
		"UPDATE $t t SET n = (n + 3) % 10, s = "
		  . random_value('s')
		  . " WHERE $on_t",
		"UPDATE $t t SET n = "
		  . random_value('n')
		  . ' WHERE id = '
		  . _value('id'),
		"UPDATE $t t SET ref = " . random_value('ref') . " WHERE $on_t",
		"UPDATE $t t SET ref = 999 WHERE id = " . _value('id'),
		"UPDATE $t t SET id = $free_id + 1 WHERE id = " . _value('id'),
		"UPDATE $t t SET n = (SELECT min(n) FROM $u u WHERE u.ref = t.id) WHERE $on_t",
		"DELETE FROM $t t WHERE id % 3 = 0 AND $on_t",
		"DELETE FROM $t t USING $u u WHERE u.ref = t.id AND u.n = 1 AND $on_u"
	) . pick('', ' RETURNING t.*');
}

# What follows the columns in a CREATE TABLE, to partition it by id on two levels.
# One leaf has its columns in another order.
sub partitioning
{
	my ($table) = @_;

	return <<"SQL";
PARTITION BY RANGE (id);
CREATE TABLE ${table}_low PARTITION OF $table FOR VALUES FROM (MINVALUE) TO (12);
CREATE TABLE ${table}_high PARTITION OF $table FOR VALUES FROM (20) TO (MAXVALUE) PARTITION BY HASH (id);
CREATE TABLE ${table}_0 PARTITION OF ${table}_high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE ${table}_1 PARTITION OF ${table}_high FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE ${table}_rest (gone int, LIKE $table);
ALTER TABLE ${table}_rest DROP gone;
ALTER TABLE $table ATTACH PARTITION ${table}_rest DEFAULT
SQL
}

1;
