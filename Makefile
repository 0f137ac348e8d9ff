# docs/development.md describes the targets.
SHELL := bash
CONDA := $(CURDIR)/.conda
BUILD_TYPE ?= Release
JOBS ?= $(shell nproc)

export DOTNET_ROOT := $(CONDA)/lib/dotnet
export PATH := $(CONDA)/bin:$(DOTNET_ROOT):$(PATH)
export PYTHONPATH := $(CURDIR)/python
export CMAKE_PREFIX_PATH = $(realpath $(CONDA))
export CMAKE_CXX_COMPILER_LAUNCHER := ccache
export CMAKE_GENERATOR := Ninja
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export CXX := g++
export CCACHE_BASEDIR := $(CURDIR)/native:$(CURDIR)/build
export CCACHE_NOHASHDIR := 1
export DOTNET_CLI_TELEMETRY_OPTOUT := 1
export DOTNET_NOLOGO := 1

CONFIGURE := cmake -S native -B build/native -DCMAKE_BUILD_TYPE=$(BUILD_TYPE) -DOVB_WERROR=ON --log-level=WARNING
CLANG_FLAGS = --driver-mode=g++ --target=$$(g++ -dumpmachine) --gcc-toolchain=$(CMAKE_PREFIX_PATH) \
	--sysroot=$$(g++ -print-sysroot)
FUZZ_SECONDS ?= 60
DOTNET_FLAGS := --configuration Release --disable-build-servers --verbosity quiet
DIGITS_DATA = "$$(python -c 'import importlib.resources as r; print(r.files("sklearn.datasets.data"))')/digits.csv.gz"
DIGITS_CSHARP := dotnet samples/csharp/bin/Release/net10.0/Digits.dll
DIGITS_PYTHON := python samples/python/digits.py

.PHONY: build environment core tap runner sanitizers fuzz test test-slow lint format conformance demo dist bench clean
.NOTPARALLEL:

build: tap runner
	dotnet build OvBridge.slnx $(DOTNET_FLAGS)

environment:
	@tools/environment.sh

core: environment
	$(CONFIGURE)
	cmake --build build/native --target bindings ovbridge_native
	cmake --install build/native --prefix python --component core > /dev/null
	python tools/register_checkout.py

tap: core
	$(CONFIGURE) -DOVB_TAP=ON
	cmake --build build/native --target tap_bindings ovbridge_tap

runner: core
	cmake --build build/native --target ovbridge-run

sanitizers: core
	CXX=clang-21 cmake -S tests/native -B build/sanitizers -DCMAKE_CXX_FLAGS="$(CLANG_FLAGS)" \
		-DCMAKE_CXX_COMPILER_LAUNCHER= -DOVB_CORE_BUILD=$(CURDIR)/build/native \
		-DOVB_INSTRUMENT_ALL=$(if $(ALL),ON,OFF) --log-level=WARNING
	cmake --build build/sanitizers

test test-slow fuzz lint format: environment
	@python tools/check.py $@ --jobs $(JOBS) --fuzz-seconds $(FUZZ_SECONDS)

conformance: core
	cd tests/python && python -m conformance --dtype all --page ../../docs/operators.md

demo: tap
	dotnet build samples/csharp $(DOTNET_FLAGS)
	@rm -rf build/demo && mkdir build/demo
	@$(DIGITS_CSHARP) train $(DIGITS_DATA) build/demo/from_csharp.xml
	@$(DIGITS_PYTHON) run build/demo/from_csharp.xml
	@$(DIGITS_PYTHON) train build/demo/from_python.xml
	@$(DIGITS_CSHARP) run $(DIGITS_DATA) build/demo/from_python.xml

dist: tap runner
	python tools/package.py $(BUILD_TYPE)

bench: tap runner
	dotnet build benchmarks/csharp $(DOTNET_FLAGS)
	python benchmarks/run.py $(CASES) $(if $(PEER),--peer "$(PEER)") $(if $(MODELS),--models "$(MODELS)") \
	  $(if $(CHART),--chart "$(CHART)")

clean:
	rm -rf build dist python/ovbridge/lib python/ovbridge/_abi.py python/*.dist-info {dotnet/*,tests/*,tests/dotnet/*,samples/*,*/csharp}/{bin,obj}
