// Maximum and average pooling. Except in max_pool1d, one dimension arrives as two.
#include <algorithm>
#include <optional>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/estimates.h"
#include "lower/ops/indices.h"
#include "lower/ops/layers.h"
#include "lower/ops/reductions.h"
#include "lower/ops/windows.h"

namespace ovb::lower {
namespace {

std::vector<Attribute> attributes_of(const Window& window) {
  return {{"kernel", window.kernel},      {"strides", window.stride},
          {"pads_begin", window.padding}, {"pads_end", window.padding},
          {"auto_pad", "explicit"},       {"rounding_type", window.ceil ? "ceil_torch" : "floor"}};
}

// The window of an adaptive pooling whose bins are all alike.
std::optional<Window> even_bins(const Shape& from, const Shape& to) {
  Ints kernel;
  for (size_t d = 2; d < from.size(); ++d) {
    if (!from[d].is_static() || !to[d].is_static() || from[d].value() % to[d].value() != 0) return std::nullopt;
    kernel.push_back(from[d].value() / to[d].value());
  }
  return Window{.kernel = kernel};
}

bool is_global(const Shape& shape) { return element_count(std::span(shape).subspan(2)) == 1; }

Value spatial_sizes(Builder& builder, const Shape& shape) { return builder.sizes(spatial_part(shape)); }

std::vector<Value> max_pool_layer(const Value& x, const Shape& shape, const Window& window) {
  std::vector<Attribute> attributes = attributes_of(window);
  attributes.insert(attributes.end(),
                    {{"dilations", window.dilation}, {"index_element_type", DType::i64}, {"axis", 2}});
  return x.builder().emit_many("MaxPool", 14, {x}, attributes,
                               {{DType::f32, shape, x.range()}, {DType::i64, shape, {0, kExactIntegers}}});
}

// The plugin drops NaN, and answers a window of -inf with the lowest finite number. A second pooling finds both.
Value window_maximum(const Value& x, const Shape& shape, const Window& window) {
  const Value fast = max_pool_layer(x, shape, window).front();
  if (x.finite()) return fast;
  const Value kind = max_pool_layer(where(is_nan(x), 2.0, cast(x > -kInfinity, DType::f32)), shape, window).front();
  return where(kind > 1.0, kNaN, where(kind > 0.0, fast, -kInfinity));
}

void expect_indexable(const Value& x) {
  const Shape shape = x.shape();
  if (!x.builder().holds(le(element_count(std::span(shape).subspan(2)), static_cast<int64_t>(kExactIntegers)))) {
    throw Declined("its indices may be too large for OpenVINO to hold exactly");
  }
}

void require_indexable(const Value& x) {
  expect_indexable(x);
  require_finite(x);
}

// [taps, windows]. A tap in the padding repeats the nearest one of its window that is not, which changes no maximum.
Value taps_inside(Builder& builder, const Window& window, const Shape& from, const Shape& to) {
  std::vector<Value> axes;
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const Value reach = window.reach(builder, i, to[i]);
    const Value start = slice(reach, 0, 0, 1);
    const Size dilation = window.dilation[i];
    const Value last = from[i] - 1 - remainder(from[i] - 1 - start, dilation);
    axes.push_back(minimum(maximum(reach, remainder(start, dilation)), last));
  }
  return builder.bounded(joined_positions(axes, from),
                         {0, std::min(element_count(from).range().high - 1, kExactIntegers)});
}

// The plugin has only a slow reference kernel that gives indices. This scans the taps as PyTorch does.
Lowered scanned_maximum(const Value& x, const Shape& shape, const Window& window) {
  const Value rows = to_batch_last(x);
  const Value taps = taps_inside(x.builder(), window, spatial_part(x.shape()), spatial_part(shape));
  Value best;
  Value index;
  std::vector<std::pair<Value, Value>> scanned;
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    const Value position = select(taps, 0, tap);
    const auto& [candidate, place] =
        scanned.emplace_back(take(rows, 1, position), unsqueeze(cast(position, DType::f32), 1));
    index = best ? where(candidate > best, place, index) : expand(place, candidate.shape());
    best = best ? binary_layer("Maximum", candidate, best, DType::f32, x.range()) : candidate;
  }
  // The last NaN wins. Asking that apart is quicker than one test for both, since the plugin's logic works on bytes.
  for (const auto& [candidate, place] : scanned) {
    index = where(is_nan(candidate), place, index);
    best = where(is_nan(candidate), candidate, best);
  }
  const Range range{0, std::min(rows.size(1).range().high - 1, kExactIntegers)};
  return {from_batch_last(best, shape), from_batch_last(exact_integer(index, range, DType::i64), shape)};
}

