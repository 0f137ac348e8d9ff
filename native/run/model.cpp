#include "model.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "array.h"

namespace ovb::run {
namespace {

using Json = nlohmann::json;

void check(ovb_error* error) {
  const std::unique_ptr<ovb_error, decltype(&ovb_error_free)> owner(error, ovb_error_free);
  if (error != nullptr) fail(ovb_error_message(error));
}

std::vector<Port> ports_of(const Json& descriptions) {
  std::vector<Port> ports;
  for (const Json& port : descriptions) {
    const int64_t dtype = port.at("dtype");
    const Json& sizes = port.at("sizes");
    ports.push_back({port.at("name"), sizes.is_null() ? std::string(element_type(dtype).name) + "[...]"
                                                      : describe(dtype, sizes.get<std::vector<int64_t>>())});
  }
  return ports;
}

template <class Items, class Name>
std::string names_of(const Items& items, Name name) {
  std::string names;
  for (const auto& item : items) names += (names.empty() ? "" : ", ") + item.*name;
  return names.empty() ? "it has none" : names;
}

}  // namespace

size_t find_port(const std::vector<Port>& ports, const std::string& key, const char* kind) {
  if (const auto named = std::ranges::find(ports, key, &Port::name); named != ports.end()) return named - ports.begin();
  for (size_t i = 0; i < ports.size(); ++i)
    if (key == std::to_string(i)) return i;
  fail("Expected the name or the position of an ", kind, " (", names_of(ports, &Port::name), "), but found `", key,
       "`.");
}

Model::Model(const std::string& path, const std::optional<std::string>& device, std::optional<int> threads) {
  Json options = Json::object();
  if (device) options["device"] = *device;
  if (threads) options["threads"] = *threads;
  ovb_model* handle = nullptr;
  check(ovb_model_load(path.c_str(), options.dump(-1, ' ', false, Json::error_handler_t::replace).c_str(), &handle));
  handle_.reset(handle);

  char* text = nullptr;
  check(ovb_model_json(handle, &text));
  const Json description = Json::parse(std::unique_ptr<char, decltype(&ovb_text_free)>(text, ovb_text_free).get());
  inputs_ = ports_of(description.at("inputs"));
  outputs_ = ports_of(description.at("outputs"));
  metadata_ = description.value("metadata", metadata_);
}

const std::string& Model::metadata(const std::string& name) const {
  const auto found = metadata_.find(name);
  if (found != metadata_.end()) return found->second;
  fail("Expected a name in the model's metadata (", names_of(metadata_, &decltype(metadata_)::value_type::first),
       "), but found `", name, "`.");
}

Results Model::run(std::span<const ovb_tensor> inputs) const {
  Results results{std::vector<ovb_tensor>(outputs_.size())};
  ovb_results* owner = nullptr;
  check(ovb_model_run_sized(handle_.get(), inputs.data(), std::ssize(inputs), results.tensors.data(),
                            std::ssize(results.tensors), &owner));
  results.owner.reset(owner);
  return results;
}

}  // namespace ovb::run
