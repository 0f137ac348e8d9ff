// Any view of memory, given by sizes, strides and an offset. The recorder sees to it that `self` is that memory.
#include <algorithm>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"

namespace ovb::lower {
namespace {

struct Step {
  int64_t axis;
  Size count;
  Size stride;
};
using Steps = std::span<const Step>;

// How many elements of memory lie between the first that `steps` reach and the last.
Size extent(Steps steps) {
  Size total = 1;
  for (const Step& step : steps) total = total + (step.count - 1) * step.stride;
  return total;
}

// The axes that move through memory, from the widest stride to the narrowest.
std::vector<Step> steps_of(const Call& call) {
  const Shape sizes = call.sizes("size");
  const Shape strides = call.sizes("stride");
  std::vector<Step> steps;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis)
    if (sizes[axis] != 1 && strides[axis] != 0) steps.push_back({axis, sizes[axis], strides[axis]});
  std::ranges::stable_sort(steps, std::greater(), [](const Step& step) { return step.stride.hint(); });
  return steps;
}

Ints axes_of(Steps steps) {
  Ints axes;
  for (const Step& step : steps) axes.push_back(step.axis);
  return axes;
}

// Whether each step fits between two of the step before it, so that slices and reshapes can make the view.
bool nests(Builder& builder, Steps steps) {
  for (size_t outer = 0; outer + 1 < steps.size(); ++outer)
    if (!builder.holds(le(extent(steps.subspan(outer + 1)), steps[outer].stride))) return false;
  return steps.empty() || steps.back().stride.is_static();
}

Value positions(Builder& builder, Steps steps, const Size& offset) {
  Value position = builder.size(offset);
  for (const Step& step : steps) position = unsqueeze(position, -1) + iota(builder, step.count) * step.stride;
  return position;
}

// The part of the last axis that the first step passes over, as one row for each of its positions.
struct Rows {
  Rows(const Value& memory, Steps steps, const Size& offset) {
    Builder& builder = memory.builder();
    const Step& step = steps.front();
    const Size column = mod(offset, step.stride);
    inner_offset = builder.holds(le(column + extent(steps.subspan(1)), step.stride)) ? column : 0;
    start = offset - inner_offset;
    const Size wanted = step.count * step.stride;
    length = builder.holds(le(start + wanted, memory.size(-1))) ? wanted : memory.size(-1) - start;

    const Shape none(memory.rank(), 0);
    const int64_t last = memory.rank() - 1;
    const Value whole = pad(slice(memory, last, start, start + length), none,  // The last row may be cut short.
                            spliced(none, last, 1, {wanted - length}), 0);
    rows = reshape(whole, spliced(memory.shape(), last, 1, {step.count, step.stride}));
  }

  Size start;
  Size length;
  Size inner_offset;
  Value rows;
};

Value read(const Value& memory, Steps steps, const Size& offset) {
  if (steps.empty()) return select(memory, -1, offset);
  if (steps.size() == 1) return slice(memory, -1, offset, offset + extent(steps), steps[0].stride.value());
  const Rows outer(memory, steps, offset);
  return read(outer.rows, steps.subspan(1), outer.inner_offset);
}

Value write(const Value& memory, Steps steps, const Size& offset, const Value& source) {
  if (steps.empty()) return replace_slice(memory, -1, offset, unsqueeze(source, -1));
  if (steps.size() == 1) return replace_slice(memory, -1, offset, source, steps[0].stride.value());
  const Rows outer(memory, steps, offset);
  const Value rows = write(outer.rows, steps.subspan(1), outer.inner_offset, source);
  const Value joined = reshape(rows, spliced(rows.shape(), rows.rank() - 2, 2, {rows.size(-2) * rows.size(-1)}));
  return replace_slice(memory, -1, outer.start, slice(joined, -1, 0, outer.length));
}

Size offset_of(const Call& call) { return call.has("storage_offset") ? call.size("storage_offset") : 0; }

Lowered as_strided_copy(const Call& call) {
  Builder& builder = call.builder();
  if (element_count(call.shape()) == 0) return full(builder, call.dtype(), call.shape(), 0);
  const Value memory = flatten(call.tensor("self"));
  const std::vector<Step> steps = steps_of(call);
  const Value seen = nests(builder, steps) ? read(memory, steps, offset_of(call))
                                           : take(memory, 0, positions(builder, steps, offset_of(call)));

  Shape shape = seen.shape();
  shape.resize(call.shape().size(), 1);
  const Ints order = order_with_first(std::ssize(shape), axes_of(steps));
  return expand(permute(reshape(seen, shape), inverse(order)), call.shape());
}

Lowered as_strided(const Call& call) {
  // A decomposition's calls do not go through the recorder's views.
  if (call.tensor("self").rank() != 1) throw Declined("its result depends on how the tensor is laid out in memory");
  return as_strided_copy(call);
}

Lowered as_strided_scatter(const Call& call) {
  Builder& builder = call.builder();
  const Value memory = flatten(call.tensor("self"));
  const Value given = call.operand("src", memory.dtype());
  if (has_no_elements(given)) return call.tensor("self");
  const std::vector<Step> steps = steps_of(call);

  // Along a stride of zero every element goes to the same place, and the last one stays.
  Value source = permute(given, order_with_first(given.rank(), axes_of(steps)));
  while (source.rank() > std::ssize(steps)) source = select(source, -1, source.size(-1) - 1);
  const Value written =
      nests(builder, steps)
          ? write(memory, steps, offset_of(call), source)
          : scatter_along(memory, 0, flatten(positions(builder, steps, offset_of(call))), flatten(source));
  return reshape(written, call.shape());
}

const Family kStrided = {
    {"aten::as_strided", as_strided},
    {"aten::as_strided_copy", as_strided_copy},
    {"aten::as_strided_scatter", as_strided_scatter},
};

}  // namespace
}  // namespace ovb::lower