Lowered max_pool(const Call& call, const Value& x, const Shape& shape) {
  const Window window = pooling_window(call, shape.size() - 2);
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const Size size = x.shape()[i + 2];
    const int64_t reach = window.dilation[i] * (window.kernel[i] - 1);
    const bool may_straddle = window.padding[i] > 0 && window.dilation[i] > 1;
    if (size.hint() + 2 * window.padding[i] <= reach ||
        (may_straddle && call.builder().holds(lt(size, window.dilation[i])))) {
      throw Declined("its window is larger than its input");
    }
  }
  constexpr int64_t kMostScannedTaps = 27;
  if (call.result_count() == 1 || !call.used(1)) {
    // TensorFlow's gradient finds the indices anew, and then shares this scan.
    const bool scans = window.taps() <= kMostScannedTaps && is_static(x.shape()) && is_from_batch_last(x);
    return scans ? scanned_maximum(x, shape, window).values.front() : window_maximum(x, shape, window);
  }
  expect_indexable(x);
  if (window.taps() <= kMostScannedTaps) return scanned_maximum(x, shape, window);
  require_finite(x);
  return max_pool_layer(x, shape, window);
}

Lowered adaptive_max_pool(const Call& call, const Value& x, const Shape& shape) {
  if (!call.used(1)) {
    if (is_global(shape)) return amax(x, dims_from(x, 2), true);
    if (const auto window = even_bins(x.shape(), shape)) return window_maximum(x, shape, *window);
  }
  require_indexable(x);
  return call.builder().emit_many("AdaptiveMaxPool", 8, {x, spatial_sizes(call.builder(), shape)},
                                  {{"index_element_type", DType::i32}},
                                  {{DType::f32, shape, x.range()}, {DType::i32, shape, {0, kExactIntegers}}});
}

Value window_average(const Value& x, const Shape& shape, const Window& window, bool count_padding) {
  std::vector<Attribute> attributes = attributes_of(window);
  attributes.emplace_back("exclude-pad", !count_padding);
  return x.builder().emit("AvgPool", 1, {x}, attributes, {DType::f32, shape, with_zero(x)});
}

// With ceil_mode the last window may hang over the padding. This counts the overhang as zeros, like the padding.
Value overhanging_average(const Value& x, const Shape& shape, const Window& window) {
  Shape before(shape.size(), 0);
  Shape after(shape.size(), 0);
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    before[i + 2] = window.padding[i];
    after[i + 2] =
        max(0, (shape[i + 2] - 1) * window.stride[i] + window.kernel[i] - window.padding[i] - x.shape()[i + 2]);
  }
  return window_average(pad(x, before, after, 0), shape, {.kernel = window.kernel, .stride = window.stride}, true);
}

// For each window, its whole size over the number of elements that PyTorch divides by.
Value overhang_correction(const Value& x, const Shape& shape, const Window& window, bool count_padding) {
  Value correction;
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const int64_t margin = count_padding ? window.padding[i] : 0;
    const Value start = iota(x.builder(), shape[i + 2]) * Size(window.stride[i]) - Size(window.padding[i]);
    const Value count =
        minimum(start + Size(window.kernel[i]), x.shape()[i + 2] + margin) - maximum(start, Size(-margin));
    const auto whole = static_cast<double>(window.kernel[i]);
    const Value factor = x.builder().bounded(whole / cast(count, DType::f32), {1, whole});
    correction = correction ? unsqueeze(correction, -1) * factor : factor;
  }
  return correction;
}

Lowered avg_pool(const Call& call, const Value& x, const Shape& shape) {
  Window window = pooling_window(call, shape.size() - 2);
  bool overhangs = false;
  double elements = 1;
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const Size room = x.shape()[i + 2] + 2 * window.padding[i] - window.kernel[i];
    overhangs |= window.ceil && mod(room, window.stride[i]) != 0;
    elements *= static_cast<double>(window.kernel[i]);
  }
  window.ceil = false;
  const bool overridden = call.has("divisor_override");
  const bool count_padding = overridden || call.flag("count_include_pad");
  const Value y = overhangs ? overhanging_average(x, shape, window) : window_average(x, shape, window, count_padding);
  if (overridden) return y * (elements / static_cast<double>(call.integer("divisor_override")));
  if (!overhangs) return y;
  return call.builder().bounded(y * overhang_correction(x, shape, window, count_padding), with_zero(x));
}

