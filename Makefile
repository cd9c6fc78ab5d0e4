BUILD_ENV := $(CURDIR)/.deps/build
TEST_ENV := $(CURDIR)/.deps/test
PYTHON := $(TEST_ENV)/bin/python
WITH_TOOLS := PATH="$(BUILD_ENV)/bin:$$PATH"

C_FILES = $(shell find src tests bench -name '*.[ch]')

.PHONY: all sanitized test lint bench clean

all: build/build.ninja
	@$(WITH_TOOLS) ninja -C build

sanitized: build/sanitized/build.ninja
	@$(WITH_TOOLS) ninja -C build/sanitized

test: all .deps/test.done
	$(WITH_TOOLS) ctest --test-dir build --output-on-failure
	$(PYTHON) -m pytest

lint: build/build.ninja .deps/test.done
	@$(WITH_TOOLS) ninja -C build build.ninja
	@echo clang-format; clang-format --dry-run --Werror $(C_FILES)
	@echo clang-tidy; printf '%s\n' $(filter %.c,$(C_FILES)) | \
		xargs -n 1 -P $$(nproc) clang-tidy --quiet -p build --extra-arg=-fno-caret-diagnostics
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

# For instance: make bench ARGS="grids.daily_mean --pharos-only". See ARGS=--help.
bench: all .deps/test.done
	@$(PYTHON) -m bench $(ARGS)

clean:
	rm -rf build

build/build.ninja: | .deps/build.done
	$(WITH_TOOLS) cmake -B build -G Ninja -DCMAKE_PREFIX_PATH="$(BUILD_ENV)"

build/sanitized/build.ninja: | .deps/build.done
	$(WITH_TOOLS) cmake -B build/sanitized -G Ninja -DCMAKE_PREFIX_PATH="$(BUILD_ENV)" -DSANITIZE=address,undefined

# Each stamp is a copy of its package list, so only a changed list installs again.
.deps/build.done: environment.yml
	@cmp -s $< $@ || { scripts/setup build && cp $< $@; }

.deps/test.done: tests/environment.yml
	@cmp -s $< $@ || { scripts/setup test && cp $< $@; }
