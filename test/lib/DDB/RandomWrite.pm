# Random upserts, merges and changes of keys, for the tables of DDB::Random with
# two more columns: "u int", which may be in a key, and "hits int".
#
# A statement may break several constraints, but whether it breaks any does not
# depend on the order of rows.

package DDB::RandomWrite;

use strict;
use warnings FATAL => 'all';

use DDB::Random qw(pick one_of random_predicate random_value);
use Exporter 'import';

our @EXPORT = qw(random_keyed_write);

my $columns = '(id, ref, n, s, u)';

# Few references are to missing rows, or most statements would fail.
sub _row
{
	my ($id) = @_;

	return sprintf '(%d, %s::int, %s::int, %s::text, %s::int)', $id,
	  rand() < 0.5 ? 'NULL' : random_value('ref'),
	  map { random_value($_) } qw(n s u);
}

sub _values
{
	my (@ids) = @_;

	return 'VALUES ' . join ', ', map { _row($_) } @ids;
}

# Rows with distinct ids, some of which are new.
sub _source
{
	my (@tables) = @_;
	my $first = 1 + int rand 36;

	return one_of(
		sub { _values($first) },
		sub {
			_values(map { $first + $_ } 0 .. 1 + rand 4);
		},
		sub {
			sprintf
			  'SELECT DISTINCT ON (id) id + %d, NULL::int, n, s, NULL::int'
			  . ' FROM %s t WHERE %s ORDER BY id, t LIMIT 12',
			  pick(0, 0, 20), pick(@tables), random_predicate('t.');
		});
}

sub _assignments
{
	my ($new) = @_;

	return pick(
		'hits = t.hits + 1',
		"n = $new.n",
		"n = $new.n, hits = t.hits + $new.id",
		"id = $new.id, n = t.n, hits = 0",
		'ref = NULL, u = NULL',
		"(ref, u) = ($new.ref, NULL)",
		"s = $new.s, u = NULL");
}

sub _upsert
{
	my ($table, @tables) = @_;
	my $insert = "INSERT INTO $table AS t $columns";
	my $update = sub {
		'DO UPDATE SET '
		  . _assignments('excluded')
		  . pick('', '', ' WHERE ' . random_predicate(pick(qw(t. excluded.))));
	};

	return one_of(
		(   sub {
				"$insert "
				  . _source(@tables)
				  . ' ON CONFLICT (id) '
				  . $update->();
			}) x 5,
		sub {
			"$insert "
			  . _values(1 + int rand 36)
			  . " ON CONFLICT ON CONSTRAINT ${table}_key "
			  . $update->();
		},
		sub {
			"$insert "
			  . _values(map { 28 + int rand 6 } 0 .. rand 5)
			  . ' ON CONFLICT '
			  . pick('', '', '(id) ')
			  . 'DO NOTHING';
		},
		sub {
			"$insert " . _source(@tables) . ' ON CONFLICT DO NOTHING';
		});
}

# A new row takes no key that another row of the statement might give up.
sub _merge
{
	my ($table, @tables) = @_;
	my $if = sub { ' AND ' . random_predicate(pick(@_)) };
	my @clauses = (
		pick('', 'WHEN MATCHED' . $if->(qw(t. v.)) . ' THEN DELETE'),
		pick('', '', 'WHEN MATCHED' . $if->('t.') . ' THEN DO NOTHING'),
		'WHEN MATCHED'
		  . pick('', $if->('v.'))
		  . ' THEN UPDATE SET '
		  . _assignments('v'),
		pick(
			('') x 9,
			'WHEN NOT MATCHED BY SOURCE AND t.id % 9 = 0 THEN '
			  . pick('DELETE', 'UPDATE SET n = 9 - t.n')),
		pick(
			'',
			(       'WHEN NOT MATCHED'
				  . pick('', $if->('v.'))
				  . ' THEN INSERT VALUES (v.id, v.ref, v.n, v.s)') x 3));

	return sprintf 'MERGE INTO %s t USING (%s) v %s ON t.id = v.id %s', $table,
	  _source(@tables), $columns, join ' ', grep { $_ } @clauses;
}

# As an ORM saves an object, most of whose columns are as it read them.
sub _save
{
	my ($table) = @_;
	my $id = 1 + int rand 30;
	my $assignments = join ', ',
	  map { "$_ = " . (rand() < 0.15 ? random_value($_) : "r.$_") }
	  qw(ref n s u);

	return
	  "DO \$\$DECLARE r $table; BEGIN SELECT * INTO r FROM $table t WHERE id = $id ORDER BY t;"
	  . " UPDATE $table SET id = r.id, $assignments, hits = r.hits + 1 WHERE id = $id; END\$\$";
}

sub _change_key
{
	my ($table) = @_;
	my ($id, $u) = (1 + int rand 30, random_value('u'));

	return pick(
		"INSERT INTO $table AS t $columns " . _values(30 + $id),
		"INSERT INTO $table AS t $columns " . _values(30 + $id, 60 + $id),
		"UPDATE $table t SET u = $u WHERE id = $id",
		"UPDATE $table t SET u = $u, n = 9 - n WHERE id IN ($id, $id + 1)",
		"UPDATE $table t SET u = u, id = id, hits = hits + 1 WHERE "
		  . random_predicate('t.'),
		"WITH gone AS (DELETE FROM $table WHERE id = $id RETURNING *)"
		  . " INSERT INTO $table AS t $columns SELECT id + 100, ref, n + 1, s, u FROM gone"
	);
}

# These change rows that others reference, or several tables.
sub _change_family
{
	my ($table, @tables) = @_;
	my $level = int rand $#tables;
	my ($parent, $child) = @tables[ $level, $level + 1 ];
	my $id = 1 + int rand 40;
	my $some = random_predicate('t.');

	return pick(
		"UPDATE $table t SET id = -id WHERE id % 5 = 1 AND $some",
		"UPDATE $table t SET id = -id, n = 9 - n WHERE id < 0",
		"WITH p AS (INSERT INTO $parent (id, n) VALUES ($id + 30, $id % 10) RETURNING *)"
		  . " INSERT INTO $child AS t (id, ref, n) SELECT id + 1, id, n FROM p",
		"WITH c AS (DELETE FROM $child WHERE ref = $id) DELETE FROM $parent t WHERE id = $id",
		"UPDATE $child t SET ref = p.id FROM $parent p WHERE p.id = t.id + 1 AND $some"
	);
}

sub _copy
{
	my ($table) = @_;
	my $first = 30 + int rand 60;
	my @lines = map { _row($first + $_) =~ s/::\w+|[() ']//gr } 0 .. rand 3;

	return join "\n",
	  "COPY $table $columns FROM STDIN (FORMAT csv, NULL 'NULL');",
	  @lines, '\\.';
}

sub _statement
{
	my (@tables) = @_;

	return pick((\&_upsert, \&_merge) x 2, \&_change_key, \&_change_family)
	  ->(pick(@tables), @tables);
}

# Some forms are syntax errors for older servers.
sub random_keyed_write
{
	my (@tables) = @_;
	my $sql = _statement(@tables);

	return one_of(
		(sub { $sql }) x 7,
		(sub { "$sql RETURNING t.*" }) x ($sql =~ /^MERGE/ ? 1 : 5),
		sub { "$sql RETURNING old.*, new.*" },
		(sub { _save(pick(@tables)) }) x 2,
		sub { _copy(pick(@tables)) },
		sub {
			"DO \$\$BEGIN $sql; "
			  . _statement(@tables)
			  . '; EXCEPTION WHEN integrity_constraint_violation THEN END$$';
		});
}

1;
