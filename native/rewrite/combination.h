#pragma once

#include <span>

namespace ovb::rewrite {

// A vector times a matrix: `result` becomes the sum of the rows, each as long as it, times their factors.
void weigh_rows(std::span<const float> factors, std::span<const float> rows, std::span<float> result);

}  // namespace ovb::rewrite
