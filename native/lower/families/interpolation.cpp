// Resizing, and its gradient. OpenVINO's own layer serves where it reads the same elements as PyTorch; elsewhere they
// are gathered.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/estimates.h"
#include "lower/ops/gradients.h"
#include "lower/ops/layers.h"

namespace ovb::lower {
namespace {

enum class Filter : uint8_t { linear, cubic };

constexpr double kCubicCoefficient = -0.75;
constexpr double kAntialiasCubicCoefficient = -0.5;

struct Axis {
  int64_t dim;
  Size from;
  Size to;
  double factor;  // What the caller asked for, which `to` only rounds. Zero if the sizes alone decide.
  bool align_corners;
};

std::vector<Axis> axes_of(const Call& call, const Shape& from, const Shape& to) {
  constexpr std::array<std::string_view, 3> kFactors{"scales_d", "scales_h", "scales_w"};
  const int64_t rank = std::ssize(from);
  const bool align_corners = call.has("align_corners") && call.flag("align_corners");
  std::vector<Axis> axes;
  for (int64_t dim = 2; dim < rank; ++dim) {
    const std::string_view name = rank == 3 ? "scales" : kFactors.at(static_cast<size_t>(dim + 3 - rank));
    Axis axis{dim, from[dim], to[dim], 0, align_corners};
    const double factor = call.has(name) && !align_corners ? call.number(name) : 0;
    const bool is_ratio = axis.from.is_static() && axis.to.is_static()
                              ? factor * static_cast<double>(axis.from.value()) == static_cast<double>(axis.to.value())
                              : factor == std::floor(factor) && axis.from * static_cast<int64_t>(factor) == axis.to;
    if (factor > 0 && !is_ratio) axis.factor = factor;
    axes.push_back(axis);
  }
  return axes;
}

// How far the source moves for each element of the result, rounded as PyTorch rounds it.
Value step_of(Builder& builder, const Axis& axis) {
  if (axis.factor > 0) return builder.scalar(DType::f32, 1 / axis.factor);
  const Size from = axis.align_corners ? (axis.from - 1) * lt(1, axis.to) : axis.from;
  const Size to = axis.align_corners ? max(axis.to - 1, 1) : axis.to;
  if (from.is_static() && to.is_static()) {
    return builder.scalar(DType::f32, static_cast<float>(from.value()) / static_cast<float>(to.value()));
  }
  return cast(builder.size(from), DType::f32) / cast(builder.size(to), DType::f32);
}

Value positions(Builder& builder, const Size& count) { return cast(iota(builder, count), DType::f32); }

// Whole-numbered float positions as indices, which stop at the edges.
Value index_at(const Axis& axis, const Value& position) {
  Builder& builder = position.builder();
  const Value index = builder.emit("Convert", 1, {position}, {{"destination_type", DType::i64}},
                                   {DType::i64, position.shape(), {-kExactIntegers, kExactIntegers}});
  return minimum(maximum(index, 0.0), axis.from - 1);
}

Value interpolate_layer(const Call& call, const char* mode, const char* coordinates, Range range) {
  Builder& builder = call.builder();
  const Value x = call.tensor("self");
  const Shape& shape = call.shape();
  const Ints no_padding(shape.size(), 0);
  return builder.emit("Interpolate", 11,
                      {x, builder.sizes({shape.begin() + 2, shape.end()}), builder.ints(dims_from(x, 2))},
                      {{"mode", mode},
                       {"shape_calculation_mode", "sizes"},
                       {"coordinate_transformation_mode", coordinates},
                       {"nearest_mode", "floor"},
                       {"antialias", false},
                       {"pads_begin", no_padding},
                       {"pads_end", no_padding},
                       {"cube_coeff", kCubicCoefficient}},
                      {DType::f32, shape, range});
}

// Whether each element is repeated a number of times whose reciprocal no rounding takes below the true one.
bool repeats(const Axis& axis) {
  const int64_t times = axis.to.hint() / std::max<int64_t>(axis.from.hint(), 1);
  return axis.factor == 0 && axis.from * times == axis.to &&
         (times <= 8 || std::has_single_bit(static_cast<uint64_t>(times)));
}

// The element that each element of the result copies. Empty if the axis stays as it is.
Value nearest_index(Builder& builder, const Axis& axis, double offset) {
  if (axis.factor > 0 && builder.holds(max(eq(axis.to, axis.from), eq(axis.to, axis.from * 2)))) {
    throw Declined("PyTorch's kernels disagree on a scale factor that rounds to once or twice the size",
                   "give the size in place of the scale factor");
  }
  if (axis.factor > 0 && offset > 0 && !axis.to.is_static()) {
    throw Declined("with a fractional scale factor and a size that varies, OpenVINO may round to another neighbour",
                   "give the size in place of the scale factor");
  }
  if (axis.from == axis.to) return {};
  return index_at(axis, floor((positions(builder, axis.to) + offset) * step_of(builder, axis)));
}

Lowering nearest(double offset) {
  return [offset](const Call& call) -> Lowered {
    Value x = call.tensor("self");
    const std::vector<Axis> axes = axes_of(call, x.shape(), call.shape());
    if (is_float(x.dtype()) && std::ranges::all_of(axes, repeats)) {
      return interpolate_layer(call, "nearest", "asymmetric", x.range());
    }
    for (const Axis& axis : axes) {
      if (const Value index = nearest_index(call.builder(), axis, offset)) x = take(x, axis.dim, index);
    }
    return x;
  };
}

Lowering nearest_backward(double offset) {
  return [offset](const Call& call) -> Lowered {
    Value gradient = call.tensor("grad_output");
    for (const Axis& axis : axes_of(call, call.shape(), gradient.shape())) {
      if (repeats(axis)) {
        const Shape runs = spliced(gradient.shape(), axis.dim, 1, {axis.from, floor_div(axis.to, axis.from)});
        gradient = sum(reshape(gradient, runs), {axis.dim + 1}, false);
      } else if (const Value index = nearest_index(call.builder(), axis, offset)) {
        gradient = add_at(gradient, axis.dim, index, axis.from);
      }
    }
    return gradient;
  };
}

Value filter_weight(Filter filter, const Value& offset, double a) {
  const Value d = abs(offset);
  if (filter == Filter::linear) return maximum(1.0 - d, 0.0);
  const Value near = (d * (a + 2) - (a + 3)) * d * d + 1.0;
  const Value far = (((d - 5.0) * d + 8.0) * d - 4.0) * a;
  return where(d < 1.0, near, where(d < 2.0, far, 0.0));
}

// Both are [result elements, taps].
struct Taps {
  Value index;
  Value weight;

