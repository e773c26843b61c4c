# Tables with random rows and layouts, for DDB::RandomStatement, and the servers
# that hold them.  Seed it with srand.
#
# Within one set of tables most layouts are variations on one theme, so that
# their fragments match, or very nearly do.

package DDB::RandomTables;

use strict;
use warnings FATAL => 'all';

use DDB::Choice qw(choose);
use DDB::Client;
use DDB::Federation;
use DDB::Random;
use DDB::RandomExpression qw(literal);
use Exporter 'import';
use List::Util qw(shuffle uniq);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

our @EXPORT = qw(
  start_random_federation strategies create_random_tables random_local_table
  has_clean_log
);

# Each is a name, its type to a query, and its declaration if that differs.
my @columns = (
	[qw(id int)],
	[qw(ref int)],
	[qw(big int bigint)],
	[qw(n int)],
	[qw(grade int grade)],
	[qw(s text)],
	[ 'code', 'text', 'varchar(8) COLLATE english' ],
	[ 'amount', 'numeric', 'numeric(24, 2)' ],
	[qw(weight float8)],
	[qw(day date)],
	[qw(token uuid)],
	[qw(mood mood)],
	[qw(tags bigint[])],
	[qw(flag bool)]);

# Parents come before their children.
my @tables = (
	{ name => 'author', rows => 30, has_key => 1 },
	{ name => 'paper', rows => 30, has_key => 1, parent => 'author' },
	{ name => 'review', rows => 40, has_key => 1, parent => 'paper' },
	{ name => 'award', rows => 15, parent => 'author' },
	{ name => 'topic', rows => 25 },
	{ name => 'tally', rows => 8 },
	{ name => 'visit', rows => 1500, has_key => 1 },
	{ name => 'click', rows => 2500, parent => 'visit' });
my %rows = map { $_->{name} => $_->{rows} } @tables;

my %views = (
	recent => 'AS SELECT * FROM paper WHERE n > 2',
	screened => 'WITH (security_barrier) AS SELECT * FROM review WHERE flag',
	reviewed =>
	  'AS SELECT p.* FROM paper p JOIN review r ON r.ref = p.id AND r.n < 5',
	invoked => 'WITH (security_invoker) AS SELECT * FROM author');

# What every server needs once.  Without ICU the collations are ordinary ones.  The
# function stays local, and so cannot be sent to a site.
sub _shared_objects
{
	my ($server) = @_;
	my ($english, $caseless) =
	  $server->sql(
		q{SELECT count(*) FROM pg_collation WHERE collprovider = 'i'})
	  ? (
		q{(provider = icu, locale = 'en')},
		q{(provider = icu, locale = 'und-u-ks-level2', deterministic = false)})
	  : ('FROM "POSIX"') x 2;

	return "
CREATE COLLATION english $english;
CREATE COLLATION caseless $caseless;
CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
CREATE DOMAIN grade AS int CHECK (VALUE >= 0);
CREATE ROLE clerk;
CREATE SCHEMA mine;
GRANT USAGE ON SCHEMA mine TO clerk;
CREATE FUNCTION mine.same(bigint) RETURNS bigint STABLE LANGUAGE plpgsql AS 'BEGIN RETURN \$1; END'";
}

# Returns the oracle and the sites.  Autovacuum would make plans hard to repeat.
sub start_random_federation
{
	my $conf =
	  "autovacuum = off\nlog_statement = none\nstatement_timeout = 30s";
	my @sites = start_sites(conf => $conf);
	my $oracle = start_oracle(conf => $conf);

	$_->sql(_shared_objects($_)) foreach @sites, $oracle;
	return $oracle, federate(@sites);
}

# The statements that each make the optimiser work in another way.
sub strategies
{
	my ($site) = @_;
	return split /\n/, $site->sql(
		q{SELECT format('SET %s = %s', name, unnest(coalesce(enumvals, '{off}')))
		FROM pg_settings WHERE name IN ('ddb.join_strategy', 'ddb.decorrelate')});
}

