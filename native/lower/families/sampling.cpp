// Reading images at positions that are computed: grids and regions of interest.
#include <array>

#include "lower/call.h"
#include "lower/ops/arrange.h"
#include "lower/ops/estimates.h"
#include "lower/ops/indices.h"
#include "lower/ops/layers.h"
#include "lower/ops/pointwise.h"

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

// From [-1, 1] to elements, and back inside if the padding says so.
Value source_position(const Value& coordinate, const Size& size, Padding padding, bool align_corners) {
  Value position = align_corners ? (coordinate + 1.0) * 0.5 * (size - 1) : ((coordinate + 1.0) * size - 1.0) * 0.5;
  if (padding == Padding::reflection) {
    const double edge = align_corners ? 0 : -0.5;
    const Size span = align_corners ? max(size - 1, 1) : size;
    const Value phase = remainder(abs(position - edge), span * 2);
    position = minimum(phase, span * 2 - phase) + edge;
  }
  return padding == Padding::zeros ? position : minimum(maximum(position, 0.0), size - 1);
}

Lowered grid_sample_3d(const Call& call) {
  struct Tap {
    Value index;
    Value weight;
  };
  Builder& builder = call.builder();
  const Value x = call.tensor("input");
  const Shape& shape = call.shape();
  if (element_count(shape) == 0) return full(builder, DType::f32, shape, 0);
  const Size points = shape[2] * shape[3] * shape[4];
  const Value grid = reshape(checked_grid(call), {shape[0], points, 3});
  const bool nearest = static_cast<Mode>(call.integer("interpolation_mode")) == Mode::nearest;

  std::vector<Tap> taps{{builder.scalar(DType::f32, 0), builder.scalar(DType::f32, 1)}};
  for (int64_t dim = 2; dim < 5; ++dim) {
    const Size size = x.size(dim);
    const Value position = source_position(
        select(grid, 2, 4 - dim), size, static_cast<Padding>(call.integer("padding_mode")), call.flag("align_corners"));
    const Value low = nearest ? round(position) : floor(position);
    std::vector<Tap> sides{{low, builder.scalar(DType::f32, 1)}};
    if (!nearest) sides = {{low, low + 1.0 - position}, {low + 1.0, position - low}};
    std::vector<Tap> corners;
    for (const Tap& side : sides) {
      const Value inside = (side.index >= 0.0) & (side.index < size);
      for (const Tap& tap : taps) {
        corners.push_back(
            {tap.index * size + where(inside, side.index, 0.0), tap.weight * where(inside, side.weight, 0.0)});
      }
    }
    taps = corners;
  }

  const Value rows = reshape(x, {shape[0], shape[1], x.size(2) * x.size(3) * x.size(4)});
  Value total;
  for (const Tap& tap : taps) {
    const Value index = checked_indices(cast(tap.index, DType::i64), rows.size(2));
    const Value read = take_along(rows, 2, expand(unsqueeze(index, 1), {shape[0], shape[1], points}));
    const Value term = read * unsqueeze(tap.weight, 1);
    total = total ? total + term : term;
  }
  return reshape(builder.bounded(total, either_sign(x)), shape);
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
    {"aten::grid_sampler_3d", grid_sample_3d},
    {"torchvision::roi_align", roi_align},
};

}  // namespace
}  // namespace ovb::lower
