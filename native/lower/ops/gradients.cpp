#include "lower/ops/gradients.h"

#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"

namespace ovb::lower {

Lowered masked_results(const Call& call, const std::vector<std::function<Value()>>& gradients) {
  const Ints mask = call.integers("output_mask");
  const bool gives_all = call.result_count() == gradients.size();
  std::vector<Value> results;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gives_all || mask.at(i) != 0) results.push_back(call.used(results.size()) ? gradients[i]() : Value());
  }
  if (results.size() != call.result_count()) throw Declined("its results are not those that it was asked for");
  return results;
}

Value sum_to(const Value& gradient, const Shape& shape) {
  const int64_t added = gradient.rank() - std::ssize(shape);
  Ints dims;
  for (int64_t dim = 0; dim < gradient.rank(); ++dim) {
    if (dim < added || shape[dim - added] == 1) dims.push_back(dim);
  }
  return reshape(sum(gradient, dims, true), shape);
}

Value add_at(const Value& gradient, int64_t axis, const Value& indices, const Size& length) {
  const Value places = flatten(indices);
  const Value terms = reshape(gradient, spliced(gradient.shape(), axis, indices.rank(), places.shape()));
  const Value zeros = full(gradient.builder(), DType::f32, spliced(terms.shape(), axis, 1, {length}), 0);
  return scatter_slices(zeros, axis, places, terms, Combine::sum);
}

}  // namespace ovb::lower
