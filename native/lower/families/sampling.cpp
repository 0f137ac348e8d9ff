// Reading images at positions that are computed: grids and regions of interest.
#include <array>

#include "lower/call.h"
#include "lower/ops/arrange.h"
#include "lower/ops/estimates.h"
#include "lower/ops/indices.h"
#include "lower/ops/layers.h"
#include "lower/ops/pointwise.h"
#include "lower/ops/windows.h"

namespace ovb::lower {
namespace {

enum class Mode : uint8_t { linear, nearest, cubic };
enum class Padding : uint8_t { zeros, border, reflection };

// Farther out than this many half images, positions lose their fractions, and then overflow.
constexpr double kFarthest = 256;

Value checked_grid(const Call& call) {
  const Value grid = call.tensor("grid");
  call.builder().require(abs(grid) <= kFarthest, "its grid holds NaN or a position far outside the input");
  require_finite(call.tensor("input"));
  return grid;
}

Range either_sign(const Value& x) { return {-x.range().magnitude(), x.range().magnitude()}; }

Lowered grid_sample_2d(const Call& call) {
  constexpr std::array kModes{"bilinear", "nearest", "bicubic"};
  constexpr std::array kPaddings{"zeros", "border", "reflection"};
  if (element_count(call.shape()) == 0) return full(call.builder(), DType::f32, call.shape(), 0);
  const Value x = call.tensor("input");
  return call.builder().emit("GridSample", 9, {x, checked_grid(call)},
                             {{"align_corners", call.flag("align_corners")},
                              {"mode", kModes.at(static_cast<size_t>(call.integer("interpolation_mode")))},
                              {"padding_mode", kPaddings.at(static_cast<size_t>(call.integer("padding_mode")))}},
                             {DType::f32, call.shape(), either_sign(x)});
}

struct Position {
  Value value;
  Value slope;  // Along the coordinate that it comes from.
};

// From [-1, 1] to elements, and back inside if the padding says so.
Position source_position(const Value& coordinate, const Size& size, Padding padding, bool align_corners) {
  Value position = align_corners ? (coordinate + 1.0) * 0.5 * (size - 1) : ((coordinate + 1.0) * size - 1.0) * 0.5;
  Value slope = as_value(coordinate.builder(), align_corners ? size - 1 : size, DType::f32) * 0.5;
  if (padding == Padding::reflection) {
    const double edge = align_corners ? 0 : -0.5;
    const Size span = align_corners ? max(size - 1, 1) : size;
    const Value phase = remainder(abs(position - edge), span * 2);
    slope = where(equal(position < edge, phase < span), -slope, slope);
    position = minimum(phase, span * 2 - phase) + edge;
  }
  if (padding == Padding::zeros) return {position, slope};
  return {minimum(maximum(position, 0.0), size - 1), where((position > 0) & (position < size - 1), slope, 0)};
}

// An element that each point of a grid reads. All are [batch, points].
struct Tap {
  Value index;
  Value weight;
  std::vector<Value> slopes = {};  // Of the weight, along each of the grid's coordinates.

