// Images whose pixels are rows of channels, in any order. Elementwise layers do not care about that order, so they
// follow the rows, and an image is only put together again for a layer that needs one.
#pragma once

#include <map>

#include "rewrite/pass.h"

namespace ovb::rewrite {

struct Rows {
  Port port;                           // The channels are its last dimension.
  std::shared_ptr<const Ints> places;  // The row of each pixel. Null if they are in order.

  int64_t row_of(int64_t pixel) const { return places ? places->at(pixel) : pixel; }
};

// Belongs to one pass.
class Pixels {
 public:
  Rows rows_of(Pass& pass, Port image) const;
  Port image_of(Pass& pass, const Rows& rows, const PortType& image);
  // The images whose channels this one joins, or itself.
  std::vector<Port> parts_of(const Pass& pass, Port image) const;
  // [pixels, channels]. A pixel of -1 gives zeros.
  Port take(Pass& pass, Port image, const Ints& pixels, const std::string& name) const;

  // A rule that moves an elementwise layer, a join of channels or a narrow head onto the rows of its operands.
  std::optional<Port> follow(Pass& pass, const Layer& layer);

 private:
  struct Known {
    Rows rows;
    Port ordered;  // [pixels, channels]
    std::vector<Port> parts = {};
  };

  std::optional<Port> follow_elementwise(Pass& pass, Layer layer, Port first);
  std::optional<Port> follow_head(Pass& pass, const Layer& layer);
  Port in_order(Pass& pass, Port image) const;
  std::optional<Port> pooled(Pass& pass, Port image) const;

  std::map<Port, Known> known_;  // By image.
};

// The plugin pools an image with its channels last only if a convolution has made it. For one that was put together
// from rows it would make three copies, so that gets a convolution that changes nothing.
void keep_pooling_channels_last(Network& network);

}  // namespace ovb::rewrite
