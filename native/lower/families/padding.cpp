// Padding. Circular padding arrives as slices and copies.
#include <cmath>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/gradients.h"

namespace ovb::lower {
namespace {

// PyTorch lists pairs from the last dimension backwards, and a negative amount cuts elements off.
struct Margins {
  Margins(const Value& x, const Shape& amounts) : before(x.rank()), after(x.rank()), start(x.rank()) {
    Builder& builder = x.builder();
    for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
      const size_t axis = before.size() - 1 - pair;
      const Size& first = amounts[2 * pair];
      const Size& last = amounts[(2 * pair) + 1];
      if (builder.holds(le(0, first)))
        before[axis] = first;
      else
        start[axis] = -first;
      if (builder.holds(le(0, last))) after[axis] = last;
    }
  }

  Value cut(Value padded, const Shape& shape) const {
    for (int64_t axis = 0; axis < padded.rank(); ++axis)
      padded = slice(padded, axis, start[axis], start[axis] + shape[axis]);
    return padded;
  }

  Shape before;
  Shape after;
  Shape start;
};

Lowered constant_pad(const Call& call) {
  const Value x = call.tensor("self");
  const Margins margins(x, call.sizes("pad"));
  double fill = call.number("value");
  if (x.dtype() == DType::boolean) fill = fill != 0 ? 1 : 0;
  if (is_integer(x.dtype())) {
    fill = std::trunc(fill);
    if (!Range{fill, fill}.within(full_range(x.dtype())))
      throw Declined(text("the padding value ", fill, " does not fit in ", name(x.dtype())));
  }
  return margins.cut(pad(x, margins.before, margins.after, fill), call.shape());
}

Lowering padded_from_edges(const char* mode) {
  return [mode](const Call& call) -> Lowered {
    Builder& builder = call.builder();
    const Value x = call.tensor("self");
    if (has_no_elements(x)) return full(builder, x.dtype(), call.shape(), 0);
    const Margins margins(x, call.sizes("padding"));
    Shape shape = x.shape();
    for (size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = margins.before[axis] + shape[axis] + margins.after[axis];
    const Value padded = builder.emit("Pad", 12, {x, builder.sizes(margins.before), builder.sizes(margins.after)},
                                      {{"pad_mode", mode}}, {x.dtype(), shape, x.range()});
    return margins.cut(padded, call.shape());
  };
}

// The position whose element a padded axis has at `position`.
Value reflected(const Value& position, const Size& last) { return last - abs(last - abs(position)); }
Value replicated(const Value& position, const Size& /*last*/) { return position; }

Lowering added_to_edges(Value (*source)(const Value&, const Size&)) {
  return [source](const Call& call) -> Lowered {
    Value gradient = call.tensor("grad_output");
    const Shape amounts = call.sizes("padding");
    for (int64_t pair = 0; pair < std::ssize(amounts) / 2; ++pair) {
      const int64_t axis = gradient.rank() - 1 - pair;
      const Size length = call.shape()[axis];
      const Value position = source(iota(call.builder(), gradient.size(axis)) - amounts[2 * pair], length - 1);
      gradient = add_at(gradient, axis, minimum(maximum(position, 0), length - 1), length);
    }
    return gradient;
  };
}

const Family kPadding = {
    {"aten::constant_pad_nd", constant_pad},
    {"aten::reflection_pad1d", padded_from_edges("reflect")},
    {"aten::reflection_pad1d_backward", added_to_edges(reflected)},
    {"aten::reflection_pad2d", padded_from_edges("reflect")},
    {"aten::reflection_pad2d_backward", added_to_edges(reflected)},
    {"aten::reflection_pad3d", padded_from_edges("reflect")},
    {"aten::reflection_pad3d_backward", added_to_edges(reflected)},
    {"aten::replication_pad1d", padded_from_edges("edge")},
    {"aten::replication_pad1d_backward", added_to_edges(replicated)},
    {"aten::replication_pad2d", padded_from_edges("edge")},
    {"aten::replication_pad2d_backward", added_to_edges(replicated)},
    {"aten::replication_pad3d", padded_from_edges("edge")},
    {"aten::replication_pad3d_backward", added_to_edges(replicated)},
};

}  // namespace
}  // namespace ovb::lower
