file(GLOB runner_sources CONFIGURE_DEPENDS *.cpp)
add_executable(ovbridge-run ${runner_sources})
target_compile_options(ovbridge-run PRIVATE ${OVB_WARNINGS})
target_link_libraries(ovbridge-run PRIVATE ovbridge_native CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(ovbridge-run PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
if(LINUX)
  target_link_options(ovbridge-run PRIVATE LINKER:-rpath,${PROJECT_BINARY_DIR})  # Installing it takes this out.
endif()
