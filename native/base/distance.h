#pragma once

#include "base/tensor.h"

namespace ovb {

// How far tensors are from those that were expected. It is infinite if their types or sizes differ, or if they have NaN
// or infinities in different places.
struct Distance {
  double squared_error = 0;
  double squared_norm = 0;
  double unequal = 0;
  double count = 0;

  Distance& operator+=(const Distance& other);
  double relative() const;  // The L2 norm of the difference over that of what was expected.
  double share() const;     // Of the elements that differ.
};

Distance distance(const Tensor& actual, const Tensor& expected);

inline double relative_error(const Tensor& actual, const Tensor& expected) {
  return distance(actual, expected).relative();
}

}  // namespace ovb
