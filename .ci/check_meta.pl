# Checks META.json against version 1 of the PGXN specification, and against the
# control file.

use strict;
use warnings FATAL => 'all';

use JSON::PP;

sub slurp
{
	my ($path) = @_;

	open my $file, '<', $path or die "could not open $path: $!\n";
	my $text = do { local $/ = undef; <$file> };
	close $file;
	return $text;
}

my $meta = decode_json(slurp('META.json'));
my ($version) = slurp('ddb.control') =~ /^default_version = '(.*)'/m;
my $extension = $meta->{provides}{ddb};
my @faults;

push @faults, map { "$_ is missing" }
  grep { !$meta->{$_} } qw(name abstract version maintainer license meta-spec);
push @faults, map { "version $_ is not $version.N" }
  grep { !/^\Q$version\E\.\d+$/ } $meta->{version}, $extension->{version};
push @faults, map { "$_ does not exist" }
  grep { !-f } @{$extension}{qw(file docfile)};

die map { "META.json: $_\n" } @faults if @faults;
