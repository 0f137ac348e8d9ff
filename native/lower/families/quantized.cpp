// The quantize and dequantize ops that PT2E leaves in a program. The plugin turns the layers between them into int8.
#include <algorithm>
#include <cmath>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/estimates.h"
#include "lower/ops/movement.h"
#include "lower/ops/pointwise.h"
#include "precision/weights.h"

namespace ovb::lower {
namespace {

// One scale and one zero point for the whole tensor, or for each position along `axis`.
struct Parameters {
  std::vector<double> scales;
  std::vector<double> zeros;
  int64_t axis = 0;

  size_t position_of(size_t element, const Value& x) const {
    if (scales.size() == 1) return 0;
    const Shape shape = x.shape();
    return element / static_cast<size_t>(element_count(std::span(shape).subspan(axis + 1)).value()) % scales.size();
  }
};

std::vector<double> numbers_of(const Value& x) {
  const Bytes& data = x.layer().data;
  const auto all = [](auto values) { return std::vector<double>(values.begin(), values.end()); };
  if (x.layer().type == "Const") {
    if (x.dtype() == DType::f32) return all(data.as<const float>());
    if (x.dtype() == DType::i64) return all(data.as<const int64_t>());
    if (x.dtype() == DType::i32) return all(data.as<const int32_t>());
    if (x.dtype() == DType::i8) return all(data.as<const int8_t>());
    if (x.dtype() == DType::u8) return all(data.as<const uint8_t>());
  }
  throw Declined("its scales and zero points are not constant", "quantize the model statically");
}

Parameters parameters_of(const Call& call) {
  const auto read = [&](std::string_view name) {
    return call.is_tensor(name) ? numbers_of(call.tensor(name)) : std::vector{call.number(name)};
  };
  Parameters found = call.has("scale")
                         ? Parameters{read("scale"), read("zero_point")}
                         : Parameters{read("scales"), {}, call.tensor("input").axis(call.integer("axis"))};
  if (call.has("zero_points")) found.zeros = read("zero_points");
  found.zeros.resize(found.scales.size());
  if (!std::ranges::all_of(found.scales, [](double scale) { return scale > 0 && std::isfinite(scale); }))
    throw Declined("a scale is not a positive number");
  return found;
}

Value along_axis(const Value& x, int64_t axis, DType dtype, const std::vector<double>& values) {
  Shape shape(values.size() == 1 ? 0 : static_cast<size_t>(x.rank()), 1);
  if (!shape.empty()) shape[static_cast<size_t>(axis)] = std::ssize(values);
  return x.builder().constant(dtype, shape, values);
}

Value converted(const Value& x, DType dtype, Range range) {
  return x.builder().emit("Convert", 1, {x}, {{"destination_type", dtype}}, {dtype, x.shape(), range});
}

Lowered quantize(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call.tensor("input");
  const Parameters parameters = parameters_of(call);
  const Range levels{call.number("quant_min"), call.number("quant_max")};
  if (item_size(call.dtype()) != 1) throw Declined("only 8-bit results have a lowering");
  if (x.layer().type == "Const" && x.range().tame()) {
    std::vector<double> values = numbers_of(x);
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t at = parameters.position_of(i, x);
      const float scaled = static_cast<float>(values[i]) * static_cast<float>(1 / parameters.scales[at]);
      values[i] = std::clamp(std::nearbyint(scaled) + parameters.zeros[at], levels.low, levels.high);
    }
    return builder.constant(call.dtype(), x.shape(), values);
  }
  require_finite(x);
  const auto bound = [&](double level) {
    std::vector<double> values(parameters.scales.size());
    std::ranges::transform(parameters.scales, parameters.zeros, values.begin(),
                           [&](double scale, double zero) { return (level - zero) * scale; });
    return along_axis(x, parameters.axis, DType::f32, values);
  };
  const Value rounded =
      builder.emit("FakeQuantize", 1,
                   {x, bound(levels.low), bound(levels.high), builder.scalar(DType::f32, levels.low),
                    builder.scalar(DType::f32, levels.high)},
                   {{"levels", static_cast<int64_t>(levels.high - levels.low) + 1}, {"auto_broadcast", "numpy"}},
                   {DType::f32, x.shape(), levels});
  return converted(rounded, call.dtype(), levels);
}

// Rounds a weight anew where its values could saturate a CPU's sums, and changes the parameters to suit.
Value with_safe_weights(const Value& x, Parameters& parameters) {
  std::vector<double> values = numbers_of(x);
  std::vector<double> shrink(parameters.scales.size(), 1);
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t at = parameters.position_of(i, x);
    values[i] -= parameters.zeros[at];
    shrink[at] = std::max(shrink[at], std::abs(values[i]) / precision::kLargestSafeWeight);
  }
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::nearbyint(values[i] / shrink[parameters.position_of(i, x)]);
  std::ranges::transform(parameters.scales, shrink, parameters.scales.begin(), std::multiplies());
  std::ranges::fill(parameters.zeros, 0);
  return x.builder().constant(DType::i8, x.shape(), values);
}

Lowered dequantize(const Call& call) {
  Value x = call.tensor("input");
  Parameters parameters = parameters_of(call);
  if (x.layer().type == "Const" && x.rank() >= 2 && item_size(x.dtype()) == 1) x = with_safe_weights(x, parameters);
  const double reach = (x.range().magnitude() + 255) * std::ranges::max(parameters.scales);
  const Range range{-reach, reach};
  Value y = converted(x, DType::f32, x.range());
  if (std::ranges::any_of(parameters.zeros, [](double zero) { return zero != 0; })) {
    const Value zeros = along_axis(x, parameters.axis, x.dtype(), parameters.zeros);
    y = binary_layer("Subtract", y, converted(zeros, DType::f32, zeros.range()), DType::f32, range);
  }
  return binary_layer("Multiply", y, along_axis(x, parameters.axis, DType::f32, parameters.scales), DType::f32, range);
}

const Family kQuantized{
    {"quantized_decomposed::dequantize_per_channel", dequantize},
    {"quantized_decomposed::dequantize_per_tensor", dequantize},
    {"quantized_decomposed::quantize_per_channel", quantize},
    {"quantized_decomposed::quantize_per_tensor", quantize},
};

}  // namespace
}  // namespace ovb::lower