# Asserts that no process of the site has crashed or leaked.
sub has_clean_log
{
	my ($site) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my @lines = grep {
		/^TRAP:|PANIC:|terminated by signal|WARNING:.*(?:leak|not closed|still active|problem in alloc|write past)/
	} split /^/, slurp_file($site->logfile);

	return is(join('', splice @lines, 0, 20),
		'', $site->name . ' neither crashes nor leaks');
}

sub _value
{
	my ($table, $column, $id) = @_;
	my ($name, $type) = @$column;

	return $id if $name eq 'id' && $table->{has_key};
	return 'NULL' if rand() < 0.12;
	return 1 + int rand $rows{ $table->{parent} }
	  if $name eq 'ref' && $table->{parent};
	return "repeat('b$id', 2500)"
	  if $name eq 's' && $table->{rows} > 100 && rand() < 0.1;
	return pick(-1, -7, 2**32 + 1) if $name eq 'big' && rand() < 0.05;
	return 1 + int rand($table->{rows} > 100 ? $table->{rows} : 30)
	  if $name =~ /^(?:id|ref|big)$/;
	return literal($type) =~ s/::.*//r;
}

sub _insert
{
	my ($table, @ids) = @_;
	my @rows;

	foreach my $id (@ids)
	{
		push @rows, @rows && !$table->{has_key} && rand() < 0.1
		  ? $rows[-1]
		  : '(' . join(', ', map { _value($table, $_, $id) } @columns) . ')';
	}
	return sprintf 'INSERT INTO %s (%s) VALUES %s', $table->{name},
	  join(', ', map { $_->[0] } @columns), join ', ', @rows;
}

