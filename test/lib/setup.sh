# shellcheck shell=bash
#
# Set-up shared by the tests, the demo, the benchmark and CI.  Source it from
# the top of the tree.  PG_CONFIG chooses the server; the default is the one on
# PATH, or else the distribution's.

OLDEST_SERVER=15
NEWEST_SERVER=18

die() {
	echo "error: $*" >&2
	exit 1
}

is_root() {
	[ "$(id -u)" = 0 ]
}

apt_get() {
	local sudo=()

	if ! is_root; then
		command -v sudo >/dev/null || die "run this as root first: apt-get $*"
		sudo=(sudo)
	fi
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" >/dev/null
}

update_package_lists() {
	[ -n "${lists_updated:-}" ] || apt_get update
	lists_updated=yes
}

# Other systems are left to provide the same programs in their own way.
need_packages() {
	local package missing=()

	command -v dpkg-query >/dev/null || return 0
	for package; do
		[ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
			missing+=("$package")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	echo "Installing missing packages: ${missing[*]}"
	update_package_lists
	apt_get install -y --no-install-recommends "${missing[@]}"
}

# The major version that a pg_config belongs to; nothing if it does not run.
server_version() {
	"$1" --version 2>/dev/null | sed -E 's/^PostgreSQL ([0-9]+).*/\1/' || true
}

is_supported() {
	[ "${1:-0}" -ge $OLDEST_SERVER ] && [ "$1" -le $NEWEST_SERVER ]
}

# The newest supported version that is installed from packages, or that can be.
packaged_version() {
	local version

	for version in $(seq $NEWEST_SERVER -1 $OLDEST_SERVER); do
		[ -x "/usr/lib/postgresql/$version/bin/postgres" ] && echo "$version" && return
	done
	update_package_lists
	for version in $(seq $NEWEST_SERVER -1 $OLDEST_SERVER); do
		[ -n "$(apt-cache madison "postgresql-$version")" ] && echo "$version" && return
	done
	die "this distribution has no PostgreSQL $OLDEST_SERVER to $NEWEST_SERVER; install one and set PG_CONFIG"
}

need_packaged_server() {
	local version

	command -v apt-get >/dev/null ||
		die "install PostgreSQL $OLDEST_SERVER to $NEWEST_SERVER with its headers, and set PG_CONFIG"
	version=$(packaged_version) || exit
	need_packages "postgresql-$version" "postgresql-server-dev-$version" libpq-dev libkrb5-dev
	packaged_pg_config=/usr/lib/postgresql/$version/bin/pg_config
}

is_usable_server() {
	is_supported "$(server_version "$1")" &&
		[ -x "$("$1" --bindir)/postgres" ] &&
		[ -f "$("$1" --includedir-server)/postgres.h" ] &&
		[ -f "$("$1" --includedir)/libpq-fe.h" ]
}

# Sets PG_CONFIG.
need_server() {
	need_packages make gcc libc6-dev
	if [ -z "${PG_CONFIG:-}" ] && ! is_usable_server pg_config; then
		need_packaged_server
		PG_CONFIG=$packaged_pg_config
	fi
	export PG_CONFIG=${PG_CONFIG:-pg_config}
	is_usable_server "$PG_CONFIG" ||
		die "$PG_CONFIG does not belong to a PostgreSQL $OLDEST_SERVER to $NEWEST_SERVER server with its headers"
}

# Sets PERL5LIB.  Some builds leave out PostgreSQL::Test, but any version of it
# drives any server.
need_test_modules() {
	local modules

	need_packages perl libipc-run-perl
	modules=$(dirname "$("$PG_CONFIG" --pgxs)")/../test/perl
	if [ ! -d "$modules" ]; then
		need_packaged_server
		modules=$(dirname "$("$packaged_pg_config" --pgxs)")/../test/perl
	fi
	export PERL5LIB=$work/test/lib:$modules${PERL5LIB:+:$PERL5LIB}
}

# The server refuses to run as root.
unprivileged() {
	if is_root; then
		HOME=$work setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"
	else
		"$@"
	fi
}

remove_work_directory() {
	local pidfile

	trap '' INT TERM HUP
	find "$work" -name postmaster.pid | while read -r pidfile; do
		(cd / && unprivileged pg_ctl -s -m immediate -D "${pidfile%/*}" stop) || true
	done
	rm -rf "$work"
}

# Sets "work" to a directory that goes away on exit, with any server in it.
make_work_directory() {
	umask 022
	work=$(mktemp -d "${TMPDIR:-/tmp}/ddb.XXXXXX")
	trap remove_work_directory EXIT
	trap 'exit 130' INT TERM HUP
}

quiet_make() {
	MAKEFLAGS='' make -s -j"$(nproc)" PG_CONFIG="$PG_CONFIG" "$@"
}

# A server from conda ignores its own location.  Its paths are instead followed
# by spare bytes, for conda to rewrite them at installation; do the same.
relocate_conda_server() {
	ROOT=$1 LIB=$("$PG_CONFIG" --pkglibdir) SHARE=$("$PG_CONFIG" --sharedir) perl -0777 -pi -e \
		'my $n = length $ENV{ROOT}; s/(\Q$ENV{LIB}\E|\Q$ENV{SHARE}\E)\0{$n}(?=\0)/$ENV{ROOT}$1/g' "$2"
}

# Makes a private copy of the server under $work/install, and puts it first on
# PATH.  A server finds its files relative to its own executable, so the
# programs are copied and the rest can be links.
copy_server() {
	local root=$work/install bin directory

	bin=$("$PG_CONFIG" --bindir)
	for directory in "$bin" "$("$PG_CONFIG" --pkglibdir)" "$("$PG_CONFIG" --sharedir)"; do
		mkdir -p "$root$directory"
		cp -Rs "$directory/." "$root$directory"
	done
	cp --remove-destination "$bin"/{postgres,initdb,pg_ctl} "$root$bin"
	[ ! -d "$bin/../conda-meta" ] || relocate_conda_server "$root" "$root$bin/postgres"
	PATH=$root$bin:$PATH
}

# Builds ddb, and installs it in such a copy.
stage() {
	echo "Building for $("$PG_CONFIG" --version)"
	copy_server
	quiet_make install DESTDIR="$work/install"
}

release_version() {
	sed -nE 's/^  "version": "(.*)",$/\1/p' META.json
}

# The checkout may be closed to the servers' user, so the work goes on in a copy.
enter_work_directory() {
	cp -R "$@" "$work"
	if is_root; then
		chown -hR nobody "$work"
	fi
	cd "$work" || exit
}

# What PostgreSQL::Test expects from a Makefile.  Ports are reserved in one
# place for each user, so that several runs can go on at once.
export_test_environment() {
	PG_REGRESS=$(dirname "$("$PG_CONFIG" --pgxs)")/../test/regress/pg_regress
	PG_TEST_PORT_DIR=${TMPDIR:-/tmp}/ddb-ports.$(unprivileged id -u)
	export PG_REGRESS PG_TEST_PORT_DIR
	export TESTDIR=$work TESTDATADIR=$work/tmp_check TESTLOGDIR=$work/tmp_check/log
	export PG_TEST_TIMEOUT_DEFAULT=${PG_TEST_TIMEOUT_DEFAULT:-60}
}
