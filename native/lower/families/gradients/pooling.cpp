// The gradients of maximum and average pooling.
#include "lower/ops/arrange.h"
#include "lower/ops/gradients.h"
#include "lower/ops/indices.h"
#include "lower/ops/pointwise.h"
#include "lower/ops/reductions.h"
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

// Whether the windows lie side by side within the input.
bool tiles(const Window& window) {
  const auto all_are = [](const Ints& values, int64_t value) { return values == Ints(values.size(), value); };
  return window.stride == window.kernel && !window.ceil && all_are(window.padding, 0) && all_are(window.dilation, 1);
}

// The forward pass has found the indices as floats, and the plugin is slow to convert them.
Value as_floats(const Value& indices) {
  const bool was_float = indices.layer().type == "Convert" && indices.input(0).dtype() == DType::f32;
  return was_float ? indices.input(0) : cast(indices, DType::f32);
}

// Each position is in one window at most, so it need only ask whether it was that window's maximum.
Value to_maxima_of_tiles(const Value& gradient, const Value& indices, const Window& window, const Shape& shape) {
  Builder& builder = gradient.builder();
  Shape pooled{shape[1]};
  Shape tiled{shape[1]};
  Shape rest{0};                                   // Positions after the last window.
  Value position = builder.scalar(DType::f32, 0);  // [windows, taps, ..., windows, taps, 1]
  std::vector<Value> axes;
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const Size count = gradient.shape()[i + 2];
    pooled.insert(pooled.end(), {count, 1});
    tiled.push_back(count * window.kernel[i]);
    rest.push_back(shape[i + 2] - tiled.back());
    axes.push_back(window.reach(builder, i, count));
    position = unsqueeze(unsqueeze(position, -1), -1) * shape[i + 2] + cast(transpose(axes.back(), 0, 1), DType::f32);
  }
  pooled.push_back(shape[0]);
  tiled.push_back(shape[0]);
  rest.push_back(0);

  const Value index = as_floats(to_batch_last(indices));
  const Value taps = unsqueeze(cast(joined_positions(axes, spatial_part(shape)), DType::f32), -1);
  Value miss = abs(index - select(taps, 0, 0));
  for (int64_t tap = 1; tap < window.taps(); ++tap) miss = minimum(miss, abs(index - select(taps, 0, tap)));
  const Value misses = reduce_layer("ReduceSum", miss, all_dims(miss), false, {0, kLargestFloat});
  builder.require(misses <= 0, "an index is outside its window");

  const Value wins = equal(reshape(index, pooled), unsqueeze(position, -1));
  const Value spread = where(wins, reshape(to_batch_last(gradient), pooled), 0);
  return from_batch_last(pad(reshape(spread, tiled), Shape(shape.size(), 0), rest, 0), shape);
}

Lowering max_pool_backward(int64_t spatial) {
  return [spatial](const Call& call) -> Lowered {
    constexpr int64_t kMostComparedTaps = 9;
    const Window window = pooling_window(call, spatial);
    const Value x = call.tensor("self");
    const Shape shape = batched(x, spatial).shape();
    const bool is_exact = element_count(spatial_part(shape)).range().high <= kExactIntegers;
    if (!tiles(window) || window.taps() > kMostComparedTaps || !is_exact || has_no_elements(x)) {
      return to_maxima(spatial)(call);
    }
    return reshape(to_maxima_of_tiles(batched(call.tensor("grad_output"), spatial),
                                      batched(call.tensor("indices"), spatial), window, shape),
                   call.shape());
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
    {"aten::max_pool2d_with_indices_backward", max_pool_backward(2)},
    {"aten::max_pool3d_with_indices_backward", max_pool_backward(3)},
};

}  // namespace
}  // namespace ovb::lower
