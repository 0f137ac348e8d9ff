#include "rewrite/combination.h"

#include <algorithm>
#include <array>

#include "base/vectorised.h"

namespace ovb::rewrite {

OVB_VECTORISED void weigh_rows(std::span<const float> factors, std::span<const float> rows, std::span<float> result) {
  constexpr size_t kBlock = 32;  // Sums that stay in registers.
  const size_t length = result.size();
  size_t start = 0;
  for (; start + kBlock <= length; start += kBlock) {
    std::array<float, kBlock> sums{};
    for (size_t row = 0; row < factors.size(); ++row) {
      for (size_t i = 0; i < kBlock; ++i) sums[i] += factors[row] * rows[(row * length) + start + i];
    }
    std::ranges::copy(sums, &result[start]);
  }
  std::ranges::fill(result.subspan(start), 0.0F);
  for (size_t row = 0; row < factors.size(); ++row) {
    for (size_t i = start; i < length; ++i) result[i] += factors[row] * rows[(row * length) + i];
  }
}

}  // namespace ovb::rewrite
