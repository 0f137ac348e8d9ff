#include "lower/ops/movement.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>

namespace ovb::lower {
namespace {

// Past either end of any axis, also once the plugin has narrowed it to int32.
constexpr int64_t kBeyond = std::numeric_limits<int32_t>::max();

bool is_empty(const Shape& shape) { return std::ranges::find(shape, Size(0)) != shape.end(); }

PortType like(const Value& x, Shape shape) { return {x.dtype(), std::move(shape), x.range()}; }
Value nothing(const Value& x, const Shape& shape) { return full(x.builder(), x.dtype(), shape, 0); }
Value axis_of(const Value& x, int64_t dim) { return x.builder().size(x.axis(dim)); }

Shape resized(const Value& x, int64_t dim, const Size& size) {
  Shape shape = x.shape();
  shape.at(x.axis(dim)) = size;
  return shape;
}

Shape without_ones(Shape shape) {
  std::erase(shape, Size(1));
  return shape;
}

Ints axes_of_ones(const Shape& shape) {
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
    if (shape[axis] == 1) axes.push_back(axis);
  return axes;
}

// A position at a fixed distance from the end of a symbolic axis needs no arithmetic.
Size from_nearer_end(const Size& position, const Size& size) {
  const Size back = position - size;
  return !position.is_static() && back.is_static() && back.value() < 0 ? back : position;
}

// Reshape's target as constants, where 0 keeps a size and -1 stands for what is left.
std::optional<Ints> constant_pattern(const Shape& from, const Shape& to) {
  Ints pattern;
  bool others_positive = true;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis].is_static()) {
      pattern.push_back(to[axis].value());
    } else if (axis < from.size() && from[axis] == to[axis]) {
      pattern.push_back(0);
      others_positive = others_positive && to[axis].range().low > 0;
    } else {
      pattern.push_back(-1);
    }
  }
  const auto inferred = std::ranges::count(pattern, -1);
  if (inferred > 1 || (inferred == 1 && !others_positive)) return std::nullopt;
  return pattern;
}

// A reshape without shape arithmetic, or nothing.
Value plain_reshape(const Value& x, const PortType& result) {
  Builder& builder = x.builder();
  if (x.shape() == result.shape) return x;
  if (const auto pattern = constant_pattern(x.shape(), result.shape))
    return builder.emit("Reshape", 1, {x, builder.ints(*pattern)}, {{"special_zero", true}}, result);

  const Shape core = without_ones(x.shape());
  if (core != without_ones(result.shape)) return {};
  const Value squeezed = core == x.shape() ? x
                                           : builder.emit("Squeeze", 1, {x, builder.ints(axes_of_ones(x.shape()))}, {},
                                                          {x.dtype(), core, result.range});
  if (core == result.shape) return squeezed;
  return builder.emit("Unsqueeze", 1, {squeezed, builder.ints(axes_of_ones(result.shape))}, {}, result);
}

bool is_reshape(const Value& x) {
  const std::string& type = x.layer().type;
  return type == "Reshape" || type == "Squeeze" || type == "Unsqueeze";
}

bool is_broadcast(const Value& x) {
  return x.layer().type == "Broadcast" && x.layer().inputs.size() == 2 && x.input(0).range() == x.range();
}

Value strided(const Value& x, int64_t dim, const Size& start, const Size& stop, int64_t step, const Shape& shape) {
  Builder& builder = x.builder();
  return builder.emit("Slice", 8,
                      {x, builder.sizes({start}), builder.sizes({stop}), builder.ints({step}), builder.ints({dim})}, {},
                      like(x, shape));
}

// In front of GatherElements, OpenVINO drops a Slice that starts at 0 and then rejects the shapes.
Value with_slice_kept(const Value& x) {
  if (x.layer().type != "Slice" || x.input(1).range() != Range{0, 0}) return x;
  const Value start = x.builder().ints({-kBeyond});
  return x.builder().emit("Slice", 8, {x.input(0), start, x.input(2), x.input(3), x.input(4)}, {}, like(x, x.shape()));
}

}  // namespace

