#include "runtime/blob.h"

#include <xxhash.h>

#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "write/draft.h"

namespace ovb::runtime {
namespace {

using Json = nlohmann::json;

constexpr std::array<char, 8> kMagic = {'O', 'V', 'B', 'R', 'B', 'L', 'O', 'B'};
constexpr uint32_t kVersion = 1;
constexpr size_t kAlignment = 64;  // Of the payload, whose weights OpenVINO reads in place.
constexpr const char* kRemedy = " Copy or export the model again.";

// Then come the header, as JSON, and the payload, as OpenVINO exported it.
struct Prefix {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kVersion;
  uint32_t header_size = 0;
  uint64_t payload_size = 0;
  uint64_t checksum = 0;  // Of all that follows. OpenVINO itself accepts damaged bytes.
};
static_assert(sizeof(Prefix) == 32 && std::endian::native == std::endian::little);

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Error(OVB_CODE_FILE, text(parts...));
}

uint64_t checksum_of(const Bytes& blob) {
  return XXH3_64bits(blob.data() + sizeof(Prefix), blob.size() - sizeof(Prefix));
}

Json to_json(const std::vector<Endpoint>& endpoints) {
  Json all = Json::array();
  for (const auto& [name, dtype, sizes] : endpoints)
    all.push_back({{"name", name}, {"dtype", dtype}, {"sizes", sizes ? Json(*sizes) : Json()}});
  return all;
}

std::vector<Endpoint> endpoints_in(const Json& all) {
  std::vector<Endpoint> endpoints;
  for (const Json& one : all) {
    Endpoint& endpoint = endpoints.emplace_back(Endpoint{one.at("name"), to_dtype(one.at("dtype")), std::nullopt});
    if (!one.at("sizes").is_null()) endpoint.sizes = one.at("sizes").get<Ints>();
  }
  return endpoints;
}

// Plugins choose layers by the hardware, so a blob holds only for the kind that it was compiled on.
std::string hardware_of(const std::string& device) {
  const Activity activity(Activity::Needs::threads);
  char* name = nullptr;
  check(api().core_get_property(api().core, device.c_str(), "FULL_DEVICE_NAME", &name), "name the device " + device);
  return take_string(name);
}

Prefix checked_prefix(const Bytes& bytes) {
  Prefix prefix;
  if (!write::text_of(bytes).starts_with({kMagic.data(), kMagic.size()}))
    refuse("Expected a blob that ovbridge exported, but found another kind of file.");
  if (bytes.size() < sizeof prefix) refuse("Expected a whole blob, but found only ", bytes.size(), " bytes.", kRemedy);
  std::memcpy(&prefix, bytes.data(), sizeof prefix);
  if (prefix.version != kVersion)
    refuse("Expected version ", kVersion, " of the blob format, but found version ", prefix.version,
           ". Export the model again with this version of ovbridge.");
  const uint64_t size = sizeof prefix + prefix.header_size + prefix.payload_size;
  if (size != bytes.size() || prefix.payload_size > size)
    refuse("Expected a blob of ", size, " bytes, but found ", bytes.size(), ".", kRemedy);
  if (prefix.checksum != checksum_of(bytes))
    refuse("Expected the blob to match its checksum, but found damaged bytes.", kRemedy);
  return prefix;
}

void check_fit(const Json& header, const std::string& device) {
  const std::string version = header.at("openvino");
  const std::string compiled_for = header.at("device");
  const std::string hardware = header.at("hardware");
  if (version != api().version)
    refuse("Expected a blob for OpenVINO ", api().version, ", but found one for OpenVINO ", version,
           ". Export the model again with this version, or deploy it as IR.");
  if (compiled_for != device)
    refuse("Expected a blob for the device ", device, ", but found one for ", compiled_for, " (", hardware,
           "). Set `device` to ", compiled_for, ", or export the model for ", device, ".");
  require_device(device);
  if (const std::string present = hardware_of(device); hardware != present)
    refuse("Expected a blob for this machine's ", present, ", but found one for ", hardware,
           ". Export the model on such a machine, or deploy it as IR.");
}

// The stored properties, under those that the options set otherwise than the defaults do.
Properties properties_for(const Options& options, const Properties& stored) {
  Options merged;
  merged.device = options.device;
  const Properties usual = compile_properties(merged, kInfinity, false);
  merged.config = options.config;
  for (const auto& [key, value] : compile_properties(options, kInfinity, false))
    if (!usual.contains(key) || usual.at(key) != value) merged.config.emplace(key, value);
  merged.config.insert(stored.begin(), stored.end());
  Properties properties = compile_properties(merged, kInfinity, false);
  properties.erase("DEVICE_PROPERTIES");  // They are for the members of a combination.
  return properties;
}

}  // namespace

Bytes to_blob(const Model& model, const std::string& notes, const std::filesystem::path& scratch_folder) {
  const std::string& device = model.device();
  if (device.find(':') != std::string::npos || device == "AUTO")
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected one device for a blob, such as CPU or GPU, but found ", device, "."));
  const Json facts = {{"openvino", api().version},
                      {"device", device},
                      {"hardware", hardware_of(device)},
                      {"properties", model.properties()},
                      {"inputs", to_json(model.inputs())},
                      {"outputs", to_json(model.outputs())},
                      {"notes", notes}};
  std::string header = facts.dump(-1, ' ', false, Json::error_handler_t::replace);
  header.append(kAlignment - (sizeof(Prefix) + header.size()) % kAlignment, ' ');

  const write::Draft scratch(scratch_folder / "compiled", /*overwrite=*/true);
  model.export_to(scratch.path());
  const Bytes payload = write::read_file(scratch.path(), "the model that OpenVINO exported");

  Prefix prefix{.header_size = static_cast<uint32_t>(header.size()), .payload_size = payload.size()};
  const Bytes blob(sizeof prefix + header.size() + payload.size());
  std::memcpy(blob.data() + sizeof prefix, header.data(), header.size());
  std::copy_n(payload.data(), payload.size(), blob.data() + sizeof prefix + header.size());
  prefix.checksum = checksum_of(blob);
  std::memcpy(blob.data(), &prefix, sizeof prefix);
  return blob;
}

Blob from_blob(const Bytes& bytes, const Options& options) try {
  const Prefix prefix = checked_prefix(bytes);
  const Json header = Json::parse(write::text_of(bytes).substr(sizeof prefix, prefix.header_size));
  check_fit(header, options.device);
  return {std::make_shared<const Model>(bytes, sizeof prefix + prefix.header_size, options.device,
                                        properties_for(options, header.at("properties")),
                                        endpoints_in(header.at("inputs")), endpoints_in(header.at("outputs"))),
          header.at("notes")};
} catch (const Json::exception& error) {
  refuse("Expected a blob's header, but found a damaged one (", error.what(), ").", kRemedy);
}

}  // namespace ovb::runtime
