EXTENSION = ddb
MODULE_big = ddb
DATA = ddb--1.0.sql
OBJS = $(patsubst %.c,%.o,$(wildcard src/*.c src/*/*.c))
EXTRA_CLEAN = .build test/log

PG_CPPFLAGS = -Isrc -I$(libpq_srcdir) -idirafter .build
SHLIB_LINK_INTERNAL = $(libpq)

# JIT has nothing to inline here, and bitcode would need the server's clang.
override with_llvm = no

# The targets that install PostgreSQL must also work before it is there.
TASKS = test torture sqlsmith load fuzz demo bench dist deb distcheck lint format
PG_CONFIG ?= pg_config
ifneq ($(filter-out $(TASKS),$(or $(MAKECMDGOALS),all)),)
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error no PGXS found: install PostgreSQL's server headers, or set PG_CONFIG)
endif
include $(PGXS)

# A server built elsewhere may name a compiler and warnings that are not here.
ifeq ($(shell command -v $(firstword $(CC))),)
CC = cc
endif
ifneq ($(shell $(CC) -Werror -Wmissing-variable-declarations -fsyntax-only -xc /dev/null 2>&1),)
override CFLAGS := $(filter-out -Wmissing-variable-declarations,$(CFLAGS))
endif

$(OBJS): $(wildcard src/*.h src/*/*.h) .build/server
endif

# Changes with PG_CONFIG, so that objects for two servers are never mixed.  The
# empty header stands in for one that glibc dropped and some servers include.
.build/server: FORCE
	@mkdir -p .build && touch .build/xlocale.h
	@$(PG_CONFIG) | cmp -s - $@ || $(PG_CONFIG) >$@

test:
	@test/run $(TESTS)

torture:
	@DDB_DURATION=$(or $(DURATION),600) DDB_SEED=$(SEED) DDB_MODE="$(MODE)" \
		test/run test/torture/$(if $(filter-out sync,$(MODE)),modes,torture).pl

sqlsmith:
	@DDB_ROUNDS=$(ROUNDS) DDB_SEED=$(SEED) test/sqlsmith/run

load:
	@DDB_FULL_LOAD=yes PROVE_FLAGS=-v test/run test/t/load.pl
	@$(MAKE) -s fuzz
	@$(MAKE) -s fuzz SANITIZE=yes

fuzz:
	@DDB_ROUNDS=$(or $(ROUNDS),100) DDB_SEED=$(or $(SEED),$$$$) PROVE_FLAGS=-v test/run test/t/fuzz.pl

dist deb:
	@packaging/$@

distcheck:
	@for package in zip git deb; do PACKAGE=$$package test/run test/t/manual.pl || exit; done

demo:
	@test/demo/run

bench:
	@test/bench/run $(SECTIONS)

lint format:
	@.ci/$@

.PHONY: FORCE $(TASKS)
