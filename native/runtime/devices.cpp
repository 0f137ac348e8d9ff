#include "runtime/devices.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/error.h"
#include "base/platform.h"
#include "base/strings.h"
#include "runtime/activity.h"
#include "runtime/api.h"
#include "runtime/instruction_cap.h"
#include "runtime/threads.h"

namespace ovb::runtime {
namespace {

// Threads take microseconds to meet after each layer. Below this much work in between, that costs more than they save.
constexpr double kGrainForThreads = 7.5e5;

// The CPU plugin keeps kernels for each shape that it meets. This many of each kind cover a service's usual sizes.
constexpr const char* kCachedKernels = "512";

// The C API would read the text of these as a structure, and crash.
constexpr std::array kPointerProperties = {"CACHE_ENCRYPTION_CALLBACKS", "OCL_CONTEXT", "OCL_QUEUE", "VA_DEVICE",
                                           "MEM_HANDLE"};

bool is_present(const std::string& device) {
  const std::string name = device.substr(0, device.find('('));            // "GPU(4)" adds a batch size.
  return name.starts_with('-') || property_of(name, "FULL_DEVICE_NAME");  // "-GPU" rules a device out.
}

// The CPU plugin's threads. A stream serves one call at a time.
Properties threading(const Options& options, double grain) {
  const int64_t per_call = options.threads > 0 ? options.threads : grain < kGrainForThreads ? 1 : 0;
  if (options.optimize_for == Goal::latency)
    return per_call > 0 ? Properties{{"INFERENCE_NUM_THREADS", std::to_string(per_call)}} : Properties();
  if (per_call == 0) return {{"INFERENCE_NUM_THREADS", "0"}};  // The hint then sizes the streams by the model.
  const int64_t streams = std::max<int64_t>(usable_threads() / per_call, 1);
  return {{"NUM_STREAMS", std::to_string(streams)}, {"INFERENCE_NUM_THREADS", std::to_string(streams * per_call)}};
}

// The device itself, or the members of a combination such as "HETERO:GPU,CPU".
std::vector<std::string> members_of(const std::string& device) {
  return strings::split(device.substr(device.find(':') + 1), ",");
}

}  // namespace

std::optional<std::string> property_of(const std::string& device, const char* name) {
  const Activity activity;
  char* value = nullptr;
  if (api().core_get_property(api().core, device.c_str(), name, &value) != 0) return std::nullopt;
  return take_string(value);
}

std::string hardware_of(const std::string& device) {
  std::vector<std::string> names;
  for (const std::string& member : device == "AUTO" ? devices() : members_of(device))
    names.push_back(property_of(member, "FULL_DEVICE_NAME").value_or(member));
  return strings::joined(names);
}

std::vector<std::string> devices() {
  const Activity activity;
  ov::Devices found;
  check(api().core_get_available_devices(api().core, &found), "list its devices");
  const std::unique_ptr<ov::Devices, void (*)(ov::Devices*)> owner(&found, api().available_devices_free);
  return {found.names, found.names + found.count};
}

void require_device(const std::string& device) {
  const Activity activity;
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

std::optional<rewrite::Machine> machine_for_rewrites(const Options& options) {
  const int64_t lanes = usable_lanes();
  if (!options.rewrites || options.device != "CPU" || lanes == 0) return std::nullopt;
  return rewrite::Machine{lanes, options.threads > 0 ? options.threads : usable_threads(), platform::is_amd()};
}

bool computes_in(const std::string& device, DType arithmetic) {
  return std::ranges::any_of(members_of(device), [&](const std::string& member) {
    const std::string abilities = property_of(member, "OPTIMIZATION_CAPABILITIES").value_or("");
    return std::ranges::count(strings::split(abilities, " "), arithmetic == DType::bf16 ? "BF16" : "FP16") > 0;
  });
}

std::map<std::string, std::string> compile_properties(const Options& options, double grain, bool dynamic,
                                                      DType arithmetic) {
  const std::string hint(openvino_name(arithmetic));
  std::map<std::string, std::string> cpu = {
      {"INFERENCE_PRECISION_HINT", hint},        // Where the CPU has bf16, that is the default.
      {"DYNAMIC_QUANTIZATION_GROUP_SIZE", "0"},  // Else integer weights get the activations quantized too.
      {"ENABLE_CPU_PINNING", "NO"},              // Pinning changes the affinity of the caller's thread.
  };
  cpu.merge(threading(options, grain));
  if (dynamic) cpu["CPU_RUNTIME_CACHE_CAPACITY"] = kCachedKernels;

  for (const char* key : kPointerProperties)
    if (options.config.contains(key))
      throw Error(OVB_CODE_INVALID_ARGUMENT,
                  text("Expected `config` to hold text, but found ", key, ", which takes a pointer."));
  std::map<std::string, std::string> properties = options.config;
  properties.emplace("PERFORMANCE_HINT", options.optimize_for == Goal::latency ? "LATENCY" : "THROUGHPUT");
  if (options.profile) properties.emplace("PERF_COUNT", "YES");
  if (options.device == "CPU") {
    properties.merge(cpu);
    return properties;
  }
  if (arithmetic == DType::f32)
    properties.emplace("EXECUTION_MODE_HINT", "ACCURACY");
  else
    properties.emplace("INFERENCE_PRECISION_HINT", hint);
  std::vector<std::string> settings;
  for (const auto& [key, value] : cpu)
    if (!properties.contains(key)) settings.push_back(text(key, ":", value));
  properties.emplace("DEVICE_PROPERTIES", text("{CPU:{", strings::joined(settings, ","), "}}"));
  return properties;
}

std::map<std::string, Properties> properties_by_member(const std::string& device, Properties properties) {
  const auto nested = properties.extract("DEVICE_PROPERTIES");
  std::map<std::string, Properties> members;
  for (const std::string& member : members_of(device)) members[member] = properties;
  std::string owner;
  for (const std::string& part : strings::split(nested ? nested.mapped() : "", "{},")) {  // "{CPU:{KEY:value}}"
    const size_t colon = part.find(':');
    if (colon + 1 == part.size())
      owner = part.substr(0, colon);
    else if (members.contains(owner))
      members[owner][part.substr(0, colon)] = part.substr(colon + 1);
  }
  return members;
}

}  // namespace ovb::runtime
