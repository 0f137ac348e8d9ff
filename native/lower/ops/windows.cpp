#include "lower/ops/windows.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"

namespace ovb::lower {

int64_t Window::taps() const { return std::reduce(kernel.begin(), kernel.end(), int64_t{1}, std::multiplies()); }

Value Window::reach(Builder& builder, size_t axis, const Size& count) const {
  return unsqueeze(iota(builder, kernel[axis]) * Size(dilation[axis]), 1) +
         (iota(builder, count) * Size(stride[axis]) - Size(padding[axis]));
}

Window pooling_window(const Call& call, size_t spatial) {
  Window window{.kernel = call.integers("kernel_size", spatial), .padding = call.integers("padding", spatial)};
  if (!call.integers("stride").empty()) window.stride = call.integers("stride", spatial);
  if (call.has("dilation")) window.dilation = call.integers("dilation", spatial);
  window.ceil = call.flag("ceil_mode");
  return window;
}

Shape spatial_part(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

Value to_batch_last(const Value& x) {
  return reshape(permute(x, order_with_last(x.rank(), {0})),
                 {x.size(1), element_count(spatial_part(x.shape())), x.size(0)});
}

Value from_batch_last(const Value& x, const Shape& shape) {
  Shape stored(shape.begin() + 1, shape.end());
  stored.push_back(shape.front());
  const int64_t rank = std::ssize(shape);
  return permute(reshape(x, stored), order_with_first(rank, {rank - 1}));
}

bool is_from_batch_last(Value x) {
  for (const std::string_view type : {"ReLU", "Add"})
    if (x.layer().type == type) x = x.input(0);
  return x.layer().type == "Transpose" && x.input(1).layer().type == "Const" &&
         std::ranges::equal(x.input(1).layer().data.as<const int64_t>(), order_with_first(x.rank(), {x.rank() - 1}));
}

Value joined_positions(const std::vector<Value>& axes, const Shape& space) {
  Builder& builder = axes.front().builder();
  const size_t rank = axes.size();
  Value position = builder.scalar(DType::i64, 0);
  Value inside = builder.scalar(DType::boolean, 1);
  for (size_t i = 0; i < rank; ++i) {
    Shape aligned(2 * rank, 1);
    aligned[i] = axes[i].size(0);
    aligned[rank + i] = axes[i].size(1);
    const Value along = reshape(axes[i], aligned);
    position = position * space[i] + along;
    inside = inside & (along >= 0) & (along < space[i]);
  }
  const Shape shape = position.shape();
  const Size outside = element_count(space);
  const Value joined =
      builder.bounded(where(inside, position, outside), {0, std::min(outside.range().high, kExactIntegers)});
  return reshape(joined, {element_count(std::span(shape).first(rank)), element_count(std::span(shape).last(rank))});
}

}  // namespace ovb::lower
