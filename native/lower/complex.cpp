#include "lower/complex.h"

#include "lower/ops/arithmetic.h"
#include "lower/ops/movement.h"

namespace ovb::lower {

PortType held_type(PortType type) {
  if (type.dtype != DType::c64) return type;
  type.dtype = DType::f32;
  type.shape.emplace_back(2);
  return type;
}

Complex Complex::from_pairs(const Value& pairs) {
  const bool just_joined = pairs.layer().type == "Concat" && pairs.input(0).size(-1) == 1;
  const std::vector<Value> parts = just_joined ? std::vector{pairs.input(0), pairs.input(1)} : split(pairs, -1, {1, 1});
  return {squeeze(parts[0], -1), squeeze(parts[1], -1)};
}

Complex Complex::from_real(const Value& x) {
  return {cast(x, DType::f32), full(x.builder(), DType::f32, x.shape(), 0)};
}

Complex Complex::from_argument(const Call& call, std::string_view name) {
  if (call.source_dtype(name) == DType::c64) return from_pairs(call.tensor(name));
  return from_real(call.operand(name, DType::f32));
}

Value Complex::pairs() const {
  const Shape shape = broadcast_shapes(real.shape(), imaginary.shape());
  return concat({unsqueeze(expand(real, shape), -1), unsqueeze(expand(imaginary, shape), -1)}, -1);
}

}  // namespace ovb::lower
