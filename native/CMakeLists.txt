cmake_minimum_required(VERSION 3.25)
project(ovbridge VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH $ORIGIN)
# With a C runtime of its own, the core can read paths as UTF-8 whatever its host does: see base/platform.cpp.
set(CMAKE_MSVC_RUNTIME_LIBRARY "MultiThreaded$<$<CONFIG:Debug>:Debug>")

option(OVB_TAP "Build the libtorch tap, which only TorchSharp needs" OFF)
option(OVB_RUNNER "Build ovbridge-run" ON)
option(OVB_WERROR "Treat warnings as errors" OFF)

if(MSVC)
  set(OVB_WARNINGS /W3)
  add_compile_options(/utf-8 /Zc:preprocessor /bigobj)
else()
  set(OVB_WARNINGS -Wall -Wextra -Wpedantic $<$<BOOL:${OVB_WERROR}>:-Werror>)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_BUILD_TYPE MATCHES "Rel")
  # GCC 12's optimiser raises these falsely, inside std::vector, std::string and std::optional.
  list(APPEND OVB_WARNINGS -Wno-array-bounds -Wno-free-nonheap-object -Wno-maybe-uninitialized -Wno-restrict
       -Wno-stringop-overflow -Wno-stringop-overread)
endif()

include(cmake/dependencies.cmake)

set(generator ${PROJECT_SOURCE_DIR}/../bindings/generate.py)
add_custom_command(
  OUTPUT bindings/_abi.py bindings/Native.g.cs
  COMMAND Python::Interpreter ${generator} ${PROJECT_SOURCE_DIR}/include/ovbridge.h bindings
  DEPENDS ${generator} include/ovbridge.h include/ovbridge_types.h)
add_custom_target(bindings ALL DEPENDS bindings/_abi.py bindings/Native.g.cs)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
     abi/*.cpp base/*.cpp function/*.cpp graph/*.cpp lower/*.cpp plan/*.cpp precision/*.cpp report/*.cpp rewrite/*.cpp runtime/*.cpp
     trace/*.cpp train/*.cpp write/*.cpp)
if(NOT MSVC AND CMAKE_BUILD_TYPE STREQUAL Release)
  # These run once for each op or document and never loop over a tensor, so optimising them only slows the build.
  file(GLOB_RECURSE cold_sources lower/*.cpp report/*.cpp write/onnx/*.cpp)
  set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS -Og)
endif()
# A square root that may set errno is not vectorised.
set_source_files_properties(train/update.cpp PROPERTIES COMPILE_OPTIONS
                            "$<$<NOT:$<CXX_COMPILER_ID:MSVC>>:-O3;-fno-math-errno;-fno-trapping-math>")
add_library(ovbridge_native SHARED ${core_sources})
target_include_directories(ovbridge_native PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE .)
target_include_directories(ovbridge_native SYSTEM PRIVATE ${XXHASH_INCLUDE})
target_compile_definitions(ovbridge_native PRIVATE OVB_VERSION="${PROJECT_VERSION}")
target_compile_options(ovbridge_native PRIVATE ${OVB_WARNINGS})
target_link_libraries(ovbridge_native
                      PRIVATE nlohmann_json::nlohmann_json pugixml::pugixml ${XXHASH_LIBRARY} ${CMAKE_DL_LIBS})
if(LINUX)
  target_link_options(ovbridge_native PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
  target_link_options(ovbridge_native PRIVATE LINKER:-z,nodelete) # libtorch calls into it: see runtime/marks.h.
  # A linker with a sysroot, as conda's has, does not follow the core's run path to the libraries that it needs.
  target_link_options(ovbridge_native INTERFACE LINKER:--allow-shlib-undefined)
endif()

if(OVB_RUNNER)
  add_subdirectory(run)
endif()
if(OVB_TAP)
  add_subdirectory(tap)
endif()
include(cmake/install.cmake)
