// The ABI functions for model files.
#include <nlohmann/json.hpp>

#include "abi/boundary.h"
#include "runtime/loaded_model.h"
#include "runtime/packing.h"

using ovb::abi::guarded;
using ovb::abi::not_null;
using ovb::abi::tensors;
using ovb::abi::utf8;

struct ovb_model {
  ovb::runtime::ModelFile file;
  ovb::runtime::LoadedModel model{file};
};

struct ovb_bytes {
  ovb::Bytes bytes;
};

struct ovb_results {
  std::vector<ovb::runtime::Result> results;
};

namespace {

nlohmann::json to_json(const std::vector<ovb::runtime::Endpoint>& endpoints) {
  nlohmann::json all = nlohmann::json::array();
  for (const auto& [name, dtype, sizes] : endpoints)
    all.push_back({{"name", name},
                   {"dtype", static_cast<int>(dtype)},
                   {"sizes", sizes ? nlohmann::json(*sizes) : nlohmann::json()}});
  return all;
}

// An infinite bound is written as null.
void add_limits(const ovb::write::InputLimits& limits, nlohmann::json& input) {
  input["values"] = {limits.values.low, limits.values.high};
  input["varying"] = nlohmann::json::array();
  for (const auto& [dim, range, symbol] : limits.dims)
    input["varying"].push_back(
        {{"dim", dim}, {"low", std::max(range.low, 0.0)}, {"high", std::min(range.high, 0x1p62)}, {"symbol", symbol}});
}

}  // namespace

ovb_error* ovb_model_load(const char* path, const char* options_json, ovb_model** out) {
  return guarded([&] {
    not_null(out, "out") = nullptr;
    *out = new ovb_model{
        ovb::runtime::open_model(utf8(path, "path"), ovb::Options::parse(utf8(options_json, "options_json")))};
  });
}

void ovb_model_free(ovb_model* model) { delete model; }

ovb_error* ovb_model_pack(const ovb_model* model, void** data, int64_t* size, ovb_bytes** out) {
  return guarded([&] {
    not_null(out, "out") = nullptr;
    const ovb::Bytes packed = ovb::runtime::pack(not_null(model, "model").file);
    not_null(data, "data") = packed.data();
    not_null(size, "size") = static_cast<int64_t>(packed.size());
    *out = new ovb_bytes{packed};
  });
}

void ovb_bytes_free(ovb_bytes* bytes) { delete bytes; }

ovb_error* ovb_model_unpack(const void* data, int64_t size, const char* options_json, ovb_model** out) {
  return guarded([&] {
    not_null(out, "out") = nullptr;
    const auto packed = ovb::Bytes::borrow(&not_null(static_cast<const char*>(data), "data"),
                                           static_cast<size_t>(std::max<int64_t>(size, 0)));
    *out = new ovb_model{ovb::runtime::unpack(packed, ovb::Options::parse(utf8(options_json, "options_json")))};
  });
}

ovb_error* ovb_model_json(const ovb_model* model, char** json) {
  return guarded([&] {
    not_null(json, "json") = nullptr;
    const ovb::runtime::LoadedModel& loaded = not_null(model, "model").model;
    nlohmann::json description = {
        {"inputs", to_json(loaded.inputs())}, {"outputs", to_json(loaded.outputs())}, {"metadata", loaded.metadata()}};
    for (size_t i = 0; i < loaded.limits().size(); ++i) add_limits(loaded.limits()[i], description["inputs"][i]);
    *json = ovb::abi::new_text(description.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  });
}

const char* ovb_model_metadata(const ovb_model* model, const char* name) {
  const char* found = nullptr;
  ovb_error_free(guarded([&] {
    const auto& all = not_null(model, "model").model.metadata();
    if (const auto entry = all.find(std::string(utf8(name, "name"))); entry != all.end()) found = entry->second.c_str();
  }));
  return found;
}

ovb_error* ovb_model_run(const ovb_model* model, const ovb_tensor* inputs, int64_t input_count,
                         const ovb_tensor* outputs, int64_t output_count) {
  return guarded([&] {
    not_null(model, "model")
        .model.run(tensors(inputs, input_count, "inputs"), tensors(outputs, output_count, "outputs"));
  });
}

ovb_error* ovb_model_run_sized(const ovb_model* model, const ovb_tensor* inputs, int64_t input_count,
                               ovb_tensor* outputs, int64_t output_count, ovb_results** out) {
  return guarded([&] {
    not_null(out, "out") = nullptr;
    const ovb::runtime::LoadedModel& loaded = not_null(model, "model").model;
    loaded.check_output_count(output_count);
    if (output_count > 0) not_null(outputs, "outputs");
    *out = new ovb_results{loaded.run(tensors(inputs, input_count, "inputs"))};
    std::ranges::transform((*out)->results, outputs, &ovb::runtime::Result::tensor);
  });
}

void ovb_results_free(ovb_results* results) { delete results; }
