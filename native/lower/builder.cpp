#include "lower/builder.h"

#include <algorithm>
#include <cmath>

#include "lower/ops/arithmetic.h"

namespace ovb::lower {
namespace {

template <class T, class From>
Bytes packed(std::span<const From> values) {
  Bytes bytes(values.size() * sizeof(T));
  std::ranges::transform(values, bytes.as<T>().begin(), [](From value) {
    if constexpr (std::is_integral_v<T> && std::is_floating_point_v<From>) {
      // Going through int64 wraps narrow types as PyTorch does. The clamp keeps the conversion defined.
      return static_cast<T>(static_cast<int64_t>(std::isnan(value) ? 0 : std::clamp(value, -0x1p63, 0x1p63 - 1024)));
    } else {
      return static_cast<T>(value);
    }
  });
  return bytes;
}

Bytes packed(DType dtype, std::span<const double> values) {
  switch (dtype) {
    case DType::f32:
      return packed<float>(values);
    case DType::i64:
      return packed<int64_t>(values);
    case DType::i32:
      return packed<int32_t>(values);
    case DType::i16:
      return packed<int16_t>(values);
    case DType::i8:
    case DType::u8:
      return packed<uint8_t>(values);
    case DType::boolean: {
      Bytes bytes(values.size());
      std::ranges::transform(values, bytes.as<bool>().begin(), [](double value) { return value != 0; });
      return bytes;
    }
    default:
      throw Declined(text("OpenVINO does not compute in ", name(dtype)), "use float32");
  }
}

Range range_of(DType dtype, const Bytes& bytes) {
  const Ints count{static_cast<int64_t>(bytes.size()) / item_size(dtype)};
  return ovb::range_of(row_major(dtype, count, bytes.data()));
}

// Whether a layer passes on every element of its first input, unchanged, and no others.
bool keeps_elements(const Value& value) {
  const std::string& type = value.layer().type;
  if (type == "Convert") return is_integer(value.input(0).dtype()) && value.dtype() == DType::i64;
  return type == "Reshape" || type == "Unsqueeze" || type == "Squeeze" || type == "Transpose";
}

}  // namespace

Builder& Value::builder() const {
  if (builder_ == nullptr) throw Declined("it needs a tensor where there is None");
  return *builder_;
}

const Layer& Value::layer() const { return builder().network_.layers.at(static_cast<size_t>(port_.layer)); }
Value Value::input(size_t index) const { return {builder(), layer().inputs.at(index)}; }
DType Value::dtype() const { return builder().network_.type(port_).dtype; }
Shape Value::shape() const { return builder().network_.type(port_).shape; }
int64_t Value::rank() const { return std::ssize(builder().network_.type(port_).shape); }
Range Value::range() const { return builder().network_.type(port_).range; }

int64_t Value::axis(int64_t dim) const {
  const int64_t count = std::max<int64_t>(rank(), 1);
  if (dim < -count || dim >= count) throw Declined(text("dimension ", dim, " is out of range for rank ", rank()));
  return dim < 0 ? dim + count : dim;
}

Size Value::size(int64_t dim) const {
  return rank() == 0 ? Size(1) : builder().network_.type(port_).shape[static_cast<size_t>(axis(dim))];
}

bool Value::finite() const {
  if (!is_float(dtype())) return true;
  if (!range().tame()) return false;
  builder().relies_on_finite_ = true;
  return true;
}

Value Builder::emit(std::string type, int opset, const std::vector<Value>& inputs, std::vector<Attribute> attributes,
                    PortType result) {
  // Nothing needs computing, and OpenVINO's matchers crash on arithmetic with an empty constant.
  if (!inputs.empty() && is_static(result.shape) && element_count(result.shape) == 0) {
    return constant({result.dtype, std::move(result.shape), {0, 0}}, Bytes(0));
  }
  return emit_many(std::move(type), opset, inputs, std::move(attributes), {std::move(result)})[0];
}

std::vector<Value> Builder::emit_many(std::string type, int opset, const std::vector<Value>& inputs,
                                      std::vector<Attribute> attributes, std::vector<PortType> results) {
  Layer layer{std::move(type), opset, {}, std::move(attributes), std::move(results), name_};
  for (const Value& input : inputs) {
    if (!input) throw Declined("it needs a tensor where there is None");
    layer.inputs.push_back(input.port());
  }
  std::vector<Value> values;
  for (PortType& output : layer.outputs) {
    if (std::isnan(output.range.low) || std::isnan(output.range.high)) output.range = {};
    if (output.dtype == DType::boolean && !output.range.within({0, 1})) output.range = {0, 1};
    values.emplace_back(*this, Port{static_cast<int32_t>(network_.layers.size()), static_cast<int32_t>(values.size())});
  }
  network_.layers.push_back(std::move(layer));
  return values;
}

Value Builder::bounded(Value value, Range range) {
  const Layer& layer = value.layer();
  // A lowering may have been handed its own input back. The bounds of these two are facts, and stay.
  if (layer.type == "Parameter" || layer.type == "Const") return value;
  if (std::isnan(range.low) || std::isnan(range.high)) range = {};
  type_of(value).range = range;
  return value;
}

PortType& Builder::type_of(const Value& value) {
  return network_.layers.at(static_cast<size_t>(value.port().layer))
      .outputs.at(static_cast<size_t>(value.port().index));
}

Value Builder::parameter(std::string name, PortType type) {
  const Value value = emit("Parameter", 1, {}, {}, std::move(type));
  network_.layers.back().name = name;
  network_.inputs.push_back({std::move(name), value.port()});
  return value;
}

Value Builder::constant(PortType type, Bytes data) {
  const Value value = emit("Const", 1, {}, {}, std::move(type));
  network_.layers.back().data = std::move(data);
  return value;
}

Value Builder::constant(DType dtype, Shape shape, std::span<const double> values) {
  const Bytes bytes = packed(dtype, values);
  Range range = range_of(dtype, bytes);
  if (dtype == DType::f32 && !values.empty() && range.high < kInfinity) {
    const auto [low, high] = std::ranges::minmax(bytes.as<float>());  // The sign matters: x * x + eps is not zero.
    range = {low, high};
  }
  return constant({dtype, std::move(shape), range}, bytes);
}

Value Builder::scalar(DType dtype, double value) { return constant(dtype, {}, std::span(&value, 1)); }

Value Builder::ints(const Ints& values) {
  const Bytes bytes = packed<int64_t>(std::span(values));
  return constant({DType::i64, {std::ssize(values)}, range_of(DType::i64, bytes)}, bytes);
}

bool Builder::holds(const Size& condition) {
  const bool answer = condition.hint() != 0;
  const Size guard = answer ? condition : eq(condition, 0);
  if (!guard.is_static()) guards_.push_back({guard, node_});
  return answer;
}

void Builder::require(const Value& condition, std::string cause) {
  if (condition.range().low >= 1 || element_count(condition.shape()) == 0) return;
  const Value single = condition.rank() == 0 ? condition : all(condition, all_dims(condition), false);
  requirements_.push_back({single, std::move(cause), node_});
}

Value Builder::require_within(const Value& value, const Size& low, const Size& high, std::string cause) {
  const Range surely{low.range().high, high.range().low};
  if (value.range().within(surely) || element_count(value.shape()) == 0) return value;

  // The limits of an input are checked on every call anyway, so tightening them costs nothing.
  std::vector<Value> chain{value};
  while (keeps_elements(chain.back())) chain.push_back(chain.back().input(0));
  if (low.is_static() && high.is_static() && chain.back().layer().type == "Parameter") {
    const Range old = chain.back().range();
    for (const Value& link : chain)
      type_of(link).range = {std::max(old.low, surely.low), std::min(old.high, surely.high)};
    return value;
  }

  const Value wide = cast(value, DType::i64);
  const Value clamped = minimum(maximum(wide, low), high);
  require(equal(clamped, wide), std::move(cause));
  return clamped;
}

Builder::Mark Builder::begin_node(size_t node, std::string name) {
  node_ = node;
  name_ = std::move(name);
  return {requirements_.size(), guards_.size()};
}

void Builder::undo(Mark mark) {
  requirements_.resize(mark.requirements);
  guards_.resize(mark.guards);
}

}  // namespace ovb::lower
