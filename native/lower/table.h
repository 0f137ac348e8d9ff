// The lowering table, and the rules that hold for every row.
#pragma once

#include "lower/call.h"

namespace ovb::lower {

bool has_lowering(std::string_view op);

// Gives a value of eager's dtype and sizes for each used result, or throws Declined.
// `value` gives the node's inputs in eager's dtypes.
std::vector<Value> lower_node(Builder& builder, const Graph& graph, const Node& node,
                              const std::function<Value(ValueId)>& value, const std::function<bool(ValueId)>& used);

}  // namespace ovb::lower
