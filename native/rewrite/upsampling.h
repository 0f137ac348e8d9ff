#pragma once

#include "rewrite/pixels.h"
#include "rewrite/tiling.h"

namespace ovb::rewrite {

// A decoder doubles an image with a transposed convolution, may join other channels to it, and applies a 3x3
// convolution. Nothing but linear layers lies between the two, so they make one 2x2 convolution of the small image.
// `convolution` describes the layer. Nothing if it is another one, or as fast as it is.
std::optional<Port> merge_upsampling(Pass& pass, Pixels& pixels, const Layer& layer, const Tiling& convolution,
                                     const Machine& machine);

}  // namespace ovb::rewrite
