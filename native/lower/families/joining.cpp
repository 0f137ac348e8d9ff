// Joining, repeating and reordering whole slices.
#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"

namespace ovb::lower {
namespace {

Lowered cat(const Call& call) {
  std::vector<Value> parts;
  for (const Value& part : call.tensors("tensors"))
    if (!has_no_elements(part)) parts.push_back(cast(part, call.dtype()));  // An empty one may have any rank.
  if (parts.empty()) return full(call.builder(), call.dtype(), call.shape(), 0);
  return concat(parts, call.integer("dim"));
}

Lowered stack(const Call& call) {
  const int64_t dim = call.integer("dim");
  std::vector<Value> parts = call.tensors("tensors");
  for (Value& part : parts) part = unsqueeze(cast(part, call.dtype()), dim);
  return concat(parts, dim);
}

Lowered block_diag(const Call& call) {
  std::vector<Value> bands;
  Size column = 0;
  for (const Value& part : call.tensors("tensors")) {
    const Value block = reshape(cast(part, call.dtype()), spliced(part.shape(), 0, 0, Shape(2 - part.rank(), 1)));
    bands.push_back(pad(block, {0, column}, {0, call.shape()[1] - column - block.size(1)}, 0));
    column = column + block.size(1);
  }
  if (bands.empty()) return full(call.builder(), call.dtype(), call.shape(), 0);
  return concat(bands, 0);
}

Lowered repeat(const Call& call) {
  Builder& builder = call.builder();
  if (element_count(call.shape()) == 0) return full(builder, call.dtype(), call.shape(), 0);
  const Value self = call.tensor("self");
  const Shape repeats = call.sizes("repeats");
  Value x = reshape(self, spliced(self.shape(), 0, 0, Shape(repeats.size() - self.rank(), 1)));
  // One axis at a time: when sizes vary, the plugin's Tile over several may mix up its layouts.
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    if (x.size(axis) == 1 || repeats[axis] == 1) continue;
    const Value along = builder.sizes(spliced(Shape(repeats.size(), 1), axis, 1, {repeats[axis]}));
    x = builder.emit("Tile", 1, {x, along}, {},
                     {x.dtype(), spliced(x.shape(), axis, 1, {call.shape()[axis]}), x.range()});
  }
  return expand(x, call.shape());
}

// Gives the position of each repeated element, which index_select then takes.
Lowered repeat_interleave(const Call& call) {
  if (!call.has("output_size")) throw Declined("its result's size depends on the repeats", "pass output_size");
  return segment_ids_of_lengths(call.tensor("repeats"), call.size("output_size"));
}

Lowered flipped(const Call& call) {
  Value x = call.tensor("self");
  for (const int64_t dim : call.integers("dims")) x = flip(x, dim);
  return x;
}

Lowered rot90(const Call& call) {
  const Value x = call.tensor("self");
  const Ints dims = call.integers("dims");
  const int64_t turns = mod(call.integer("k"), 4).value();
  if (turns == 0) return x;
  if (turns == 2) return flip(flip(x, dims[0]), dims[1]);
  return transpose(flip(x, dims[turns == 1 ? 1 : 0]), dims[0], dims[1]);
}

Value rolled(const Value& x, int64_t dim, const Size& shift) {
  const Size size = x.size(dim);
  const Size cut = mod(-shift, size);
  return concat({slice(x, dim, cut, size), slice(x, dim, 0, cut)}, dim);
}

Lowered roll(const Call& call) {
  Value x = call.tensor("self");
  if (has_no_elements(x) || x.rank() == 0) return x;
  const Shape shifts = call.sizes("shifts");
  const Ints dims = call.integers("dims");
  if (dims.empty()) return reshape(rolled(flatten(x), 0, shifts.at(0)), x.shape());
  for (size_t i = 0; i < dims.size(); ++i) x = rolled(x, dims[i], shifts.at(i));
  return x;
}

const Family kJoining = {
    {"aten::block_diag", block_diag},
    {"aten::cat", cat},
    {"aten::flip", flipped},
    {"aten::repeat", repeat},
    {"aten::repeat_interleave", repeat_interleave},
    {"aten::roll", roll},
    {"aten::rot90", rot90},
    {"aten::stack", stack},
};

}  // namespace
}  // namespace ovb::lower
