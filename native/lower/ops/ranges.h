// How arithmetic changes a Range.
//
// Of a float range, the bound far from zero is an estimate. So a sign follows only from signs: 1 - x may be negative
// even if x is taken to lie in [0, 1].
#pragma once

#include <initializer_list>
#include <limits>
#include <string_view>

#include "lower/builder.h"

namespace ovb::lower {

inline constexpr double kLargestFloat = std::numeric_limits<float>::max();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr Range kExactRange = {-kExactIntegers, kExactIntegers};
inline constexpr Range kNonNegative = {0, kInfinity};

inline bool has_bounds(const Range& range) { return range.magnitude() <= kLargestFloat; }
inline bool excludes_zero(const Range& range) { return range.low > 0 || range.high < 0; }

// `result` if `argument` has bounds. Otherwise a NaN may come through, and only the sign of `result` is left.
Range unless_nan(const Range& argument, const Range& result);

Range negated(const Range& x);
Range absolute(const Range& x);
Range inverted(const Range& x);
Range sum_of(const Range& a, const Range& b, DType dtype);
Range product_of(const Range& a, const Range& b);

bool is_made_by(const Value& x, std::initializer_list<std::string_view> types);
// Whether both bounds of a float can be trusted, as those of a constant or of a clamped value can.
bool has_proved_bounds(const Value& x, int depth = 3);
// Like Value::finite, but also true of values too large to compute with, such as a mask of finfo.min.
bool is_representable(const Value& x);
// Whether `statistic` comes from a reduction of `x`, as the root mean square does, so that dividing by it resets scale.
bool is_statistic_of(const Value& statistic, const Value& x);
// Whether `peak` is the maximum of `x` along some dimensions.
bool is_peak_of(const Value& peak, const Value& x);

}  // namespace ovb::lower
