# Random tables, and random boolean expressions over them.
#
# Each kind of column has the values that the table holds, and constants to
# compare them with.  A value lies in every gap that the "plain" constants
# leave, so for plain expressions brute force is also the most precise answer.
# "Odd" constants and the expressions ("@" is the column) test only soundness.

package RandomPredicates;

use strict;
use warnings FATAL => 'all';

use List::Util qw(shuffle);

sub typed
{
	my ($type, @values) = @_;
	return map { "'$_'::$type" } @values;
}

my @integers = (
	typed('int2', 1, 2),
	typed('int4', 1 .. 4),
	typed('int8', 3, 4),
	typed('numeric', 1.5, 2, 3.5),
	typed('float8', 2.5, 3));
my @odd_integers = (
	typed('int8', '9223372036854775807', '-9223372036854775808', 2147483648),
	typed('int2', 32767, -32768, 0),
	typed('numeric', 'NaN', 'Infinity', '-1e30'),
	typed('float4', 'NaN', '-Infinity'));
my @on_integers = (
	[ '@ % 3', 0 .. 2 ],
	[ '@ / 2', 0 .. 2 ],
	[ 'coalesce(@, 2)', 1 .. 3 ],
	[ '12 / (@::numeric - 7)', -2, -3 ],
	[ 'half((@ % 100)::int)', 0 .. 2 ],
	[ '@::text', typed('text', 1, 3) ]);
my @on_strings = (
	[ 'lower(@)', typed('text', qw(b d)) ],
	[ 'initial(@)', typed('text', qw(b B d)) ],
	[ 'octet_length(@)', 1, 2 ],
	[ '(@ COLLATE "POSIX")', typed('text', qw(b B d)) ],
	[ q{(@ LIKE 'b%')}, 'true', 'false' ],
	[ q{(@ LIKE 'bb%')}, 'true' ],
	[ q{(@ NOT LIKE 'b%')}, 'true' ]);

#<<<
my @kinds = (
	(map { {
		type => $_, values => [ 0 .. 5 ], plain => \@integers,
		odd => [ @odd_integers, '7' ], expressions => \@on_integers
	} } qw(int2 int4 digit)),
	{
		type => 'int8',
		values => [ '-9223372036854775808', 0 .. 5, '9223372036854775807' ],
		plain => \@integers, odd => \@odd_integers, expressions => \@on_integers
	},
	{ type => 'boolean', values => [qw(f t)], plain => [qw(false true)] },
	(map { {
		type => $_, values => [qw(a b B bb c d e)],
		plain => [ typed('text', qw(b d)), typed('varchar', 'b') ],
		odd => [ typed('text', '', 'B', 'boom'), typed('name', 'c'), typed('bpchar', 'b ') ],
		expressions => \@on_strings
	} } ('text', 'varchar(4)')),
	{
		type => 'bpchar', values => [ 'a', 'b', 'b ', 'c', 'd', 'e' ],
		plain => [ typed('bpchar', 'b', 'b ', 'd') ], odd => [ typed('text', 'b') ],
		expressions => \@on_strings
	},
	{
		type => 'numeric', values => [qw(0 1 1.0 1.5 2 3 NaN)],
		plain => [ qw(1 1.00 2) ], odd => [ typed('numeric', 'NaN'), '1.5::float8' ],
		expressions => [ [ 'scale(@)', 0, 1 ], [ '@::text', typed('text', 1, '1.0') ] ]
	},
	(map { {
		type => $_, values => [qw(-1 -0 0 0.1 1 2 Infinity NaN)],
		plain => [ typed('float4', 0, 1), typed('float8', '-0', 1) ],
		odd => [ typed('float8', 0.1, 1e300, 'NaN', 'Infinity'), typed('float4', 0.1, 'NaN') ],
		expressions => [ [ '@::text', typed('text', '0', '-0') ] ]
	} } qw(float4 float8)),
	{
		type => 'date', values => [ '-infinity', (map { "2020-01-0$_" } 1 .. 5), 'infinity' ],
		plain => [
			typed('date', map { "2020-01-0$_" } 2 .. 4),
			typed('timestamp', '2020-01-02', '2020-01-03 12:00') ],
		odd => [ typed('date', 'infinity', '-infinity'), typed('timestamp', 'infinity', '-infinity') ],
		stable => [ typed('timestamptz', '2020-01-03 00:00+00', '2020-01-02 00:00-08', 'infinity') ],
		expressions => [ [ 'extract(day FROM @)', 2, 3 ] ]
	},
	{
		type => 'timestamp',
		values => [ '-infinity', (map { "2020-03-08 $_" } qw(00:00 01:00 02:30 03:00 03:15)), 'infinity' ],
		plain => [ typed('timestamp', '2020-03-08 02:30'), typed('date', '2020-03-08') ],
		odd => [ typed('date', 'infinity', '-infinity') ],
		stable => [ typed('timestamptz', '2020-03-08 03:10-07') ]
	},
	{
		type => 'timestamptz',
		values => [ map { "2020-01-02 $_:00+00" } qw(00 04 08 12 16) ],
		plain => [ typed('timestamptz', '2020-01-02 04:00+00', '2020-01-02 12:00+00') ],
		stable => [ typed('date', '2020-01-02'), typed('timestamp', '2020-01-02 04:00') ]
	},
	{
		type => 'interval', values => [ '1 hour', '1 day', '24 hours', '2 days' ],
		plain => [ typed('interval', '1 day', '24 hours') ],
		expressions => [ [ 'extract(day FROM @)', 0, 1 ] ]
	},
	{
		type => 'mood', values => [qw(sad low calm glad wild)],
		plain => [ typed('mood', qw(low glad)) ], odd => [ typed('mood', qw(sad calm wild)) ]
	});

