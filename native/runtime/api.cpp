#include "runtime/api.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "base/platform.h"
#include "base/strings.h"
#include "runtime/activity.h"
#include "runtime/instruction_cap.h"
#include "runtime/library.h"

namespace ovb::runtime {
namespace {

// The numbers of ov_element_type_e.
constexpr std::array<std::pair<DType, ov::ElementType>, 13> kElementTypes = {{{DType::boolean, 1},
                                                                              {DType::bf16, 2},
                                                                              {DType::f16, 3},
                                                                              {DType::f32, 4},
                                                                              {DType::f64, 5},
                                                                              {DType::i8, 7},
                                                                              {DType::i16, 8},
                                                                              {DType::i32, 9},
                                                                              {DType::i64, 10},
                                                                              {DType::u8, 16},
                                                                              {DType::u16, 17},
                                                                              {DType::u32, 18},
                                                                              {DType::u64, 19}}};

std::string version_of(const Library& library) {
  struct Version {
    const char* build = nullptr;
    const char* description = nullptr;
  } version;
  auto* const get =
      reinterpret_cast<ov::Status (*)(Version*)>(platform::find_symbol(library.handle, "ov_get_openvino_version"));
  auto* const release = reinterpret_cast<void (*)(Version*)>(platform::find_symbol(library.handle, "ov_version_free"));
  if (get == nullptr || release == nullptr || get(&version) != 0) return "some other library";
  const std::unique_ptr<Version, void (*)(Version*)> owner(&version, release);
  return version.build;
}

template <class Function>
void resolve(const Library& library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(platform::find_symbol(library.handle, name));
  if (function != nullptr) return;
  throw Error(OVB_CODE_ENVIRONMENT, text("Expected OpenVINO 2026.4 or newer in ", library.path.string(), ", but found ",
                                         version_of(library), ", which lacks ", name, ". Install a newer OpenVINO."));
}

Api load() {
  const Library library = load_openvino();
  Api loaded;
  loaded.path = library.path.string();
  loaded.version = version_of(library);
#define OVB_RESOLVE(name, type) resolve(library, "ov_" #name, loaded.name);
  OVB_OPENVINO_FUNCTIONS(OVB_RESOLVE)
#undef OVB_RESOLVE
  extend_instruction_cap(library.handle);
  if (loaded.core_create(&loaded.core) != 0) {
    const char* message = loaded.get_last_err_msg();
    throw Error(OVB_CODE_ENVIRONMENT,
                text("OpenVINO in ", library.path.string(), " failed to start: ", message == nullptr ? "" : message));
  }
  return loaded;
}

template <class T>
void release(void (*function)(T*), T* handle) {
  if (const Activity activity(std::nothrow); activity) function(handle);
}

}  // namespace

const Api& api() {
  static const Api loaded = load();
  return loaded;
}

std::string take_string(const char* string) {
  const std::unique_ptr<const char, void (*)(const char*)> owner(string, api().free);
  return string == nullptr ? "" : string;
}

std::string last_error() {
  // Each layer of OpenVINO that passed the error on has added a line that says only that.
  std::vector<std::string> lines = strings::split(take_string(api().get_last_err_msg()), "\n");
  std::erase_if(lines,
                [](const std::string& line) { return line.starts_with("Exception from ") && line.ends_with(':'); });
  return strings::joined(lines, " ");
}

void check(ov::Status status, std::string_view action) {
  if (status != 0) throw Error(OVB_CODE_OPENVINO, text("OpenVINO failed to ", action, ": ", last_error()));
}

ov::ElementType element_type(DType dtype) {
  for (const auto& [ours, theirs] : kElementTypes)
    if (ours == dtype) return theirs;
  throw Error(OVB_CODE_OPENVINO, text("OpenVINO has no element type for ", name(dtype), "."));
}

std::optional<DType> dtype_of(ov::ElementType type) {
  for (const auto& [ours, theirs] : kElementTypes)
    if (theirs == type) return ours;
  return std::nullopt;
}

void Free::operator()(ov::Model* handle) const { release(api().model_free, handle); }
void Free::operator()(ov::CompiledModel* handle) const { release(api().compiled_model_free, handle); }
void Free::operator()(ov::Request* handle) const { release(api().infer_request_free, handle); }
void Free::operator()(ov::Tensor* handle) const { release(api().tensor_free, handle); }
void Free::operator()(ov::Port* handle) const { release(api().output_const_port_free, handle); }

}  // namespace ovb::runtime
