#include "lower/ops/arrange.h"

#include <algorithm>

#include "lower/ops/arithmetic.h"

namespace ovb::lower {

Shape spliced(Shape shape, int64_t axis, int64_t count, const Shape& sizes) {
  shape.insert(shape.erase(shape.begin() + axis, shape.begin() + axis + count), sizes.begin(), sizes.end());
  return shape;
}

Value at_least_1d(const Value& x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

Value flatten(const Value& x) { return reshape(x, {element_count(x.shape())}); }

Value broadcast_to(const Value& x, const Shape& shape) {
  const int64_t surplus = std::max<int64_t>(x.rank() - std::ssize(shape), 0);
  return expand(reshape(x, spliced(x.shape(), 0, surplus, {})), shape);
}

Ints order_with_first(int64_t rank, const Ints& axes) {
  Ints order = axes;
  for (int64_t axis = 0; axis < rank; ++axis)
    if (std::ranges::find(axes, axis) == axes.end()) order.push_back(axis);
  return order;
}

Ints order_with_last(int64_t rank, const Ints& axes) {
  Ints order = order_with_first(rank, axes);
  std::ranges::rotate(order, order.begin() + std::ssize(axes));
  return order;
}

Ints inverse(const Ints& order) {
  Ints undone(order.size());
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) undone[order[axis]] = axis;
  return undone;
}

Value replace_slice(const Value& x, int64_t dim, const Size& start, const Value& source, int64_t step) {
  if (has_no_elements(source)) return x;
  const Size length = source.size(dim);
  if (step == 1 || length == 1)
    return concat({slice(x, dim, 0, start), source, slice(x, dim, start + length, x.size(dim))}, dim);

  Builder& builder = x.builder();
  const Value positions = iota(builder, length) * Size(step) + start;
  return builder.emit("ScatterUpdate", 3, {x, positions, source, builder.size(x.axis(dim))}, {},
                      {x.dtype(), x.shape(), x.range().join(source.range())});
}

}  // namespace ovb::lower
