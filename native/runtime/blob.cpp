#include "runtime/blob.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "write/container.h"
#include "write/draft.h"

namespace ovb::runtime {
namespace {

using Json = nlohmann::json;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Error(OVB_CODE_FILE, text(parts...));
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
  return compile_properties(merged, kInfinity, false);
}

}  // namespace

bool can_export(const std::string& device) {
  return device.starts_with("HETERO:") || (device.find(':') == std::string::npos && device != "AUTO");
}

Bytes to_blob(const Model& model, const std::string& notes, const std::filesystem::path& scratch_folder) {
  const std::string& device = model.device();
  if (!can_export(device))
    throw Error(OVB_CODE_INVALID_ARGUMENT,
                text("Expected one device for a blob, such as CPU or GPU, but found ", device, "."));
  const Json facts = {{"openvino", api().version},
                      {"device", device},
                      {"hardware", hardware_of(device)},
                      {"properties", model.properties()},
                      {"inputs", to_json(model.inputs())},
                      {"outputs", to_json(model.outputs())},
                      {"notes", notes}};
  const write::Draft scratch(scratch_folder / "compiled", /*overwrite=*/true);
  model.export_to(scratch.path());
  return write::seal(facts.dump(-1, ' ', false, Json::error_handler_t::replace),
                     write::read_file(scratch.path(), "the model that OpenVINO exported"));
}

Blob from_blob(const Bytes& bytes, const Options& options) try {
  const write::Contents contents = write::unseal(bytes);
  const Json header = Json::parse(contents.header);
  check_fit(header, options.device);
  return {std::make_shared<const Model>(bytes, bytes.size() - contents.payload.size(), options.device,
                                        properties_for(options, header.at("properties")),
                                        endpoints_in(header.at("inputs")), endpoints_in(header.at("outputs"))),
          header.at("notes")};
} catch (const Json::exception& error) {
  refuse("Expected a blob's header, but found a damaged one (", error.what(), "). Copy or export the model again.");
}

}  // namespace ovb::runtime
