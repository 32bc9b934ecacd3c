# make         the libraries, the command line (build/epigemm) and the Python package (build/python); needs no network
# make run     a fused GEMM, checked and timed
# make test    the C tests under sanitizers, then the Python tests (ARGS go to pytest)
# make test-emulated   the GPU's tests, with the kernels run on the CPU
# make bench   the benchmark (ARGS go to `python -m bench`)
# make lint    formatters, linters and the type checker
# make fuzz    the fuzz targets, side by side, for FUZZ_SECONDS; needs clang
#
# Tests, bench and lint install what Python lacks into .venv. PYTHON=... names an interpreter to use as it is.

BUILD ?= build
JOBS ?= $(shell nproc)
PYTHON ?= $(shell test -x .venv/bin/python && echo .venv/bin/python || echo python3)
CMAKE_FLAGS ?=
FUZZ ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 900

configure = cmake -S . --log-level=WARNING $(if $(shell command -v ninja),-G Ninja) \
  $(if $(shell command -v ccache),-DCMAKE_C_COMPILER_LAUNCHER=ccache) -DEPIGEMM_STANDIN=ON $(CMAKE_FLAGS)
configure_tests = $(configure) -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG='-O1 -g' -DEPIGEMM_TESTS=ON \
  -DEPIGEMM_PYTHON=OFF
python = PYTHONPATH=$(abspath $(BUILD))/python$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON)
with_python = -DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')"
c_files = $(wildcard $(shell git ls-files --cached --others --exclude-standard '*.c' '*.h' '*.cu' '*.cuh'))
templates = $(wildcard src/emit/templates/*.c)
tidy = clang-tidy --quiet --config-file=.clang-tidy --extra-arg=-fno-caret-diagnostics

# $(call require,MODULES,GROUP) installs a dependency group of pyproject.toml unless the modules are all there.
has_modules = $(PYTHON) -c 'import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))'
ifeq ($(origin PYTHON),file)
require = $(has_modules) $(1) || { python3 -m venv .venv && .venv/bin/python -m pip install -q 'pip>=25.1' && \
  .venv/bin/python -m pip install --group $(2); }
else
require = $(has_modules) $(1) || { echo "$(PYTHON) needs these modules: $(1)"; exit 1; }
endif

.PHONY: all run test test-c test-python test-emulated bench lint lint-c lint-python lint-kernels tidy format clean
.PHONY: lint-emitted test-threads fuzz test-tools bench-tools lint-tools

all: $(BUILD)/Makefile.stamp
	@cmake --build $(BUILD) --parallel $(JOBS)

$(BUILD)/Makefile.stamp:
	@$(configure) -B $(BUILD) $(with_python)
	@touch $@

run: all
	$(BUILD)/epigemm run 'gelu(accum + bias)' a=bf16:1024x1024 b=bf16:1024x1024:T bias=bf16:1024 --check

test: test-c test-threads test-python

test-c:
	@$(configure_tests) -B $(BUILD)/sanitized -DEPIGEMM_SANITIZE=address,undefined
	@cmake --build $(BUILD)/sanitized --parallel $(JOBS)
	ctest --test-dir $(BUILD)/sanitized --parallel $(JOBS) --output-on-failure

# Older ThreadSanitizers fail under wide address randomisation, so that is turned off where it may be.
test-threads:
	@$(configure_tests) -B $(BUILD)/threads -DEPIGEMM_SANITIZE=thread -DCMAKE_C_FLAGS_DEBUG=-g
	@cmake --build $(BUILD)/threads --parallel $(JOBS) --target test_threads standin_nvrtc
	$$(setarch -R true 2>/dev/null && echo setarch -R) ctest --test-dir $(BUILD)/threads -R test_threads --output-on-failure

test-python: all test-tools
	$(python) -m pytest -n $(JOBS) --dist worksteal $(ARGS)

test-emulated: all test-tools
	$(python) -m pytest -n $(JOBS) --dist worksteal --standin $(ARGS)

# Each target keeps its corpus, log and findings in $(BUILD)/fuzz/NAME.
fuzz:
	@$(configure_tests) -B $(BUILD)/fuzz -DEPIGEMM_SANITIZE=address,undefined -DEPIGEMM_FUZZ=ON -DCMAKE_C_COMPILER=clang
	@cmake --build $(BUILD)/fuzz --parallel $(JOBS) --target $(FUZZ:%=fuzz_%)
	@printf '%s\n' $(FUZZ) | xargs -P 0 -n 1 tests/fuzz/run $(BUILD)/fuzz $(FUZZ_SECONDS)

bench: all bench-tools
	$(python) -m bench $(ARGS)

lint: lint-c lint-python lint-kernels lint-emitted

lint-c: tidy
	@clang-format --dry-run -Werror $(c_files)

tidy:
	@$(configure) -B $(BUILD)/lint -DEPIGEMM_TESTS=ON $(with_python)
	@echo clang-tidy
	@printf '%s\n' $(filter-out $(templates) examples/ship/%,$(filter %.c,$(c_files))) | \
	  xargs -P $(JOBS) -n 4 $(tidy) -p $(BUILD)/lint
	@$(tidy) $(templates) -- -std=c11 -D_GNU_SOURCE -Iinclude -Isrc

# An emitted project, which joins many files into one, and the example that uses it. PyTorch brings a cuda.h.
lint-emitted: all test-tools
	@rm -rf $(BUILD)/ship && mkdir $(BUILD)/ship
	@EPIGEMM_NVRTC=$(abspath $(BUILD))/tests/standin/libstandin_nvrtc.so $(MAKE) -s -C $(BUILD)/ship \
	  -f $(abspath examples/ship/Makefile) EPIGEMM=$(abspath $(BUILD))/epigemm layer.c
	$(tidy) --header-filter='layer\.h' --checks=-readability-duplicate-include examples/ship/main.c \
	  $(BUILD)/ship/layer.c -- -std=c11 -I$(BUILD)/ship -isystem $(or $(CUDA_HOME),/usr/local/cuda)/include \
	  -isystem "$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/nvidia/cu13/include"

lint-kernels: all test-tools
	PYTHONPATH=$(abspath $(BUILD))/python:tests/support:tests $(PYTHON) -m standin.tidy

lint-python: lint-tools
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m ruff check .
	$(PYTHON) -m mypy

format: lint-tools
	@clang-format -i $(c_files)
	$(PYTHON) -m ruff format .

test-tools:
	@$(call require,numpy ml_dtypes pytest xdist hypothesis torch transformers scikit_build_core,test)

bench-tools:
	@$(call require,numpy ml_dtypes torch matplotlib,bench)

lint-tools:
	@$(call require,numpy ml_dtypes torch matplotlib transformers ruff mypy,lint)

clean:
	rm -rf $(BUILD) dist
