// Makes a TorchScript graph fit to be traced. python/ovbridge/_torch/script_graphs.py does the same for PyTorch.
#pragma once

#include <torch/csrc/jit/ir/ir.h>

namespace ovb::tap {

// A copy with its calls inlined, and without the tensors that torch.jit.trace wraps sizes in, which no op makes.
std::shared_ptr<torch::jit::Graph> traceable_graph(torch::jit::Graph& original);

// Those in branches and loops too.
std::vector<torch::jit::Node*> all_nodes(torch::jit::Block* block);

// Whether it reads, writes or calls something behind a trace's back.
bool is_unseen(const torch::jit::Node* node);

}  // namespace ovb::tap
