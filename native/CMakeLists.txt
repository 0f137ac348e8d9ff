cmake_minimum_required(VERSION 3.25)
project(ovbridge VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(OVB_WARNINGS -Wall -Wextra -Wpedantic -Werror)

find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
     abi/*.cpp base/*.cpp function/*.cpp graph/*.cpp lower/*.cpp plan/*.cpp rewrite/*.cpp runtime/*.cpp trace/*.cpp
     write/*.cpp)
add_library(ovbridge_native SHARED ${core_sources})
target_include_directories(ovbridge_native PUBLIC include PRIVATE .)
target_compile_definitions(ovbridge_native PRIVATE OVB_VERSION="${PROJECT_VERSION}")
target_compile_options(ovbridge_native PRIVATE ${OVB_WARNINGS})
target_link_libraries(ovbridge_native PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
