# A front end for CMake. `make help` lists the targets.

# Set these on the command line. Their names are too common to take from the environment.
BUILD = build
JOBS = $(shell nproc)
PRESET = test
CMAKE_ARGS =
ARGS =

MAKEFLAGS += --no-print-directory
# The targets share build directories and the package manager. Each target runs its own jobs.
.NOTPARALLEL:
.PHONY: all help demo test test-asan test-tsan test-aarch64 test-kernels fuzz simulate soak
.PHONY: coverage bench docs package install lint format clean

# $(call configure,PRESET,DIRECTORY) and $(call compile,DIRECTORY). `compile` resets MAKEFLAGS,
# because the nested make cannot reach this make's job server.
configure = tools/configure $(1) $(2) $(CMAKE_ARGS)
compile = MAKEFLAGS=--no-print-directory cmake --build $(1) --parallel $(JOBS)
ctest = ctest --test-dir $(1) --parallel $(JOBS) --output-on-failure --no-tests=error $(ARGS)
scenarios = $(basename $(notdir $(wildcard tests/sim/*_faults_test.c)))

all: ## Build the libraries, examples and gyre-bench, optimised; installs no packages
	@tools/check-toolchain
	@$(call configure,default,$(BUILD))
	@$(call compile,$(BUILD))

help: ## List the targets
	@sed -n 's/^\([a-z0-9 -]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "%-13s %s\n", $$1, $$2 }'

demo: ## Install missing packages, build, and run the demo
	@tools/install-packages build optional
	@$(MAKE) all
	$(BUILD)/examples/demo $(ARGS)

test: ## Install missing packages, build, and run the tests; ARGS go to ctest
	@tools/install-packages test
	@$(call configure,$(PRESET),$(BUILD))
	@$(call compile,$(BUILD))
	$(call ctest,$(BUILD))

test-asan: ## Run the tests under AddressSanitizer and UndefinedBehaviorSanitizer
test-tsan: ## Run the tests under ThreadSanitizer
test-asan test-tsan: test-%:
	@tools/install-packages test
	@$(call configure,$*,$(BUILD)/$*)
	@$(call compile,$(BUILD)/$*)
	$(call ctest,$(BUILD)/$*) --label-exclude unsanitized

fuzz: ## Run each libFuzzer target for 20 s; ARGS go to tests/fuzz/run.py
	@tools/install-packages test
	@$(call configure,fuzz,$(BUILD)/fuzz)
	@$(call compile,$(BUILD)/fuzz) --target gyre_libraries
	python3 -B tests/fuzz/run.py $(BUILD)/fuzz $(ARGS)

test-aarch64: ## Cross-compile, and run the C tests under qemu-system; ARGS go to ctest
	@GYRE_BUILD_DIR=$(BUILD) GYRE_JOBS=$(JOBS) tools/test-aarch64 $(ARGS)

test-kernels: ## Run the I/O tests on Linux 6.1 and 6.12 under qemu; ARGS go to tools/test-kernels
	@GYRE_BUILD_DIR=$(BUILD) GYRE_JOBS=$(JOBS) tools/test-kernels $(ARGS)

simulate: SEEDS = 1-20000
simulate: ## Run every simulator scenario with fault injection, for SEEDS=FIRST-LAST
	@tools/install-packages test
	@$(call configure,$(PRESET),$(BUILD))
	@$(call compile,$(BUILD)) --target $(scenarios:%=sim_%)
	for scenario in $(scenarios); do \
		GYRE_SEED='$(SEEDS)' $(BUILD)/tests/sim/$$scenario || exit; \
	done

soak: ## Run mixed traffic on loopback, and check for leaks; ARGS go to tools/soak
	@GYRE_BUILD_DIR=$(BUILD) GYRE_JOBS=$(JOBS) tools/soak $(ARGS)

coverage: ## Measure the line coverage of src/; ARGS go to tools/coverage
	@GYRE_BUILD_DIR=$(BUILD) GYRE_JOBS=$(JOBS) tools/coverage $(ARGS)

bench: ## Benchmark gyre and other libraries; ARGS go to bench/run
	@tools/install-packages build optional python3
	@$(MAKE) all
	GYRE_BUILD_DIR=$(abspath $(BUILD)) bench/run $(ARGS)

docs: ## Build the API reference from the headers, into build/docs/html
	@GYRE_BUILD_DIR=$(BUILD) tools/build-docs

package: ## Build a .deb and a source archive, in build/package
	@GYRE_BUILD_DIR=$(BUILD) GYRE_JOBS=$(JOBS) tools/package

install: all ## Install into PREFIX, by default /usr/local
	cmake --install $(BUILD) $(if $(PREFIX),--prefix $(PREFIX))

lint: ## Run the static checks; ARGS selects some (see tools/lint)
	@tools/install-packages lint
	@GYRE_BUILD_DIR=$(BUILD) GYRE_JOBS=$(JOBS) tools/lint $(ARGS)

format: ## Format all C and C++ files
	@tools/install-packages clang-format-22
	@tools/lint reformat

clean: ## Remove the build directory
	rm -rf $(BUILD)
