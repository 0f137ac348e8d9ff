#pragma once

namespace ovb::lower {

// The cause of the one requirement whose failure leaves a correct result: PyTorch promises no order among equals.
// A plan keeps to eager's choice all the same, and a file does not.
inline constexpr const char* kTies = "elements are equal, and PyTorch's choice among them cannot be reproduced";

}  // namespace ovb::lower
