// Reading the graph that autograd has built for a call, and running parts of it.
#pragma once

#include "tap/core.h"

namespace torch::autograd {
struct Node;
}

namespace ovb::tap {

// Outputs that share a node of autograd in a replay. One that is computed from another is in a later stage, so that a
// caller who asks for the gradient at the earlier one gets the later one's share too.
//
// A position counts through the call's outputs, then its inputs, then its captured tensors.
struct Stage {
  std::vector<size_t> members;
  std::vector<size_t> sources = {};             // All that their gradients flow to next.
  std::vector<std::vector<bool>> reaches = {};  // By member and by source.
  std::vector<size_t> served = {};              // Which of the sources get a gradient from the recorded pass.
};

struct Differentiation {
  std::vector<Stage> stages;
  bool has_custom_function = false;
  bool has_strangers = false;  // Leaves that are neither inputs nor captured.
};

Differentiation find_stages(Tensors outputs, Tensors externals);

std::vector<at::Tensor> joined(Tensors first, Tensors second);
std::vector<at::Tensor> picked(Tensors tensors, std::span<const size_t> positions);

// Whether its backward is C# code.
bool is_custom_function(const torch::autograd::Node& node);

// As torch::autograd::grad, but nothing flows on from a source, which may itself depend on another.
std::vector<at::Tensor> differentiate(Tensors roots, Tensors seeds, Tensors sources, bool keep_graph,
                                      bool create_graph);

// Adds to the `grad` of a leaf. The gradient is laid out like it, and shared with nothing.
void accumulate(const at::Tensor& weight, const at::Tensor& gradient);

}  // namespace ovb::tap
