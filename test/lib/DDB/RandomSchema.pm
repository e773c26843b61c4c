# Random keys, triggers and other schema changes, for the tables of
# DDB::RandomWrite.  The triggers tell what they see to table "trail", and see
# nothing that depends on the order of rows.

package DDB::RandomSchema;

use strict;
use warnings FATAL => 'all';

use DDB::Random qw(pick one_of random_predicate);
use Exporter 'import';

our @EXPORT = qw(trigger_functions random_key random_trigger random_ddl);

sub trigger_functions
{
	my $tell =
	  q{INSERT INTO trail SELECT concat_ws(' ', TG_NAME, TG_TABLE_NAME, TG_WHEN, TG_OP};
	my $tell_all = sub {
		"$tell, " . join(
			', ',
			map {
				"(SELECT string_agg(r::text, '' ORDER BY r::text) FROM $_ r)"
			} @_) . '); RETURN NULL;';
	};
	my %bodies = (
		tell => "$tell, OLD, NEW); RETURN coalesce(NEW, OLD);",
		tell_size =>
		  "EXECUTE 'SELECT sum(id) FROM ' || TG_TABLE_NAME INTO size; $tell, size); RETURN NULL;",
		tell_old => $tell_all->('old_rows'),
		tell_new => $tell_all->('new_rows'),
		tell_both => $tell_all->(qw(old_rows new_rows)),
		bump => 'NEW.n := (NEW.n + 1) % 10; RETURN NEW;',
		unlink => 'NEW.ref := NULL; NEW.u := NULL; RETURN NEW;',
		skip => 'RETURN NULL;',
		refuse => 'RAISE check_violation;',
		count_in_parent =>
		  q{EXECUTE format('UPDATE %I SET hits = hits + 1 WHERE id = $1', TG_ARGV[0]) USING NEW.ref; RETURN NULL;}
	);

	return join '', map {
		"CREATE FUNCTION $_() RETURNS trigger LANGUAGE plpgsql AS \$\$DECLARE size int; BEGIN $bodies{$_} END\$\$;"
	} sort keys %bodies;
}

sub random_key
{
	my ($table) = @_;
	my $add = "ALTER TABLE $table ADD CONSTRAINT ${table}_key";
	my $deferral = pick('', '', '', ' DEFERRABLE', ' INITIALLY DEFERRED');

	return pick(
		("$add UNIQUE (u)$deferral") x 2,
		"$add UNIQUE (u, ref)$deferral",
		"$add EXCLUDE (u WITH =, ref WITH =)$deferral",
		(   "$add EXCLUDE USING gist (int4range(u, u + 2) WITH &&) WHERE (u > 0)$deferral"
		) x 2,
		"CREATE UNIQUE INDEX ON $table (abs(u)) WHERE s < 'b'");
}

sub _events
{
	return pick(
		'INSERT', 'UPDATE', 'DELETE', 'UPDATE OF n',
		'UPDATE OF ref',
		('INSERT OR UPDATE OR DELETE') x 4);
}

sub _when
{
	my ($row) = @_;

	return 'WHEN (' . random_predicate("$row.") . ')';
}

# Each is its timing, and what follows the table's name.
sub _trigger_kinds
{
	my ($parent) = @_;
	my $row = 'FOR EACH ROW';
	my ($old, $new) = ('OLD TABLE old_rows', 'NEW TABLE new_rows');

	return (
		[ 'BEFORE ' . _events(), "$row tell()" ],
		([ 'AFTER ' . _events(), "$row tell()" ]) x 2,
		[
			'AFTER ' . pick(qw(INSERT UPDATE)),
			"$row " . _when('NEW') . ' tell()'
		],
		[
			'AFTER ' . pick(qw(DELETE UPDATE)),
			"$row " . _when('OLD') . ' tell()'
		],
		[ 'AFTER ' . _events(), pick($row, '') . ' tell_size()' ],
		([ pick(qw(BEFORE AFTER)) . ' ' . _events(), 'tell()' ]) x 2,
		[ 'AFTER INSERT', "REFERENCING $new tell_new()" ],
		[ 'AFTER DELETE', "REFERENCING $old tell_old()" ],
		[
			'AFTER UPDATE',
			"REFERENCING $old $new " . pick('', $row) . ' tell_both()'
		],
		[ 'BEFORE INSERT OR UPDATE', "$row bump()" ],
		[ 'BEFORE INSERT OR UPDATE OF n', "$row WHEN (NEW.n = 3) unlink()" ],
		[
			'BEFORE INSERT OR UPDATE OF n',
			"$row WHEN (NEW.n = 7 AND NEW.id > 0) skip()"
		],
		[
			'AFTER ' . _events(),
			"INITIALLY DEFERRED $row " . pick(qw(tell() tell_size()))
		],
		[
			'AFTER INSERT OR UPDATE',
			"INITIALLY DEFERRED $row WHEN (NEW.n = 9 AND NEW.s = 'a') refuse()"
		],
		$parent ? [ 'AFTER INSERT', "$row count_in_parent($parent)" ] : ());
}

# A row trigger that a statement trigger replaces would stay on the partitions.
sub random_trigger
{
	my ($table, $parent) = @_;
	my ($timing, $rest) = @{ pick(_trigger_kinds($parent)) };

	return sprintf 'CREATE %s TRIGGER %s %s ON %s %s',
	  $rest =~ /DEFERRED/ ? 'CONSTRAINT' : 'OR REPLACE',
	  $rest =~ /EACH ROW/ ? pick(qw(a b d f)) : pick(qw(c e)), $timing,
	  $table, $rest =~ s/(?=\b\w+\(\w*\)\z)/EXECUTE FUNCTION /r;
}

# Many of these fail, for what the table has or lacks by then.
sub random_ddl
{
	my ($table, $parent) = @_;
	my $trigger = pick(qw(a b c d e f));

	return one_of(
		(sub { random_key($table) }) x 2,
		(sub { random_trigger($table, $parent) }) x 3,
		sub { "DROP TRIGGER $trigger ON $table" },
		sub {
			"TRUNCATE $table CASCADE; INSERT INTO $table (id) SELECT generate_series(1, 11)";
		},
		sub { "CREATE INDEX ON $table (" . pick(qw(ref n s u)) . ')' },
		(   sub {
				"ALTER TABLE $table "
				  . pick(
					("DROP CONSTRAINT ${table}_key") x 2,
					pick(qw(DISABLE ENABLE)) . " TRIGGER $trigger",
					'ADD CONSTRAINT modest CHECK (hits < 30)',
					'DROP CONSTRAINT modest',
					'DROP hits, ADD hits int DEFAULT 0',
					'ALTER hits TYPE ' . pick(qw(int bigint numeric)),
					'ALTER hits SET DEFAULT 5',
					'ADD twice int GENERATED ALWAYS AS (u * 2) STORED',
					'DROP twice');
			}) x 5);
}

1;
