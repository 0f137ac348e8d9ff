// Sliding windows as gathers, for the convolutions and poolings of a training step.
//
// They work on tensors that are *batch-last*: [channels, positions, batch]. There a gather copies whole rows, and a
// convolution and both its gradients are matrix products that take the weight as PyTorch stores it.
#pragma once

#include "lower/call.h"

namespace ovb::lower {

struct Window {
  Ints kernel;
  Ints stride = kernel;
  Ints padding = Ints(kernel.size(), 0);
  Ints dilation = Ints(kernel.size(), 1);
  bool ceil = false;

  int64_t taps() const;
  // Along one spatial axis, where each tap of each of `count` windows lies: [taps, count]. It may lie in the padding.
  Value reach(Builder& builder, size_t axis, const Size& count) const;
};

Window pooling_window(const Call& call, size_t spatial);

// The sizes after the batch and the channels.
Shape spatial_part(const Shape& shape);

Value to_batch_last(const Value& x);
// `x` has the elements of a batch-last tensor, and `shape` is in PyTorch's order.
Value from_batch_last(const Value& x, const Shape& shape);
// Whether `x` comes from such a tensor, through no more than a bias and a ReLU.
bool is_from_batch_last(Value x);

// Joins a [taps, count] table for each axis into one, of row-major positions in `space`. A position that is outside on
// any axis becomes the number of positions in `space`.
Value joined_positions(const std::vector<Value>& axes, const Shape& space);

}  // namespace ovb::lower
