// Reading by index, and x[indices] = values.
#include <algorithm>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"
#include "lower/ops/reductions.h"

namespace ovb::lower {
namespace {

bool is_mask(const Value& index) { return index && (index.dtype() == DType::boolean || index.dtype() == DType::u8); }

// x[indices] as one index into one axis, which joins all the axes that have an index.
struct Subscript {
  Subscript(const Value& x, const std::vector<Value>& indices) {
    if (std::ranges::any_of(indices, is_mask))
      throw Declined("how many elements a mask selects depends on its values",
                     "use torch.where or masked_fill, which keep the shape");
    Ints axes;
    Size length = 1;
    for (int64_t dim = 0; dim < std::ssize(indices); ++dim) {
      if (!indices[dim]) continue;
      const Value index = checked_indices(indices[dim], x.size(dim), Negatives::wrap);
      position = position ? position * x.size(dim) + index : index;
      length = length * x.size(dim);
      axes.push_back(dim);
    }
    if (axes.empty()) throw Declined("it has no index");

    // Axes that are not neighbours move to the front.
    const bool neighbours = axes.back() - axes.front() + 1 == std::ssize(axes);
    order = order_with_first(x.rank(), neighbours ? Ints{} : axes);
    axis = neighbours ? axes.front() : 0;
    const Value ordered = permute(x, order);
    ordered_shape = ordered.shape();
    joined = reshape(ordered, spliced(ordered_shape, axis, std::ssize(axes), {length}));
  }

  Value read() const { return take(joined, axis, position); }

  Value write(const Value& values, Combine combine) const {
    const Value flat = flatten(position);
    const Value each = broadcast_to(values, spliced(joined.shape(), axis, 1, position.shape()));
    const Value slices = reshape(each, spliced(joined.shape(), axis, 1, flat.shape()));
    return permute(reshape(scatter_slices(joined, axis, flat, slices, combine), ordered_shape), inverse(order));
  }

  Ints order;
  Shape ordered_shape;
  Value joined;
  int64_t axis = 0;
  Value position;
};

// x[mask] = values, where the values are the same for each element that the mask selects.
Value put_by_mask(const Value& x, int64_t axis, const Value& mask, const Value& values, bool accumulate) {
  const int64_t trailing = x.rank() - axis - mask.rank();
  Shape shape = values.shape();
  if (const int64_t selected = values.rank() - trailing - 1; selected >= 0) {
    if (shape[selected] != 1)
      throw Declined("it has a value for each element that a mask selects, and their number varies",
                     "use masked_scatter or torch.where");
    shape = spliced(shape, selected, 1, Shape(mask.rank(), 1));
  }
  const Value each = broadcast_to(reshape(values, shape), x.shape());
  const Value chosen = reshape(cast(mask, DType::boolean), spliced(mask.shape(), mask.rank(), 0, Shape(trailing, 1)));
  return where(chosen, accumulate ? x + each : each, x);
}

Lowered index(const Call& call) { return Subscript(call.tensor("self"), call.tensors("indices")).read(); }

Lowered index_put(const Call& call) {
  const Value x = call.tensor("self");
  const Value values = call.operand("values", x.dtype());
  const std::vector<Value> indices = call.tensors("indices");
  const bool accumulate = call.flag("accumulate");
  const auto mask = std::ranges::find_if(indices, is_mask);
  if (mask != indices.end() && std::ranges::count_if(indices, &Value::operator bool) == 1)
    return put_by_mask(x, mask - indices.begin(), *mask, values, accumulate);
  return Subscript(x, indices).write(values, accumulate ? Combine::sum : Combine::replace);
}

Lowered embedding(const Call& call) {
  const Value weight = call.tensor("weight");
  return take(weight, 0, checked_indices(call.tensor("indices"), weight.size(0)));
}

// Scales down the rows that are used and too long.
Lowered embedding_renorm(const Call& call) {
  constexpr double kEpsilon = 1e-7;
  const Value weight = call.tensor("self");
  const Value indices = checked_indices(flatten(call.tensor("indices")), weight.size(0), Negatives::wrap);
  const Value rows = take(weight, 0, indices);
  const Value norm = vector_norm(rows, call.number("norm_type"), {1}, true);
  const double most = call.number("max_norm");
  return scatter_slices(weight, 0, indices, where(norm > most, rows * (most / (norm + kEpsilon)), rows));
}

Lowered index_select(const Call& call) {
  const Value x = at_least_1d(call.tensor("self"));
  const int64_t dim = call.integer("dim");
  return reshape(take(x, dim, checked_indices(call.tensor("index"), x.size(dim))), call.shape());
}

Lowered gather(const Call& call) {
  const Value x = at_least_1d(call.tensor("self"));
  const int64_t dim = call.integer("dim");
  return take_along(x, dim, checked_indices(call.tensor("index"), x.size(dim)));
}

Lowered take_flat(const Call& call) {
  const Value x = flatten(call.tensor("self"));
  return take(x, 0, checked_indices(call.tensor("index"), x.size(0), Negatives::wrap));
}

const Family kIndexing = {
    {"aten::_index_put_impl", index_put},
    {"aten::_unsafe_index", index},
    {"aten::_unsafe_index_put", index_put},
    {"aten::embedding", embedding},
    {"aten::embedding_renorm", embedding_renorm},
    {"aten::gather", gather},
    {"aten::index", index},
    {"aten::index_put", index_put},
    {"aten::index_select", index_select},
    {"aten::take", take_flat},
};

}  // namespace
}  // namespace ovb::lower
