CONDA := $(CURDIR)/.conda
BUILD_TYPE ?= Release
export PATH := $(CONDA)/bin:$(PATH)
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

CONFIGURE = cmake -S native -B build/native -G Ninja -DCMAKE_BUILD_TYPE=$(BUILD_TYPE) -DCMAKE_CXX_COMPILER=g++ \
  -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_PREFIX_PATH=$(realpath $(CONDA)) --log-level=WARNING

.PHONY: core tap
core:
	$(CONFIGURE)
	cmake --build build/native --target bindings ovbridge_native -j2
	cmake --install build/native --prefix python --component core > /dev/null

tap:
	$(CONFIGURE) -DOVB_TAP=ON
	cmake --build build/native -j2
	cmake --install build/native --prefix python --component core > /dev/null
