#include "write/onnx/table.h"

#include <charconv>
#include <map>

#include "base/error.h"
#include "base/strings.h"
#include "rewrite/pass.h"

namespace ovb::write::onnx {
namespace {

std::map<std::string_view, Translation>& table() {
  static std::map<std::string_view, Translation> rows;
  return rows;
}

template <class Number>
Number parsed(std::string_view digits) {
  Number number{};
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

}  // namespace

Value Source::wide(size_t input) const {
  const Value x = inputs.at(input);
  if (is_half(x.dtype)) return graph.cast(x, DType::f32);
  return item_size(x.dtype) < item_size(DType::i32) ? graph.cast(x, DType::i32) : x;
}

Ints Source::constant(size_t input) const {
  if (!is_constant(input) || inputs.at(input).dtype != DType::i64)
    throw Declined(text("ONNX needs input ", input, " of ", layer.type, " to be constant"));
  const std::span<const int64_t> values = producer(input).data.as<const int64_t>();
  return {values.begin(), values.end()};
}

std::optional<float> Source::scalar(size_t input) const {
  const std::span<const float> values = producer(input).data.as<const float>();
  if (inputs.at(input).dtype != DType::f32 || values.size() != 1) return std::nullopt;
  return values.front();
}

std::string_view Source::word(std::string_view name) const { return rewrite::attribute(layer, name); }
double Source::number(std::string_view name) const { return parsed<double>(word(name)); }

Ints Source::integers(std::string_view name) const {
  Ints values;
  for (const std::string& digits : strings::split(word(name), ",")) values.push_back(parsed<int64_t>(digits));
  return values;
}

Translation same(const char* type) {
  return [type](const Source& from) { return from.graph.op(type, from.inputs); };
}

Family::Family(std::initializer_list<std::pair<const std::string_view, Translation>> rows) { table().insert(rows); }

Values translate(const Source& source) {
  const auto row = table().find(source.layer.type);
  if (row == table().end()) throw Declined(text("OpenVINO's ", source.layer.type, " has no form in ONNX"));
  Values values = row->second(source).values;
  for (size_t i = 0; i < values.size(); ++i) values[i] = source.graph.cast(values[i], source.layer.outputs.at(i).dtype);
  return values;
}

}  // namespace ovb::write::onnx