  // Lined up with a tensor whose dimension `dim` has been split into those two.
  Value weight_along(const Value& x, int64_t dim) const {
    return reshape(weight, spliced(weight.shape(), 2, 0, Shape(x.rank() - dim - 1, 1)));
  }
};

Taps plain_taps(Builder& builder, const Axis& axis, Filter filter) {
  const int64_t radius = filter == Filter::linear ? 1 : 2;
  const Value index = unsqueeze(positions(builder, axis.to), 1);
  const Value step = step_of(builder, axis);
  const Value source = axis.align_corners ? index * step : (index + 0.5) * step - 0.5;
  const Value position = floor(source) + (positions(builder, 2 * radius) - Size(radius - 1));
  return {index_at(axis, position), filter_weight(filter, position - source, kCubicCoefficient)};
}

// When shrinking, the filter widens by the step. Taps outside the input are left out, and the rest share their weight.
Taps antialiased_taps(Builder& builder, const Axis& axis, Filter filter) {
  const int64_t radius = filter == Filter::linear ? 1 : 2;
  const Value step = step_of(builder, axis);
  const Value width = maximum(step, 1.0);
  const Size widest = axis.factor > 0 ? Size(static_cast<int64_t>(std::ceil(1 / axis.factor)))
                                      : ceil_div(axis.from, axis.align_corners ? max(axis.to - 1, 1) : axis.to);
  const Value centre = unsqueeze((positions(builder, axis.to) + 0.5) * step, 1);
  const Value first = maximum(floor(centre - width * Size(radius) + 0.5), 0.0);
  const Value position = first + positions(builder, widest * 2 * radius + 1);
  const Value weight = where(position < axis.from,
                             filter_weight(filter, (position - centre + 0.5) / width, kAntialiasCubicCoefficient), 0.0);
  const Value total = sum(weight, {1}, true);
  return {index_at(axis, position), weight / where(equal(total, 0.0), 1.0, total)};
}

// Nothing if the axis stays as it is.
std::optional<Taps> taps_of(Builder& builder, const Axis& axis, Filter filter, bool antialias) {
  const bool copies = axis.factor == 0
                          ? axis.from == axis.to
                          : (antialias || filter == Filter::linear) && builder.holds(eq(axis.from, axis.to));
  if (copies) return std::nullopt;
  return (antialias ? antialiased_taps : plain_taps)(builder, axis, filter);
}

// OpenVINO divides by the factor where PyTorch multiplies by the step. Far along an axis, that shifts the weights.
bool rounds_alike(const Axis& axis) {
  constexpr double kShortAxis = 256;
  const auto doubles = [](const Size& small, const Size& large) {
    const int64_t times = large.hint() / std::max<int64_t>(small.hint(), 1);
    return small * times == large && std::has_single_bit(static_cast<uint64_t>(times));
  };
  const Size from = axis.align_corners ? axis.from - 1 : axis.from;
  const Size to = axis.align_corners ? axis.to - 1 : axis.to;
  return axis.factor == 0 && (axis.from.range().high <= kShortAxis || doubles(from, to) || doubles(to, from));
}

Lowering filtered(Filter filter, bool antialias) {
  return [filter, antialias](const Call& call) -> Lowered {
    Builder& builder = call.builder();
    const Value x = call.tensor("self");
    expect_float(x);
    require_finite(x);  // Which neighbours are multiplied by a weight of zero differs from kernel to kernel.
    const Range range = filter == Filter::linear ? with_zero(x) : Range{-x.range().magnitude(), x.range().magnitude()};
    const std::vector<Axis> axes = axes_of(call, x.shape(), call.shape());
    if (!antialias && std::ranges::all_of(axes, rounds_alike)) {
      return interpolate_layer(call, filter == Filter::linear ? "linear_onnx" : "cubic",
                               axes.front().align_corners ? "align_corners" : "half_pixel", range);
    }
    Value y = x;
    for (const Axis& axis : axes) {
      const std::optional<Taps> taps = taps_of(builder, axis, filter, antialias);
      if (!taps) continue;
      const Value terms = take(y, axis.dim, taps->index) * taps->weight_along(y, axis.dim);
      y = builder.bounded(sum(terms, {axis.dim + 1}, false), range);
    }
    return reshape(y, call.shape());
  };
}

Lowering filtered_backward(Filter filter, bool antialias) {
  return [filter, antialias](const Call& call) -> Lowered {
    Value gradient = call.tensor("grad_output");
    require_finite(gradient);
    for (const Axis& axis : axes_of(call, call.shape(), gradient.shape())) {
      if (axis.factor > 0 && call.builder().holds(eq(axis.from, axis.to))) {
        throw Declined("PyTorch's kernels disagree on a scale factor that rounds to the same size",
                       "give the size in place of the scale factor");
      }
      const std::optional<Taps> taps = taps_of(call.builder(), axis, filter, antialias);
      if (!taps) continue;
      const Value terms = unsqueeze(gradient, axis.dim + 1) * taps->weight_along(gradient, axis.dim);
      gradient = add_at(terms, axis.dim, taps->index, axis.from);
    }
    return gradient;
  };
}

const Family kInterpolation{
    {"aten::_upsample_bicubic2d_aa", filtered(Filter::cubic, true)},
    {"aten::_upsample_bicubic2d_aa_backward", filtered_backward(Filter::cubic, true)},
    {"aten::_upsample_bilinear2d_aa", filtered(Filter::linear, true)},
    {"aten::_upsample_bilinear2d_aa_backward", filtered_backward(Filter::linear, true)},
    {"aten::_upsample_nearest_exact1d", nearest(0.5)},
    {"aten::_upsample_nearest_exact1d_backward", nearest_backward(0.5)},
    {"aten::_upsample_nearest_exact2d", nearest(0.5)},
    {"aten::_upsample_nearest_exact2d_backward", nearest_backward(0.5)},
    {"aten::_upsample_nearest_exact3d", nearest(0.5)},
    {"aten::_upsample_nearest_exact3d_backward", nearest_backward(0.5)},
    {"aten::upsample_bicubic2d", filtered(Filter::cubic, false)},
    {"aten::upsample_bicubic2d_backward", filtered_backward(Filter::cubic, false)},
    {"aten::upsample_bilinear2d", filtered(Filter::linear, false)},
    {"aten::upsample_bilinear2d_backward", filtered_backward(Filter::linear, false)},
    {"aten::upsample_linear1d", filtered(Filter::linear, false)},
    {"aten::upsample_linear1d_backward", filtered_backward(Filter::linear, false)},
    {"aten::upsample_nearest1d", nearest(0)},
    {"aten::upsample_nearest1d_backward", nearest_backward(0)},
    {"aten::upsample_nearest2d", nearest(0)},
    {"aten::upsample_nearest2d_backward", nearest_backward(0)},
    {"aten::upsample_nearest3d", nearest(0)},
    {"aten::upsample_nearest3d_backward", nearest_backward(0)},
    {"aten::upsample_trilinear3d", filtered(Filter::linear, false)},
    {"aten::upsample_trilinear3d_backward", filtered_backward(Filter::linear, false)},
};

}  // namespace
}  // namespace ovb::lower
