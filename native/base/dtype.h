#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "ovbridge_types.h"

namespace ovb {

enum class DType : uint8_t {
  u8 = OVB_DTYPE_UINT8,
  i8 = OVB_DTYPE_INT8,
  i16 = OVB_DTYPE_INT16,
  i32 = OVB_DTYPE_INT32,
  i64 = OVB_DTYPE_INT64,
  f16 = OVB_DTYPE_FLOAT16,
  f32 = OVB_DTYPE_FLOAT32,
  f64 = OVB_DTYPE_FLOAT64,
  c64 = OVB_DTYPE_COMPLEX64,
  c128 = OVB_DTYPE_COMPLEX128,
  boolean = OVB_DTYPE_BOOL,
  bf16 = OVB_DTYPE_BFLOAT16,
  u16 = OVB_DTYPE_UINT16,
  u32 = OVB_DTYPE_UINT32,
  u64 = OVB_DTYPE_UINT64,
};

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The CPU plugin computes several integer ops in float32, which holds integers exactly up to here.
inline constexpr double kExactIntegers = 1 << 24;

// Floats up to here leave room for the sums and gains of ordinary layers, so they are taken to stay finite.
inline constexpr double kTameFloats = 1e28;

// Bounds on a tensor's elements. Those of integers and booleans are proofs. Those of floats are estimates of scale,
// in which sums and weights count as a gain of one; only their sign and their tameness may be relied on.
struct Range {
  double low = -kInfinity;  // With an infinite bound, NaN is possible too.
  double high = kInfinity;

  double magnitude() const { return -low > high ? -low : high; }
  bool tame() const { return magnitude() <= kTameFloats; }
  bool within(const Range& outer) const { return low >= outer.low && high <= outer.high; }
  Range join(const Range& other) const {
    return {low < other.low ? low : other.low, high > other.high ? high : other.high};
  }
  bool operator==(const Range&) const = default;
};

DType to_dtype(int64_t number);               // Throws Error for a number that is no ovb_dtype.
std::string_view name(DType dtype);           // As PyTorch spells it: "float32".
std::string_view openvino_name(DType dtype);  // "f32". Empty for complex types.
int64_t item_size(DType dtype);
Range full_range(DType dtype);

inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
inline bool is_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f64 || is_half(dtype); }
inline bool is_complex(DType dtype) { return dtype == DType::c64 || dtype == DType::c128; }
inline bool is_integer(DType dtype) { return !is_float(dtype) && !is_complex(dtype) && dtype != DType::boolean; }

}  // namespace ovb
