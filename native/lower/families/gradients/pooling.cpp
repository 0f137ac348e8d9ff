// The gradients of maximum and average pooling.
#include "lower/ops/arrange.h"
#include "lower/ops/gradients.h"
#include "lower/ops/indices.h"
#include "lower/ops/pointwise.h"
#include "lower/ops/windows.h"

namespace ovb::lower {
namespace {

// With the batch dimension that the caller may have left out.
Value batched(const Value& x, int64_t spatial) { return x.rank() == spatial + 2 ? x : unsqueeze(x, 0); }

// Sends each gradient to the element that its index names.
Lowering to_maxima(int64_t spatial) {
  return [spatial](const Call& call) -> Lowered {
    const Shape shape = batched(call.tensor("self"), spatial).shape();
    const Value gradient = to_batch_last(batched(call.tensor("grad_output"), spatial));
    const Size positions = element_count(spatial_part(shape));
    const Value indices = checked_indices(to_batch_last(batched(call.tensor("indices"), spatial)), positions);
    const Value zeros = full(call.builder(), DType::f32, {shape[1], positions, shape[0]}, 0);
    return reshape(from_batch_last(scatter_along(zeros, 1, indices, gradient, Combine::sum), shape), call.shape());
  };
}

// The windows along one axis. Each covers the positions from `start` to before `stop`, and at most `widest`.
struct Bins {
  Value start;
  Value stop;
  Size widest;
};

Value along(const Value& x, const Value& table, int64_t axis) {
  return reshape(table, spliced(table.shape(), table.rank(), 0, Shape(x.rank() - axis - 1, 1)));
}

// Adds each window's gradient to every position in it.
Value spread_over(const Value& gradient, int64_t axis, const Bins& bins, const Size& length) {
  const Value position = unsqueeze(bins.start, 1) + iota(gradient.builder(), bins.widest);
  const Value inside = (position >= 0) & (position < unsqueeze(minimum(bins.stop, length), 1));
  return add_at(where(along(gradient, inside, axis), unsqueeze(gradient, axis + 1), 0), axis,
                minimum(maximum(position, 0), length - 1), length);
}

Value repeated(const Value& gradient, int64_t axis, const Size& times) {
  const Size count = gradient.size(axis);
  const Value copies = expand(unsqueeze(gradient, axis + 1), spliced(gradient.shape(), axis, 1, {count, times}));
  return reshape(copies, spliced(gradient.shape(), axis, 1, {count * times}));
}

Value shared_by(const Value& gradient, int64_t axis, const Value& counts) {
  const Value divisor = gradient.builder().bounded(cast(counts, DType::f32), {1, kExactIntegers});
  return gradient / along(gradient, divisor, axis);
}

Lowering avg_pool_backward(int64_t spatial) {
  return [spatial](const Call& call) -> Lowered {
    const Window window = pooling_window(call, spatial);
    const bool overridden = call.has("divisor_override");
    Value gradient = call.tensor("grad_output");
    if (overridden) gradient = gradient / call.size("divisor_override");
    for (int64_t i = 0; i < spatial; ++i) {
      const int64_t axis = gradient.rank() - spatial + i;
      const Size length = call.shape()[axis];
      const Size kernel = window.kernel[i];
      if (kernel == window.stride[i] && window.padding[i] == 0 && gradient.size(axis) * kernel == length) {
        gradient = repeated(overridden ? gradient : gradient / kernel, axis, kernel);
        continue;
      }
      const Value start = iota(call.builder(), gradient.size(axis)) * Size(window.stride[i]) - Size(window.padding[i]);
      const Size margin = call.flag("count_include_pad") ? window.padding[i] : 0;
      if (!overridden)
        gradient = shared_by(gradient, axis, minimum(start + kernel, length + margin) - maximum(start, -margin));
      gradient = spread_over(gradient, axis, {start, start + kernel, kernel}, length);
    }
    return gradient;
  };
}

Lowering adaptive_avg_pool_backward(int64_t spatial) {
  return [spatial](const Call& call) -> Lowered {
    Value gradient = call.tensor("grad_output");
    if (has_no_elements(gradient)) return full(call.builder(), DType::f32, call.shape(), 0);
    for (int64_t axis = gradient.rank() - spatial; axis < gradient.rank(); ++axis) {
      const Size length = call.shape()[axis];
      const Size count = gradient.size(axis);
      const Size width = floor_div(length, count);
      if (width * count == length) {
        gradient = repeated(gradient / width, axis, width);
        continue;
      }
      const Value scaled = iota(call.builder(), count) * length;
      const Bins bins{floor_divide(scaled, count), floor_divide(scaled + (length + count - 1), count), width + 2};
      gradient = spread_over(shared_by(gradient, axis, bins.stop - bins.start), axis, bins, length);
    }
    return gradient;
  };
}

const Family kPoolingGradients{
    {"aten::_adaptive_avg_pool2d_backward", adaptive_avg_pool_backward(2)},
    {"aten::_adaptive_avg_pool3d_backward", adaptive_avg_pool_backward(3)},
    {"aten::adaptive_max_pool2d_backward", to_maxima(2)},
    {"aten::adaptive_max_pool3d_backward", to_maxima(3)},
    {"aten::avg_pool2d_backward", avg_pool_backward(2)},
    {"aten::avg_pool3d_backward", avg_pool_backward(3)},
    {"aten::fractional_max_pool2d_backward", to_maxima(2)},
    {"aten::fractional_max_pool3d_backward", to_maxima(3)},
    {"aten::max_pool2d_with_indices_backward", to_maxima(2)},
    {"aten::max_pool3d_with_indices_backward", to_maxima(3)},
};

}  // namespace
}  // namespace ovb::lower
