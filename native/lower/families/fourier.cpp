// Fourier transforms, one axis at a time.
#include <bit>
#include <cmath>

#include "lower/complex.h"
#include "lower/ops/arrange.h"
#include "lower/ops/pointwise.h"

namespace ovb::lower {
namespace {

// At a length that is no power of two, the plugin takes quadratic time and memory.
constexpr int64_t kLongestOddLength = 1024;

enum class Normalisation : uint8_t { none, by_root, by_length };

int64_t signal_length(const Size& size) {
  const int64_t length = size.value();
  if (length > kLongestOddLength && !std::has_single_bit(static_cast<uint64_t>(length)))
    throw Declined(text("OpenVINO takes quadratic time over ", length, " points"), "pad the signal to a power of two");
  return length;
}

// Where an infinity or a NaN ends up depends on the algorithm.
Value signal(const Call& call) {
  const Value x = call.tensor("self");
  if (has_no_elements(x)) throw Declined("there are no elements");
  if (!x.finite()) call.builder().require(is_finite(x), "the signal is not finite");
  return x;
}

// Applies transforms, and keeps count of the scale that they leave.
class Transform {
 public:
  Value complex(const Value& pairs, int64_t axis, bool forward) {
    const int64_t length = signal_length(pairs.size(axis));
    count(length, forward);
    if (length == 1) return pairs;
    return emit(forward ? "DFT" : "IDFT", 7, {pairs, pairs.builder().ints({axis})}, pairs.shape());
  }

  Value from_real(const Value& x, int64_t axis) {
    const int64_t length = signal_length(x.size(axis));
    count(length, true);
    if (length == 1) return Complex::from_real(x).pairs();
    const Shape shape = spliced(spliced(x.shape(), x.rank(), 0, {2}), axis, 1, {(length / 2) + 1});
    return emit("RDFT", 9, {x, x.builder().ints({axis})}, shape);
  }

  // The missing half mirrors the given one.
  Value to_real(const Value& pairs, int64_t axis, int64_t length) {
    const auto [real, imaginary] = Complex::from_pairs(flip(slice(pairs, axis, 1, (length + 1) / 2), axis));
    const Value whole = concat({slice(pairs, axis, 0, (length / 2) + 1), Complex{real, -imaginary}.pairs()}, axis);
    return select(complex(whole, axis, false), -1, 0);
  }

  Value normalised(const Call& call, const Value& x) const {
    const auto wanted = static_cast<Normalisation>(call.integer("normalization"));
    if (wanted == Normalisation::none) return x * divided_by_;
    return x * (divided_by_ / (wanted == Normalisation::by_root ? std::sqrt(points_) : points_));
  }

 private:
  void count(int64_t length, bool forward) {
    points_ *= static_cast<double>(length);
    if (!forward) divided_by_ *= static_cast<double>(length);
  }

  static Value emit(const char* type, int opset, const std::vector<Value>& inputs, const Shape& shape) {
    const double scale = inputs[0].range().magnitude();
    return inputs[0].builder().emit(type, opset, inputs, {}, {DType::f32, shape, {-scale, scale}});
  }

  double points_ = 1;
  double divided_by_ = 1;
};

Lowered complex_to_complex(const Call& call) {
  Transform transform;
  Value x = signal(call);
  for (const int64_t axis : call.integers("dim")) x = transform.complex(x, axis, call.flag("forward"));
  return transform.normalised(call, x);
}

Lowered real_to_complex(const Call& call) {
  Transform transform;
  Ints axes = call.integers("dim");
  Value x = signal(call);
  if (call.flag("onesided")) {
    x = transform.from_real(x, axes.at(axes.size() - 1));
    axes.pop_back();
  } else {
    x = Complex::from_real(x).pairs();
  }
  for (const int64_t axis : axes) x = transform.complex(x, axis, true);
  return transform.normalised(call, x);
}

Lowered complex_to_real(const Call& call) {
  Transform transform;
  Ints axes = call.integers("dim");
  const int64_t last = axes.at(axes.size() - 1);
  axes.pop_back();
  Value x = signal(call);
  for (const int64_t axis : axes) x = transform.complex(x, axis, false);
  x = transform.to_real(x, last, call.integer("last_dim_size"));
  return transform.normalised(call, x);
}

const ComplexFamily kFourier = {
    {"aten::_fft_c2c", complex_to_complex},
    {"aten::_fft_c2r", complex_to_real},
    {"aten::_fft_r2c", real_to_complex},
};

}  // namespace
}  // namespace ovb::lower
