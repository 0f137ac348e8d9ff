// Races a region against the time that the framework took for the same ops while they were traced.
#pragma once

#include <functional>

#include "plan/regions.h"

namespace ovb::plan {

class Rival {
 public:
  // Nothing unless the placement is by speed, and the host has timed the ops at the only sizes that the plan serves.
  static std::optional<Rival> of(const trace::Trace& trace, const std::vector<size_t>& nodes, const Options& options);

  // Runs the region a few times. If it loses, its nodes are sent to the host in `lessons`.
  void race(const std::function<void()>& run_region, Lessons& lessons) const;

 private:
  std::vector<size_t> nodes_;
  size_t nodes_of_call_ = 0;  // The first nodes of the trace, which lose with it.
  double seconds_ = 0;
  double handicap_ = 0;  // What a replay costs on top of the region's own time.
};

}  // namespace ovb::plan
