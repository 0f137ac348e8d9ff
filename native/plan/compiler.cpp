#include "plan/compiler.h"

#include "plan/tuning.h"

namespace ovb::plan {

Compiler::Compiler(Options options, const trace::Trace& trace, const Lessons& lessons)
    : options_(std::move(options)),
      machine_(is_quantized(trace) ? std::nullopt : runtime::machine_for_rewrites(options_)),
      rounding_(lessons.plain ? rewrite::Rounding::kept : rewrite::Rounding::free),
      dump_(options_, trace) {}

std::shared_ptr<const runtime::Model> Compiler::compile(Network network, int region) {
  if (machine_ && rewrite::accelerate(network, *machine_, rounding_)) rounds_differently_ = true;
  dump_.rewritten(network, region);
  return runtime::Model::compile(network, options_);
}

}  // namespace ovb::plan