# The dropped column makes the others' numbers differ between sites.
sub _definition
{
	my ($table, $key_type) = @_;
	my %declared = map { $_->[0] => $_->[2] // $_->[1] } @columns;

	$declared{$_} = $key_type // pick(qw(int int bigint)) foreach qw(id ref);
	$declared{id} .= ' PRIMARY KEY' if $table->{has_key};
	$declared{ref} .=
	  " REFERENCES $table->{parent} ON DELETE " . pick('CASCADE', 'SET NULL')
	  if $table->{parent};
	$declared{dropped} = 'int';
	return sprintf '%1$s (%2$s); ALTER TABLE %1$s DROP dropped',
	  $table->{name},
	  join ', ', map { "$_ $declared{$_}" } shuffle sort keys %declared;
}

sub _source
{
	my ($table, $placing, @keys) = @_;
	my %is_key = map { $_ => 1 } @keys;
	my %identified =
	  (id => $table->{has_key} && $table->{name}, ref => $table->{parent});

	return {
		%$table,
		is_large => $table->{rows} > 100,
		columns => [
			map {
				{
					sql => $_->[0],
					type => $_->[1],
					is_key => $is_key{ $_->[0] },
					places_rows => $_->[0] eq ($placing // ''),
					identifies => $identified{ $_->[0] }
				}
			} @columns
		]
	};
}

# A table that stays local: its source, and what follows CREATE TABLE.
sub random_local_table
{
	my ($name) = @_;
	my $table = { name => $name, rows => 12 };

	return _source($table, undef, qw(id ref)),
	  _definition($table) . '; ' . _insert($table, 1 .. $table->{rows});
}

sub _bounds
{
	return [ sort { $a <=> $b }
		  uniq map { pick(2 .. 28, 400, 900, 9999) } 0 .. 1 + rand 3 ];
}

sub _site_lists
{
	my (@sites) = @_;
	my $has_replicas = rand() < 0.4;

	return [ map { $has_replicas ? some_sites(@sites) : pick(@sites) } 0 .. 5 ];
}

sub _theme
{
	my (@sites) = @_;

	return {
		kind => pick(qw(hash hash range range list)),
		column => pick((undef) x 12, qw(s code day mood amount weight grade)),
		bounds => _bounds(),
		site_lists => _site_lists(@sites),
		hash_sites => pick(join(',', @sites), some_sites(@sites)),
		copies => pick(1, 1, 2),
		has_default => pick(0, 1),
		is_kept_to => pick(0, 0, 1)
	};
}

# The theme itself, or one that differs in one respect.
sub _variation
{
	my ($theme, @sites) = @_;
	my $other = _theme(@sites);
	my $aspect = pick(sort keys %$theme);
	my @bounds = @{ $theme->{bounds} };

	return $theme if $theme->{is_kept_to};
	return pick(
		($theme) x 5,
		({ %$theme, $aspect => $other->{$aspect} }) x 3,
		{ %$theme, bounds => [ @bounds, $bounds[-1] + 5 ] });
}

sub _by_hash
{
	my ($table, $key, $theme) = @_;

	return sprintf q{distribute_by_hash('%s', '%s', '{%s}', %d)}, $table, $key,
	  $theme->{hash_sites}, $theme->{hash_sites} =~ /,/ ? $theme->{copies} : 1;
}

my %cuts = (
	s => [ q{'B'}, q{'a'}, q{'bb'} ],
	day => [ q{'2020-01-02'}, q{'2020-02-29'} ],
	mood => [ q{'calm'}, q{'glad'} ],
	code => [ q{'1'}, q{'a'}, q{'bb'} ],
	weight => [ 0, 2.5 ],
	amount => [ 1, 2.5, 3 ]);

sub _by_predicates
{
	my ($table, $key, $theme) = @_;
	my @bounds = @{ $cuts{$key} // $theme->{bounds} };
	my @predicates =
	  $theme->{kind} eq 'list'
	  ? map { $cuts{$key} ? "$key = $_" : "$key IN ($_, $_ + 10000)" } @bounds
	  : map { "$key < $bounds[$_]" . ($_ ? " AND $key >= $bounds[$_ - 1]" : '') }
	  0 .. $#bounds;
	my $rest =
	  $theme->{kind} eq 'list'
	  ? 'NOT (' . join(' OR ', @predicates) . ')'
	  : "$key >= $bounds[-1]";

	@predicates = (
		(map { "\$\$$_\$\$" } @predicates),
		$theme->{has_default} ? 'NULL' : "\$\$$rest OR $key IS NULL\$\$");
	return "distribute('$table', " . join(
		', ',
		map {
			"ddb.fragment('f$_', '{$theme->{site_lists}[$_]}', $predicates[$_])"
		} 0 .. $#predicates) . ')';
}

# The call that lays a table out, the column that places its rows if that is known,
# and its keys.
sub _layout
{
	my ($table, $theme, @sites) = @_;
	my ($name, $parent) = @$table{qw(name parent)};
	my $key = $theme->{column} // pick($theme->{is_kept_to}
		  && $table->{has_key} ? 'id' : qw(id id ref ref big));
	my $themed = sub {
		my $function = $theme->{kind} eq 'hash' ? \&_by_hash : \&_by_predicates;

		return $function->($name, $key, $theme), $key;
	};
	my ($call, $placing) = choose(
		($themed) x 9,
		("distribute_by_parent('$name', '${\ ($parent // '')}')") x
		  ($parent ? 7 : 0),
		("replicate('$name')") x 2,
		sub {
			"distribute('$name', ddb.fragment('whole', '{${\ pick(@sites)}}'))";
		},
		sub { random_layout($name, undef, @sites) =~ s/^SELECT ddb\.//r });

	return "SELECT ddb.$call", $placing,
	  ($placing // '') =~ /^(?:id|ref|big)$/
	  ? ($placing, pick($placing, 'id'))
	  : qw(id ref);
}

# Children that only their parent's row can place, in copies that overlap.  Layouts
# that are drawn one by one hardly ever come to this.
sub _family_layout
{
	my ($table, @sites) = @_;
	my ($name, $parent) = @$table{qw(name parent)};
	my $theme = { hash_sites => join(',', @sites), copies => 2 };

	return 'SELECT ddb.'
	  . (
		$parent
		? "distribute_by_parent('$name', '$parent')"
		: _by_hash($name, 'big', $theme)),
	  $parent ? undef : 'big', qw(id ref);
}

sub _views_and_policies
{
	return (map { "CREATE VIEW $_ $views{$_}" } sort keys %views),
		'GRANT ALL ON '
	  . join(', ', (map { $_->{name} } @tables), sort keys %views)
	  . ' TO clerk',
	  (map { "ALTER TABLE $_ ENABLE ROW LEVEL SECURITY" }
		  qw(author topic visit)),
	  q{CREATE POLICY few ON author USING (n <> 3 AND current_user = 'clerk') WITH CHECK (true)},
	  'CREATE POLICY cited ON topic USING (ref IN (SELECT id FROM paper WHERE n > 1)) WITH CHECK (true)',
	  'CREATE POLICY few ON visit USING (id % 3 > 0)';
}

sub _design
{
	my (@sites) = @_;
	my $theme = _theme(@sites);
	my $is_family = rand() < 0.2;
	my (@sources, @early, @layouts, @late);

	foreach my $table (@tables)
	{
		my ($layout, $placing, @keys) =
		  $is_family
		  ? _family_layout($table, @sites)
		  : _layout($table, _variation($theme, @sites), @sites);
		my $statistics = pick(qw(none stale fresh fresh));

		push @sources, { %{ _source($table, $placing, @keys) }, is_table => 1 };
		push @early, 'CREATE TABLE '
		  . _definition($table, $theme->{is_kept_to} ? 'bigint' : undef);
		push @layouts, $layout;
		push @late, "ANALYZE $table->{name}" if $statistics eq 'stale';
		push @late, _insert($table, shuffle 1 .. $table->{rows});
		push @late, "ANALYZE $table->{name}" if $statistics eq 'fresh';
	}
	push @sources,
	  map { _source({ name => $_, rows => 30 }, undef, qw(id ref)) }
	  pick(sort keys %views);
	return {
		sources => \@sources,
		layouts => \@layouts,
		script => [ @early, @layouts, @late, _views_and_policies() ],
		clean_up => 'DROP TABLE '
		  . join(', ', map { $_->{name} } @tables)
		  . ' CASCADE'
	};
}

# False unless it is a layout, and the table's keys allow the modes.
sub _lay_out_in_modes
{
	my ($client, $sql) = @_;
	my $call = DDB::Random::in_modes($sql, qw(sync async async merge));

	return 0 if $call eq $sql;
	return eval { $client->sql($call); 1 }
	  || eval { $client->sql($call =~ s/'merge'/'async'/gr); 1 };
}

# Such a child would take its parent's mode, and lacks the key for it.
sub _has_keyless_child
{
	my ($sql, $layouts) = @_;

	foreach my $child (grep { $_->{parent} && !$_->{has_key} } @tables)
	{
		return 1
		  if $sql =~ /\('$child->{parent}'/
		  && grep { /by_parent\('$child->{name}'/ } @$layouts;
	}
	return 0;
}

# Makes the same tables in a federation and at one plain server.  Returns:
#	sources   for DDB::RandomStatement
#	site      where they were made
#	script    the statements that made them
#	layouts   those of them that only the site ran
#	clean_up  the statement that drops them
sub create_random_tables
{
	my ($oracle, @sites) = @_;
	my $design = _design(map { $_->name } @sites);
	my $site = pick(@sites);
	my $may_lag = $ENV{DDB_MODES} || rand() < 0.2;
	my ($client, $plain) = map { DDB::Client->new($_) } $site, $oracle;

	foreach my $sql (@{ $design->{script} })
	{
		next
		  if $may_lag
		  && !_has_keyless_child($sql, $design->{layouts})
		  && _lay_out_in_modes($client, $sql);
		eval { $client->sql($sql); 1 }
		  or die substr($sql, 0, 1000) . ": $@->{message}\n";
		$plain->sql($sql) unless $sql =~ /\bddb\./;
	}
	$client->sql('SELECT ddb.wait_for_replicas()');
	$plain->sql("ANALYZE $_->{name}") foreach @tables;
	return { %$design, site => $site };
}

1;
