// The values of tensors: their range, their digest and how they differ.
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/distance.h"
#include "base/error.h"
#include "base/tensor_data.h"
#include "base/vectorised.h"

namespace ovb {
namespace {

Bytes row_major_bytes(const Tensor& tensor) {
  if (!is_row_major(tensor)) return copy_of(tensor);
  require_data(tensor);
  return Bytes::borrow(tensor.data, static_cast<size_t>(element_count(tensor) * item_size(dtype(tensor))));
}

double from_f16(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? kInfinity : std::nan("");
  return (bits >> 15) != 0 ? -magnitude : magnitude;
}

// Calls `visit` with a function that reads the number at a position, and their width. A complex value is two numbers.
template <class Visit>
auto with_numbers(DType type, const Visit& visit) {
  const auto as = [&]<class T>(T /*type*/, auto convert) {
    return visit([convert](const Bytes& bytes, size_t i) { return static_cast<double>(convert(bytes.as<T>()[i])); },
                 sizeof(T));
  };
  const std::identity same;
  switch (type) {
    case DType::boolean:
    case DType::u8:
      return as(uint8_t{}, same);
    case DType::i8:
      return as(int8_t{}, same);
    case DType::i16:
      return as(int16_t{}, same);
    case DType::u16:
      return as(uint16_t{}, same);
    case DType::i32:
      return as(int32_t{}, same);
    case DType::u32:
      return as(uint32_t{}, same);
    case DType::i64:
      return as(int64_t{}, same);
    case DType::u64:
      return as(uint64_t{}, same);
    case DType::f16:
      return as(uint16_t{}, from_f16);
    case DType::bf16:
      return as(uint16_t{}, [](uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); });
    case DType::f32:
    case DType::c64:
      return as(float{}, same);
    default:
      return as(double{}, same);
  }
}

// Orders floats as integers, which vectorises and puts NaN beyond the infinities. It is its own inverse.
int32_t ordered(int32_t bits) { return bits ^ ((bits >> 31) & INT32_MAX); }

OVB_VECTORISED Range range_of_floats(const int32_t* bits, size_t count) {
  int32_t low = INT32_MAX;
  int32_t high = INT32_MIN;
  for (size_t i = 0; i < count; ++i) {
    low = std::min(low, ordered(bits[i]));
    high = std::max(high, ordered(bits[i]));
  }
  const Range range{std::bit_cast<float>(ordered(low)), std::bit_cast<float>(ordered(high))};
  return std::isfinite(range.low) && std::isfinite(range.high) ? range : Range{};
}

// The error allowed, as a share of the largest value. Half types round after every op, and each rounds its own way.
double tolerance(DType type) {
  if (type == DType::f16) return 1e-2;
  if (type == DType::bf16) return 5e-2;
  return is_float(type) || is_complex(type) ? 1e-4 : 0;
}

}  // namespace

Range range_of(const Tensor& tensor) {
  if (element_count(tensor) == 0) return {0, 0};
  const Bytes bytes = row_major_bytes(is_row_major(tensor) ? tensor : permuted(tensor, memory_order(tensor)));
  if (dtype(tensor) == DType::f32) return range_of_floats(bytes.as<int32_t>().data(), bytes.size() / sizeof(float));
  return with_numbers(dtype(tensor), [&](const auto& number, size_t width) {
    Range range{kInfinity, -kInfinity};
    for (size_t i = 0; i < bytes.size() / width; ++i) {
      const double value = number(bytes, i);
      if (!std::isfinite(value)) return Range{};
      range = range.join({value, value});
    }
    return range;
  });
}

uint64_t digest(const Tensor& tensor) {
  const auto seed = XXH3_64bits_withSeed(tensor.sizes, sizes(tensor).size_bytes(), static_cast<uint64_t>(tensor.dtype));
  const Bytes bytes = row_major_bytes(tensor);
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

bool equal_values(const Tensor& a, const Tensor& b) {
  const auto numbers = [](const Tensor& tensor) {
    const Bytes bytes = row_major_bytes(tensor);
    return with_numbers(dtype(tensor), [&](const auto& number, size_t width) {
      std::vector<double> out(bytes.size() / width);
      for (size_t i = 0; i < out.size(); ++i) out[i] = number(bytes, i);
      return out;
    });
  };
  return a.dtype == b.dtype && is_integer(dtype(a)) ? row_major_bytes(a) == row_major_bytes(b)
                                                    : numbers(a) == numbers(b);
}

Distance& Distance::operator+=(const Distance& other) {
  squared_error += other.squared_error;
  squared_norm += other.squared_norm;
  unequal += other.unequal;
  count += other.count;
  return *this;
}

double Distance::relative() const { return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_norm); }
double Distance::share() const { return unequal == 0 ? 0 : unequal / count; }

Distance distance(const Tensor& actual, const Tensor& expected) {
  constexpr Distance kApart{.squared_error = kInfinity, .unequal = kInfinity};
  if (actual.dtype != expected.dtype || !std::ranges::equal(sizes(actual), sizes(expected))) return kApart;
  const Bytes ours = row_major_bytes(actual);
  const Bytes theirs = row_major_bytes(expected);
  return with_numbers(dtype(expected), [&](const auto& number, size_t width) {
    const size_t count = theirs.size() / width;
    Distance found{.count = static_cast<double>(count)};
    for (size_t i = 0; i < count; ++i) {
      const double a = number(ours, i);
      const double b = number(theirs, i);
      if (std::isfinite(a) && std::isfinite(b)) {
        found.squared_error += (a - b) * (a - b);
        found.squared_norm += b * b;
        found.unequal += a != b ? 1 : 0;
      } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
        return kApart;
      }
    }
    return found;
  });
}

std::optional<std::string> difference(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype != expected.dtype || !std::ranges::equal(sizes(actual), sizes(expected))) {
    return text("it is ", describe(actual), " where eager's is ", describe(expected));
  }
  const Bytes ours = row_major_bytes(actual);
  const Bytes theirs = row_major_bytes(expected);
  if (ours == theirs) return std::nullopt;
  return with_numbers(dtype(expected), [&](const auto& number, size_t width) -> std::optional<std::string> {
    const size_t count = theirs.size() / width;
    double largest = 0;
    for (size_t i = 0; i < count; ++i) {
      const double value = std::abs(number(theirs, i));
      if (std::isfinite(value)) largest = std::max(largest, value);
    }
    const double allowed = largest * tolerance(dtype(expected));
    for (size_t i = 0; i < count; ++i) {
      const double a = number(ours, i);
      const double b = number(theirs, i);
      if (a == b || std::abs(a - b) <= allowed || (std::isnan(a) && std::isnan(b))) continue;
      return text("element ", i, " is ", a, " where eager's is ", b, " (the largest is ", largest, ")");
    }
    if (tolerance(dtype(expected)) == 0) return "its integers differ from eager's in their lowest bits";
    return std::nullopt;
  });
}

}  // namespace ovb
