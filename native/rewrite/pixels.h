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

  // A rule that moves an elementwise layer, or a join of channels, onto the rows of its operands.
  std::optional<Port> follow(Pass& pass, const Layer& layer);

 private:
  struct Known {
    Rows rows;
    Port ordered;  // [pixels, channels]
  };

  Port in_order(Pass& pass, Port image) const;
  std::optional<Port> pooled(Pass& pass, Port image) const;

  std::map<Port, Known> known_;  // By image.
};

// The rows at `indices`, which has this shape. An index past the last row gives zeros.
Port take_rows(Pass& pass, Port rows, const Ints& indices, Shape shape, const std::string& name);

}  // namespace ovb::rewrite
