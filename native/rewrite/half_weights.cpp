#include "rewrite/half_weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "rewrite/pass.h"

namespace ovb::rewrite {
namespace {

// A weight's largest element must lie here: above, it overflows, and below, the smaller ones lose their digits.
constexpr Range kHeldMagnitudes = {0x1p-10, 65504};
constexpr size_t kFewestElements = 64;

// Rounds to the nearest, and ties to even. The value is within float16's range.
uint16_t to_f16(float value) {
  const auto sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
  const float magnitude = std::abs(value);
  if (magnitude < 0x1p-14F) return static_cast<uint16_t>(sign | static_cast<uint32_t>(std::lrint(magnitude * 0x1p24F)));
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - ((127 - 15) << 23);
  return static_cast<uint16_t>(sign | ((bits + 0xfff + ((bits >> 13) & 1)) >> 13));
}

// Vectors are biases, scales and positions: they are small, and their errors do not average out.
std::optional<Port> halve(Pass& pass, const Layer& layer) {
  const PortType& type = layer.outputs.front();
  if (layer.type != "Const" || type.dtype != DType::f32) return std::nullopt;
  const std::span<const float> values = layer.data.as<const float>();
  const auto axes = std::ranges::count_if(type.shape, [](const Size& size) { return size.hint() > 1; });
  if (axes < 2 || values.size() < kFewestElements) return std::nullopt;
  const double largest = range_of(row_major(DType::f32, Ints{std::ssize(values)}, layer.data.data())).magnitude();
  if (!Range{largest, largest}.within(kHeldMagnitudes)) return std::nullopt;

  const Bytes halves(values.size() * sizeof(uint16_t));
  std::ranges::transform(values, halves.as<uint16_t>().begin(), to_f16);
  return pass.add({.type = "Convert",
                   .inputs = {pass.constant({DType::f16, type.shape, type.range}, halves, layer.name)},
                   .attributes = {{"destination_type", DType::f32}},
                   .outputs = {type},
                   .name = layer.name});
}

}  // namespace

void store_weights_as_f16(Network& network) { Pass::run(network, std::to_array<Rule>({halve})); }

}  // namespace ovb::rewrite
