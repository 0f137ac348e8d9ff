// The CPU plugin sums down columns at a third of the speed at which it multiplies them by a row of ones.
#include <algorithm>

#include "rewrite/layers.h"
#include "rewrite/rules.h"

namespace ovb::rewrite {

std::optional<Port> sum_by_product(Pass& pass, const Layer& layer) {
  constexpr int64_t kLeastColumns = 32;
  constexpr int64_t kLeastElements = 1 << 16;
  if (layer.type != "ReduceSum") return std::nullopt;
  const PortType& type = pass.type(layer.inputs[0]);
  const std::span<const int64_t> axes = pass.integers(layer.inputs[1]);
  const auto has_gap = [](int64_t axis, int64_t next) { return next != axis + 1; };
  if (type.dtype != DType::f32 || !is_static(type.shape) || axes.empty() || axes.front() < 0 ||
      std::ranges::adjacent_find(axes, has_gap) != axes.end())
    return std::nullopt;
  const int64_t all = elements_from(type.shape, 0);
  const int64_t columns = elements_from(type.shape, axes.back() + 1);
  if (all < kLeastElements || columns < kLeastColumns) return std::nullopt;

  const int64_t rows = elements_from(type.shape, axes.front()) / columns;
  const int64_t matrices = all / rows / columns;
  const Bytes ones(rows * sizeof(float));
  std::ranges::fill(ones.as<float>(), 1.0F);
  const std::vector operands{pass.constant({DType::f32, {1, 1, rows}, {1, 1}}, ones, "ones"),
                             reshaped(pass, layer.inputs[0], {matrices, rows, columns})};
  const PortType& result = layer.outputs.front();
  const Port sums = pass.add({"MatMul",
                              1,
                              operands,
                              {{"transpose_a", false}, {"transpose_b", false}},
                              {{DType::f32, {matrices, 1, columns}, result.range}},
                              layer.name});
  return reshaped(pass, sums, result.shape);
}

}  // namespace ovb::rewrite
