// Sliding windows and blocks of pixels, to and from channels.
#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"

namespace ovb::lower {
namespace {

// Windows along one axis.
struct Windows {
  int64_t size = 1;
  int64_t step = 1;
  int64_t dilation = 1;

  Size count(const Size& length) const { return floor_div(length - (dilation * (size - 1)) - 1, step) + 1; }
  bool adjoin() const { return step == size && dilation == 1; }

  // [count, size]
  Value positions(Builder& builder, const Size& count) const {
    return unsqueeze(iota(builder, count) * Size(step), 1) + iota(builder, size) * Size(dilation);
  }

  // Turns an axis into two: the windows, and the elements of each.
  Value gather(const Value& x, int64_t axis) const {
    const Size windows = count(x.size(axis));
    if (!adjoin()) return take(x, axis, positions(x.builder(), windows));
    return reshape(slice(x, axis, 0, windows * size), spliced(x.shape(), axis, 1, {windows, size}));
  }

  // Turns those two axes back into one of `length`, adding where windows overlap.
  Value add_up(const Value& x, int64_t axis, const Size& length) const {
    Builder& builder = x.builder();
    const Value joined = reshape(x, spliced(x.shape(), axis, 2, {x.size(axis) * size}));
    const Value zeros = full(builder, x.dtype(), spliced(x.shape(), axis, 2, {length}), 0);
    if (adjoin()) return replace_slice(zeros, axis, 0, joined);
    return scatter_slices(zeros, axis, flatten(positions(builder, x.size(axis))), joined, Combine::sum);
  }
};

Lowered unfold(const Call& call) {
  const Value x = call.tensor("self");
  if (element_count(call.shape()) == 0) return full(call.builder(), x.dtype(), call.shape(), 0);
  if (x.rank() == 0) return reshape(x, call.shape());
  const int64_t axis = x.axis(call.integer("dimension"));
  const Windows windows{call.integer("size"), call.integer("step")};
  return permute(windows.gather(x, axis), order_with_last(x.rank() + 1, {axis + 1}));
}

Lowered unfold_backward(const Call& call) {
  const Value gradient = call.tensor("grad_in");
  const int64_t rank = std::ssize(call.shape());
  if (has_no_elements(gradient)) return full(call.builder(), DType::f32, call.shape(), 0);
  if (rank == 0) return reshape(gradient, {});
  const int64_t axis = (call.integer("dim") + rank) % rank;
  const Windows windows{call.integer("size"), call.integer("step")};
  return windows.add_up(permute(gradient, inverse(order_with_last(rank + 1, {axis + 1}))), axis, call.shape()[axis]);
}

// The arguments that im2col and col2im share.
struct Kernel {
  explicit Kernel(const Call& call) : padding(call.integers("padding", 2)) {
    const Ints size = call.integers("kernel_size", 2);
    const Ints stride = call.integers("stride", 2);
    const Ints dilation = call.integers("dilation", 2);
    down = {size[0], stride[0], dilation[0]};
    across = {size[1], stride[1], dilation[1]};
  }

  Ints padding;
  Windows down;
  Windows across;
};

// The sizes before the last `kept`, as one.
Size leading_count(const Shape& shape, size_t kept) {
  return element_count(std::span(shape).first(shape.size() - kept));
}

Lowered im2col(const Call& call) {
  const Value x = call.tensor("self");
  const Kernel kernel(call);
  const Shape margin = {0, kernel.padding[0], kernel.padding[1]};
  const Value planes = pad(reshape(x, {leading_count(x.shape(), 2), x.size(-2), x.size(-1)}), margin, margin, 0);
  const Value patches = kernel.down.gather(kernel.across.gather(planes, 2), 1);
  return reshape(permute(patches, {0, 2, 4, 1, 3}), call.shape());
}

Lowered col2im(const Call& call) {
  const Kernel kernel(call);
  const Shape& shape = call.shape();
  const Size height = shape[shape.size() - 2] + 2 * kernel.padding[0];
  const Size width = shape.back() + 2 * kernel.padding[1];
  const Value patches = reshape(call.tensor("self"), {leading_count(shape, 2), kernel.down.size, kernel.across.size,
                                                      kernel.down.count(height), kernel.across.count(width)});
  const Value rows = kernel.across.add_up(permute(patches, {0, 3, 1, 4, 2}), 3, width);
  const Value planes = kernel.down.add_up(rows, 1, height);
  const Value inner = slice(planes, 1, kernel.padding[0], height - kernel.padding[0]);
  return reshape(slice(inner, 2, kernel.padding[1], width - kernel.padding[1]), shape);
}

Lowered pixel_shuffle(const Call& call) {
  const Value x = call.tensor("self");
  const int64_t factor = call.integer("upscale_factor");
  const Size channels = call.shape()[x.axis(-3)];
  const Value blocks = reshape(x, {leading_count(x.shape(), 3), channels, factor, factor, x.size(-2), x.size(-1)});
  return reshape(permute(blocks, {0, 1, 4, 2, 5, 3}), call.shape());
}

Lowered pixel_unshuffle(const Call& call) {
  const Value x = call.tensor("self");
  const int64_t factor = call.integer("downscale_factor");
  const Shape& shape = call.shape();
  const Value blocks =
      reshape(x, {leading_count(shape, 3), x.size(-3), shape[x.axis(-2)], factor, shape.back(), factor});
  return reshape(permute(blocks, {0, 1, 3, 5, 2, 4}), shape);
}

Lowered channel_shuffle(const Call& call) {
  const Value x = call.tensor("self");
  const Size groups = call.size("groups");
  const Value grouped = reshape(x, spliced(x.shape(), 1, 1, {groups, floor_div(x.size(1), groups)}));
  return reshape(transpose(grouped, 1, 2), x.shape());
}

const Family kPatches = {
    {"aten::channel_shuffle", channel_shuffle},
    {"aten::col2im", col2im},
    {"aten::im2col", im2col},
    {"aten::native_channel_shuffle", channel_shuffle},
    {"aten::pixel_shuffle", pixel_shuffle},
    {"aten::pixel_unshuffle", pixel_unshuffle},
    {"aten::unfold", unfold},
    {"aten::unfold_backward", unfold_backward},
    {"aten::unfold_copy", unfold},
};

}  // namespace
}  // namespace ovb::lower
