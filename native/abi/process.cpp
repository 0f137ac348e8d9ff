// The ABI functions that concern the whole process.
#include <bit>
#include <nlohmann/json.hpp>

#include "abi/boundary.h"
#include "base/log.h"
#include "base/options.h"
#include "runtime/api.h"
#include "runtime/devices.h"
#include "runtime/interrupt.h"
#include "runtime/library.h"
#include "runtime/marks.h"
#include "runtime/threads.h"

using ovb::abi::guarded;
using ovb::abi::not_null;
using ovb::abi::utf8;

namespace {

char* new_json(const nlohmann::json& json) {
  return ovb::abi::new_text(json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace

const char* ovb_version() { return OVB_VERSION; }

ovb_error* ovb_add_library_folder(const char* folder) {
  return guarded([&] { ovb::runtime::add_library_folder(utf8(folder, "folder")); });
}

ovb_error* ovb_devices(char** json) {
  return guarded([&] {
    not_null(json, "json") = nullptr;
    *json = new_json(ovb::runtime::devices());
  });
}

ovb_error* ovb_openvino_json(char** json) {
  return guarded([&] {
    namespace runtime = ovb::runtime;
    not_null(json, "json") = nullptr;
    nlohmann::json devices = nlohmann::json::array();
    for (const std::string& name : runtime::devices()) {
      devices.push_back({{"name", name},
                         {"hardware", runtime::hardware_of(name)},
                         {"capabilities", runtime::property_of(name, "OPTIMIZATION_CAPABILITIES").value_or("")}});
    }
    *json = new_json({{"version", runtime::api().version}, {"path", runtime::api().path}, {"devices", devices}});
  });
}

ovb_error* ovb_option_names(char** json) {
  return guarded([&] { not_null(json, "json") = new_json(ovb::option_names()); });
}

ovb_error* ovb_configure(const char* options_json) {
  return guarded([&] { ovb::configure(utf8(options_json, "options_json")); });
}

void ovb_limit_threads(int64_t count) { ovb::runtime::limit_threads(count); }

void ovb_set_interrupt_check(void* check) {
  ovb::runtime::set_interrupt_check(reinterpret_cast<ovb::runtime::InterruptCheck>(check));
}

const int32_t* ovb_log_waiting() { return ovb::log::waiting(); }

ovb_error* ovb_log_take(char** json) {
  return guarded([&] {
    not_null(json, "json") = nullptr;
    constexpr std::array kLevels = {"debug", "info", "warning"};
    nlohmann::json messages = nlohmann::json::array();
    for (const auto& [level, text] : ovb::log::take())
      messages.push_back({{"level", kLevels.at(static_cast<size_t>(level))}, {"text", text}});
    *json = new_json(messages);
  });
}

int32_t ovb_words_hold(const uint64_t* table) {
  for (const uint64_t *pair = table + 1, *end = pair + (2 * table[0]); pair != end; pair += 2)
    if (*std::bit_cast<const uint64_t*>(pair[0]) != pair[1]) return 0;
  return 1;
}

ovb_error* ovb_tensor_digest(const ovb_tensor* tensor, uint64_t* out) {
  return guarded([&] { not_null(out, "out") = ovb::digest(ovb::abi::tensors(tensor, 1, "tensor").front()); });
}

ovb_error* ovb_marking_begin(void* storage, void* data) {
  return guarded([&] { ovb::runtime::begin_marking(&not_null(static_cast<std::byte*>(storage), "storage"), data); });
}

ovb_error* ovb_marking_end(void* storage) {
  return guarded([&] { ovb::runtime::end_marking(storage); });
}
