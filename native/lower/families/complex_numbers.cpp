// What models do with complex numbers: take spectra apart, and rotate pairs of features.
#include "lower/complex.h"
#include "lower/ops/pointwise.h"

namespace ovb::lower {
namespace {

Complex self(const Call& call) { return Complex::from_argument(call, "self"); }
Complex other(const Call& call) { return Complex::from_argument(call, "other"); }

Lowered same_bytes(const Call& call) { return call.tensor("self"); }

Lowered converted(const Call& call) {
  if (!call.has("dtype") || to_dtype(call.integer("dtype")) == DType::c64) return self(call).pairs();
  throw Declined("it drops the imaginary part, with a warning");
}

Lowered from_parts(const Call& call) { return Complex{call.tensor("real"), call.tensor("imag")}.pairs(); }

Lowered polar(const Call& call) {
  const Value length = call.tensor("abs");
  const Value angle = call.tensor("angle");
  return Complex{length * cos(angle), length * sin(angle)}.pairs();
}

Lowered conjugate(const Call& call) {
  const auto [real, imaginary] = self(call);
  return Complex{real, -imaginary}.pairs();
}

Lowered magnitude(const Call& call) {
  const auto [real, imaginary] = self(call);
  return hypot(real, imaginary);
}

// Eager's vector and scalar loops disagree on which part an infinity or a NaN spoils.
Complex finite(const Complex& z) {
  for (const Value& part : {z.real, z.imaginary})
    if (!part.finite()) part.builder().require(is_finite(part), "a complex operand is not finite");
  return z;
}

Lowering sum_with_sign(double sign) {
  return [sign](const Call& call) -> Lowered {
    const double alpha = sign * call.number("alpha");
    const auto [a, b] = finite(self(call));
    const auto [c, d] = finite(other(call));
    return Complex{a + c * alpha, b + d * alpha}.pairs();
  };
}

Lowered product(const Call& call) {
  const auto [a, b] = finite(self(call));
  const auto [c, d] = finite(other(call));
  return Complex{a * c - b * d, a * d + b * c}.pairs();
}

const ComplexFamily kComplexNumbers = {
    {"aten::_conj_physical", conjugate},
    {"aten::_to_copy", converted},
    {"aten::abs", magnitude},
    {"aten::add", sum_with_sign(1)},
    {"aten::alias", {}},
    {"aten::cat", {}},
    {"aten::clone", {}},
    {"aten::complex", from_parts},
    {"aten::conj_physical", conjugate},
    {"aten::constant_pad_nd", {}},
    {"aten::copy", {}},
    {"aten::detach", {}},
    {"aten::expand", {}},
    {"aten::flip", {}},
    {"aten::mul", product},
    {"aten::new_zeros", {}},
    {"aten::permute", {}},
    {"aten::polar", polar},
    {"aten::reshape", {}},
    {"aten::roll", {}},
    {"aten::select", {}},
    {"aten::select_backward", {}},
    {"aten::select_scatter", {}},
    {"aten::slice", {}},
    {"aten::slice_backward", {}},
    {"aten::slice_scatter", {}},
    {"aten::split", {}},
    {"aten::split_with_sizes", {}},
    {"aten::squeeze", {}},
    {"aten::stack", {}},
    {"aten::sub", sum_with_sign(-1)},
    {"aten::t", {}},
    {"aten::transpose", {}},
    {"aten::unbind", {}},
    {"aten::unsqueeze", {}},
    {"aten::view_as_complex", same_bytes},
    {"aten::view_as_real", same_bytes},
    {"aten::zeros", {}},
};

}  // namespace
}  // namespace ovb::lower
