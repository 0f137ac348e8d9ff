#include "plan/compiler.h"

#include "base/error.h"
#include "base/log.h"
#include "plan/tuning.h"
#include "runtime/sharded_model.h"

namespace ovb::plan {

Compiler::Compiler(Options options, const trace::Trace& trace, const Lessons& lessons)
    : options_(std::move(options)),
      machine_(is_quantized(trace) ? std::nullopt : runtime::machine_for_rewrites(options_)),
      rounding_(lessons.plain ? rewrite::Rounding::kept : rewrite::Rounding::free),
      dump_(options_, trace) {}

std::shared_ptr<const runtime::Model> Compiler::compile(Network network, int region) {
  if (machine_) accelerate(network, machine_->threads);
  dump_.rewritten(network, region);
  return runtime::Model::compile(std::move(network), options_);
}

std::shared_ptr<const runtime::Runnable> Compiler::compile_batched(Network network, int region,
                                                                   const rewrite::BatchAxes& batched) {
  // Shards take the streams, for which the user may have other plans.
  const bool may_shard = machine_ && rounding_ == rewrite::Rounding::free && options_.optimize_for == Goal::latency &&
                         options_.config.empty();
  std::optional<rewrite::Shards> shards =
      may_shard ? rewrite::shard(network, batched, machine_->threads) : std::nullopt;
  if (!shards) return compile(std::move(network), region);
  accelerate(shards->each.network, machine_->threads / shards->streams);
  accelerate(shards->rest.network, machine_->threads);
  dump_.rewritten(shards->each.network, region, "-shard");
  dump_.rewritten(shards->rest.network, region, "-rest");
  try {
    auto model = std::make_shared<runtime::ShardedModel>(*shards, options_);
    has_shards_ = true;
    return model;
  } catch (const Error& error) {  // The plugin refuses some shapes that only shards have.
    log::info(text("A region runs without shards. ", error.what()));
    return compile(std::move(network), region);
  }
}

void Compiler::accelerate(Network& network, int64_t threads) {
  rewrite::Machine machine = machine_.value();
  machine.threads = threads;
  if (rewrite::accelerate(network, machine, rounding_)) rounds_differently_ = true;
}

}  // namespace ovb::plan
