// Lowers a trace into regions, and moves what is declined to the host until all the rest lowers.
#pragma once

#include <set>

#include "base/options.h"
#include "lower/network.h"
#include "plan/report.h"
#include "plan/schedule.h"

namespace ovb::plan {

// What earlier attempts have shown about a trace.
struct Lessons {
  std::map<size_t, Fallback> on_host;  // By node.
  std::set<ValueId> unlimited;         // Values that broke the limits that a region assumed.
  bool plain = false;                  // The rewrites for this machine cost too much accuracy.
};

enum class Purpose : uint8_t {
  folded,    // A plan with constant weights.
  unfolded,  // A plan that reads the weights on each call.
  file,      // One region, with row-major ends, that gives the pure outputs.
};

struct Region {
  // An output of the network that must come out as expected.
  struct Probe {
    Bytes expected;
    Fallback place;
    std::optional<size_t> node;  // The node whose lowering requires it. The host's reads have none.
  };

  Network network;
  std::vector<ValueId> inputs;   // The network's first inputs, each in its value's memory order.
  Ints symbols;                  // Its other inputs.
  std::vector<ValueId> outputs;  // Its first outputs, likewise.
  std::vector<Probe> probes;     // Its other outputs.
};

class Regions {
 public:
  Regions(const trace::Trace& trace, const Options& options, Purpose purpose, Lessons lessons);
  Regions(const Regions&) = delete;
  Regions& operator=(const Regions&) = delete;

  const std::vector<bool>& folded() const { return folded_; }  // By external.
  const Lessons& lessons() const { return lessons_; }
  const Dataflow& flow() const { return flow_; }
  const Schedule& schedule() const { return *schedule_; }
  std::map<int, Region>& by_stage() { return regions_; }
  const std::vector<trace::Guard>& guards() const { return guards_; }
  // The ops that OpenVINO cannot run, as opposed to those that it is not worth entering it for.
  const std::vector<Fallback>& declined() const { return declined_; }
  Summary summary() const;
  // Whether the values that enter a region have to be held to the range of its input.
  bool needs_limit(ValueId value, const Range& range) const;

 private:
  class Lowering;
  bool lower_all();
  bool move_small_regions();
  Range assumed_range(ValueId value) const;
  const std::pair<Bytes, Range>& weight(ValueId value);

  const trace::Trace* trace_;
  const Options* options_;
  Purpose purpose_;
  Lessons lessons_;
  std::vector<bool> folded_;
  Dataflow flow_;
  std::optional<Schedule> schedule_;
  std::map<int, Region> regions_;
  std::vector<trace::Guard> guards_;
  std::vector<Fallback> declined_;
  std::map<ValueId, Range> carried_;  // The ranges that earlier regions gave their outputs.
  std::map<ValueId, std::pair<Bytes, Range>> weights_;
  bool relies_on_finite_ = false;
};

}  // namespace ovb::plan
