// Layers that several rules make or look for.
#pragma once

#include "rewrite/pass.h"

namespace ovb::rewrite {

Shape permuted(const Shape& shape, const Ints& order);
bool moves_elements(const Shape& shape, Ints order);
int64_t elements_from(const Shape& shape, int64_t axis);  // The product of the static sizes from `axis` on.

// Both take static shapes.
Port reshaped(Pass& pass, Port x, const Shape& shape);
Port transposed(Pass& pass, Port x, const Ints& order);

bool is_elementwise(const Layer& layer);
Ints integers_in(const Layer& layer, std::string_view name);  // An attribute that is a list.

}  // namespace ovb::rewrite
