#include "write/notes.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace ovb::write {
namespace {

using Json = nlohmann::json;

Json with_range(Json object, const Range& range) {
  if (std::isfinite(range.low)) object["low"] = range.low;
  if (std::isfinite(range.high)) object["high"] = range.high;
  return object;
}

Range range_in(const Json& object) { return {object.value("low", -kInfinity), object.value("high", kInfinity)}; }

}  // namespace

std::string to_json(const Notes& notes) {
  Json inputs = Json::array();
  for (const InputLimits& input : notes.limits) {
    Json sizes = Json::array();
    for (const auto& [dim, range, symbol] : input.dims)
      sizes.push_back(with_range({{"dim", dim}, {"symbol", symbol}}, range));
    inputs.push_back(with_range({{"name", input.name}, {"sizes", sizes}}, input.values));
  }
  const Json all = {{"inputs", inputs},
                    {"checks", notes.checks},
                    {"metadata", notes.metadata},
                    {"arithmetic", openvino_name(notes.arithmetic)}};
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Notes parse_notes(std::string_view json) try {
  Notes notes;
  if (json.empty()) return notes;
  const Json all = Json::parse(json);
  for (const Json& input : all.at("inputs")) {
    InputLimits& limits = notes.limits.emplace_back(InputLimits{input.at("name"), range_in(input)});
    for (const Json& size : input.at("sizes"))
      limits.dims.push_back({size.at("dim"), range_in(size), size.at("symbol")});
  }
  all.at("checks").get_to(notes.checks);
  all.at("metadata").get_to(notes.metadata);
  for (const DType type : {DType::bf16, DType::f16})
    if (all.value("arithmetic", "") == openvino_name(type)) notes.arithmetic = type;
  return notes;
} catch (const Json::exception& error) {
  throw Error(OVB_CODE_FILE, text("Expected ovbridge's notes in the file, but found damaged ones (", error.what(),
                                  "). Copy or export the model again."));
}

}  // namespace ovb::write
