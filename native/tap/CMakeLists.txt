find_path(LIBTORCH_INCLUDE c10/core/TensorImpl.h REQUIRED)
find_library(LIBTORCH_CPU torch_cpu REQUIRED)
find_library(LIBTORCH_C10 c10 REQUIRED)

add_custom_command(
  OUTPUT ${PROJECT_BINARY_DIR}/bindings/Tap.g.cs
  COMMAND Python::Interpreter ${generator} ${PROJECT_SOURCE_DIR}/include/ovbridge.h ${PROJECT_BINARY_DIR}/bindings
          --tap ${CMAKE_CURRENT_SOURCE_DIR}/ovbridge_tap.h
  DEPENDS ${generator} ovbridge_tap.h ../include/ovbridge.h ../include/ovbridge_types.h)
add_custom_target(tap_bindings ALL DEPENDS ${PROJECT_BINARY_DIR}/bindings/Tap.g.cs)

file(GLOB tap_sources CONFIGURE_DEPENDS *.cpp)
add_library(ovbridge_tap SHARED ${tap_sources})
target_include_directories(ovbridge_tap PRIVATE ..)
target_include_directories(ovbridge_tap SYSTEM PRIVATE ${LIBTORCH_INCLUDE} ${LIBTORCH_INCLUDE}/torch/csrc/api/include)
# libtorch's header for its gloo process group includes these. workers.cpp declares what it needs from them.
foreach(header algorithm.h common/error.h context.h rendezvous/store.h transport/device.h)
  file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/empty/gloo/${header} CONTENT "")
endforeach()
target_include_directories(ovbridge_tap SYSTEM BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/empty)
target_compile_definitions(ovbridge_tap PRIVATE AT_PER_OPERATOR_HEADERS)
target_compile_options(ovbridge_tap PRIVATE ${OVB_WARNINGS})
target_link_libraries(ovbridge_tap PRIVATE ovbridge_native nlohmann_json::nlohmann_json ${LIBTORCH_CPU} ${LIBTORCH_C10})
# libtorch's headers take far longer to compile than the tap does, so they are read once. The run path finds only the
# core: libtorch binds by soname to the copy that TorchSharp has loaded.
set_target_properties(ovbridge_tap PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                                              MSVC_RUNTIME_LIBRARY MultiThreadedDLL)
