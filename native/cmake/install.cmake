# Three components: `core`, laid out as the Python package; `tap`; and `sdk`, a prefix with the runner, the library,
# the headers and the CMake package.
include(CMakePackageConfigHelpers)

# conda's compiler adds its own folder to the run path, which an installed file must not keep.
function(reset_run_path target folder component)
  if(LINUX)
    get_target_property(run_path ${target} INSTALL_RPATH)
    install(CODE "file(RPATH_SET NEW_RPATH [[${run_path}]]
                       FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${folder}/$<TARGET_FILE_NAME:${target}>\")"
            COMPONENT ${component})
  endif()
endfunction()

function(install_library target folder component)
  install(PROGRAMS $<TARGET_FILE:${target}> DESTINATION ${folder} COMPONENT ${component})
  reset_run_path(${target} ${folder} ${component})
endfunction()

# What the core needs beside it, and the licences of all that it was built with.
function(install_dependencies folder licenses component)
  if(TARGET pugixml::shared)
    install(PROGRAMS $<TARGET_FILE:pugixml::shared> DESTINATION ${folder} RENAME ${pugixml_name} COMPONENT ${component})
  endif()
  install(FILES ${PROJECT_BINARY_DIR}/pugixml.txt DESTINATION ${licenses}/pugixml RENAME LICENSE COMPONENT ${component})
  foreach(dependency nlohmann_json xxhash ${ARGN})
    install(DIRECTORY $ENV{CMAKE_PREFIX_PATH}/share/licenses/${dependency} DESTINATION ${licenses}
            COMPONENT ${component} OPTIONAL)
  endforeach()
endfunction()

if(WIN32)
  set(library_folder bin)
  set(pugixml_name $<TARGET_FILE_NAME:pugixml::shared>)
else()
  set(library_folder lib)
  set(pugixml_name $<TARGET_SONAME_FILE_NAME:pugixml::shared>)
endif()

# pugixml keeps its licence at the end of its header.
find_file(PUGIXML_HEADER pugixml.hpp REQUIRED)
file(READ ${PUGIXML_HEADER} header)
string(FIND "${header}" "/**" start REVERSE)
string(SUBSTRING "${header}" ${start} -1 license)
file(WRITE ${PROJECT_BINARY_DIR}/pugixml.txt "${license}")

install_library(ovbridge_native ovbridge/lib core)
install_dependencies(ovbridge/lib ovbridge/lib/licenses core)
install(FILES ${PROJECT_BINARY_DIR}/bindings/_abi.py DESTINATION ovbridge COMPONENT core)

if(OVB_TAP)
  install_library(ovbridge_tap tap tap)
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME sdk)
set_target_properties(ovbridge_native PROPERTIES EXPORT_NAME ovbridge)
install(TARGETS ovbridge_native EXPORT ovbridge LIBRARY DESTINATION lib INCLUDES DESTINATION include)
reset_run_path(ovbridge_native ${library_folder} sdk)
install_dependencies(${library_folder} share/licenses sdk cli11)
install(FILES ../LICENSE DESTINATION share/licenses/ovbridge)
install(DIRECTORY include/ DESTINATION include)
install(EXPORT ovbridge NAMESPACE ovbridge:: FILE ovbridgeConfig.cmake DESTINATION lib/cmake/ovbridge)
write_basic_package_version_file(ovbridgeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/ovbridgeConfigVersion.cmake DESTINATION lib/cmake/ovbridge)
if(OVB_RUNNER)
  install(TARGETS ovbridge-run)
  reset_run_path(ovbridge-run bin sdk)
endif()
