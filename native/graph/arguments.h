#pragma once

#include <functional>

#include "graph/graph.h"

namespace ovb {

// As Python would print it, with each tensor as `show_tensor` gives it.
std::string describe(const Argument& argument, const std::function<std::string(ValueId)>& show_tensor);

}  // namespace ovb
