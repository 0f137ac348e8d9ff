#include "lower/ops/layers.h"

#include <algorithm>
#include <numeric>

#include "lower/ops/arithmetic.h"
#include "lower/ops/estimates.h"
#include "lower/ops/movement.h"

namespace ovb::lower {
namespace {

Shape batch_shape(const Value& x) {
  Shape shape = x.shape();
  shape.resize(shape.size() - 2);
  return shape;
}

}  // namespace

Value matmul(const Value& a, const Value& b) {
  expect_float(a);
  Shape shape = broadcast_shapes(batch_shape(a), batch_shape(b));
  shape.insert(shape.end(), {a.size(-2), b.size(-1)});
  if (a.size(-1) == 0 || element_count(shape) == 0) return full(a.builder(), DType::f32, shape, 0);
  return a.builder().emit("MatMul", 1, {a, b}, {{"transpose_a", false}, {"transpose_b", false}},
                          {DType::f32, shape, product_range(a, b)});
}

Value linear(const Value& x, const Value& weight, const Value& bias) {
  return affine(matmul(x, transpose(weight, 0, 1)), {}, bias);
}

Value affine(const Value& x, const Value& weight, const Value& bias) {
  Value y = x;
  if (weight) {
    y = x.builder().emit("Multiply", 1, {x, weight}, {{"auto_broadcast", "numpy"}},
                         {DType::f32, x.shape(), product_range(x, weight)});
  }
  return bias ? y + bias : y;
}

Value per_channel(const Value& vector, int64_t rank) {
  Shape shape(static_cast<size_t>(rank), 1);
  if (vector) shape.at(1) = element_count(vector.shape());
  return vector ? reshape(vector, shape) : Value();
}

Value standardize(const Value& x, const Ints& dims, double eps) {
  if (element_count(x.shape()) == 0) return x;
  Builder& builder = x.builder();
  return builder.emit("MVN", 6, {x, builder.ints(dims)},
                      {{"eps", eps}, {"normalize_variance", true}, {"eps_mode", "INSIDE_SQRT"}},
                      {DType::f32, x.shape(), normalized_range(x, eps)});
}

Ints dims_from(const Value& x, int64_t first) {
  Ints dims(static_cast<size_t>(std::max<int64_t>(x.rank() - first, 0)));
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

Ints dims_except(const Value& x, int64_t dim) {
  Ints dims = all_dims(x);
  std::erase(dims, x.axis(dim));
  return dims;
}

}  // namespace ovb::lower
