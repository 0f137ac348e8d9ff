// One recorded call: a pure graph, what it read, what it took for granted, and how its effects reach the caller.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace ovb::trace {

// A tensor that the graph reads but does not make: an input, a weight, or a literal.
struct External {
  ValueId value = kNoValue;
  Tensor tensor = {};  // Its memory may be read only until the trace has been verified.
  std::string name = {};
  std::string position = {};          // Of the argument that holds an input.
  std::optional<Bytes> literal = {};  // The values of a tensor that the call made from host data.
  bool watched = false;               // The host notices when it changes.
  bool changes = false;               // The call writes to its storage.
};

// The host read a value and may have branched on it, so a replay holds only if the value is the same.
struct Check {
  ValueId value = kNoValue;
  Bytes expected;
  size_t after = 0;  // The number of nodes that ran before it.
  Fallback place;
};

// A condition on sizes.
struct Guard {
  Size condition;
  Fallback place;
};

// A value that leaves the graph, and what eager computed for it.
struct Result {
  ValueId value = kNoValue;
  Tensor eager = {};
};

// A backward pass: from the gradients of some outputs to those of inputs and weights.
struct Pass {
  std::vector<ValueId> seeds;
  std::vector<ValueId> gradients;
  bool operator==(const Pass&) const = default;
};

struct Trace {
  Graph graph;
  size_t input_count = 0;
  std::vector<External> externals;  // The inputs first.
  std::vector<Check> checks;
  std::vector<Guard> guards;
  std::vector<Result> results;
  std::set<ValueId> unreturned;  // New values of written tensors that their op does not return.

  // The host runs these as they stand, once every check has passed: write-backs, then views that are outputs.
  std::vector<Node> epilogue;
  std::vector<ValueId> outputs;      // Results, externals, or values of the epilogue.
  std::vector<Result> pure_outputs;  // The same outputs as values of the graph, for a file.
  std::vector<std::string> output_names;
  Shape output_sizes;
  std::string structure;

  // With passes, the nodes from `forward_nodes` on are theirs, and the results end with their gradients.
  std::vector<Pass> passes;
  size_t forward_nodes = 0;
  std::set<ValueId> gradients;        // The results that are gradients.
  std::map<int64_t, double> seconds;  // What the framework took for an op, by source, if the host has timed it.

  bool uses_offsets = false;  // It addressed an input's storage directly.
  std::optional<Fallback> abandoned;

  std::span<const External> inputs() const { return std::span(externals).first(input_count); }
  std::span<const External> captured() const { return std::span(externals).subspan(input_count); }
};

}  // namespace ovb::trace
