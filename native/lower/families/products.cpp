// Products of matrices and vectors.
#include <algorithm>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/estimates.h"
#include "lower/ops/layers.h"
#include "lower/ops/movement.h"

namespace ovb::lower {
namespace {

bool is_exactly(const Call& call, std::string_view name, double number) {
  const Size* size = call.argument(name).get<Size>();
  return (size == nullptr || size->is_static()) && call.number(name) == number;
}

// beta * self + alpha * product. With a beta of zero, not even a NaN in `self` is read.
Value accumulate(const Call& call, const Value& product) {
  const auto times = [&](const Value& x, std::string_view factor) {
    return is_exactly(call, factor, 1) ? x : x * call.operand(factor, x.dtype());
  };
  const Value scaled = times(product, "alpha");
  return is_exactly(call, "beta", 0) ? scaled : scaled + times(call.operand("self", product.dtype()), "beta");
}

Value matrix_vector(const Value& matrix, const Value& vector) {
  return squeeze(matmul(matrix, unsqueeze(vector, 1)), 1);
}

Lowered mm(const Call& call) { return matmul(call.tensor("self"), call.tensor("mat2")); }

Lowered mv(const Call& call) { return matrix_vector(call.tensor("self"), call.tensor("vec")); }

Lowered dot(const Call& call) {
  return sum(call.tensor("self") * call.tensor(call.has("other") ? "other" : "tensor"), {0}, false);
}

Lowered addmm(const Call& call) { return accumulate(call, matmul(call.tensor("mat1"), call.tensor("mat2"))); }

Lowered addmm_activation(const Call& call) {
  const Value y = addmm(call).values.front();
  return call.flag("use_gelu") ? gelu(y, false) : relu(y);
}

Lowered addmv(const Call& call) { return accumulate(call, matrix_vector(call.tensor("mat"), call.tensor("vec"))); }

Lowered addr(const Call& call) {
  if (call.dtype() == DType::boolean) throw Declined("it has no lowering for booleans");
  return accumulate(call, unsqueeze(call.operand("vec1", call.dtype()), 1) * call.operand("vec2", call.dtype()));
}

Lowered baddbmm(const Call& call) { return accumulate(call, matmul(call.tensor("batch1"), call.tensor("batch2"))); }

// The sum over the batch joins the inner dimension, so that no product is kept for each member.
Lowered addbmm(const Call& call) {
  const Value a = call.tensor("batch1");
  const Value b = call.tensor("batch2");
  const Size inner = a.size(0) * a.size(2);
  return accumulate(call, matmul(reshape(transpose(a, 0, 1), {a.size(1), inner}), reshape(b, {inner, b.size(2)})));
}

// Only as `bilinear` calls it: y[n, o] = sum over i and j of a[n, i] * weight[o, i, j] * b[n, j].
// Bilinear and its three gradients. The dimensions are the batch, the outputs and the features of each input, and an
// operand is known by those that it lacks.
Lowered trilinear(const Call& call) {
  const std::vector<Ints> lacks{call.integers("expand1"), call.integers("expand2"), call.integers("expand3"),
                                call.integers("sumdim")};
  const Ints left{1, 3};
  const Ints weight{0};
  const Ints right{1, 2};
  const Ints output{2, 3};
  const Value a = call.tensor("i1");
  const Value b = call.tensor("i2");
  const Value c = call.tensor("i3");
  for (const Value& x : {a, b, c}) require_finite(x);  // The order of the sums differs.
  const auto rows = [&] { return reshape(b, {b.size(0) * b.size(1), b.size(2)}); };
  const auto partial = [&] { return reshape(linear(c, rows(), {}), {c.size(0), b.size(0), b.size(1)}); };
  const auto pairs = [&](const Value& gradient) {
    return reshape(unsqueeze(gradient, 2) * unsqueeze(a, 1), {a.size(0), gradient.size(1) * a.size(1)});
  };
  if (lacks == std::vector{left, weight, right, output}) return squeeze(matmul(partial(), unsqueeze(a, 2)), 2);
  if (lacks == std::vector{output, weight, right, left}) return squeeze(matmul(unsqueeze(a, 1), partial()), 1);
  if (lacks == std::vector{left, weight, output, right}) return matmul(pairs(c), rows());
  if (lacks == std::vector{left, output, right, weight})
    return reshape(matmul(transpose(pairs(b), 0, 1), c), call.shape());
  throw Declined("only the contractions that bilinear uses have a lowering", "write it with einsum");
}

Lowered cross(const Call& call) {
  const Value a = call.tensor("self");
  const Value b = call.tensor("other");
  const int64_t dim = call.integer("dim");
  const Value next = call.builder().ints({1, 2, 0});
  const Value last = call.builder().ints({2, 0, 1});
  return take(a, dim, next) * take(b, dim, last) - take(a, dim, last) * take(b, dim, next);
}

const Family kProducts{
    {"aten::_addmm_activation", addmm_activation},
    {"aten::_trilinear", trilinear},
    {"aten::addbmm", addbmm},
    {"aten::addmm", addmm},
    {"aten::addmv", addmv},
    {"aten::addr", addr},
    {"aten::baddbmm", baddbmm},
    {"aten::bmm", mm},
    {"aten::dot", dot},
    {"aten::linalg_cross", cross},
    {"aten::mm", mm},
    {"aten::mv", mv},
    {"aten::vdot", dot},
};

}  // namespace
}  // namespace ovb::lower
