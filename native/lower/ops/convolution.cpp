#include "lower/ops/convolution.h"

#include <algorithm>

#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/estimates.h"
#include "lower/ops/layers.h"

namespace ovb::lower {
namespace {

constexpr int64_t kLongRows = 8;                  // Of patches, as a multiple of the output's channels.
constexpr int64_t kMostKeptPatches = 1 << 22;     // Elements. More would not stay in the cache, which halves the speed.
constexpr int64_t kMostPassingPatches = 1 << 28;  // Elements that one gradient may need for a moment.

std::vector<Attribute> attributes_of(const Window& window) {
  return {{"strides", window.stride},
          {"dilations", window.dilation},
          {"pads_begin", window.padding},
          {"pads_end", window.padding},
          {"auto_pad", "explicit"}};
}

Value in_groups(const Value& weight, int64_t groups) {
  return groups == 1 ? weight
                     : reshape(weight, spliced(weight.shape(), 0, 1, {groups, floor_div(weight.size(0), groups)}));
}

// The plugin leaves a result unwritten if its window holds only padding. Such padding moves from `window` into `x`,
// as a Concat, because a Pad would be fused back.
Value with_wide_padding(Value x, Window& window) {
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const auto dim = static_cast<int64_t>(i + 2);
    int64_t& padding = window.padding[i];
    const int64_t reach = window.dilation[i] * (window.kernel[i] - 1);
    const bool middle_tap_inside = window.kernel[i] % 2 == 1 && 2 * padding <= reach;
    const bool may_straddle = static_cast<double>(window.dilation[i]) > std::max(x.size(dim).range().low, 1.0);
    if (padding == 0 || middle_tap_inside || (padding <= reach && !may_straddle)) continue;
    const Value zeros = full(x.builder(), DType::f32, spliced(x.shape(), dim, 1, {padding}), 0);
    x = concat({zeros, x, zeros}, dim);
    padding = 0;
  }
  return x;
}

Size patch_elements(const Window& window, const Shape& input, const Shape& output) {
  return input[0] * input[1] * window.taps() * element_count(spatial_part(output));
}

// The plugin's own layers reorder a weight that is not constant on every run, and have no gradient for it.
bool prefers_products(const Convolution& convolution, const Value& weight, const Shape& input, const Shape& output) {
  const Size patches = patch_elements(convolution.window, input, output);
  return convolution.groups == 1 && !is_weight(weight) && patches.is_static() && is_static(input) &&
         input[0].value() >= kLeastLastBatch && patches.value() <= kMostKeptPatches;
}

// Batch-last, with one more position, which holds zeros.
Value with_zero_position(const Value& rows) {
  return concat({rows, full(rows.builder(), DType::f32, {rows.size(0), 1, rows.size(2)}, 0)}, 1);
}

bool is_pointwise(const Window& window, const Shape& input, const Shape& output) {
  return window.taps() == 1 && spatial_part(input) == spatial_part(output) &&
         std::ranges::count(window.padding, 0) == std::ssize(window.padding);
}

// [channels * taps, output positions * batch]
Value patches(const Window& window, const Value& x, const Shape& output) {
  const Shape shape{x.size(1) * window.taps(), element_count(spatial_part(output)) * x.size(0)};
  const Value rows = to_batch_last(x);
  if (is_pointwise(window, x.shape(), output)) return reshape(rows, shape);
  std::vector<Value> axes;
  axes.reserve(window.kernel.size());
  for (size_t i = 0; i < window.kernel.size(); ++i) axes.push_back(window.reach(x.builder(), i, output[i + 2]));
  const bool pads = std::ranges::max(window.padding) > 0;
  return reshape(take(pads ? with_zero_position(rows) : rows, 1, joined_positions(axes, spatial_part(x.shape()))),
                 shape);
}

// For each tap and each position of the input, the window that reads it there.
Value readers(Builder& builder, const Window& window, const Shape& input, const Shape& output) {
  std::vector<Value> axes;
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const Value start = iota(builder, input[i + 2]) + Size(window.padding[i]) -
                        unsqueeze(iota(builder, window.kernel[i]) * Size(window.dilation[i]), 1);
    const Size stride = window.stride[i];
    axes.push_back(where(equal(remainder(start, stride), 0), floor_divide(start, stride), -1));
  }
  return joined_positions(axes, spatial_part(output));
}

Value as_matrix(const Value& x) { return reshape(x, {x.size(0), element_count(spliced(x.shape(), 0, 1, {}))}); }

// Where the input has shrunk to one position, one tap reads it and all others read padding: the layer is a linear one.
// Gives the columns of the weight's matrix that belong to that tap, or nothing.
Value sole_tap(Builder& builder, const Window& window, const Shape& input, const Shape& output) {
  if (element_count(spatial_part(input)) != 1 || element_count(spatial_part(output)) != 1 || window.taps() == 1)
    return {};
  int64_t tap = 0;
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const int64_t along = window.padding[i] / window.dilation[i];
    if (window.padding[i] % window.dilation[i] != 0 || along >= window.kernel[i]) return {};
    tap = (tap * window.kernel[i]) + along;
  }
  return iota(builder, input[1]) * Size(window.taps()) + Size(tap);
}

