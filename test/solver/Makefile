# The solver and the allocator with an SQL face, for solver.pl.  It is never installed.

MODULE_big = ddb_solver
SOLVER = ../../src/predicate
ADVISOR = ../../src/advisor
OBJS = probe.o allocation_probe.o allocation.o $(notdir $(patsubst %.c,%.o,$(wildcard $(SOLVER)/*.c)))
EXTRA_CLEAN = .build

PG_CPPFLAGS = -I../../src -idirafter .build
override with_llvm = no
vpath %.c $(SOLVER) $(ADVISOR)

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# A server built elsewhere may name a compiler, warnings and a header that are
# not here.
ifeq ($(shell command -v $(firstword $(CC))),)
CC = cc
endif
override CFLAGS := $(filter-out -Wmissing-variable-declarations,$(CFLAGS))

$(OBJS): $(wildcard $(SOLVER)/*.h) $(ADVISOR)/allocation.h .build/xlocale.h

.build/xlocale.h:
	@mkdir -p .build && touch $@