Lowered adaptive_avg_pool(const Call& call, const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (is_global(shape)) return mean(x, dims_from(x, 2), true);
  if (const auto window = even_bins(x.shape(), shape)) return window_average(x, shape, *window, true);
  return call.builder().emit("AdaptiveAvgPool", 8, {x, spatial_sizes(call.builder(), shape)}, {},
                             {DType::f32, shape, with_zero(x)});
}

Value planes(const Value& x) { return reshape(x, {x.size(0), x.size(1), reduced_count(x, dims_from(x, 2))}); }

// Each plane places its windows by its own random numbers, which the host has drawn.
Lowered fractional_max_pool(const Call& call, const Value& x, const Shape& shape) {
  Builder& builder = call.builder();
  require_indexable(x);
  const auto spatial = static_cast<int64_t>(shape.size() - 2);
  const Ints kernel = call.integers("kernel_size", shape.size() - 2);
  const Value samples = slice(call.tensor("random_samples"), 0, 0, shape[0]);
  builder.require((samples >= 0.0) & (samples < 1.0), "a random sample is outside [0, 1)");
  Value index = full(builder, DType::f32, {shape[0], shape[1], 1, 1}, 0);  // [batch, channels, windows, elements]
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t width = kernel[static_cast<size_t>(i)];
    const int64_t count = shape[static_cast<size_t>(i + 2)].value();
    const int64_t room = x.size(i + 2).value() - width;
    const double step = static_cast<float>(room) / static_cast<float>(std::max<int64_t>(count - 1, 1));
    const Value sample = unsqueeze(select(samples, 2, spatial == 2 ? 1 - i : i), 2);
    const Value window = cast(iota(builder, count), DType::f32);
    const Value start =
        where(window < Size(count - 1), floor((window + sample) * step) - floor(sample * step), Size(room));
    const Value along = reshape(start, {shape[0], shape[1], 1, count, 1, 1}) + cast(iota(builder, width), DType::f32);
    const Value before = reshape(index, {shape[0], shape[1], index.size(2), 1, index.size(3), 1});
    index = reshape(before * x.size(i + 2) + along, {shape[0], shape[1], index.size(2) * count, index.size(3) * width});
  }
  const Value rows = planes(x);
  const Value positions = checked_indices(cast(index, DType::i64), rows.size(2));
  const Value windows = reshape(take_along(rows, 2, planes(positions)), index.shape());
  const Value peak = amax(windows, {3}, true);
  return {reshape(peak, shape), reshape(amin(where(equal(windows, peak), positions, rows.size(2)), {3}, false), shape)};
}

Lowered max_unpool(const Call& call, const Value& x, const Shape& shape) {
  const Value zeros = planes(full(call.builder(), DType::f32, shape, 0));
  const Value rows = planes(x);
  const Value index = checked_indices(reshape(call.tensor("indices"), rows.shape()), zeros.size(2));
  return reshape(scatter_along(zeros, 2, index, rows), shape);
}

// Gives a pooling the batch dimension that OpenVINO needs and PyTorch lets the caller leave out.
Lowering batched(int64_t spatial, Lowered (*pool)(const Call&, const Value&, const Shape&)) {
  return [spatial, pool](const Call& call) -> Lowered {
    const Value x = call.tensor("self");
    expect_float(x);
    Shape shape = call.shape();
    if (element_count(shape) == 0) {
      return std::vector(call.result_count(), full(call.builder(), DType::i64, shape, 0));
    }
    if (x.rank() == spatial + 2) return pool(call, x, shape);
    shape.insert(shape.begin(), 1);
    Lowered results = pool(call, unsqueeze(x, 0), shape);
    for (Value& result : results.values) result = squeeze(result, 0);
    return results;
  };
}

const Family kPooling{
    {"aten::_adaptive_avg_pool2d", batched(2, adaptive_avg_pool)},
    {"aten::_adaptive_avg_pool3d", batched(3, adaptive_avg_pool)},
    {"aten::adaptive_max_pool2d", batched(2, adaptive_max_pool)},
    {"aten::adaptive_max_pool3d", batched(3, adaptive_max_pool)},
    {"aten::avg_pool2d", batched(2, avg_pool)},
    {"aten::avg_pool3d", batched(3, avg_pool)},
    {"aten::fractional_max_pool2d", batched(2, fractional_max_pool)},
    {"aten::fractional_max_pool3d", batched(3, fractional_max_pool)},
    {"aten::max_pool1d", batched(1, max_pool)},
    {"aten::max_pool2d_with_indices", batched(2, max_pool)},
    {"aten::max_pool3d_with_indices", batched(3, max_pool)},
    {"aten::max_unpool2d", batched(2, max_unpool)},
    {"aten::max_unpool3d", batched(3, max_unpool)},
};

}  // namespace
}  // namespace ovb::lower