  Value indices_into(const Value& planes) const {
    const Value checked = checked_indices(cast(index, DType::i64), planes.size(2));
    return expand(unsqueeze(checked, 1), {planes.size(0), planes.size(1), index.size(1)});
  }
};

Value planes_of(const Value& x) { return reshape(x, {x.size(0), x.size(1), element_count(spatial_part(x.shape()))}); }

std::vector<Tap> taps_of(const Call& call) {
  Builder& builder = call.builder();
  const auto mode = static_cast<Mode>(call.integer("interpolation_mode"));
  if (mode == Mode::cubic) throw Declined("its bicubic mode has no lowering");
  const Shape space = spatial_part(call.tensor("input").shape());
  const Value given = checked_grid(call);
  const Shape shape = given.shape();
  const Value grid = reshape(given, {shape[0], element_count(std::span(shape).subspan(1, space.size())), shape.back()});

  const Value zero = builder.scalar(DType::f32, 0);
  const Value one = builder.scalar(DType::f32, 1);
  std::vector<Tap> taps{{zero, one}};
  for (int64_t dim = 0; dim < std::ssize(space); ++dim) {
    const auto [position, slope] =
        source_position(select(grid, 2, std::ssize(space) - 1 - dim), space[dim],
                        static_cast<Padding>(call.integer("padding_mode")), call.flag("align_corners"));
    const Value low = mode == Mode::nearest ? round(position) : floor(position);
    std::vector<Tap> sides{{low, one, {zero}}};
    if (mode == Mode::linear) sides = {{low, low + 1.0 - position, {-slope}}, {low + 1.0, position - low, {slope}}};
    std::vector<Tap> corners;
    for (const Tap& side : sides) {
      const Value inside = (side.index >= 0.0) & (side.index < space[dim]);
      const Value weight = where(inside, side.weight, 0.0);
      for (const Tap& tap : taps) {
        Tap corner{tap.index * space[dim] + where(inside, side.index, 0.0),
                   tap.weight * weight,
                   {tap.weight * where(inside, side.slopes[0], 0.0)}};
        for (const Value& earlier : tap.slopes) corner.slopes.push_back(earlier * weight);
        corners.push_back(corner);
      }
    }
    taps = corners;
  }
  return taps;
}

Lowered grid_sample_3d(const Call& call) {
  if (element_count(call.shape()) == 0) return full(call.builder(), DType::f32, call.shape(), 0);
  const Value planes = planes_of(call.tensor("input"));
  Value total;
  for (const Tap& tap : taps_of(call)) {
    const Value term = take_along(planes, 2, tap.indices_into(planes)) * unsqueeze(tap.weight, 1);
    total = total ? total + term : term;
  }
  return reshape(call.builder().bounded(total, either_sign(planes)), call.shape());
}

// The gradient of the grid comes whether or not it was asked for.
Lowered grid_sample_backward(const Call& call) {
  const Value x = call.tensor("input");
  const Value planes = planes_of(x);
  const Value gradient = planes_of(call.tensor("grad_output"));
  require_finite(gradient);
  Value of_planes = full(call.builder(), DType::f32, planes.shape(), 0);
  std::vector<Value> of_grid(x.rank() - 2);
  for (const Tap& tap : taps_of(call)) {
    const Value indices = tap.indices_into(planes);
    of_planes = scatter_along(of_planes, 2, indices, gradient * unsqueeze(tap.weight, 1), Combine::sum);
    const Value of_weight = sum(take_along(planes, 2, indices) * gradient, {1}, false);
    for (size_t i = 0; i < of_grid.size(); ++i) {
      const Value term = unsqueeze(of_weight * tap.slopes[i], 2);
      of_grid[i] = of_grid[i] ? of_grid[i] + term : term;
    }
  }
  const Value last = reshape(concat(of_grid, 2), call.tensor("grid").shape());
  return call.result_count() == 1 ? Lowered(last) : Lowered{reshape(of_planes, x.shape()), last};
}

// The centres of `count` elements, within [-1, 1].
Value centres(Builder& builder, const Size& count, bool align_corners) {
  const Value doubled = cast(iota(builder, count), DType::f32) * 2.0 - (count - 1);
  return builder.bounded(doubled / (align_corners ? max(count - 1, 1) : count), {-1, 1});
}

Lowered affine_grid(const Call& call) {
  Builder& builder = call.builder();
  const Shape& shape = call.shape();
  const Shape space(shape.begin() + 1, shape.end() - 1);
  const Shape column = spliced(space, std::ssize(space), 0, {1});
  std::vector<Value> coordinates;
  for (int64_t dim = std::ssize(space) - 1; dim >= 0; --dim) {
    const Size& count = space[static_cast<size_t>(dim)];
    coordinates.push_back(spread(centres(builder, count, call.flag("align_corners")), dim, column));
  }
  coordinates.push_back(full(builder, DType::f32, column, 1));
  const Value points = reshape(concat(coordinates, -1), {element_count(space), std::ssize(coordinates)});
  return reshape(matmul(points, transpose(call.tensor("theta"), 1, 2)), shape);
}

Lowered roi_align(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call.tensor("input");
  if (builder.holds(eq(element_count(call.shape()), 0))) return full(builder, DType::f32, call.shape(), 0);
  require_finite(x);
  const double scale = call.number("spatial_scale");
  const bool aligned = call.flag("aligned");
  if (scale <= 0) throw Declined("its spatial_scale is not positive");
  const Value rois = call.tensor("rois");
  const Value images = checked_indices(cast(select(rois, 1, 0), DType::i64), x.size(0));

  // The layer's work grows with each box, so it never sees one that the check refuses.
  const Value given = slice(rois, 1, 1, 5);
  Value usable = all(abs(given) * scale <= max(x.size(2), x.size(3)) * 4, {1}, true);
  if (aligned) usable = usable & all(slice(given, 1, 0, 2) < slice(given, 1, 2, 4), {1}, true);
  builder.require(usable, "a box is empty, holds NaN or lies far outside the input");
  const Value boxes =
      where(usable, given, builder.constant(DType::f32, {4}, std::array{0.0, 0.0, 1 / scale, 1 / scale}));
  return builder.emit("ROIAlign", 9, {x, boxes, images},
                      {{"pooled_h", call.integer("pooled_height")},
                       {"pooled_w", call.integer("pooled_width")},
                       {"sampling_ratio", std::max<int64_t>(call.integer("sampling_ratio"), 0)},
                       {"spatial_scale", scale},
                       {"mode", "avg"},
                       {"aligned_mode", aligned ? "half_pixel_for_nn" : "asymmetric"}},
                      {DType::f32, call.shape(), with_zero(x)});
}

const Family kSampling{
    {"aten::affine_grid_generator", affine_grid},
    {"aten::grid_sampler_2d", grid_sample_2d},
    {"aten::grid_sampler_2d_backward", grid_sample_backward},
    {"aten::grid_sampler_3d", grid_sample_3d},
    {"aten::grid_sampler_3d_backward", grid_sample_backward},
    {"torchvision::roi_align", roi_align},
};

}  // namespace
}  // namespace ovb::lower
