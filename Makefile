CONDA := $(CURDIR)/.conda
BUILD_TYPE ?= Release
export PATH := $(CONDA)/bin:$(PATH)
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

.PHONY: core
core:
	cmake -S native -B build/native -G Ninja -DCMAKE_BUILD_TYPE=$(BUILD_TYPE) -DCMAKE_CXX_COMPILER=g++ \
	  -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_PREFIX_PATH=$(realpath $(CONDA)) --log-level=WARNING
	cmake --build build/native --target ovbridge_native -j2
	mkdir -p python/ovbridge/lib
	install build/native/libovbridge_native.so python/ovbridge/lib/