Value reshape(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (is_empty(shape)) return nothing(x, shape);
  Builder& builder = x.builder();
  const PortType result = like(x, shape);
  if (x.layer().type == "Const" && is_static(shape)) return builder.constant(result, Bytes(x.layer().data));

  Value source = x;
  while (is_reshape(source) && source.input(0).range() == x.range()) source = source.input(0);
  // The plugin crashes on a Reshape to no dimensions that follows a MatMul.
  if (shape.empty() && is_static(source.shape()))
    return source.rank() == 0 ? source : builder.emit("Squeeze", 1, {source}, {}, result);
  if (const Value merged = plain_reshape(source, result)) return merged;
  if (const Value direct = plain_reshape(x, result)) return direct;
  return builder.emit("Reshape", 1, {source, builder.sizes(shape)}, {{"special_zero", false}}, result);
}

Value unsqueeze(const Value& x, int64_t dim) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + (dim < 0 ? dim + x.rank() + 1 : dim), 1);
  return reshape(x, shape);
}

Value squeeze(const Value& x, int64_t dim) {
  if (x.rank() == 0) return x;
  Shape shape = x.shape();
  shape.erase(shape.begin() + x.axis(dim));
  return reshape(x, shape);
}

Value permute(const Value& x, const Ints& order) {
  Ints axes;
  Ints moved;
  Shape shape;
  for (const int64_t dim : order) {
    axes.push_back(x.axis(dim));
    shape.push_back(x.size(dim));
    if (shape.back() != 1) moved.push_back(axes.back());
  }
  if (std::ranges::is_sorted(moved) || is_empty(shape)) return reshape(x, shape);

  if (x.layer().type == "Transpose" && x.input(0).range() == x.range()) {
    const Value first = x.input(1);
    if (first.layer().type == "Const" && first.dtype() == DType::i64) {
      for (int64_t& axis : axes) axis = first.layer().data.as<int64_t>()[axis];
      return permute(x.input(0), axes);
    }
  }
  return x.builder().emit("Transpose", 1, {x, x.builder().ints(axes)}, {}, like(x, shape));
}

Value transpose(const Value& x, int64_t a, int64_t b) {
  if (x.rank() == 0) return x;
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[x.axis(a)], order[x.axis(b)]);
  return permute(x, order);
}

Value expand(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (is_empty(shape) && is_static(shape)) return nothing(x, shape);
  if (is_broadcast(x)) return expand(x.input(0), shape);

  // Broadcasting both ways lets 1 stand for each size that stays.
  const int64_t added = std::ssize(shape) - x.rank();
  Shape target = shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    if (x.size(axis) == shape.at(added + axis)) target[added + axis] = 1;
  if (without_ones(target).empty()) return reshape(x, shape);
  return x.builder().emit("Broadcast", 3, {x, x.builder().sizes(target)}, {{"mode", "bidirectional"}}, like(x, shape));
}

Value concat(const std::vector<Value>& parts, int64_t dim) {
  const Value& first = parts.at(0);
  std::vector<Value> kept;
  Size length = 0;
  for (const Value& part : parts) {
    length = length + part.size(dim);
    if (part.size(dim) != 0) kept.push_back(part);
  }
  if (kept.size() == 1) return kept[0];
  const Shape shape = resized(first, dim, length);
  if (is_empty(shape)) return nothing(first, shape);

  Range range = kept[0].range();
  for (const Value& part : kept) range = range.join(part.range());
  return first.builder().emit("Concat", 1, kept, {{"axis", first.axis(dim)}}, {first.dtype(), shape, range});
}

std::vector<Value> split(const Value& x, int64_t dim, const Shape& lengths) {
  Shape kept;
  std::vector<PortType> types;
  for (const Size& length : lengths) {
    const Shape shape = resized(x, dim, length);
    if (is_empty(shape)) continue;
    kept.push_back(length);
    types.push_back(like(x, shape));
  }

  std::vector<Value> filled = {x};
  if (kept.size() > 1) {
    if (const auto open = std::ranges::find_if_not(kept, &Size::is_static); open != kept.end()) *open = -1;
    filled = x.builder().emit_many("VariadicSplit", 1, {x, axis_of(x, dim), x.builder().sizes(kept)}, {}, types);
  }

  std::vector<Value> parts;
  auto next = filled.begin();
  for (const Size& length : lengths) {
    const Shape shape = resized(x, dim, length);
    parts.push_back(is_empty(shape) ? nothing(x, shape) : *next++);
  }
  return parts;
}

