// The one way from a region's simplified network to a model, whether or not a gate chooses its precision.
#pragma once

#include <atomic>

#include "report/dump.h"
#include "rewrite/sharding.h"
#include "runtime/model.h"

namespace ovb::plan {

// Belongs to one program. A gate's regions keep it, since they compile later and more than once.
class Compiler {
 public:
  Compiler(Options options, const trace::Trace& trace, const Lessons& lessons);

  std::shared_ptr<const runtime::Model> compile(Network network, int region);
  // Likewise, but in shards of the batch, if that pays.
  std::shared_ptr<const runtime::Runnable> compile_batched(Network network, int region,
                                                           const rewrite::BatchAxes& batched);
  // Whether a rewrite for this machine has changed how one of its models rounds.
  bool rounds_differently() const { return rounds_differently_; }
  bool has_shards() const { return has_shards_; }
  report::Dump& dump() { return dump_; }

 private:
  void accelerate(Network& network, int64_t threads);

  Options options_;
  std::optional<rewrite::Machine> machine_;
  rewrite::Rounding rounding_;
  report::Dump dump_;
  std::atomic<bool> rounds_differently_ = false;
  bool has_shards_ = false;
};

}  // namespace ovb::plan
