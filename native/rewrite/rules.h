// The rewrites. Each takes time in proportion to the network.
#pragma once

#include "rewrite/pass.h"
#include "rewrite/rewrite.h"

namespace ovb::rewrite {

// reshapes.cpp
// A MatMul transposes its operands itself.
std::optional<Port> absorb_transpose(Pass& pass, const Layer& layer);
// PyTorch flattens the leading dimensions around a linear layer, which would keep what follows from fusing into it.
std::optional<Port> unflatten_linear(Pass& pass, const Layer& layer);
// Likewise around a batched product, which would hide hand-written attention from the plugin.
std::optional<Port> unflatten_batches(Pass& pass, const Layer& layer);

// constants.cpp
// A kernel that is a transposed constant becomes a constant, which the other rules can fold into.
std::optional<Port> fold_kernel(Pass& pass, const Layer& layer);

// folding.cpp
// A constant factor for each channel, such as batch normalisation's, goes into the weights of a convolution.
std::optional<Port> fold_scale(Pass& pass, const Layer& layer);
// A constant offset for each channel joins the bias of a convolution.
std::optional<Port> fold_shift(Pass& pass, const Layer& layer);

// fusion.cpp
// 0.5 * x * (1 + tanh(...)), as GPT-2 and its descendants write GELU.
std::optional<Port> fuse_gelu(Pass& pass, const Layer& layer);
// (x - mean) / sqrt(variance + eps).
std::optional<Port> fuse_standardization(Pass& pass, const Layer& layer);

// layout.cpp
// A transpose and its inverse around an activation, which the CPU plugin gets wrong after a 1-D convolution.
std::optional<Port> cancel_transposes(Pass& pass, const Layer& layer);
// Moves the transposes around batch-last convolutions towards each other, and cancels them.
std::optional<Port> keep_batch_last(Pass& pass, const Layer& layer);

// narrowing.cpp
// Computes only the rows that are read in the end, such as a transformer's class token.
void narrow_rows(Network& network);

// sums.cpp
// A sum down the columns of a matrix becomes its product with a row of ones.
std::optional<Port> sum_by_product(Pass& pass, const Layer& layer);

// gathers.cpp
// A gather of short rows, or along a later axis, copies the rows of a matrix.
std::optional<Port> gather_whole_rows(Pass& pass, const Layer& layer);

// channels_last.cpp
// Runs linear layers with an activation as 1x1 convolutions, and removes the transposes between those and other ones.
void convolve_linear_layers(Network& network);

// winograd.cpp
// Cuts convolutions into tiles where that is faster. False if it is nowhere.
bool tile_convolutions(Network& network, const Machine& machine);

// separation.cpp
// Puts a reshape where the CPU plugin would crash while fusing, or overwrite a constant. It keeps state, so each pass
// needs its own.
Rule separate_kernels();

}  // namespace ovb::rewrite
