// Writing and reducing by index.
#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"

namespace ovb::lower {
namespace {

Combine combination(const Call& call) {
  if (!call.has("reduce")) return Combine::replace;
  const std::string reduce = call.string("reduce");
  if (reduce == "sum" || reduce == "add") return Combine::sum;
  if (reduce == "prod" || reduce == "multiply") return Combine::product;
  if (reduce == "mean") return Combine::mean;
  if (reduce == "amin" || reduce == "min") return Combine::min;
  if (reduce == "amax" || reduce == "max") return Combine::max;
  throw Declined(text("the reduction '", reduce, "' is unknown"));
}

bool includes_self(const Call& call) { return !call.has("include_self") || call.flag("include_self"); }

Value index_of(const Call& call, Negatives negatives = Negatives::refused) {
  const Size size = at_least_1d(call.tensor("self")).size(call.integer("dim"));
  return at_least_1d(checked_indices(call.tensor("index"), size, negatives));
}

Value scattered_elements(const Call& call, Combine combine) {
  const Value x = call.tensor("self");
  const Value index = index_of(call);
  if (has_no_elements(index)) return x;
  Value source =
      call.has("src") ? at_least_1d(call.tensor("src")) : expand(call.operand("value", x.dtype()), index.shape());
  for (int64_t axis = 0; axis < index.rank(); ++axis) source = slice(source, axis, 0, index.size(axis));
  return scatter_along(x, call.integer("dim"), index, source, combine, includes_self(call));
}

Value scattered_slices(const Call& call, const Value& source, Combine combine) {
  return scatter_slices(call.tensor("self"), call.integer("dim"), index_of(call), source, combine, includes_self(call));
}

Lowered scatter(const Call& call) { return scattered_elements(call, combination(call)); }
Lowered scatter_add(const Call& call) { return scattered_elements(call, Combine::sum); }
Lowered index_reduce(const Call& call) { return scattered_slices(call, call.tensor("source"), combination(call)); }

Lowered index_add(const Call& call) {
  return scattered_slices(call, call.tensor("source") * call.operand("alpha", call.dtype()), Combine::sum);
}

Lowered index_fill(const Call& call) {
  const Value x = call.tensor("self");
  const int64_t axis = x.axis(call.integer("dim"));
  const Value index = index_of(call, Negatives::wrap);
  const Shape shape = spliced(at_least_1d(x).shape(), axis, 1, index.shape());
  return scatter_slices(x, axis, index, expand(call.operand("value", x.dtype()), shape));
}

Lowered put(const Call& call) {
  const Value x = flatten(call.tensor("self"));
  const Value index = checked_indices(flatten(call.tensor("index")), x.size(0), Negatives::wrap);
  const Combine combine = call.flag("accumulate") ? Combine::sum : Combine::replace;
  return reshape(scatter_along(x, 0, index, flatten(call.tensor("source")), combine), call.shape());
}

Lowered masked_scatter(const Call& call) {
  Builder& builder = call.builder();
  const Value x = expand(call.tensor("self"), call.shape());
  if (has_no_elements(x)) return x;
  const Value mask = expand(cast(call.tensor("mask"), DType::boolean), call.shape());
  const Value source = flatten(call.tensor("source"));
  const std::string cause = "the mask selects more elements than the source has";
  if (has_no_elements(source)) {
    builder.require(~mask, cause);
    return x;
  }
  const Value selected = running_total(flatten(mask), 0, element_count(call.shape()));
  const Value position = builder.require_within(maximum(selected, 1.0) - 1.0, 0, source.size(0) - 1, cause);
  return where(mask, take(source, 0, reshape(position, call.shape())), x);
}

const Family kScatter = {
    {"aten::index_add", index_add},       {"aten::index_copy", index_reduce},       {"aten::index_fill", index_fill},
    {"aten::index_reduce", index_reduce}, {"aten::masked_scatter", masked_scatter}, {"aten::put", put},
    {"aten::scatter", scatter},           {"aten::scatter_add", scatter_add},       {"aten::scatter_reduce", scatter},
};

}  // namespace
}  // namespace ovb::lower
