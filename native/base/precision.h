#pragma once

#include "base/options.h"

namespace ovb {

std::string_view name(Precision precision);  // As the option spells it: "int8-weights".

}  // namespace ovb
