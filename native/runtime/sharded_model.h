// Runs the shards of a network side by side on several streams, and then the rest of it.
#pragma once

#include "rewrite/sharding.h"
#include "runtime/model.h"

namespace ovb::runtime {

class ShardedModel final : public Runnable {
 public:
  ShardedModel(const rewrite::Shards& shards, const Options& options);

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const override;
  bool is_profiled() const override { return each_.model->is_profiled(); }
  std::vector<Counter> counters() const override;

 private:
  struct Part {
    std::shared_ptr<const Model> model;
    std::vector<size_t> inputs;

    std::vector<Tensor> pick(std::span<const Tensor> all) const;
  };

  Part each_;
  Part rest_;
  std::vector<int32_t> numbers_;
  int64_t turns_;
};

}  // namespace ovb::runtime
