#include "runtime/sharded_model.h"

#include <algorithm>
#include <numeric>

namespace ovb::runtime {
namespace {

Options with_streams(Options options, int64_t count) {
  options.config["NUM_STREAMS"] = std::to_string(count);
  options.config["INFERENCE_NUM_THREADS"] = std::to_string(options.threads);  // Even if its layers are small.
  options.config["SCHEDULING_CORE_TYPE"] = "PCORE_ONLY";  // The shards are equal, so the slowest core sets the pace.
  return options;
}

}  // namespace

ShardedModel::ShardedModel(const rewrite::Shards& shards, const Options& options)
    : each_{Model::compile(shards.each.network, with_streams(options, shards.streams)), shards.each.inputs},
      rest_{Model::compile(shards.rest.network, options), shards.rest.inputs},
      numbers_(shards.count),
      turns_(shards.count / shards.streams) {
  std::iota(numbers_.begin(), numbers_.end(), 0);
}

std::vector<Tensor> ShardedModel::Part::pick(std::span<const Tensor> all) const {
  std::vector<Tensor> picked;
  picked.reserve(model->inputs().size());
  for (const size_t input : inputs) picked.push_back(all[input]);
  return picked;
}

void ShardedModel::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  std::vector<std::vector<Tensor>> calls;
  calls.reserve(numbers_.size());
  for (const int32_t& number : numbers_)
    calls.emplace_back(each_.pick(inputs)).push_back(row_major(DType::i32, Ints{1}, const_cast<int32_t*>(&number)));
  each_.model->run_together(calls, [&](std::span<const Tensor> parts) {
    std::vector<Tensor> all = rest_.pick(inputs);
    all.insert(all.end(), parts.begin(), parts.end());
    rest_.model->run(all, outputs);
  });
}

// Those of one stream, since they run at the same time.
std::vector<Counter> ShardedModel::counters() const {
  std::vector<Counter> all = each_.model->counters();
  for (Counter& counter : all) counter.seconds *= static_cast<double>(turns_);
  std::ranges::move(rest_.model->counters(), std::back_inserter(all));
  return all;
}

}  // namespace ovb::runtime
