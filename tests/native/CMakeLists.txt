# The native tests and the fuzzers, built with clang and its sanitizers. docs/development.md says how to run them.
cmake_minimum_required(VERSION 3.25)
project(ovbridge_native_tests LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_BUILD_RPATH $ENV{CMAKE_PREFIX_PATH}/lib)

set(OVB_CORE_BUILD "" CACHE PATH "An ordinary build of the core, which supplies the files that are not instrumented")
option(OVB_INSTRUMENT_ALL "Instrument the whole core, with line numbers, which takes ten times as long" OFF)
if(OVB_INSTRUMENT_ALL)
  add_compile_options(-gline-tables-only)
endif()

cmake_path(SET native NORMALIZE ${PROJECT_SOURCE_DIR}/../../native)
include(${native}/cmake/dependencies.cmake)

set(ignored ${PROJECT_SOURCE_DIR}/ignored.txt)
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS RELATIVE ${native} ${native}/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "^(run|tap)/")

set_source_files_properties(host.cpp PROPERTIES COMPILE_DEFINITIONS OVB_LIBRARY_FOLDER="${CMAKE_BUILD_RPATH}")

# The core as a library, in which the files that match a pattern are compiled again with the flags that follow.
function(add_core name pattern)
  add_library(${name} OBJECT host.cpp)
  foreach(source ${core_sources})
    if(OVB_INSTRUMENT_ALL OR source MATCHES "${pattern}")
      target_sources(${name} PRIVATE ${native}/${source})
    else()
      target_link_libraries(${name} INTERFACE ${OVB_CORE_BUILD}/CMakeFiles/ovbridge_native.dir/${source}.o)
    endif()
  endforeach()
  target_include_directories(${name} PUBLIC . ${native} ${native}/include)
  target_include_directories(${name} SYSTEM PUBLIC ${XXHASH_INCLUDE})
  target_compile_definitions(${name} PUBLIC OVB_VERSION="test" _GLIBCXX_ASSERTIONS)
  target_compile_options(${name} PUBLIC -fno-sanitize-recover=all -fsanitize-ignorelist=${ignored}
                         -fsanitize-coverage-ignorelist=${ignored} -Wno-unused-command-line-argument ${ARGN})
  target_link_options(${name} PUBLIC ${ARGN} LINKER:--allow-shlib-undefined)
  target_link_libraries(${name} PUBLIC nlohmann_json::nlohmann_json pugixml::pugixml ${XXHASH_LIBRARY} ${CMAKE_DL_LIBS})
  target_precompile_headers(${name} PRIVATE <algorithm> <filesystem> <fstream> <functional> <map> <mutex> <set> <span>
                            <sstream> <thread> <variant> <nlohmann/json.hpp>)
endfunction()

# What reads input or lends memory to OpenVINO.
set(readers abi/documents base/options base/tensor graph/size runtime/blob runtime/cache runtime/loaded_model
    runtime/packing runtime/request trace/memory trace/recorder trace/view_steps write/container write/draft
    write/ir_files write/notes write/onnx/files write/onnx/wire)
list(JOIN readers | readers)
add_core(core_address "^(${readers})" -fsanitize=address,undefined,fuzzer-no-link)
# What threads share.
add_core(core_thread "^(base/log|function/(attempt|function)|plan/(plan|report)|runtime/(model|request))\\.cpp"
         -fsanitize=thread)
target_compile_definitions(core_thread PRIVATE OVB_THREAD_SANITIZER)

foreach(kind address thread)
  add_executable(test-${kind} test_abi.cpp)
  target_link_libraries(test-${kind} PRIVATE core_${kind})
  target_precompile_headers(test-${kind} REUSE_FROM core_${kind})
endforeach()

file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_executable(fuzz ${fuzz_sources} ${native}/run/array.cpp ${native}/run/npy.cpp)
target_link_libraries(fuzz PRIVATE core_address)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
target_precompile_headers(fuzz REUSE_FROM core_address)