my @on_collated = (
	[ 'ascii(@)', 66, 98 ], [ '(@ COLLATE "C")', typed('text', qw(b B d)) ]);
my @icu_kinds = map { {
	type => "text COLLATE $_", values => [qw(a A b B c d D e)],
	plain => [ typed('text', qw(b d)) ], odd => [ typed('text', qw(B D)) ],
	expressions => \@on_collated
} } qw(english caseless);
#>>>

sub pick { my @items = @_; return $items[ rand @items ]; }
sub chance { my ($probability) = @_; return rand() < $probability; }

# A table of three columns.  The same kind may come twice.
sub new
{
	my ($class, $has_icu) = @_;
	my @usable = (@kinds, $has_icu ? @icu_kinds : ());
	my @columns =
	  map { { name => $_, not_null => chance(0.2), %{ pick(@usable) } } }
	  qw(a b c);

	return bless { columns => \@columns }, $class;
}

sub values_sql
{
	my ($column) = @_;
	my @values = typed($column->{type}, @{ $column->{values} });

	push @values, 'NULL' unless $column->{not_null};
	return 'unnest(ARRAY[' . join(', ', @values) . "]) $column->{name}";
}

# Makes a table with every combination of values.
sub table_sql
{
	my ($self, $name) = @_;
	my @columns = @{ $self->{columns} };
	my $definitions = join ', ',
	  map { "$_->{name} $_->{type}" . ($_->{not_null} ? ' NOT NULL' : '') }
	  @columns;
	my $sources = join ', ', map { values_sql($_) } @columns;

	return "CREATE TEMP TABLE $name ($definitions, matches int[]); "
	  . "INSERT INTO $name SELECT * FROM $sources;";
}

