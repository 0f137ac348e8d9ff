// Ops of a framework other than PyTorch, such as "tf::Conv2D". The translation of one into ATen is its decomposition.
#pragma once

#include "graph/graph.h"

namespace ovb {

// Nothing is known of such an op, so it may have effects.
inline bool is_custom(const Node& node) { return !node.op.starts_with("aten::") && node.decomposed_results.empty(); }

inline bool is_translated(const Node& node) { return !node.op.starts_with("aten::") && !is_custom(node); }

// Whether an entry of disabled_ops names a foreign op, or one of those that it stands for.
bool names_foreign(const Node& node, const std::string& name);

// Why an op without a row and without a decomposition has neither.
std::string missing_lowering(const Node& node);

}  // namespace ovb
