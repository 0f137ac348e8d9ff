// Cancels transposes. Above all, that keeps tensors batch-last (see lower/ops/windows.h) from one convolution to the
// next: each transpose back to PyTorch's order moves down through elementwise layers and reductions, to its inverse.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "rewrite/layers.h"
#include "rewrite/rules.h"

namespace ovb::rewrite {
namespace {

Ints rotation(size_t rank, bool batch_first) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::rotate(order, batch_first ? order.end() - 1 : order.begin() + 1);
  return order;
}

// The batch-last tensor that `port` is a transpose of.
std::optional<Port> stored(const Pass& pass, Port port) {
  const Layer* transpose = pass.match(port, "Transpose");
  const Shape& shape = pass.type(port).shape;
  if (transpose == nullptr || shape.size() < 3 || !is_static(shape)) return std::nullopt;
  if (!std::ranges::equal(pass.integers(transpose->inputs[1]), rotation(shape.size(), true))) return std::nullopt;
  return transpose->inputs.front();
}

Shape with_rank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

std::optional<Port> through_elementwise(Pass& pass, Layer layer) {
  const Shape shape = layer.outputs.front().shape;
  const auto leads = [&](Port input) { return stored(pass, input) && pass.type(input).shape == shape; };
  if (std::ranges::none_of(layer.inputs, leads)) return std::nullopt;
  const Ints order = rotation(shape.size(), false);
  // With three dimensions, such a transpose is as likely to be the model's own, so it must not cause another.
  const auto is_free = [&](Port input) {
    return stored(pass, input) || !moves_elements(with_rank(pass.type(input).shape, shape.size()), order);
  };
  const auto is_fixed = [&](Port input) { return is_static(pass.type(input).shape); };
  if (!std::ranges::all_of(layer.inputs, is_fixed)) return std::nullopt;
  if (shape.size() == 3 && !std::ranges::all_of(layer.inputs, is_free)) return std::nullopt;

  for (Port& input : layer.inputs) {
    const Shape own = pass.type(input).shape;
    if (own.empty()) continue;
    input = transposed(pass, own.size() == shape.size() ? input : reshaped(pass, input, with_rank(own, shape.size())),
                       order);
  }
  layer.outputs.front().shape = permuted(shape, order);
  return transposed(pass, pass.add(std::move(layer)), rotation(shape.size(), true));
}

std::optional<Port> through_reduction(Pass& pass, Layer layer) {
  const std::optional<Port> source = stored(pass, layer.inputs.front());
  const std::span<const int64_t> given = pass.integers(layer.inputs[1]);
  const Shape result = layer.outputs.front().shape;
  if (!source || given.empty() || result.empty()) return std::nullopt;
  Shape shape = pass.type(*source).shape;
  const Ints back = rotation(shape.size(), true);
  Ints axes;
  for (const int64_t axis : given) shape[axes.emplace_back(back.at(axis))] = 1;
  std::ranges::sort(axes);
  layer.inputs = {*source, pass.constant(axes)};
  layer.outputs.front().shape = shape;
  set_attribute(layer, {"keep_dims", true});
  const Port reduced = transposed(pass, pass.add(std::move(layer)), back);
  return pass.type(reduced).shape == result ? reduced : reshaped(pass, reduced, result);
}

}  // namespace

std::optional<Port> cancel_transposes(Pass& pass, const Layer& layer) {
  constexpr size_t kLongestChain = 16;
  if (layer.type != "Transpose") return std::nullopt;
  const auto is_scalar = [&](Port port) { return element_count(pass.type(port).shape) == 1; };
  std::vector<const Layer*> chain;
  Port x = layer.inputs.front();
  for (; chain.size() < kLongestChain && is_elementwise(pass.layer(x)); x = chain.back()->inputs.front()) {
    if (pass.match_sole(x, pass.layer(x).type) == nullptr) return std::nullopt;
    if (!std::ranges::all_of(chain.emplace_back(&pass.layer(x))->inputs | std::views::drop(1), is_scalar))
      return std::nullopt;
  }
  const Layer* first = pass.match(x, "Transpose");
  if (first == nullptr) return std::nullopt;
  const std::span<const int64_t> there = pass.integers(first->inputs[1]);
  const std::span<const int64_t> back = pass.integers(layer.inputs[1]);
  if (back.empty() || there.size() != back.size() ||
      !std::ranges::is_sorted(back, {}, [&](int64_t axis) { return there[axis]; }))
    return std::nullopt;
  x = first->inputs.front();
  for (const Layer* step : chain | std::views::reverse) x = again(pass, *step, x, layer.outputs.front().shape);
  return x;
}

std::optional<Port> keep_batch_last(Pass& pass, const Layer& layer) {
  if (is_elementwise(layer)) return through_elementwise(pass, layer);
  if (layer.type.starts_with("Reduce")) return through_reduction(pass, layer);
  if (layer.type != "Transpose") return std::nullopt;
  const Ints inverse = rotation(std::max<size_t>(layer.outputs.front().shape.size(), 1), false);
  return std::ranges::equal(pass.integers(layer.inputs[1]), inverse) ? stored(pass, layer.inputs.front())
                                                                     : std::nullopt;
}

}  // namespace ovb::rewrite
