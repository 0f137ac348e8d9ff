// Distances between the rows of matrices.
#include "lower/call.h"
#include "lower/ops/arrange.h"
#include "lower/ops/estimates.h"
#include "lower/ops/indices.h"
#include "lower/ops/layers.h"
#include "lower/ops/movement.h"
#include "lower/ops/reductions.h"

namespace ovb::lower {
namespace {

// With one of rows, other rows and features this short, all differences take a bounded multiple of the op's own memory.
constexpr int64_t kShortSide = 64;

// [..., rows of a, rows of b, features]
Value all_differences(const Value& a, const Value& b) {
  if (!a.builder().holds(le(min(min(a.size(-2), b.size(-2)), a.size(-1)), kShortSide))) {
    throw Declined("the differences of all pairs of rows take too much memory");
  }
  return unsqueeze(a, -2) - unsqueeze(b, -3);
}

Value pairwise(const Value& a, const Value& b, double p) {
  if (p == 0 || p == kInfinity) {  // Here the kernel treats NaN unlike a norm does.
    require_finite(a);
    require_finite(b);
  }
  const Value differences = all_differences(a, b);
  if (differences.size(-1) == 0) return sum(differences, {-1}, false);
  return vector_norm(differences, p, {-1}, false);
}

Value by_product(const Value& a, const Value& b) {
  const Value lengths = sum(square(a), {-1}, true) + unsqueeze(sum(square(b), {-1}, false), -2);
  return sqrt(relu(matmul(a * -2.0, transpose(b, -1, -2)) + lengths));
}

Lowered euclidean_dist(const Call& call) { return by_product(call.tensor("x1"), call.tensor("x2")); }

Lowered cdist(const Call& call) {
  constexpr int64_t kAlwaysProduct = 1;
  constexpr int64_t kFewRows = 25;
  const Value a = call.tensor("x1");
  const Value b = call.tensor("x2");
  const int64_t mode = call.has("compute_mode") ? call.integer("compute_mode") : 0;
  if (call.number("p") == 2 &&
      (mode == kAlwaysProduct || (mode == 0 && call.builder().holds(lt(kFewRows, max(a.size(-2), b.size(-2))))))) {
    return by_product(a, b);
  }
  return pairwise(a, b, call.number("p"));
}

// The slope of a p-norm of `size` along one of its elements, which is taken as zero at a kink.
Value norm_slope(const Value& element, const Value& size, double p) {
  const Value share = p == kInfinity ? cast(equal(abs(element), size), DType::f32) : power(abs(element) / size, p - 1);
  return where(element > 0, share, where(element < 0, -share, 0));
}

Lowered cdist_backward(const Call& call) {
  if (call.number("p") == 0) return full(call.builder(), DType::f32, call.shape(), 0);
  for (const char* name : {"grad", "x1", "x2"}) require_finite(call.tensor(name));
  const Value differences = all_differences(call.tensor("x1"), call.tensor("x2"));
  const Value slopes = norm_slope(differences, unsqueeze(call.tensor("cdist"), -1), call.number("p"));
  return sum(slopes * unsqueeze(call.tensor("grad"), -1), {-2}, false);
}

// The pairs above the diagonal, row by row.
Lowered pdist(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call.tensor("self");
  const Size rows = x.size(0);
  const Size pairs = call.shape().front();
  if (builder.holds(eq(pairs, 0))) return full(builder, DType::f32, call.shape(), 0);
  const Value row = iota(builder, rows - 1);
  const Value starts = floor_divide(row * (rows * 2 - 1 - row), 2.0);
  const Value owner = segment_ids(starts, pairs);
  const Value position = iota(builder, pairs) + take(row * (rows + 1) + 1.0 - starts, 0, owner);
  return take(flatten(pairwise(x, x, call.number("p"))), 0, position);
}

Lowered dist(const Call& call) {
  const Value difference = call.operand("self", DType::f32) - call.operand("other", DType::f32);
  return vector_norm(difference, call.number("p"), all_dims(difference), false);
}

const Family kDistances{
    {"aten::_cdist_backward", cdist_backward},
    {"aten::_cdist_forward", cdist},
    {"aten::_euclidean_dist", euclidean_dist},
    {"aten::_pdist_forward", pdist},
    {"aten::dist", dist},
};

}  // namespace
}  // namespace ovb::lower
