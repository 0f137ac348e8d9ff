// The values that a call hands to its backward passes. Nothing else sees most of them, so their form is ours to choose.
#pragma once

#include <set>

#include "trace/trace.h"

namespace ovb::train {

class Temporaries {
 public:
  explicit Temporaries(const trace::Trace& whole);

  // The inputs of a node of a backward pass, except for a temporary of which it needs only the sizes.
  std::vector<ValueId> read_by(const Node& node) const;
  // Makes such a temporary out of nothing.
  Node stand_in(ValueId id) const;

  // Lays those that come from convolutions out as the convolutions compute them (see lower/ops/windows.h).
  void keep_batch_last(Graph& graph) const;

 private:
  const trace::Trace* whole_;
  std::set<ValueId> all_;
  std::set<ValueId> sole_results_;
};

}  // namespace ovb::train
