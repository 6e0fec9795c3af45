# Each target installs what it needs, and says so. A plain CMake build installs nothing.

PYTHON ?= python3
JOBS ?= $(shell nproc)
BIN := .venv/bin
# A process for each core. The threads of the frameworks would only spin against each other.
PYTEST = OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses $(shell echo $$(($(JOBS) < 4 ? $(JOBS) : 4))) --dist loadfile
# One name for the compiler in every build, so that they share the cache of ccache.
export CXX
CXX_FILES = $(shell find include src c cli python tests examples bench fuzz -name '*.cpp' -o -name '*.c' -o -name '*.h')

.PHONY: build demo test test-installs test-old-system test-sanitized test-posix test-threads test-arm64 compile-macos fuzz lint format bench wheel clean build-tests package

build:
	@[ -e build/anyweights ] || echo "The first build takes about $$((1 + 7 / $(JOBS))) minutes on $(JOBS) cores."
	@scripts/install-packages build
	cmake -S . -B build --log-level=WARNING $(if $(wildcard build/CMakeCache.txt),,-G Ninja)
	cmake --build build --parallel $(JOBS) --target anyweights_cli

demo: build
	@examples/demo build/anyweights

build-tests: build
	@scripts/install-packages test
	cmake -S . -B build --log-level=WARNING -DANYWEIGHTS_TESTS=ON
	cmake --build build --parallel $(JOBS)

# Its build folder lies as deep as the other, so that ccache serves both.
package: build .venv/test.installed
	$(BIN)/pip install --quiet --no-build-isolation --no-deps --config-settings build-dir=build-python .

# The wheel for 3.12 is on the stable ABI, and serves every later Python.
PYTHONS ?= 3.12 3.11 3.10
wheel:
	scripts/build-wheels $(PYTHONS)

test: build-tests package
	@scripts/install-llama-cpp
	@scripts/install-programs
	ctest --test-dir build --parallel $(JOBS) --output-on-failure --no-tests=error
	$(PYTEST)

test-installs: wheel
	PYTHON=$(PYTHON) scripts/test-installs

test-old-system: wheel
	@scripts/install-packages old-system
	scripts/test-installs --debootstrap

# A sanitizer's report must not pass for an exit status that a test expects.
SANITIZED = ASAN_OPTIONS=exitcode=99 UBSAN_OPTIONS=exitcode=99:print_stacktrace=1 \
  ANYWEIGHTS_PROGRAM="$(CURDIR)/build-sanitized/anyweights"
COMMAND_LINE_TESTS = $(addprefix tests/python/,cli into llm writing safety/test_replacing.py safety/test_as_people_save.py)
# These spend their time in other programs, or on real models.
COMMAND_LINE_TESTS += $(addprefix --ignore=tests/python/llm/test_,calibrate.py embedders.py)

# As a position-independent program, it would spend half of each short run on its relocations.
test-sanitized: build-tests package
	@scripts/install-llama-cpp
	cmake -S . -B build-sanitized -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Debug \
	  -DCMAKE_CXX_FLAGS_DEBUG=-g1 -DCMAKE_EXE_LINKER_FLAGS=-no-pie -DANYWEIGHTS_TESTS=ON -DANYWEIGHTS_SANITIZE=ON
	cmake --build build-sanitized --parallel $(JOBS) --target anyweights_tests anyweights_cli
	ctest --test-dir build-sanitized --parallel $(JOBS) --output-on-failure --no-tests=error
	$(SANITIZED) $(PYTEST) $(COMMAND_LINE_TESTS)

# Only one unit differs from the usual build, so ccache has the rest.
test-posix: build-tests package
	cmake -S . -B build-posix -G Ninja --log-level=WARNING -DANYWEIGHTS_TESTS=ON -DANYWEIGHTS_POSIX=ON
	cmake --build build-posix --parallel $(JOBS)
	! nm --dynamic build-posix/anyweights | grep -E 'fallocate|sched_getaffinity|copy_file_range|linkat'
	ctest --test-dir build-posix --parallel $(JOBS) --output-on-failure --no-tests=error --exclude-regex '^Install\.'
	ANYWEIGHTS_PROGRAM="$(CURDIR)/build-posix/anyweights" $(PYTEST) $(addprefix tests/python/safety/test_,faults.py replacing.py)

test-threads:
	@scripts/install-packages build test
	cmake -S . -B build-threads -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Debug \
	  -DCMAKE_CXX_FLAGS_DEBUG="-g1 -fsanitize=thread" -DANYWEIGHTS_TESTS=ON
	cmake --build build-threads --parallel $(JOBS) --target anyweights_tests
	cd tests/fixtures && setarch -R ../../build-threads/tests/cpp/anyweights_tests --gtest_filter='-Fixtures.*:Fuzzers.*'

test-arm64:
	@scripts/install-packages build test arm64
	JOBS=$(JOBS) scripts/test-arm64

compile-macos: .venv/macos.installed
	@scripts/install-toolchain build
	$(BIN)/python scripts/compile_for_macos.py .toolchain/build

fuzz:
	@scripts/install-packages build fuzz
	CXX=clang++-22 cmake -S fuzz -B build-fuzz -G Ninja --log-level=WARNING -DANYWEIGHTS_STRICT=OFF
	cmake --build build-fuzz --parallel $(JOBS)
	$(PYTHON) fuzz/campaign.py $(FUZZ_FLAGS)

lint: build-tests package .venv/lint.installed
	@scripts/install-packages lint
	@clang-format-22 --dry-run --Werror $(CXX_FILES)
	@# This lists each source by itself, so clang-tidy also sees one that leans on its folder's unit.
	@# A release build has a flag that only g++ knows.
	@cmake -S . -B build-lint -G Ninja --log-level=ERROR -DCMAKE_BUILD_TYPE=Debug -DANYWEIGHTS_UNITY=OFF -DANYWEIGHTS_TESTS=ON \
	  -DANYWEIGHTS_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" >/dev/null
	@$(BIN)/python scripts/tidy.py $(filter %.cpp,$(CXX_FILES))
	@# clang refuses some uses of AVX that g++ takes, and only when it generates code.
	@grep -l gnu::target src/kernels/*.cpp | xargs -n 1 -P $(JOBS) \
	  clang++-22 -std=c++20 -Iinclude -Isrc -Wno-psabi -S -emit-llvm -o /dev/null
	$(BIN)/python scripts/check_layers.py
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

format: .venv/lint.installed
	@scripts/install-packages lint
	@clang-format-22 -i $(CXX_FILES)
	$(BIN)/ruff format

bench: package .venv/bench.installed
	@scripts/install-packages bench
	@scripts/install-llama-cpp --with-converter
	@scripts/install-programs
	cmake --build build --target anyweights_kernels
	$(BIN)/python -m bench $(BENCH_FLAGS)

clean:
	rm -rf build build-* dist

$(BIN)/python:
	@scripts/install-packages test
	$(PYTHON) -m venv .venv

.venv/%.installed: requirements/%.txt | $(BIN)/python
	@echo "Installing $< into .venv/"
	$(BIN)/pip install --quiet --requirement $<
	@touch $@
