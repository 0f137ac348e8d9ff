#pragma once

#include "lower/network.h"

namespace ovb::rewrite {

// Rewrites that suit every device and every reader of the file. Inputs and outputs keep their order and their types.
void simplify(Network& network);

}  // namespace ovb::rewrite