// `matrix` as the `columns` of a weight that is otherwise zero.
Value among_zeros(const Value& matrix, const Value& columns, const Shape& shape) {
  Builder& builder = matrix.builder();
  const Value own = unsqueeze(iota(builder, shape[1]), 1);
  const Size taps = element_count(spatial_part(shape));
  const Value source = where(equal(own * taps + iota(builder, taps), unsqueeze(columns, 1)), own, shape[1]);
  return reshape(take(pad(matrix, {0, 0}, {0, 1}, 0), 1, flatten(source)), shape);
}

Value input_gradient_by_product(const Window& window, const Value& gradient, const Value& weight, const Shape& shape) {
  Builder& builder = gradient.builder();
  const Value rows = to_batch_last(gradient);
  const Value transposed = transpose(as_matrix(weight), 0, 1);
  if (is_pointwise(window, shape, gradient.shape())) return from_batch_last(matmul(transposed, as_matrix(rows)), shape);

  const Size positions = rows.size(1) + 1;
  const Value shares =
      reshape(matmul(transposed, as_matrix(with_zero_position(rows))), {shape[1], positions * window.taps(), shape[0]});
  const Value index =
      readers(builder, window, shape, gradient.shape()) + unsqueeze(iota(builder, window.taps()) * positions, 1);
  return from_batch_last(sum(take(shares, 1, index), {1}, false), shape);
}

}  // namespace

Value Convolution::output(const Value& x, const Value& weight, const Shape& shape) const {
  // Whether the padding is multiplied by it differs from kernel to kernel. The plugin sums long rows far faster.
  require_finite(as_matrix(weight));
  if (prefers_products(*this, weight, x.shape(), shape)) {
    if (const Value columns = sole_tap(x.builder(), window, x.shape(), shape)) {
      return reshape(linear(as_matrix(x), take(as_matrix(weight), 1, columns), {}), shape);
    }
    return from_batch_last(matmul(as_matrix(weight), patches(window, x, shape)), shape);
  }
  Window inner = window;
  const Value padded = with_wide_padding(x, inner);
  return x.builder().emit(groups == 1 ? "Convolution" : "GroupConvolution", 1, {padded, in_groups(weight, groups)},
                          attributes_of(inner), {DType::f32, shape, product_range(x, weight)});
}

Value Convolution::input_gradient(const Value& gradient, const Value& weight, const Shape& shape) const {
  require_finite(as_matrix(weight));
  if (prefers_products(*this, weight, shape, gradient.shape())) {
    if (const Value columns = sole_tap(gradient.builder(), window, shape, gradient.shape())) {
      return reshape(matmul(as_matrix(gradient), take(as_matrix(weight), 1, columns)), shape);
    }
    return input_gradient_by_product(window, gradient, weight, shape);
  }
  Ints unread;  // Positions at the end, which no window reaches.
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const Size reached =
        (gradient.shape()[i + 2] - 1) * window.stride[i] + window.dilation[i] * (window.kernel[i] - 1) + 1;
    const Size rest = shape[i + 2] + 2 * window.padding[i] - reached;
    gradient.builder().holds(eq(rest, rest.hint()));
    unread.push_back(rest.hint());
  }
  std::vector<Attribute> attributes = attributes_of(window);
  attributes.emplace_back("output_padding", unread);
  return gradient.builder().emit(groups == 1 ? "ConvolutionBackpropData" : "GroupConvolutionBackpropData", 1,
                                 {gradient, in_groups(weight, groups)}, attributes,
                                 {DType::f32, shape, product_range(gradient, weight)});
}

Value Convolution::weight_gradient(const Value& x, const Value& gradient, const Shape& shape) const {
  if (!x.builder().holds(le(patch_elements(window, x.shape(), gradient.shape()), kMostPassingPatches))) {
    throw Declined("the patches for the gradient of its weight would take more than 1 GiB", "use a smaller batch");
  }
  if (const Value columns = sole_tap(x.builder(), window, x.shape(), gradient.shape()); columns && groups == 1) {
    return among_zeros(matmul(transpose(as_matrix(gradient), 0, 1), as_matrix(x)), columns, shape);
  }
  const Value read = in_groups(patches(window, x, gradient.shape()), groups);
  const Value given = in_groups(as_matrix(to_batch_last(gradient)), groups);
  // A product copies its second operand, so that should be the smaller, unless turning the result round costs more.
  const bool turns =
      given.size(-2).hint() < read.size(-2).hint() && given.size(-1).hint() > kLongRows * shape[0].hint();
  return reshape(
      turns ? transpose(matmul(read, transpose(given, -1, -2)), -1, -2) : matmul(given, transpose(read, -1, -2)),
      shape);
}

Convolution convolution_of(const Call& call) {
  const Shape shape = call.tensor("weight").shape();
  if (!is_static(shape)) throw Declined("the size of its weight varies", "keep that size fixed");
  Ints kernel;
  for (const Size& size : spatial_part(shape)) kernel.push_back(size.value());
  return {{kernel, call.integers("stride", kernel.size()), call.integers("padding", kernel.size()),
           call.integers("dilation", kernel.size())},
          call.integer("groups")};
}

}  // namespace ovb::lower
