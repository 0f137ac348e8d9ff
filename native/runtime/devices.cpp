#include "runtime/devices.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/error.h"
#include "base/strings.h"
#include "runtime/activity.h"
#include "runtime/api.h"

namespace ovb::runtime {
namespace {

// Below this much work, waking a second thread costs more than it saves.
constexpr double kWorkForThreads = 1e6;

// The CPU plugin keeps kernels for each shape that it meets. This many of each kind cover a service's usual sizes.
constexpr const char* kCachedKernels = "512";

// The C API would read the text of these as a structure, and crash.
constexpr std::array kPointerProperties = {"CACHE_ENCRYPTION_CALLBACKS", "OCL_CONTEXT", "OCL_QUEUE", "VA_DEVICE",
                                           "MEM_HANDLE"};

// Loads only that device's plugin, where listing the devices would load them all.
bool answers(const std::string& device, const char* property) {
  char* value = nullptr;
  if (api().core_get_property(api().core, device.c_str(), property, &value) != 0) return false;
  api().free(value);
  return true;
}

bool is_present(const std::string& device) {
  const std::string name = device.substr(0, device.find('('));        // "GPU(4)" adds a batch size.
  return name.starts_with('-') || answers(name, "FULL_DEVICE_NAME");  // "-GPU" rules a device out.
}

}  // namespace

std::vector<std::string> devices() {
  const Activity activity(Activity::Needs::threads);
  ov::Devices found;
  check(api().core_get_available_devices(api().core, &found), "list its devices");
  const std::unique_ptr<ov::Devices, void (*)(ov::Devices*)> owner(&found, api().available_devices_free);
  return {found.names, found.names + found.count};
}

void require_device(const std::string& device) {
  if (is_forked()) return;  // Nothing is compiled there, and the attempt says why.
  const Activity activity(Activity::Needs::threads);
  const std::vector<std::string> names = strings::split(device, ":,");  // "HETERO:GPU,CPU"
  if (!names.empty() && is_present(names.front())) {
    const auto members = std::span(names).subspan(1);
    const bool one_is_enough = names.front() == "AUTO" && !members.empty();
    if (one_is_enough ? std::ranges::any_of(members, is_present) : std::ranges::all_of(members, is_present)) return;
  }
  const std::string reason = last_error();
  const std::vector<std::string> found = devices();
  throw Error(OVB_CODE_ENVIRONMENT,
              text("Expected the device ", device, ", but OpenVINO found ", found.empty() ? "none" : "only ",
                   strings::joined(found),
                   ". Choose a device that it found, or install this one's driver.\n  OpenVINO: ", reason));
}

std::map<std::string, std::string> compile_properties(const Options& options, double work, bool dynamic) {
  std::map<std::string, std::string> cpu = {
      {"INFERENCE_PRECISION_HINT", "f32"},       // Where the CPU has bf16, that is the default.
      {"DYNAMIC_QUANTIZATION_GROUP_SIZE", "0"},  // Else integer weights get the activations quantized too.
      {"ENABLE_CPU_PINNING", "NO"},              // Pinning changes the affinity of the caller's thread.
  };
  if (options.threads > 0 || work < kWorkForThreads)
    cpu["INFERENCE_NUM_THREADS"] = std::to_string(std::max<int64_t>(options.threads, 1));
  if (dynamic) cpu["CPU_RUNTIME_CACHE_CAPACITY"] = kCachedKernels;

  for (const char* key : kPointerProperties)
    if (options.config.contains(key))
      throw Error(OVB_CODE_INVALID_ARGUMENT,
                  text("Expected `config` to hold text, but found ", key, ", which takes a pointer."));
  std::map<std::string, std::string> properties = options.config;
  properties.emplace("PERFORMANCE_HINT", "LATENCY");
  if (options.device == "CPU") {
    properties.merge(cpu);
    return properties;
  }
  properties.emplace("EXECUTION_MODE_HINT", "ACCURACY");
  std::vector<std::string> settings;
  for (const auto& [key, value] : cpu)
    if (!properties.contains(key)) settings.push_back(text(key, ":", value));
  properties.emplace("DEVICE_PROPERTIES", text("{CPU:{", strings::joined(settings, ","), "}}"));
  return properties;
}

}  // namespace ovb::runtime
