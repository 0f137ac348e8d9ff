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

// The layer again, with another first input and the shape of the result that follows from it.
Port again(Pass& pass, Layer layer, Port input, const Shape& shape);

// How a convolution with a stride of 1 reads an image.
struct Reach {
  Ints before = {0, 0};  // Its padding.
  Ints after = {0, 0};
  Ints dilations = {1, 1};

  std::vector<Attribute> attributes() const;
};

// Of a static image. Weights with five dimensions have groups.
Port convolved(Pass& pass, Port image, Port weights, const Reach& reach, Range range, const std::string& name);
// Joins static tensors.
Port joined(Pass& pass, const std::vector<Port>& parts, int64_t axis);

bool is_elementwise(const Layer& layer);
Ints integers_in(const Layer& layer, std::string_view name);  // An attribute that is a list.

}  // namespace ovb::rewrite
