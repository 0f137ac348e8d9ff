cmake_minimum_required(VERSION 3.25)
project(ovbridge VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(OVB_WARNINGS -Wall -Wextra -Wpedantic -Werror)
if(CMAKE_BUILD_TYPE MATCHES "Rel")
  # GCC 12's optimiser raises these falsely, inside std::vector, std::string and std::optional.
  list(APPEND OVB_WARNINGS -Wno-array-bounds -Wno-maybe-uninitialized -Wno-restrict -Wno-stringop-overflow
       -Wno-stringop-overread)
endif()

option(OVB_TAP "Build the libtorch tap, which only TorchSharp needs" OFF)

find_package(nlohmann_json REQUIRED)
find_package(pugixml REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)
find_library(XXHASH_LIBRARY libxxhash.a REQUIRED)

set(generator ${PROJECT_SOURCE_DIR}/../bindings/generate.py)
add_custom_command(
  OUTPUT bindings/_abi.py bindings/Native.g.cs
  COMMAND Python::Interpreter ${generator} ${PROJECT_SOURCE_DIR}/include/ovbridge.h bindings
  DEPENDS ${generator} include/ovbridge.h include/ovbridge_types.h)
add_custom_target(bindings ALL DEPENDS bindings/_abi.py bindings/Native.g.cs)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
     abi/*.cpp base/*.cpp function/*.cpp graph/*.cpp lower/*.cpp plan/*.cpp report/*.cpp rewrite/*.cpp runtime/*.cpp
     trace/*.cpp train/*.cpp write/*.cpp)
# A square root that may set errno is not vectorised.
set_source_files_properties(train/update.cpp PROPERTIES COMPILE_OPTIONS
                            "$<$<NOT:$<CXX_COMPILER_ID:MSVC>>:-O3;-fno-math-errno>")
add_library(ovbridge_native SHARED ${core_sources})
target_include_directories(ovbridge_native PUBLIC include PRIVATE .)
target_compile_definitions(ovbridge_native PRIVATE OVB_VERSION="${PROJECT_VERSION}")
target_compile_options(ovbridge_native PRIVATE ${OVB_WARNINGS})
target_link_libraries(ovbridge_native
                      PRIVATE nlohmann_json::nlohmann_json pugixml::pugixml ${XXHASH_LIBRARY} ${CMAKE_DL_LIBS})
target_link_options(ovbridge_native PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)

# conda's compiler adds its own folder to the run path, which an installed library must not keep.
function(install_relocatable target folder component)
  install(TARGETS ${target} DESTINATION ${folder} COMPONENT ${component})
  install(CODE "file(RPATH_SET FILE \"\${CMAKE_INSTALL_PREFIX}/${folder}/lib${target}.so\" NEW_RPATH $ORIGIN)"
          COMPONENT ${component})
endfunction()

# The layout is that of the Python package.
install_relocatable(ovbridge_native ovbridge/lib core)
get_target_property(pugixml_library pugixml::shared LOCATION)
install(PROGRAMS ${pugixml_library} DESTINATION ovbridge/lib RENAME libpugixml.so.1 COMPONENT core)
install(FILES ${PROJECT_BINARY_DIR}/bindings/_abi.py DESTINATION ovbridge COMPONENT core)
foreach(dependency nlohmann_json pugixml xxhash)
  install(DIRECTORY $ENV{CMAKE_PREFIX_PATH}/share/licenses/${dependency} DESTINATION ovbridge/lib/licenses
          COMPONENT core OPTIONAL)
endforeach()

if(OVB_TAP)
  add_subdirectory(tap)
  install_relocatable(ovbridge_tap tap tap)
endif()
