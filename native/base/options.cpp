#include "base/options.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <filesystem>
#include <limits>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/nesting.h"
#include "base/platform.h"
#include "base/precision.h"
#include "base/strings.h"

namespace ovb {
namespace {

using Json = nlohmann::json;

constexpr int kMaxNesting = 8;
constexpr int64_t kMaxThreads = 4096;
constexpr int64_t kMaxCacheMb = int64_t{1} << 40;
constexpr size_t kMaxQuoted = 200;

// A value is not of the form that its option takes. The table says which form that is.
struct WrongValue : std::exception {};

void expect(bool condition) {
  if (!condition) throw WrongValue();
}

// Gives a discarded value for text that is not JSON.
Json parse_json(std::string_view json) {
  if (!nests_within(json, kMaxNesting))
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected options nested at most ", kMaxNesting, " deep, but found deeper ones."));
  return Json::parse(json, nullptr, /*allow_exceptions=*/false);
}

std::string shortened(std::string_view string) {
  if (string.size() <= kMaxQuoted) return std::string(string);
  return text(string.substr(0, string.find_last_of(" ,\"", kMaxQuoted) + 1), "...");  // Never inside a character.
}

std::string quoted(const Json& value) { return shortened(value.dump(-1, ' ', false, Json::error_handler_t::replace)); }

// Every reader also takes its value as text, which is all that a variable can hold.

std::string word(const Json& value) {
  expect(value.is_primitive());
  return strings::lower_case(value.is_string() ? strings::trimmed(value.get<std::string>()) : value.dump());
}

bool flag(const Json& value) {
  const std::string typed = word(value);
  if (typed == "true" || typed == "1" || typed == "yes" || typed == "on") return true;
  expect(typed == "false" || typed == "0" || typed == "no" || typed == "off");
  return false;
}

int64_t integer(const Json& value, int64_t low, int64_t high = std::numeric_limits<int64_t>::max()) {
  const std::string typed = word(value);
  int64_t number = 0;
  const auto [end, error] = std::from_chars(typed.data(), typed.data() + typed.size(), number);
  expect(error == std::errc() && end == typed.data() + typed.size() && number >= low && number <= high);
  return number;
}

Json object(const Json& value) {
  Json result = value.is_string() ? parse_json(value.get<std::string>()) : value;
  expect(result.is_object());
  return result;
}

void read_device(const Json& value, Options& options) {
  expect(value.is_string());
  options.device = strings::joined(strings::split(strings::upper_case(word(value)), " "), "");
  expect(!options.device.empty());
}

// In the order of the enum. The first of each row is its name.
constexpr std::array<std::array<std::string_view, 3>, 7> kPrecisions = {
    {{"f32", "fp32", "float32"},
     {"bf16", "bfloat16"},
     {"f16", "fp16", "float16"},
     {"int8", "i8"},
     {"int8-weights", "int8_weights", "int8weights"},
     {"int4-weights", "int4_weights", "int4weights"},
     {"auto"}}};

void read_precision(const Json& value, Options& options) {
  const std::string typed = word(value);
  const auto* found =
      std::ranges::find_if(kPrecisions, [&](const auto& names) { return std::ranges::count(names, typed) > 0; });
  expect(!typed.empty() && found != kPrecisions.end());
  options.precision = static_cast<Precision>(found - kPrecisions.begin());
}

void read_max_error(const Json& value, Options& options) {
  const std::string typed = word(value);
  const auto [end, error] = std::from_chars(typed.data(), typed.data() + typed.size(), options.max_error);
  expect(error == std::errc() && end == typed.data() + typed.size() && options.max_error >= 0);
}

// Only a host can hold such a value, and it keeps it to itself.
void refuse_value(const Json& /*value*/, Options& /*options*/) { expect(false); }

void read_placement(const Json& value, Options& options) {
  const std::string typed = word(value);
  expect(typed == "fastest" || typed == "openvino");
  options.placement = typed == "fastest" ? Placement::fastest : Placement::openvino;
}

void read_goal(const Json& value, Options& options) {
  const std::string typed = word(value);
  expect(typed == "latency" || typed == "throughput");
  options.optimize_for = typed == "latency" ? Goal::latency : Goal::throughput;
}

// Absolute, so that it stays put when the working folder changes. Empty text means no folder.
std::string folder(const Json& value) {
  expect(value.is_string());
  std::string typed = value.get<std::string>();
  expect(typed.find('\0') == std::string::npos);
  if (strings::trimmed(typed).empty()) return {};
  if (typed == "~" || typed.starts_with("~/"))
    typed.replace(0, 1, platform::environment_variable("HOME").value_or("~"));
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(typed, error);
  return error ? typed : path.string();
}

void read_dynamic(const Json& value, Options& options) {
  options.dynamic.clear();
  const Json arguments = object(value);
  for (const auto& [argument, dims] : arguments.items()) {
    expect(dims.is_object());
    for (const auto& [dim, range] : dims.items()) {
      expect(range.is_array() && range.size() == 2);
      const int64_t low = integer(range[0], 0);
      options.dynamic.push_back({.argument = strings::trimmed(argument),
                                 .dim = integer(dim, -OVB_MAX_RANK, OVB_MAX_RANK - 1),
                                 .low = low,
                                 .high = integer(range[1], low)});
    }
  }
}

// "relu", "torch.relu", "aten::relu.default" and "torch.ops.aten.relu.default" all give "aten::relu".
std::string qualified_op(const std::string& typed) {
  std::vector<std::string> parts = strings::split(typed, ".:");
  const auto starts_with = [&](std::string_view part) {
    return parts.size() > 1 && strings::lower_case(parts.front()) == part;
  };
  bool has_namespace = typed.find("::") != std::string::npos;
  if (!has_namespace && starts_with("torch")) {
    parts.erase(parts.begin());
    has_namespace = starts_with("ops");
    parts.erase(parts.begin(), has_namespace ? parts.begin() + 1 : parts.end() - 1);
  }
  expect(parts.size() >= (has_namespace ? 2 : 1) && parts.size() <= 3);
  if (starts_with("aten")) return "aten::" + strings::lower_case(parts[1]);
  const auto is_overload = [](const std::string& part) {
    return part == "default" || (part[0] >= 'A' && part[0] <= 'Z');
  };
  if (parts.size() == 1 || (!has_namespace && parts.size() == 2 && is_overload(parts[1])))
    return "aten::" + strings::lower_case(parts[0]);
  return parts[0] + "::" + parts[1];
}

void read_disabled_ops(const Json& value, Options& options) {
  options.disabled_ops.clear();
  for (const Json& names : value.is_array() ? value : Json::array({value})) {
    expect(names.is_string());
    for (const std::string& name : strings::split(names.get<std::string>(), ",; "))
      options.disabled_ops.push_back(qualified_op(name));
  }
}

void read_config(const Json& value, Options& options) {
  options.config.clear();
  const Json properties = object(value);
  for (const auto& [key, setting] : properties.items()) {
    expect(setting.is_primitive() && !setting.is_null());
    std::string& stored = options.config[strings::upper_case(strings::trimmed(key))];
    if (setting.is_boolean())
      stored = setting.get<bool>() ? "YES" : "NO";
    else
      stored = setting.is_string() ? strings::trimmed(setting.get<std::string>()) : setting.dump();
  }
}

void read_metadata(const Json& value, Options& options) {
  options.metadata.clear();
  const Json entries = object(value);
  for (const auto& [name, entry] : entries.items()) {
    expect(entry.is_string());
    options.metadata[name] = entry.get<std::string>();
  }
}

struct Option {
  const char* name;
  const char* expected;
  void (*read)(const Json& value, Options& options);
};

constexpr std::array kOptions = {
    Option{"device", R"(an OpenVINO device, such as "CPU", "GPU", "NPU" or "AUTO")", read_device},
    Option{"precision", R"("f32", "bf16", "f16", "int8", "int8-weights", "int4-weights" or "auto")", read_precision},
    Option{"calibration", "sample inputs, given to compile or export", refuse_value},
    Option{"max_error", "a number from 0 up, such as 0.05", read_max_error},
    Option{"metric", "a function, given to compile or export", refuse_value},
    Option{"fallback", "true or false", [](const Json& value, Options& options) { options.fallback = flag(value); }},
    Option{"placement", R"("fastest" or "openvino")", read_placement},
    Option{"min_region_ops", "a whole number from 0 (automatic) up",
           [](const Json& value, Options& options) { options.min_region_ops = integer(value, 0); }},
    Option{"max_regions", "a whole number from 0 (no limit) up",
           [](const Json& value, Options& options) { options.max_regions = integer(value, 0); }},
    Option{"dynamic", R"({argument: {dimension: [low, high]}} with 0 <= low <= high, such as {"0": {"0": [1, 64]}})",
           read_dynamic},
    Option{"disabled_ops", R"(a list of op names, such as ["aten::relu"])", read_disabled_ops},
    Option{"cache_dir", "the path of a folder",
           [](const Json& value, Options& options) { options.cache_dir = folder(value); }},
    Option{"cache_limit_mb", "a whole number of megabytes, from 1 up",
           [](const Json& value, Options& options) { options.cache_limit_mb = integer(value, 1, kMaxCacheMb); }},
    Option{"threads", "a whole number from 0 (automatic) to 4096",
           [](const Json& value, Options& options) { options.threads = integer(value, 0, kMaxThreads); }},
    Option{"optimize_for", R"("latency" or "throughput")", read_goal},
    Option{"profile", "true or false", [](const Json& value, Options& options) { options.profile = flag(value); }},
    Option{"rewrites", "true or false", [](const Json& value, Options& options) { options.rewrites = flag(value); }},
    Option{"dump_dir", "the path of a folder",
           [](const Json& value, Options& options) { options.dump_dir = folder(value); }},
    Option{"enabled", "true or false",
           [](const Json& value, Options& options) { options.enabled = Switch::fixed(flag(value)); }},
    Option{"config", R"(OpenVINO properties and their values, such as {"NUM_STREAMS": "2"})", read_config},
    Option{"overwrite", "true or false", [](const Json& value, Options& options) { options.overwrite = flag(value); }},
    Option{"f16_weights", "true or false",
           [](const Json& value, Options& options) { options.f16_weights = flag(value); }},
    Option{"metadata", R"(names and their text, such as {"labels": "cat\ndog"})", read_metadata},
};

const Option& find_option(const std::string& name) {
  const std::string typed = word(name);
  for (const Option& option : kOptions) {
    if (typed == option.name) return option;
  }
  throw Error(OVB_CODE_INVALID_ARGUMENT,
              text("Unknown option ", quoted(Json(name)), ". The options are: ", strings::joined(option_names()), "."));
}

void set(const Option& option, const Json& value, std::string_view source, Options& options) {
  try {
    option.read(value, options);
  } catch (const WrongValue&) {
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected ", source, " to be ", option.expected, ", but found ", quoted(value), "."));
  }
}

void read_variable(const Option& option, Options& options) {
  const std::string variable = "OVBRIDGE_" + strings::upper_case(option.name);
  if (const std::optional<std::string> typed = platform::environment_variable(variable))
    set(option, *typed, "the variable " + variable, options);
}

// The values in a JSON object under their options' own names, each of them valid or null.
Json checked(std::string_view json) {
  const Json given = json.empty() ? Json::object() : parse_json(json);
  if (!given.is_object())
    throw Error(OVB_CODE_INVALID_ARGUMENT, text("Expected a JSON object of options, but found: ", shortened(json)));
  Json values = Json::object();
  Options scratch;
  for (const auto& [name, value] : given.items()) {
    const Option& option = find_option(name);
    if (!value.is_null()) set(option, value, text("the option `", option.name, "`"), scratch);
    values[option.name] = value;
  }
  return values;
}

struct Configured {
  std::mutex mutex;
  Json values = Json::object();
};

Configured& configured() {
  static auto* const instance = new Configured;  // Never destroyed: other threads may run while the process exits.
  return *instance;
}

// Each has the state of a switch that began off, then that of one that began on.
std::array<int32_t, 2> fixed_switches = {0, 1};
std::array<int32_t, 2> following_switches = {0, 1};

}  // namespace

Switch Switch::fixed(bool on) { return Switch(&fixed_switches.at(on ? 1 : 0)); }

Switch Switch::following(bool unless_configured) { return Switch(&following_switches.at(unless_configured ? 1 : 0)); }

Switch::operator bool() const { return std::atomic_ref(*state_).load(std::memory_order_relaxed) != 0; }

std::string_view name(Precision precision) { return kPrecisions.at(static_cast<size_t>(precision))[0]; }

Options Options::parse(std::string_view json) {
  const Json arguments = checked(json);
  const std::scoped_lock lock(configured().mutex);
  Options options;
  for (const Option& option : kOptions) {
    Json value = arguments.value(option.name, Json());
    if (value.is_null()) value = configured().values.value(option.name, Json());
    if (!value.is_null())
      option.read(value, options);
    else
      read_variable(option, options);
  }
  if (arguments.value("enabled", Json()).is_null()) {
    Options unconfigured;
    read_variable(find_option("enabled"), unconfigured);
    options.enabled = Switch::following(static_cast<bool>(unconfigured.enabled));
  }
  if (!options.fallback) options.placement = Placement::openvino;
  return options;
}

std::vector<std::string> option_names() {
  std::vector<std::string> names;
  std::ranges::transform(kOptions, std::back_inserter(names), &Option::name);
  return names;
}

void configure(std::string_view json) {
  const Json values = checked(json);
  const std::scoped_lock lock(configured().mutex);
  configured().values.update(values);
  const Json enabled = configured().values.value("enabled", Json());
  for (size_t i = 0; i < following_switches.size(); ++i)
    std::atomic_ref(following_switches.at(i)) = fixed_switches.at(enabled.is_null() ? i : flag(enabled) ? 1 : 0);
}

}  // namespace ovb