Value slice(const Value& x, int64_t dim, const Size& start, const Size& stop, int64_t step) {
  const Size size = x.size(dim);
  const Size length = step == 1 ? stop - start : ceil_div(stop - start, step);
  if (length == size) return x;
  const Shape shape = resized(x, dim, length);
  if (is_empty(shape)) return nothing(x, shape);
  const Size end = stop == size ? Size(kBeyond) : from_nearer_end(stop, size);
  return strided(x, x.axis(dim), from_nearer_end(start, size), end, std::min(step, kBeyond), shape);
}

Value select(const Value& x, int64_t dim, const Size& index) {
  if (x.size(dim) == 1) return squeeze(x, dim);
  // OpenVINO looks through a 1-d Concat too, and fails if it finds one of several outputs there.
  if (x.rank() == 1 && x.layer().type == "Concat" && is_static(x.shape()) && index.is_static()) {
    int64_t rest = index.value();
    for (size_t part = 0;; ++part) {
      const Value piece = x.input(part);
      if (rest < piece.size(0).value()) return select(piece, 0, rest);
      rest -= piece.size(0).value();
    }
  }
  return take(x, dim, x.builder().size(from_nearer_end(index, x.size(dim))));
}

Value flip(const Value& x, int64_t dim) {
  if (x.rank() == 0 || x.size(dim) == 1 || is_empty(x.shape())) return x;
  return strided(x, x.axis(dim), -1, -kBeyond, -1, x.shape());
}

Value pad(const Value& x, const Shape& before, const Shape& after, double fill) {
  Shape shape = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = before.at(axis) + shape[axis] + after.at(axis);
  if (shape == x.shape()) return x;
  Builder& builder = x.builder();
  if (is_empty(x.shape())) return full(builder, x.dtype(), shape, fill);
  const Value filler = builder.scalar(x.dtype(), fill);
  return builder.emit("Pad", 12, {x, builder.sizes(before), builder.sizes(after), filler}, {{"pad_mode", "constant"}},
                      {x.dtype(), shape, x.range().join(filler.range())});
}

Value take(const Value& x, int64_t dim, const Value& indices) {
  if (x.rank() == 0) return expand(x, indices.shape());
  Shape shape = x.shape();
  const Shape taken = indices.shape();
  shape.insert(shape.erase(shape.begin() + x.axis(dim)), taken.begin(), taken.end());
  if (is_empty(shape) || is_empty(x.shape())) return nothing(x, shape);
  return x.builder().emit("Gather", 8, {x, indices, axis_of(x, dim)}, {{"batch_dims", 0}}, like(x, shape));
}

Value take_along(const Value& x, int64_t dim, const Value& indices) {
  const Shape shape = indices.shape();
  if (is_empty(shape) || is_empty(x.shape())) return nothing(x, shape);
  if (x.rank() <= 1) return take(x, 0, indices);
  // Gather with batch_dims would do too, but the plugin's kernel for it crashes on some shapes.
  Value source = x;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    if (axis != x.axis(dim)) source = slice(source, axis, 0, shape.at(axis));
  return x.builder().emit("GatherElements", 6, {with_slice_kept(source), indices}, {{"axis", x.axis(dim)}},
                          like(x, shape));
}

Value full(Builder& builder, DType dtype, const Shape& shape, double fill) {
  if (is_empty(shape) && is_static(shape)) return builder.constant({dtype, shape, {0, 0}}, Bytes(0));
  return expand(builder.scalar(dtype, fill), shape);
}

Value iota(Builder& builder, const Size& count) {
  if (count == 0 || count == 1) return full(builder, DType::i64, {count}, 0);
  double high = count.range().high;
  if (high > kExactIntegers && builder.holds(le(count, static_cast<int64_t>(kExactIntegers)))) high = kExactIntegers;
  return builder.emit("Range", 4, {builder.size(0), builder.size(count), builder.size(1)},
                      {{"output_type", DType::i64}}, {DType::i64, {count}, {0, std::max(high - 1, 0.0)}});
}

}  // namespace ovb::lower
