BUILD_ENV := $(CURDIR)/.deps/build
TEST_ENV := $(CURDIR)/.deps/test
PYTHON := $(TEST_ENV)/bin/python
WITH_TOOLS := PATH="$(BUILD_ENV)/bin:$$PATH"
CONFIGURE := $(WITH_TOOLS) cmake -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$(BUILD_ENV)"
PREFIX ?= /usr/local
C_FILES = $(shell find include src tests -name '*.[ch]')

.PHONY: all sanitized run test test-sanitized test-threads test-packages fuzz package install lint bench clean

all: build/build.ninja .deps/web.done
	@$(WITH_TOOLS) ninja -C build

sanitized: build/sanitized/build.ninja .deps/web.done
	@$(WITH_TOOLS) ninja -C build/sanitized

run: all
	@echo; cat examples/first-query.sql; echo
	@build/pharos query --datasets examples "$$(cat examples/first-query.sql)"
	@echo; exec build/pharos serve --datasets examples

# ARGS go to pytest, as in: make test ARGS="-n 2 -k zarr"
test: all .deps/test.done .deps/azurite.done
	@$(call run_tests,build)

# Freed memory is held back for a shorter while, which spares a quarter of the time.
test-sanitized: export ASAN_OPTIONS ?= quarantine_size_mb=32
test-sanitized: sanitized .deps/test.done .deps/azurite.done
	@$(call run_tests,build/sanitized)

run_tests = $(WITH_TOOLS) ctest --test-dir $(1) --output-on-failure && \
	PATH="$(BUILD_ENV)/bin:$$PATH:$(TEST_ENV)/bin" PHAROS_BINARY="$(CURDIR)/$(1)/pharos" \
	"$(PYTHON)" -m pytest $(ARGS)

# A short load run under ThreadSanitizer, which cannot see the locks inside libraries.
test-threads: build/threads/build.ninja .deps/web.done .deps/test.done
	@$(WITH_TOOLS) ninja -C build/threads pharos
	@PHAROS_BINARY="$(CURDIR)/build/threads/pharos" \
		TSAN_OPTIONS="ignore_noninstrumented_modules=1 suppressions=$(CURDIR)/tests/threads.supp" \
		"$(PYTHON)" -m bench load.mixed_clients

# As in: make fuzz ARGS="hdf5 --seconds 600". Without ARGS, a short seeded pass over every target.
fuzz: all build/fuzz/build.ninja .deps/test.done
	@$(WITH_TOOLS) ninja -C build/fuzz fuzzer pharos
	@"$(PYTHON)" tests/fuzz/run.py $(ARGS)

lint: build/build.ninja .deps/web.done .deps/test.done
	@scripts/setup lint
	@$(WITH_TOOLS) ninja -C build build.ninja
	@echo clang-format; clang-format --dry-run --Werror $(C_FILES)
	@echo clang-tidy; printf '%s\n' $(filter %.c,$(C_FILES)) | \
		xargs -n 1 -P $$(nproc) clang-tidy --quiet -p build --extra-arg=-fno-caret-diagnostics
	"$(PYTHON)" -m ruff check
	"$(PYTHON)" -m ruff format --check
	"$(PYTHON)" -m mypy
	cd web && $(WITH_TOOLS) npx prettier --check src test && $(WITH_TOOLS) npx tsc

# As in: make bench ARGS="grids.daily_mean --pharos-only". See ARGS=--help.
bench: all .deps/test.done
	@"$(PYTHON)" -m bench $(ARGS)

install: all
	@$(WITH_TOOLS) cmake --install build --strip --prefix "$(PREFIX)"

package: all
	@$(WITH_TOOLS) python3 packaging/backend.py build

# Installs the last commit in each way, outside the checkout.
test-packages: .deps/test.done
	@"$(PYTHON)" -m pytest tests/packages.py $(ARGS)

clean:
	rm -rf build

build/build.ninja: | .deps/build.done
	@$(CONFIGURE) -B build $(CMAKE_OPTIONS)

build/sanitized/build.ninja: | .deps/build.done
	@$(CONFIGURE) -B build/sanitized -DSANITIZE=address,undefined

build/threads/build.ninja: | .deps/build.done
	@$(CONFIGURE) -B build/threads -DSANITIZE=thread

build/fuzz/build.ninja: | .deps/build.done
	@scripts/setup fuzz
	@$(CONFIGURE) -B build/fuzz -DSANITIZE=address,undefined -DFUZZ=ON -DCMAKE_C_COMPILER=clang

# Each stamp is a copy of its package list, so only a changed list installs again.
.deps/build.done: environment.yml cmake/duckdb-version
	@cat $^ | cmp -s - $@ || { scripts/setup build && cat $^ >$@; }

.deps/test.done: tests/environment.yml
	@cmp -s $< $@ || { scripts/setup test && cp $< $@; }

.deps/azurite.done: tests/package.json | .deps/build.done
	@cmp -s $< $@ || { scripts/setup azurite && cp $< $@; }

.deps/web.done: web/package-lock.json | .deps/build.done
	@cmp -s $< $@ || { scripts/setup web && cp $< $@; }