# An expression to test, and the constants that suit it.
sub subject
{
	my ($self, $column) = @_;
	my @constants = @{ $column->{plain} };

	return ($column->{name}, @constants) if $self->{plain};
	if (chance($self->{is_clause} ? 0.2 : 0.5))
	{
		my ($expression, @results) =
		  @{ pick([ 'bucket(@, 3)', 0 .. 2 ], @{ $column->{expressions} // [] })
		  };
		return ($expression =~ s/\@/$column->{name}/gr, @results);
	}
	push @constants, @{ $column->{odd} // [] } if chance(0.4);
	push @constants, @{ $column->{stable} // [] } if $self->{is_clause};
	return ($column->{name}, @constants);
}

# Brackets mark what may become a parameter.
sub operand
{
	my (@constants) = @_;
	my $constant = pick(@constants);

	return chance(0.06) ? "<<nullif($constant, $constant)>>" : "<<$constant>>";
}

sub array_operand
{
	my (@constants) = @_;
	my $first = pick(@constants);
	my ($type) = $first =~ /(::\w+)$/;
	my @alike = grep { (/(::\w+)$/ ? $1 : '') eq ($type // '') } @constants;
	my $array =
	  'ARRAY[' . join(', ', map { operand(@alike) } 0 .. rand 3) . ']';
	my $whole = $array =~ s/<<|>>//gr;

	return "<<($whole)[1:0]>>" if chance(0.1);
	return "<<nullif($whole, $whole)>>" if chance(0.05);
	return chance(0.5) ? $array : "<<$whole>>";
}

sub row_comparison
{
	my ($self) = @_;
	my @columns = (shuffle @{ $self->{columns} })[ 0, 1 ];

	return sprintf '(%s, %s) %s (%s, %s)', (map { $_->{name} } @columns),
	  pick(qw(< <= >= > = <>)), map { operand(@{ $_->{plain} }) } @columns;
}

sub test
{
	my ($self) = @_;
	my $column = pick(@{ $self->{columns} }[ 0, 0, 0, 1, 1, 2 ]);
	my ($subject, @constants) = $self->subject($column);
	my ($x, $y) = map { operand(@constants) } 1, 2;
	my $operator = pick(qw(< <= = = = >= > <>));
	my $not = pick('', 'NOT');
	my @twins = grep { $_->{type} eq $column->{type} } @{ $self->{columns} };

	return "$column->{name} $operator " . pick(@twins)->{name}
	  if !$self->{plain} && chance(0.08);
	return pick(
		("$subject $operator $x") x 4,
		"$x $operator $subject",
		"$subject $not BETWEEN $x AND $y",
		"$subject $not IN ($x, $y)",
		"$subject IS $not NULL",
		"$subject IS $not DISTINCT FROM $x",
		"$subject $operator "
		  . pick(qw(ANY ALL)) . ' ('
		  . array_operand(@constants) . ')',
		"$x IS NULL OR $subject = $x",
		$self->row_comparison);
}

sub expression
{
	my ($self, $depth) = @_;

	return $self->test if $depth == 0 || chance(0.25);

	my $form = pick(
		('(#) AND (#)') x 4,
		('(#) OR (#)') x 3,
		'NOT (#)',
		'(#) IS ' . pick('', 'NOT ') . pick(qw(TRUE FALSE UNKNOWN NULL)));
	return $form =~ s/#/$self->expression($depth - 1)/ger;
}

# Some layouts overlap freely; in others each predicate excludes the earlier.
sub layout
{
	my ($self, $plain) = @_;
	my $disjoint = chance(0.4);
	my (@own, @predicates);

	@$self{qw(plain is_clause)} = ($plain, 0);
	foreach (0 .. rand($disjoint ? 3 : 6))
	{
		my $next = $self->expression($disjoint ? 1 : 2) =~ s/<<|>>//gr;

		push @predicates, join ' AND ', "($next)",
		  $disjoint ? map { "($_) IS NOT TRUE" } @own : ();
		push @own, $next;
	}
	push @predicates, undef if chance(0.7);

	# A contradiction is noticed only in columns that some predicate uses.
	push @predicates, 'a IS NULL AND a IS NOT NULL AND b IS NULL AND c IS NULL'
	  if $plain;
	return shuffle @predicates;
}

# A clause with constants, the same with some as parameters, and their values.
sub clause
{
	my ($self) = @_;
	my @parameters;

	$self->{is_clause} = 1;
	my $marked = $self->expression(pick(0, 1, 1, 2, 2));
	$marked = join ' AND ',
	  map { "$_->{name} = " . operand(@{ $_->{plain} }) }
	  @{ $self->{columns} }[ 0 .. rand 3 ]
	  if chance(0.2);

	my $generic =
	  $marked =~ s/<<(.*?)>>/chance(0.7) ? '$' . push(@parameters, $1) : $1/ger;
	return ($marked =~ s/<<|>>//gr, $generic, @parameters);
}

1;
