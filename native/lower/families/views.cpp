// Views and their copying twins, the ops that write through one, and their gradients.
#include "lower/call.h"
#include "lower/ops/arrange.h"

namespace ovb::lower {
namespace {

// A bound from here on stands for "to the end".
constexpr int64_t kOpenEnd = int64_t{1} << 62;

// Whether a <= b. Where they may be equal either answer serves, so one that is proved is preferred.
bool at_most(Builder& builder, const Size& a, const Size& b) {
  const Range gap = (b - a).range();
  return gap.low >= 0 || (gap.high > 0 && builder.holds(le(a, b)));
}

Size wrapped(Builder& builder, const Size& index, const Size& size) {
  return builder.holds(lt(index, 0)) ? index + size : index;
}

// One end of a slice, by Python's rules.
Size bound(const Call& call, std::string_view name, const Size& size, const Size& absent) {
  if (!call.has(name)) return absent;
  const Size given = call.size(name);
  if (given.hint() >= kOpenEnd) return size;
  if (given.hint() <= -kOpenEnd) return 0;
  if (given.is_static()) return given.value() < 0 ? max(size + given, 0) : min(given, size);
  Builder& builder = call.builder();
  const Size position = wrapped(builder, given, size);
  if (!at_most(builder, 0, position)) return 0;
  return at_most(builder, position, size) ? position : size;
}

Lowered same(const Call& call) { return call.tensor("self"); }

Lowered reshaped(const Call& call) {
  if (call.has("dtype")) throw Declined("it reads the bits of one dtype as another");
  return reshape(call.tensor("self"), call.shape());
}

Lowered expanded(const Call& call) { return expand(call.tensor("self"), call.shape()); }
Lowered permuted(const Call& call) { return permute(call.tensor("self"), call.integers("dims")); }
Lowered matrix_transposed(const Call& call) { return transpose(call.tensor("self"), 0, -1); }

Lowered transposed(const Call& call) {
  return transpose(call.tensor("self"), call.integer("dim0"), call.integer("dim1"));
}

Lowered sliced(const Call& call) {
  const Value x = call.tensor("self");
  const int64_t axis = x.axis(call.integer("dim"));
  if (call.shape()[axis] == 0) return slice(x, axis, 0, 0);
  const Size size = x.size(axis);
  const Size start = bound(call, "start", size, 0);
  const Size end = bound(call, "end", size, size);
  if (call.shape()[axis] == 1) return slice(x, axis, start, start + 1);
  return slice(x, axis, start, at_most(call.builder(), start, end) ? end : start, call.integer("step"));
}

Lowered narrow_copy(const Call& call) {
  const Value x = call.tensor("self");
  const int64_t dim = call.integer("dim");
  const Size start = wrapped(call.builder(), call.size("start"), x.size(dim));
  return slice(x, dim, start, start + call.size("length"));
}

Lowered selected(const Call& call) {
  const Value x = call.tensor("self");
  const int64_t dim = call.integer("dim");
  return select(x, dim, wrapped(call.builder(), call.size("index"), x.size(dim)));
}

Lowered pieces(const Call& call) {
  const Value x = call.tensor("self");
  const int64_t axis = x.axis(call.integer("dim"));
  Shape lengths;
  for (size_t piece = 0; piece < call.result_count(); ++piece) lengths.push_back(call.shape(piece)[axis]);
  return split(x, axis, lengths);
}

Lowered unbind(const Call& call) {
  const int64_t dim = call.integer("dim");
  std::vector<Value> parts = split(call.tensor("self"), dim, Shape(call.result_count(), 1));
  for (Value& part : parts) part = squeeze(part, dim);
  return parts;
}

Value with_slice(const Call& call, const Value& x, std::string_view source) {
  const int64_t dim = call.integer("dim");
  return replace_slice(x, dim, bound(call, "start", x.size(dim), 0), call.operand(source, x.dtype()),
                       call.integer("step"));
}

Value with_selection(const Call& call, const Value& x, std::string_view source) {
  const int64_t axis = x.axis(call.integer("dim"));
  const Size index = wrapped(call.builder(), call.size("index"), x.size(axis));
  return replace_slice(x, axis, index, unsqueeze(call.operand(source, x.dtype()), axis));
}

Value zeros(const Call& call) { return full(call.builder(), call.dtype(), call.shape(), 0); }

Lowered slice_scatter(const Call& call) { return with_slice(call, call.tensor("self"), "src"); }
Lowered select_scatter(const Call& call) { return with_selection(call, call.tensor("self"), "src"); }
Lowered slice_backward(const Call& call) { return with_slice(call, zeros(call), "grad_output"); }
Lowered select_backward(const Call& call) { return with_selection(call, zeros(call), "grad_output"); }

// The old values of `self` play no part, and may never have been computed.
Lowered copy(const Call& call) { return broadcast_to(call.operand("src", call.dtype()), call.shape()); }

const Family kViews = {
    {"aten::_reshape_copy", reshaped},
    {"aten::_unsafe_view", reshaped},
    {"aten::alias", same},
    {"aten::alias_copy", same},
    {"aten::clone", same},
    {"aten::copy", copy},
    {"aten::detach", same},
    {"aten::detach_copy", same},
    {"aten::expand", expanded},
    {"aten::expand_copy", expanded},
    {"aten::lift_fresh", same},
    {"aten::lift_fresh_copy", same},
    {"aten::narrow_copy", narrow_copy},
    {"aten::permute", permuted},
    {"aten::permute_copy", permuted},
    {"aten::reshape", reshaped},
    {"aten::select", selected},
    {"aten::select_backward", select_backward},
    {"aten::select_copy", selected},
    {"aten::select_scatter", select_scatter},
    {"aten::slice", sliced},
    {"aten::slice_backward", slice_backward},
    {"aten::slice_copy", sliced},
    {"aten::slice_scatter", slice_scatter},
    {"aten::split", pieces},
    {"aten::split_copy", pieces},
    {"aten::split_with_sizes", pieces},
    {"aten::split_with_sizes_copy", pieces},
    {"aten::squeeze", reshaped},
    {"aten::squeeze_copy", reshaped},
    {"aten::t", matrix_transposed},
    {"aten::t_copy", matrix_transposed},
    {"aten::transpose", transposed},
    {"aten::transpose_copy", transposed},
    {"aten::unbind", unbind},
    {"aten::unbind_copy", unbind},
    {"aten::unsafe_split", pieces},
    {"aten::unsafe_split_with_sizes", pieces},
    {"aten::unsqueeze", reshaped},
    {"aten::unsqueeze_copy", reshaped},
    {"aten::view", reshaped},
    {"aten::view_copy", reshaped},
};

}  // namespace
}  // namespace ovb::lower
