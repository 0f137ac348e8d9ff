// Diagonals and triangles.
#include <algorithm>

#include "lower/call.h"
#include "lower/ops/arithmetic.h"
#include "lower/ops/arrange.h"
#include "lower/ops/indices.h"

namespace ovb::lower {
namespace {

// Which diagonal each element of a matrix is on: 0 for the main one, and more above it.
Value diagonal_numbers(Builder& builder, const Size& rows, const Size& columns) {
  return iota(builder, columns) - unsqueeze(iota(builder, rows), 1);
}

Value diagonal_numbers(const Value& x) { return diagonal_numbers(x.builder(), x.size(-2), x.size(-1)); }

// A diagonal far outside the matrix says the same as one just outside.
Size chosen_diagonal(const Call& call) {
  constexpr auto kFar = static_cast<int64_t>(kExactIntegers);
  const Size diagonal = call.size("diagonal");
  return diagonal.is_static() ? std::clamp(diagonal.value(), -kFar, kFar) : diagonal;
}

Ints matrix_last(const Call& call, const Value& x) {
  return order_with_last(x.rank(), {x.axis(call.integer("dim1")), x.axis(call.integer("dim2"))});
}

Value with_diagonal(const Call& call, const Value& x, const Value& diagonal) {
  if (has_no_elements(diagonal)) return x;
  const int64_t offset = call.integer("offset");
  const Ints order = matrix_last(call, x);
  const Value matrix = permute(x, order);

  const int64_t first = std::max<int64_t>(offset, 0);
  const Shape none(diagonal.rank() - 1, 0);
  const Value row = pad(diagonal, spliced(none, std::ssize(none), 0, {first}),
                        spliced(none, std::ssize(none), 0, {matrix.size(-1) - first - diagonal.size(-1)}), 0);
  return permute(where(equal(diagonal_numbers(matrix), Size(offset)), unsqueeze(row, -2), matrix), inverse(order));
}

Lowered diagonal(const Call& call) {
  Builder& builder = call.builder();
  const Shape& shape = call.shape();
  if (element_count(shape) == 0) return full(builder, call.dtype(), shape, 0);
  const Value x = call.tensor("self");
  const int64_t offset = call.integer("offset");
  const Size first_row = std::max<int64_t>(-offset, 0);
  const Value rows = slice(permute(x, matrix_last(call, x)), -2, first_row, first_row + shape.back());
  const Value columns = iota(builder, shape.back()) + Size(std::max<int64_t>(offset, 0));
  return squeeze(take_along(rows, -1, spread(columns, -2, spliced(shape, std::ssize(shape), 0, {1}))), -1);
}

Lowered diagonal_scatter(const Call& call) {
  return with_diagonal(call, call.tensor("self"), call.operand("src", call.dtype()));
}

Lowering embedded(std::string_view name) {
  return [name](const Call& call) -> Lowered {
    return with_diagonal(call, full(call.builder(), call.dtype(), call.shape(), 0), call.tensor(name));
  };
}

Lowered eye(const Call& call) { return equal(diagonal_numbers(call.builder(), call.shape()[0], call.shape()[1]), 0.0); }

Lowered tril(const Call& call) {
  const Value x = call.tensor("self");
  return has_no_elements(x) ? x : where(diagonal_numbers(x) <= chosen_diagonal(call), x, 0.0);
}

Lowered triu(const Call& call) {
  const Value x = call.tensor("self");
  return has_no_elements(x) ? x : where(diagonal_numbers(x) >= chosen_diagonal(call), x, 0.0);
}

const Family kDiagonals = {
    {"aten::diag_embed", embedded("self")},
    {"aten::diagonal", diagonal},
    {"aten::diagonal_backward", embedded("grad_output")},
    {"aten::diagonal_copy", diagonal},
    {"aten::diagonal_scatter", diagonal_scatter},
    {"aten::eye", eye},
    {"aten::tril", tril},
    {"aten::triu", triu},
};

}  // namespace
}  // namespace ovb::lower
