// The part of OpenVINO's C API that the core uses. It is declared here so that building needs no OpenVINO.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace ovb::runtime {
namespace ov {

struct Core;
struct Model;
struct CompiledModel;
struct Request;
struct Tensor;
struct Port;

using Status = int;  // 0 is success.
constexpr Status kNotReady = -9;
using ElementType = unsigned;

struct Shape {
  int64_t rank = 0;
  const int64_t* dims = nullptr;
};

struct Interval {  // -1 stands for no bound.
  int64_t min = 0;
  int64_t max = 0;
};

struct PartialShape {
  Interval rank;
  Interval* dims = nullptr;
};

struct Property {
  const char* key;
  const char* value;
};

struct Devices {
  char** names = nullptr;
  size_t count = 0;
};

struct Profile {
  struct Entry {
    int status;
    int64_t microseconds;
    int64_t host_microseconds;
    const char* name;
    const char* kernel;
    const char* type;
  };

  Entry* entries = nullptr;
  size_t count = 0;
};

}  // namespace ov

// Each row is a function's name without its "ov_", and its type.
#define OVB_OPENVINO_FUNCTIONS(ROW)                                                                                 \
  ROW(get_last_err_msg, const char*())                                                                              \
  ROW(free, void(const char*))                                                                                      \
  ROW(core_create, ov::Status(ov::Core**))                                                                          \
  ROW(core_get_available_devices, ov::Status(const ov::Core*, ov::Devices*))                                        \
  ROW(available_devices_free, void(ov::Devices*))                                                                   \
  ROW(core_get_property, ov::Status(const ov::Core*, const char*, const char*, char**))                             \
  ROW(core_set_properties, ov::Status(const ov::Core*, const char*, size_t, const ov::Property*))                   \
  ROW(core_import_model, ov::Status(const ov::Core*, const char*, size_t, const char*, ov::CompiledModel**))        \
  ROW(core_read_model, ov::Status(const ov::Core*, const char*, const char*, ov::Model**))                          \
  ROW(core_read_model_from_memory_buffer,                                                                           \
      ov::Status(const ov::Core*, const char*, size_t, const ov::Tensor*, ov::Model**))                             \
  ROW(core_compile_model_props,                                                                                     \
      ov::Status(const ov::Core*, const ov::Model*, const char*, size_t, const ov::Property*, ov::CompiledModel**)) \
  ROW(model_free, void(ov::Model*))                                                                                 \
  ROW(model_inputs_size, ov::Status(const ov::Model*, size_t*))                                                     \
  ROW(model_outputs_size, ov::Status(const ov::Model*, size_t*))                                                    \
  ROW(model_const_input_by_index, ov::Status(const ov::Model*, size_t, ov::Port**))                                 \
  ROW(model_const_output_by_index, ov::Status(const ov::Model*, size_t, ov::Port**))                                \
  ROW(output_const_port_free, void(ov::Port*))                                                                      \
  ROW(port_get_any_name, ov::Status(const ov::Port*, char**))                                                       \
  ROW(port_get_element_type, ov::Status(const ov::Port*, ov::ElementType*))                                         \
  ROW(port_get_partial_shape, ov::Status(const ov::Port*, ov::PartialShape*))                                       \
  ROW(partial_shape_free, void(ov::PartialShape*))                                                                  \
  ROW(compiled_model_create_infer_request, ov::Status(const ov::CompiledModel*, ov::Request**))                     \
  ROW(compiled_model_export_model, ov::Status(const ov::CompiledModel*, const char*))                               \
  ROW(compiled_model_get_property, ov::Status(const ov::CompiledModel*, const char*, char**))                       \
  ROW(compiled_model_free, void(ov::CompiledModel*))                                                                \
  ROW(infer_request_set_input_tensor_by_index, ov::Status(ov::Request*, size_t, const ov::Tensor*))                 \
  ROW(infer_request_set_output_tensor_by_index, ov::Status(ov::Request*, size_t, const ov::Tensor*))                \
  ROW(infer_request_get_output_tensor_by_index, ov::Status(const ov::Request*, size_t, ov::Tensor**))               \
  ROW(infer_request_infer, ov::Status(ov::Request*))                                                                \
  ROW(infer_request_start_async, ov::Status(ov::Request*))                                                          \
  ROW(infer_request_wait_for, ov::Status(ov::Request*, int64_t))                                                    \
  ROW(infer_request_cancel, ov::Status(ov::Request*))                                                               \
  ROW(infer_request_get_profiling_info, ov::Status(const ov::Request*, ov::Profile*))                               \
  ROW(profiling_info_list_free, void(ov::Profile*))                                                                 \
  ROW(infer_request_free, void(ov::Request*))                                                                       \
  ROW(tensor_create_from_host_ptr, ov::Status(ov::ElementType, ov::Shape, void*, ov::Tensor**))                     \
  ROW(tensor_get_shape, ov::Status(const ov::Tensor*, ov::Shape*))                                                  \
  ROW(tensor_data, ov::Status(const ov::Tensor*, void**))                                                           \
  ROW(tensor_free, void(ov::Tensor*))                                                                               \
  ROW(shape_free, ov::Status(ov::Shape*))

struct Api {
#define OVB_DECLARE(name, type) std::add_pointer_t<type> name = nullptr;
  OVB_OPENVINO_FUNCTIONS(OVB_DECLARE)
#undef OVB_DECLARE
  ov::Core* core = nullptr;  // Lives as long as the process.
  std::string path;          // Of the library.
  std::string version;       // "2026.4.0-22333-99c81491cc3"
};

// Loads OpenVINO on first use. Throws Error(OVB_CODE_ENVIRONMENT) if it cannot.
const Api& api();

// OpenVINO's words for the last call that failed.
std::string last_error();

// Throws Error(OVB_CODE_OPENVINO) unless the call succeeded. `action` completes "OpenVINO failed to".
void check(ov::Status status, std::string_view action);

std::string take_string(const char* string);  // Frees what OpenVINO returned.

ov::ElementType element_type(DType dtype);
std::optional<DType> dtype_of(ov::ElementType type);

// Leaks the handle in a forked child and during exit, where freeing it could hang or crash.
struct Free {
  void operator()(ov::Model* handle) const;
  void operator()(ov::CompiledModel* handle) const;
  void operator()(ov::Request* handle) const;
  void operator()(ov::Tensor* handle) const;
  void operator()(ov::Port* handle) const;
};

template <class T>
using Handle = std::unique_ptr<T, Free>;

// Calls a function that returns a new handle through its last argument.
template <class T, class Function, class... Arguments>
Handle<T> create(std::string_view action, Function function, Arguments... arguments) {
  T* handle = nullptr;
  check(function(arguments..., &handle), action);
  return Handle<T>(handle);
}

}  // namespace ovb::runtime
