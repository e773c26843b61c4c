# shellcheck shell=bash disable=SC2034
#
# What the formatters and the linters work on.

sources() {
	find .ci packaging src test -path test/log -prune -o -type f -name "$1" -print | sort
}

mapfile -t c_sources < <(sources '*.[ch]')
mapfile -t perl_sources < <(sources '*.p[lm]')
mapfile -t python_sources < <(sources '*.py')
mapfile -t shell_sources < <(sources '*.sh' && sources '*' | xargs grep -lx '#!/bin/bash')

set_c_flags() {
	c_flags=(-D_GNU_SOURCE -Isrc -idirafter .build
		-isystem "$("$PG_CONFIG" --includedir-server)" -isystem "$("$PG_CONFIG" --includedir)")
}
